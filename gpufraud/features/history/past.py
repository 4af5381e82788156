"""What a statistic may ask about the past. Answers are arrays in batch, numbers in the service."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

from gpufraud.engine import Array
from gpufraud.features.history.terms import Term

ROWS, RUN_STARTS, RUN_ENDS = "rows", "run starts", "run ends"


class Source(NamedTuple):
    """Which events a timeline holds: rows, runs of one value, or a kind of outcome."""

    kind: str = ROWS
    where: str | None = None  # only rows for which this column is true
    needs: tuple[str, ...] = ()  # only rows that have all these numbers
    same: str | None = None  # only rows with the asking row's value in this column
    runs_of: str | None = None  # a run of a value ends where it does not recur within `gap`
    gap: int | None = None


def belongs(source: Source, numbers: Any) -> Array:
    """Whether rows pass the source's filters."""
    passes = abs(numbers[source.where]) > 0 if source.where else True
    for name in source.needs:
        passes = passes & (numbers[name] == numbers[name])
    return passes


class Timeline(Protocol):
    """One key's events in order. A position is a place between two events."""

    @property
    def start(self) -> Array:
        """Before the first event."""

    @property
    def end(self) -> Array:
        """After the last event that the asking row may see, which is never itself."""

    def since(self, window: int | None) -> Array:
        """Before the first event that is less than `window` old."""

    def after(self, time: Array) -> Array:
        """Before the first event later than `time`."""

    def time(self, position: Array) -> Array:
        """The time of the event that follows the position; anything, where there is none."""

    def total(self, term: Term, start: Array, end: Array) -> Array:
        """The sum of a term over the events between two positions."""

    def extreme(self, term: Term, start: Array, end: Array, largest: bool) -> Array:
        """The largest, or smallest, term between two positions; anything, where there is none."""

    def closeness(self, columns: tuple[str, ...], start: Array, end: Array) -> Array:
        """The total closeness, as `terms` defines it, of the asking row to the rows of the events
        between two positions. It reads every one of those."""


class Past(Protocol):
    """The past of one entity, seen from the rows being scored."""

    xp: Any

    @property
    def now(self) -> Array: ...

    def timeline(self, source: Source) -> Timeline: ...

    def belongs(self, source: Source) -> Array:
        """Whether the asking row passes the source's filters."""

    def has(self, column: str) -> Array:
        """Whether the asking row has a value in a hashed column."""

    def term(self, term: Term) -> Array:
        """The asking row's own term."""

    def scale(self, column: str) -> float: ...

    def divide(self, top: Array, bottom: Array) -> Array:
        """As `quotient` does."""

    def once(self, name: Hashable, compute: Callable[[], Array]) -> Array:
        """A part that several statistics share. It may be kept under its name."""


def quotient(top: Array, bottom: Array, xp: Any) -> Array:
    """NaN in place of a division by zero."""
    return top / xp.where(bottom != 0, bottom, math.nan)
