"""A transaction as a worker holds it, and how one is made from stored columns."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import is_repeat
from gpufraud.features.history.live import FEWEST_BY_COLUMN, Event, Events
from gpufraud.model.transactions import ByColumn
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

    def repeats(self, others: Iterable["Row"], ignoring: Sequence[str]) -> "Row | None":
        """Of those with its id that it could repeat, the nearest in time, or else the first."""
        time, same = self.event.time, (own for own in others if own.is_repeated_by(self, ignoring))
        return min(same, key=lambda own: (abs(own.event.time - time), own.event.time), default=None)

    def is_repeated_by(self, other: "Row", ignoring: Sequence[str]) -> bool:
        if not is_repeat(other.event, self.event, (*self.lacking, *other.lacking, *ignoring)):
            return False
        own, others = (Event(0, {}, {AMOUNT: row.amount}) for row in (self, other))
        return NO_NUMBER in (self.amount, other.amount) or is_repeat(others, own)


@dataclass(slots=True)
class Rows(ByColumn):
    """Transactions before they have a place in history. Each look at one makes a new `Row`."""

    id_hashes: list[int]
    times: list[int]
    events: Sequence[Event]
    amounts: list[float]
    positions: list[int]
    lacking: list[Sequence[str]]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Rows":
        return cls(
            [row.id_hash for row in rows],
            [row.event.time for row in rows],
            [row.event for row in rows],
            [row.amount for row in rows],
            [row.position for row in rows],
            [row.lacking for row in rows],
        )

    def __iter__(self) -> Iterator[Row]:
        return map(Row, self.id_hashes, self.events, self.amounts, self.positions, self.lacking)

    def __getitem__(self, at: int) -> Row:
        details = self.amounts[at], self.positions[at], self.lacking[at]
        return Row(self.id_hashes[at], self.events[at], *details)


def as_rows(layout: Layout, columns: stored.Columns, fields: Sequence[str]) -> Rows:
    """`as_row` for each."""
    size = len(columns["id"])
    if size < FEWEST_BY_COLUMN or any(
        name not in columns or stored.lacks(columns[name]).any() for name in fields
    ):
        lists = (values.tolist() for values in columns.values())
        rows = map(dict, map(zip, repeat(columns), zip(*lists, strict=True)))
        return Rows.of([as_row(layout, row["id"], row, fields) for row in rows])
    values = [columns[name] for name in fields]
    hashes = dict(zip(layout.hashes, values, strict=False))
    numbers = dict(zip(layout.numbers, values[len(hashes) :], strict=True))
    events = Events(columns["time"], hashes, numbers, columns["declined"])
    ids, times, positions = (columns[name].tolist() for name in ("id", "time", "position"))
    amounts = columns["amount"].tolist() if "amount" in columns else [NO_NUMBER] * size
    return Rows(ids, times, events, amounts, positions, [()] * size)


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
