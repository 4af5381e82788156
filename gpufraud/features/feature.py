"""A feature is data: what is measured, of which columns, by which key, over what time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from gpufraud.data.rows.identity import COMPARED
from gpufraud.durations import parse_duration

LABEL_ROLE = "label"

_LABEL_NAMES = {
    "count": "known_outcomes",
    "sum": "frauds",
    "mean": "fraud_share",
    "rate": "fraud_rate",
    "since_first": "days_since_first_fraud",
    "since_last": "days_since_last_fraud",
    "streak": "fraud_streak",
}
_NAMES = {"since_first": "days_since_first", "since_last": "days_since_last"}


class Keying(NamedTuple):
    """How a history feature finds its rows: those whose `filed` columns hold what the scored row
    has in its `asked` columns. The two differ only for a key seen in another role."""

    asked: tuple[str, ...]
    filed: tuple[str, ...]


@dataclass(frozen=True)
class Feature:
    kind: Literal["row", "fitted", "anomaly", "history", "label"]  # "label" is history of labels
    stat: str = "value"
    of: tuple[str, ...] = ()
    by: tuple[str, ...] = ()  # the key's columns
    entity: str = ""  # the key's name, if it has one
    over: str = "all"
    where: str | None = None
    seen_as: tuple[str, ...] = ()  # the key's history in these columns: a sender's as a receiver
    besides: str | None = None  # leaves out rows that share this column's value: the other cards

    @cached_property
    def window(self) -> int | None:
        return None if self.over == "all" else parse_duration(self.over)

    @cached_property
    def lifelong(self) -> "Feature":
        return replace(self, over="all")

    @property
    def uses_history(self) -> bool:
        return self.kind in ("history", "label")

    @property
    def is_category(self) -> bool:
        """Whether its values are codes, which trees may split into any two sets."""
        return self.stat == "code"

    @cached_property
    def compared(self) -> tuple[str, ...]:
        """The logged names of a likeness's columns."""
        return tuple(name + COMPARED for name in self.of) if self.kind == "label" else ()

    @property
    def keying(self) -> Keying:
        return Keying(self.by, self.seen_as or self.by)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.of, *self.by, *self.seen_as, *filter(None, [self.where, self.besides]))

    @cached_property
    def name(self) -> str:
        key = self.entity or "+".join(self.by)
        if self.kind == "row":
            return self.of[0]
        if self.kind == "anomaly":
            return "anomaly_score"
        if self.stat == "code":
            return key
        if self.stat == "frequency":
            return f"frequency_of_{key}"
        stat = (_LABEL_NAMES if self.kind == "label" else _NAMES).get(self.stat, self.stat)
        subject = () if self.kind == "label" else self.of  # compared columns are too many to name
        window = [self.over] if self.uses_history and (self.window or subject) else []
        condition = ["when", self.where] if self.where else []
        role = ["as", "+".join(self.seen_as)] if self.seen_as else []
        others = ["besides", self.besides] if self.besides else []
        return "_".join([*subject, stat, "by", key, *role, *others, *window, *condition])
