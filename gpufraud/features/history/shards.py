"""A large log cut by key into shards, each of which holds whole timelines in time order.

Work on one shard stays in the cache, and its streams are freed before the next one's are built.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.engine import map_threads
from gpufraud.features.history.log import EventLog, Verdicts

SHARD_ROWS = 1 << 16
MOST_SPREAD_VALUES = 1 << 25  # a larger log is not copied whole, to save memory


class Shards:
    def __init__(self, log: EventLog, key: np.ndarray, rows: np.ndarray | None, kernels: Any):
        """`rows` are those whose features are wanted, or None for all."""
        self._log, self._kernels, self._rows = log, kernels, rows
        count = len(log) // SHARD_ROWS + 1
        self._own = kernels.partition(key, count)
        self._asked = self._own if rows is None else kernels.partition(key[rows], count)
        self._judged = kernels.partition(key[log.verdicts.row], count)
        self._columns = [log.time, *log.hashes.values(), *log.numbers.values()]
        self._is_spread = len(log) * len(self._columns) <= MOST_SPREAD_VALUES
        if self._is_spread:
            self._columns = map_threads(self._spread, self._columns)
        self._has_declined = log.declined.any()

    def _spread(self, values: np.ndarray) -> np.ndarray:
        out = np.empty_like(values)
        self._kernels.spread(values, self._own[1], out)
        return out

    def asked(self) -> list[int]:
        """The shards in which any row asks, largest first, so that threads end together."""
        numbers = np.flatnonzero(np.diff(self._asked[2]))
        return numbers[np.argsort(-np.diff(self._own[2])[numbers])].tolist()

    def log(self, number: int) -> EventLog:
        """Without ids, which no statistic reads."""
        log, verdicts = self._log, self._log.verdicts
        rows, own = _members(self._own, number), _members(self._judged, number)
        places = self._places(verdicts.row[own], number)
        part = slice(*self._own[2][number : number + 2]) if self._is_spread else rows
        time, *values = (column[part] for column in self._columns)
        return EventLog(
            time,
            np.broadcast_to(NOBODY, len(rows)),
            log.declined.take(rows) if self._has_declined else np.zeros(len(rows), bool),
            Verdicts(places, verdicts.time[own], verdicts.fraud[own]),
            dict(zip(log.hashes, values, strict=False)),
            dict(zip(log.numbers, values[len(log.hashes) :], strict=True)),
        )

    def rows(self, number: int) -> np.ndarray | None:
        """The rows of the shard's log that ask."""
        if self._rows is None:
            return None
        return self._places(self._rows[_members(self._asked, number)], number)

    def _places(self, rows: np.ndarray, number: int) -> np.ndarray:
        return self._own[1][rows].astype(np.int64) - self._own[2][number]

    def parts(self, targets: Sequence[np.ndarray], number: int) -> list[np.ndarray]:
        """Where the shard's values wait in each target, until `merge`."""
        start, stop = self._asked[2][number : number + 2]
        return [target[start:stop] for target in targets]

    def merge(self, target: np.ndarray) -> None:
        """From shard by shard to the order asked."""
        self._kernels.merge(target.copy(), self._asked[1], target)


def _members(partition: tuple[np.ndarray, ...], number: int) -> np.ndarray:
    order, _, starts = partition
    return order[starts[number] : starts[number + 1]].astype(np.int64)
