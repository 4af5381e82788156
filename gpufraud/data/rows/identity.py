"""A transaction's identity: the one rule for training, scoring, ingest and the service.

An id alone is not an identity, because terminals' counters and some exports use ids again. Two
rows are the same transaction when they have the same id, lie within `RETRY_WINDOW` of each other,
and agree in every key and number that both have. Rows without ids must have the very same time, and
the third such row on one side is the third on the other.

Only what history logs is compared, so the rule holds between versions that log different columns.
"""

import struct
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpufraud.data.hashing import NOBODY, Hasher, combine
from gpufraud.data.times import NO_TIME
from gpufraud.durations import DAY, HOUR
from gpufraud.engine import Array

RETRY_WINDOW = HOUR  # a caller that retries may stamp the request anew
# Ends the logged name of a column that is only for likeness. There are many such columns, and a
# retry may change one, so they have no say.
COMPARED = " <compared>"
_PLAIN = Hasher("")
_SIEVE = 2**20 - 1
_FLOAT32 = struct.Struct("f")


class Logged(Protocol):
    """What history keeps of a transaction: arrays in an `EventLog`, numbers in an `Event`."""

    @property
    def time(self) -> Any: ...
    @property
    def hashes(self) -> Mapping[str, Any]: ...
    @property
    def numbers(self) -> Mapping[str, Any]: ...


class LoggedRows(Logged, Protocol):
    @property
    def id(self) -> Array: ...


class IdsAndTimes(NamedTuple):
    """All that `labelled_rows` needs of a log."""

    id: Array
    time: Array


def is_repeat(row: Logged, earlier: Logged, ignoring: Collection[str] = ()) -> bool:
    """Whether one row is a retry of another that has its id. `ignoring` names blank columns."""
    hashes, numbers = _shared(row, earlier, ignoring)
    return (
        abs(row.time - earlier.time) <= RETRY_WINDOW
        and all(row.hashes[name] == earlier.hashes[name] for name in hashes)
        and all(_one_number(row.numbers[n]) == _one_number(earlier.numbers[n]) for n in numbers)
    )


def match_rows(
    new: LoggedRows, known: LoggedRows, xp: Any = np, ignoring: Collection[str] = ()
) -> Array:
    """For each of `new`'s distinct transactions, its row in `known`, or -1.

    Ids count unless `ignoring` holds "<id>" or a side has a row without one. Neither side need be
    in time order, and no known row is matched twice.
    """
    places = xp.full(len(new.time), -1, dtype="int64")
    if not len(new.time):
        return places
    start, end = new.time.min() - RETRY_WINDOW, new.time.max() + RETRY_WINDOW
    near = xp.flatnonzero((known.time >= start) & (known.time <= end))
    if not len(near):
        return places
    by_id = "<id>" not in ignoring and bool((new.id != NOBODY).all() & (known.id != NOBODY).all())
    hashes, numbers = _shared(new, known, ignoring)

    def contents(rows: LoggedRows, chosen: Any) -> Array:
        first = rows.id[chosen] if by_id else xp.ones(len(rows.time[chosen]), dtype="int64")
        own = (rows.hashes[name][chosen] for name in hashes)
        return content([first, *own], (rows.numbers[name][chosen] for name in numbers), xp)

    held, times = contents(known, near), known.time[near]
    start, end = times.min() - RETRY_WINDOW, times.max() + RETRY_WINDOW
    close = xp.flatnonzero((new.time >= start) & (new.time <= end))  # few, in a later file
    asked, asked_times = contents(new, close), new.time[close]
    found = _find(_numbered(asked, asked_times, xp), _numbered(held, times, xp), xp)
    if by_id:
        taken = xp.zeros(len(near) + 1, dtype="bool")
        taken[found] = True
        left, free = xp.flatnonzero(found < 0), xp.flatnonzero(~taken[:-1])
        if len(left) and len(free):
            retried = _retried(asked[left], asked_times[left], held[free], times[free], xp)
            found[left] = xp.where(retried < 0, -1, free[retried])
    places[close] = xp.where(found < 0, -1, near[found])
    return places


def labelled_rows(ids: Array, reported: Array, rows: Any, xp: Any = np) -> Array:
    """The row, of `rows.id` and `rows.time`, that each label belongs to; -1 for an unknown id.

    Of several transactions under one id it is the latest at the time of the report, or the latest
    of all where the report has no time. A report that is before them all goes to the first.
    """
    if not len(ids) or not len(rows.id):
        return xp.full(len(ids), -1, dtype="int64")
    sieve = xp.zeros(_SIEVE + 1, dtype="bool")  # few rows are named, and it spares most a search
    sieve[ids & _SIEVE] = True
    named = xp.flatnonzero(sieve[rows.id & _SIEVE])
    named = named[_find(rows.id[named], ids, xp) >= 0]
    if not len(named):
        return xp.full(len(ids), -1, dtype="int64")
    own_ids, times = rows.id[named], rows.time[named]
    # A report with a date alone may have come at the end of that day.
    until = xp.where(reported % DAY == 0, reported + DAY - 1, reported)
    until = xp.where(reported == NO_TIME, times.max(), until)
    places = _latest(ids, until, own_ids, times, xp)
    first = _latest(ids, xp.full(len(ids), -times.min()), own_ids, -times, xp)
    places = xp.where(places < 0, first, places)
    return xp.where(places < 0, -1, named[places])


def key_columns(hashed: Iterable[str]) -> list[str]:
    return [name for name in hashed if not name.endswith(COMPARED)]


def content(hashes: Iterable[Array], numbers: Iterable[Array], xp: Any) -> Array:
    """One hash of each row's columns. The first of `hashes` must not be missing."""
    return combine([*hashes, *(_PLAIN.integers(_bits(values, xp)) for values in numbers)])


def _shared(one: Logged, other: Logged, ignoring: Collection[str]) -> tuple[list[str], list[str]]:
    return (
        [name for name in key_columns(one.hashes) if name in other.hashes and name not in ignoring],
        [name for name in one.numbers if name in other.numbers and name not in ignoring],
    )


def _bits(values: Array, xp: Any) -> Array:
    """As float32, since versions may read a column at different precision; one NaN, one zero."""
    plain = xp.where(xp.isnan(values), np.inf, values + 0.0)
    return plain.astype("float32").view("int32").astype("int64")


def _one_number(value: float) -> bytes:
    """`_bits` for one row."""
    return _FLOAT32.pack(value + 0.0 if abs(value) < 3.4e38 else np.inf)


def _numbered(contents: Array, times: Array, xp: Any) -> Array:
    """A hash of each row's content, its time, and how many equal rows came before it."""
    exact = combine([contents, _PLAIN.integers(times)])
    ordered, copies = xp.sort(exact), xp.zeros(1, dtype="int64")
    if (ordered[1:] == ordered[:-1]).any():
        order, copies = xp.argsort(exact, kind="stable"), xp.arange(len(exact))
        copies[order] = xp.arange(len(exact)) - xp.searchsorted(ordered, ordered)
    return combine([exact, _PLAIN.integers(copies)])


def _find(wanted: Array, among: Array, xp: Any) -> Array:
    # Searches in ascending order stay in the cache, which more than pays for the second sort.
    order, turns = xp.argsort(among), xp.argsort(wanted)
    held, asked = among[order], wanted[turns]
    found = xp.minimum(xp.searchsorted(held, asked), len(among) - 1)
    places = xp.empty(len(wanted), dtype="int64")
    places[turns] = xp.where(held[found] == asked, order[found], -1)
    return places


def _retried(asked: Array, times: Array, held: Array, held_times: Array, xp: Any) -> Array:
    """For each asked row, a held one of its content within the window, each used at most once."""
    places = _latest(asked, times + RETRY_WINDOW, held, held_times, xp)
    places = xp.where(held_times[places] >= times - RETRY_WINDOW, places, -1)
    order = xp.argsort(places, kind="stable")
    places[order[1:][places[order[1:]] == places[order[:-1]]]] = -1
    return places


def _latest(keys: Array, until: Array, held: Array, held_times: Array, xp: Any) -> Array:
    """For each key, the last held row of that key whose time is at most `until`, or -1."""
    every, size = xp.concatenate([held, keys]), len(held)
    order = xp.lexsort(xp.stack([xp.concatenate([held_times, until]), every]))
    is_held = order < size
    # Lexsort is stable, so a held row comes before a key of the same time.
    before = order[is_held][xp.maximum(xp.cumsum(is_held) - 1, 0)]
    found = xp.where((xp.cumsum(is_held) > 0) & (every[before] == every[order]), before, -1)
    places = xp.empty(len(keys), dtype="int64")
    places[order[~is_held] - size] = found[~is_held]
    return places
