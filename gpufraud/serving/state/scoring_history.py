"""The history that `score` sets a table against: training's, and any live state's."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufraud.data.table import TIME, Table
from gpufraud.data.times import NO_TIME
from gpufraud.durations import DAY, HOUR
from gpufraud.engine import to_host
from gpufraud.features.history.log import EventLog
from gpufraud.features.history.related import among, related_rows
from gpufraud.model.bundle import Bundle
from gpufraud.serving.state.stores import StoreError, existing_store

if TYPE_CHECKING:
    from gpufraud.serving.state.live_log import StoredHistory

_SHORTEST_HOLE = 6 * HOUR
_FEW_ROWS = 0.01  # of history; for so few, picking their keys' rows beats sorting all


def shortest_hole(bundle: Bundle) -> int:
    """A silence is a hole in history if it is far longer than any in training."""
    return max(_SHORTEST_HOLE, 3 * int(np.diff(bundle.log.time).max(initial=0)))


class ScoringHistory:
    """Changes nothing that is stored. Safe to share between threads."""

    def __init__(self, ref: str, bundle: Bundle, state: str | None, live: bool) -> None:
        self._ref, self._bundle, self._state, self._live = ref, bundle, state, live
        self._stored: StoredHistory | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> Any:
        return ScoringHistory, (self._ref, self._bundle, self._state, self._live)

    def of(self, table: Table) -> tuple[EventLog, list[str]]:
        """The rows that the table's features can depend on, and a note if they end too early."""
        featurizer, log = self._bundle.featurizer, self._bundle.log
        if not len(table) or not featurizer.history_features:
            return log.take(np.zeros(0, np.int64), np), []
        start = int(to_host(table.array(TIME)[:1])[0])
        labelled = table.reports.id if table.reports else np.zeros(0, np.int64)
        try:
            with self._lock:
                stored = self._open()
                found = stored and stored.related(featurizer.log(table).moved(to_host), labelled)
        except StoreError as error:
            raise StoreError(f"{error}. With --no-live, training's history alone is used") from None
        if found:
            return found[0], self._gap(found[1], start)
        place = int(np.searchsorted(log.time, start, "right"))
        notes = self._gap(int(log.time[place - 1]) if place else NO_TIME, start)
        if len(table) > _FEW_ROWS * len(log):
            return log, notes
        hashes = {name: to_host(own) for name, own in featurizer.log(table).hashes.items()}
        rows = related_rows(log.hashes, hashes, featurizer.history_features)
        return log.take(np.union1d(rows, among(log.id, labelled)), np), notes

    def _open(self) -> "StoredHistory | None":
        name, _, number = self._ref.partition(":")
        if self._live and not self._stored and (store := existing_store(name, self._state)):
            from gpufraud.serving.state.live_log import StoredHistory

            self._stored = StoredHistory(self._bundle, int(number), store)
        return self._stored

    @cached_property
    def _shortest_hole(self) -> int:
        return shortest_hole(self._bundle)

    def _gap(self, end: int, start: int) -> list[str]:
        gap = start - end
        if end == NO_TIME or gap <= _SHORTEST_HOLE or gap <= self._shortest_hole:
            return []
        length = f"{gap / DAY:,.0f} days" if gap >= 2 * DAY else f"{gap / HOUR:.0f} hours"
        return [
            f"History ends on {self._bundle.schema.clock.describe(end)}, {length} before the first "
            "row, so every key looks idle for that long. Put the rows between in the file, or load "
            f"them with `gpufraud ingest {self._ref}`."
        ]
