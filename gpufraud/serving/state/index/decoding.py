"""A transaction as a worker holds it, and how one is made from stored columns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import is_repeat
from gpufraud.features.history.live import FEWEST_BY_COLUMN, Event
from gpufraud.model.parsing import by_row
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.rows import AMOUNT, NO_HASH, NO_NUMBER
from gpufraud.serving.state.records import DECLINED_VERDICT, FRAUD_VERDICT


class Answer(NamedTuple):
    version: int
    score: float
    decision: int
    rule: int = 0  # the number of the one that decided


@dataclass(slots=True)
class Row:
    """One transaction in history."""

    id_hash: int
    event: Event
    amount: float
    position: int  # of its first record; 0 for a training row
    lacking: Sequence[str] = ()  # the columns that were not logged
    serial: int = 0
    nth: int = 0  # how many came before it with its id and its time
    answer: Answer | None = None
    answered: int = 0  # the answer's position
    labels: list[tuple[int, int]] = field(default_factory=list)  # time, verdict

    def is_repeated_by(self, other: "Row", ignoring: Sequence[str]) -> bool:
        if not is_repeat(other.event, self.event, (*self.lacking, *other.lacking, *ignoring)):
            return False
        own, others = (Event(0, {}, {AMOUNT: row.amount}) for row in (self, other))
        return NO_NUMBER in (self.amount, other.amount) or is_repeat(others, own)


def as_rows(layout: Layout, columns: stored.Columns, fields: Sequence[str]) -> Iterator[Row]:
    """`as_row` for each."""
    size = len(columns["id"])
    own = {name: values.tolist() for name, values in columns.items()}
    if size < FEWEST_BY_COLUMN or any(
        n not in own or stored.lacks(columns[n]).any() for n in fields
    ):
        rows = map(dict, map(zip, repeat(own), zip(*own.values(), strict=True)))
        return (as_row(layout, row["id"], row, fields) for row in rows)
    values, hashed = [columns[name] for name in fields], len(layout.hashes)
    hashes = by_row([*layout.hashes], values[:hashed], size)
    numbers = by_row([*layout.numbers], values[hashed:], size)
    events = map(Event, own["time"], hashes, numbers, own["declined"])
    return map(Row, own["id"], events, own.get("amount", repeat(NO_NUMBER)), own["position"])


def as_row(layout: Layout, id_hash: int, own: Mapping[str, Any], fields: Sequence[str]) -> Row:
    """`fields` has the names in `own` of the layout's columns."""
    values, hashed = list(map(own.get, fields)), len(layout.hashes)
    lacking = []
    for place, name in enumerate(layout.columns):
        if values[place] in (None, NO_HASH if place < hashed else NO_NUMBER):
            values[place] = NOBODY if place < hashed else math.nan
            lacking.append(name)
    hashes = dict(zip(layout.hashes, values, strict=False))
    numbers = dict(zip(layout.numbers, values[hashed:], strict=True))
    event = Event(own["time"], hashes, numbers, own["declined"])  # type: ignore[arg-type]
    return Row(id_hash, event, own.get("amount", NO_NUMBER), own["position"], lacking)


def labels_of(columns: Mapping[str, np.ndarray], serial: int) -> Iterator[tuple[int, int, bool]]:
    is_own = columns["serial"] == serial
    return zip(*(columns[n][is_own].tolist() for n in ("time", "verdict", "stamped")), strict=True)


def outcome(labels: list[tuple[int, int]], declined: bool) -> tuple[list[tuple[int, bool]], bool]:
    """An event's verdicts, and whether it was declined. Of that, the last word stands."""
    verdicts = [(time, own == FRAUD_VERDICT) for time, own in labels if own < DECLINED_VERDICT]
    marks = [own == DECLINED_VERDICT for _, own in labels if own >= DECLINED_VERDICT]
    return verdicts, marks[-1] if marks else declined
