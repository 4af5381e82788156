"""The history that `score` sets a table against: training's, and any live state's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufraud.data.table import TIME, Table
from gpufraud.data.times import NO_TIME
from gpufraud.durations import DAY, HOUR
from gpufraud.engine import to_host
from gpufraud.features.history.live_timeline import KERNEL
from gpufraud.features.history.log import EventLog
from gpufraud.features.history.related import among, related_rows
from gpufraud.model.bundle import Bundle
from gpufraud.serving.state.stores import StoreError, existing_store

if TYPE_CHECKING:
    from gpufraud.serving.state.indexed_history import IndexedHistory
    from gpufraud.serving.state.live_log import StoredHistory

_SHORTEST_HOLE = 6 * HOUR
_FEW_ROWS = 0.01  # of history; for so few, picking their keys' rows beats sorting all
# The index is opened once scans have cost what that does, so a single call seldom pays for it.
_SCAN_SECONDS, _SCAN_SECONDS_PER_HASH = 0.005, 1e-9  # for one row; for more, five times that
_OPENING_SECONDS, _INDEXING_SECONDS_PER_VALUE = 0.05, 30e-9
_MOST_VALUES_IN_MEMORY = 10**8  # of the rows that the host has no index of; about a gigabyte
_MOST_ROWS_INDEXED, _MOST_ROWS_UNCOMPILED = 20_000, 16


def shortest_hole(bundle: Bundle) -> int:
    """A silence is a hole in history if it is far longer than any in training."""
    return max(_SHORTEST_HOLE, 3 * int(np.diff(bundle.log.time).max(initial=0)))


class ScoringHistory:
    """Changes nothing that is stored. Safe to share between threads."""

    def __init__(self, ref: str, bundle: Bundle, state: str | None, live: bool) -> None:
        self._ref, self._bundle, self._state, self._live = ref, bundle, state, live
        self._stored: StoredHistory | None = None
        self._with_timelines: StoredHistory | None = None
        self._indexed: IndexedHistory | None = None
        self._rows, self._scan_seconds = len(bundle.log), 0.0  # in history; spent without an index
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
        with self._reading() as stored:
            found = stored and stored.related(featurizer.log(table).moved(to_host), labelled)
        if found:
            return found[0], self._gap(found[1], start)
        place = int(np.searchsorted(log.time, start, "right"))
        notes = self._gap(int(log.time[place - 1]) if place else NO_TIME, start)
        if len(table) > _FEW_ROWS * len(log):
            return log, notes
        hashes = {name: to_host(own) for name, own in featurizer.log(table).hashes.items()}
        rows = related_rows(log.hashes, hashes, featurizer.history_features)
        return log.take(np.union1d(rows, among(log.id, labelled)), np), notes

    def features(self, table: Table) -> tuple[np.ndarray, list[str]] | None:
        """The table's history features, one a row, and the note; if the index is the quicker way
        to them. Otherwise batch computes them, from the rows that `of` gives."""
        featurizer = self._bundle.featurizer
        if table.reports or not featurizer.history_features:
            return None
        with self._reading() as stored:
            if not (indexed := self._index_for(len(table), stored)):
                return None
            new = featurizer.log(table).moved(to_host)
            if (values := indexed.features(new)) is None:
                return None
            start = int(new.time[0])
            return values, self._gap(indexed.last_time(start, _SHORTEST_HOLE), start)

    @contextmanager
    def _reading(self) -> Iterator["StoredHistory | None"]:
        name, _, number = self._ref.partition(":")
        try:
            with self._lock:
                if self._live and not self._stored and (store := existing_store(name, self._state)):
                    from gpufraud.serving.state.live_log import StoredHistory

                    self._stored, self._indexed = (
                        StoredHistory(self._bundle, int(number), store),
                        None,
                    )
                try:
                    yield self._stored
                except (KeyboardInterrupt, MemoryError):  # it may be half changed
                    self._indexed = None
                    raise
        except StoreError as error:
            raise StoreError(f"{error}. With --no-live, training's history alone is used") from None

    def _index_for(self, rows: int, stored: "StoredHistory | None") -> "IndexedHistory | None":
        """Level with the log, if it pays for so many rows."""
        if not 0 < rows <= _MOST_ROWS_INDEXED:
            return None
        if self._indexed and stored and not self._indexed.catch_up(stored.store):
            self._indexed = None
        featurizer, on_disk = self._bundle.featurizer, 0
        if stored and not self._indexed:
            segments = stored.segments()
            self._rows = segments[-1].summary.rows
            on_disk = max((own.summary.rows for own in segments if own.path), default=0)
        if rows > _FEW_ROWS * self._rows:
            return None
        hashes = self._rows * len(featurizer.logged[0]) * min(rows, 5)
        seconds = _SCAN_SECONDS + hashes * _SCAN_SECONDS_PER_HASH
        if rows > _MOST_ROWS_UNCOMPILED and not KERNEL.module:
            KERNEL.count(seconds)
            return None
        if not self._indexed:
            values = (self._rows - on_disk) * len(featurizer.history_features)
            self._scan_seconds += seconds
            cost = _OPENING_SECONDS + values * _INDEXING_SECONDS_PER_VALUE
            if self._scan_seconds >= cost and values <= _MOST_VALUES_IN_MEMORY:
                self._indexed = self._opened(stored)
        return self._indexed

    def _opened(self, stored: "StoredHistory | None") -> "IndexedHistory":
        from gpufraud.serving.state.index.layout import Layout
        from gpufraud.serving.state.index.segments import first_segment
        from gpufraud.serving.state.indexed_history import IndexedHistory
        from gpufraud.serving.state.live_log import StoredHistory
        from gpufraud.serving.versions import Served

        name, _, number = self._ref.partition(":")
        served = Served(name, int(number), self._bundle)
        if not stored:
            layout = Layout.of(self._bundle, served.number)
            return IndexedHistory(served, layout, [first_segment(layout, self._bundle.log)])
        if not self._with_timelines:
            self._with_timelines = StoredHistory(self._bundle, served.number, stored.store, True)
        return IndexedHistory(served, stored.layout, self._with_timelines.segments())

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
