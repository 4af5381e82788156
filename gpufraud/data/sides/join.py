"""Side tables: more columns for each transaction, joined by a key and as of its time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gpufraud.data import columns
from gpufraud.data.hashing import NOBODY, Hasher, combine
from gpufraud.data.infer.dates import clock_as_saved, clock_like
from gpufraud.data.io.raw import Raw
from gpufraud.data.schema import Side
from gpufraud.data.table import locate
from gpufraud.data.times import NO_TIME
from gpufraud.durations import DAY
from gpufraud.engine import Engine, to_host
from gpufraud.errors import InputError

if TYPE_CHECKING:
    from gpufraud.data.inputs import Inputs


@dataclass(frozen=True)
class SideTable:
    side: Side
    raw: Raw

    @cached_property
    def values(self) -> Raw:
        """The columns that it adds, under the model's names for them."""
        return self.side.values_of(self.raw)


@dataclass(frozen=True)
class Joined:
    """Where each transaction's values are: in its own row, or in a row of a side table."""

    inputs: "Inputs"
    places: Sequence[np.ndarray]  # for each side table, each transaction's row in it, or -1

    def owner(self, name: str) -> tuple[Raw, np.ndarray | None]:
        """The source that has the column and, for a side table, each transaction's row in it."""
        main, schema = self.inputs.main, self.inputs.schema
        if main.find(name):
            return main, None
        for table, places in zip(self.inputs.sides, self.places, strict=False):
            if table.values.find(name):
                return table.values, places
        hints = [
            f"; give the side files too: it was in the one joined by {' + '.join(side.key)}"
            for side in schema.sides
            if side.columns is None or name in side.columns
        ]
        hint = hints[0] if hints else ""
        raise InputError(f"{main.origin} has no column {name!r}, which the model uses{hint}")

    def as_requests(self, rows: np.ndarray) -> list[dict[str, object]]:
        """These input rows with their side tables' values merged in, as the service takes them."""
        requests = _as_records(self.inputs.main.table, rows)
        for table, places in zip(self.inputs.sides, self.places, strict=True):
            if table.values.names:
                found = table.values.table.take(pa.array(places[rows], mask=places[rows] < 0))
                requests = [e | row for e, row in zip(found.to_pylist(), requests, strict=True)]
        return requests

    def hashes(self, name: str, hasher: Hasher) -> np.ndarray:
        raw, rows = self.owner(name)
        found = columns.read_hashes(raw, name, hasher)
        return found if rows is None else np.append(found, NOBODY)[rows]


def _as_records(table: pa.Table, rows: np.ndarray) -> list[dict[str, object]]:
    """Batch by batch, since `take` on the whole would first merge all its dictionaries."""
    records: dict[int, dict[str, object]] = {}
    start = 0
    for batch in table.to_batches():
        own = rows[(rows >= start) & (rows < start + len(batch))]
        if len(own):
            records.update(zip(own.tolist(), batch.take(own - start).to_pylist(), strict=True))
        start += len(batch)
    return [records[row] for row in rows.tolist()]


def join_sides(inputs: "Inputs", times: np.ndarray, engine: Engine, hasher: Hasher) -> Joined:
    """`times` are the transactions', in the input's order."""
    joined = Joined(inputs, [])
    for table in inputs.sides:
        wanted = combine([joined.hashes(name, hasher) for name in table.side.key])
        own = combine([columns.read_hashes(table.raw, n, hasher) for n in table.side.own_key])
        if table.side.valid_from:
            places = _rows_as_of(table, own, wanted, times, engine)
        else:
            rows = _without_repeats(table, own, own != NOBODY, engine)
            places = np.append(rows, -1)[to_host(locate(engine, wanted, own[rows]))]
        joined = replace(joined, places=[*joined.places, places])
    return joined


def _rows_as_of(
    table: SideTable, own: np.ndarray, wanted: np.ndarray, times: np.ndarray, engine: Engine
) -> np.ndarray:
    """For each transaction, the latest row of its key that held at its time, or -1."""
    raw, side = table.raw, table.side
    assert side.valid_from and side.clock
    clock = clock_as_saved(raw, side.valid_from, side.clock)
    starts = columns.read_times(raw, side.valid_from, clock)  # a blank is "since ever"
    if side.from_end_of_day and _are_days(starts):
        starts = starts + DAY
    keys, key = np.unique(own, return_inverse=True)
    moments, moment = np.unique(starts, return_inverse=True)
    # One number for a key and a moment, so that one search finds both.
    slots = key * len(moments) + moment
    rows = _without_repeats(table, slots, own != NOBODY, engine)
    rows = rows[np.argsort(slots[rows])]
    wanted_key = to_host(locate(engine, wanted, keys))
    asked = wanted_key * len(moments) + np.searchsorted(moments, times, "right")
    found = np.append(rows, -1)[np.searchsorted(slots[rows], asked) - 1]
    holds = (found >= 0) & (np.append(key, -1)[found] == wanted_key)
    if side.valid_until and raw.find(side.valid_until):
        ends = columns.read_times(raw, side.valid_until, clock_like(raw, side.valid_until, clock))
        ends = np.append(np.where(ends == NO_TIME, -NO_TIME, ends + DAY * _are_days(ends)), 0)
        holds &= times < ends[found]
    return np.where(holds, found, -1)


def _are_days(times: np.ndarray) -> bool:
    return not (times[times != NO_TIME] % DAY).any()


def _without_repeats(
    table: SideTable, keys: np.ndarray, is_usable: np.ndarray, engine: Engine
) -> np.ndarray:
    """A line that was exported twice is harmless; two different lines for one key are not."""
    rows = np.flatnonzero(is_usable)
    repeated = to_host(engine.array(engine.frame({"key": keys[rows]}).duplicated()))
    twice = rows[np.isin(keys[rows], keys[rows[repeated]])]
    first: dict[int, str] = {}
    for row, content in zip(twice, table.raw.table.take(twice).to_pylist(), strict=True):
        if first.setdefault(keys[row], repr(content)) != repr(content):
            problem = (
                f"appears twice with different values for one {table.side.valid_from!r}"
                if table.side.valid_from
                else "appears twice with different values; keep one row for each, or add a "
                "column valid_from with the date from which each row holds"
            )
            columns.refuse(table.raw, table.side.own_key[0], int(row), problem)
    return rows[~repeated]
