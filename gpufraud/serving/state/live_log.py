"""A version's live history for batch code: its training rows and the stored ones, each once.

Nothing here writes. It reads the host's segments where there are any, and the rest of the log.
"""

from collections.abc import Sequence

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import COMPARED, RETRY_WINDOW, match_rows
from gpufraud.data.times import NO_TIME
from gpufraud.features.feature import Feature
from gpufraud.features.history.keyed_lists import distinct
from gpufraud.features.history.layers import sorting_order
from gpufraud.features.history.log import EventLog
from gpufraud.features.history.related import related_rows
from gpufraud.model.bundle import Bundle
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.folder import CHUNK_BYTES, SMALL_BYTES, IndexFolder
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.rows import IDS, NO_HASH, Columns
from gpufraud.serving.state.index.segments import Segment, first_segment, next_segment
from gpufraud.serving.state.logged_columns import LoggedColumns
from gpufraud.serving.state.reading import holds, pages
from gpufraud.serving.state.records import Records
from gpufraud.serving.state.stores import Store, existing_store

_MOST_IN_MEMORY = 16  # segments; then they are read anew, as one


class LiveLog:
    """Some of history's rows with their labels, as an event log."""

    def __init__(self, layout: Layout, rows: Columns, labels: Columns, completed: int) -> None:
        """`rows` are in order of their serials."""
        self._layout, self._rows, self._labels = layout, rows, labels
        self.completed = completed  # the last position that added a column to an earlier row
        log, order = stored.as_log(layout, rows, labels)
        hashes, numbers = (
            [name for name in own if name not in layout.rule_columns]
            for own in (layout.hashes, layout.numbers)
        )
        self.log = log.keeping(hashes, numbers)
        self.arrived = rows["position"][order]  # in the store; 0 for the bundle's rows
        self.lacking = np.zeros(len(log), bool)  # whether a row lacks one of the log's columns
        for column, name in zip(layout.columns, stored.value_names(layout), strict=True):
            if column not in layout.rule_columns:
                self.lacking |= stored.lacks(rows[name])[order]
        row_of = np.empty(len(log), np.int64)
        row_of[order] = np.arange(len(log))
        # The stored ones that have a `row`, with `position`, `time` and `verdict`.
        self.labels = stored.take(
            labels, np.isin(labels["serial"], rows["serial"]) & (labels["position"] > 0)
        )
        self.labels["row"] = row_of[np.searchsorted(rows["serial"], self.labels["serial"])]
        self._by_id, self._ids = sorting_order(log.id)

    def rows_of(self, answers: np.ndarray) -> np.ndarray:
        """The row of each answer, sample or shadow score; -1 for an unknown one."""
        low, high = (np.searchsorted(self._ids, answers["id"], side) for side in ("left", "right"))
        places = stored.answered_rows(self.log.time[self._by_id], low, high, answers)
        return np.append(self._by_id, -1)[places]

    def before(self, position: int) -> "LiveLog":
        """As it was before a position of the store, but for the columns that were added since."""
        rows, labels = (
            stored.take(own, own["position"] < position) for own in (self._rows, self._labels)
        )
        return LiveLog(self._layout, rows, labels, self.completed)


def unlogged(layout: Layout, segments: Sequence[Segment]) -> list[str]:
    lacking = zip(layout.columns, segments[-1].summary.lacking, strict=True)
    names = (name for name, rows in lacking if rows and name not in layout.rule_columns)
    return list(dict.fromkeys(name.removesuffix(COMPARED) for name in names))


def unlogged_columns(name: str, bundle: Bundle, state: str | None = None) -> list[str]:
    """The columns that this bundle's history needs and some live rows lack."""
    if not (store := existing_store(name, state)):
        return []
    history = StoredHistory(bundle, None, store)
    if _always_logged(history.layout, store):  # a new version has no index yet
        return []
    return unlogged(history.layout, history.segments())


def _always_logged(layout: Layout, store: Store) -> bool:
    """Whether every record of a row has all the columns. It holds a page at a time."""
    fields = [*layout.hashes.values(), *layout.numbers.values()]
    return not any(
        field not in (rows.dtype.names or ()) or stored.lacks(rows[field]).any()
        for blocks in pages(store, most_bytes=SMALL_BYTES)
        for rows in Records.decode(blocks, kinds=["rows"]).layouts("rows")
        for field in fields
    )


class StoredHistory:
    """Reads only what is new each time that it is asked. Not thread-safe."""

    def __init__(
        self, bundle: Bundle, number: int | None, store: Store, timelines: bool = False
    ) -> None:
        self._bundle, self.store, self.layout = bundle, store, Layout.of(bundle, number)
        self._timelines = timelines
        self._folder = IndexFolder(store, self.layout, bundle.log)
        self._base: list[Segment] = []
        self._later: list[Segment] = []

    def segments(self) -> list[Segment]:
        """Up to the end of the log. The last ones may be in memory; those have `timelines` only if
        they were asked for."""
        segments, on_disk = self._base + self._later, self._folder.segments(mend=False)
        is_valid = segments and holds(self.store, segments[-1].summary.cursor)
        if is_valid and on_disk:  # which an ingest may have taken far ahead
            is_valid = on_disk[-1].summary.position < segments[-1].summary.position
        if not is_valid or len(self._later) > _MOST_IN_MEMORY:
            self._base, self._later = on_disk or [own for own in self._base if not own.path], []
            if not self._base:
                self._base = [first_segment(self.layout, self._bundle.log, self._timelines)]
        segments = self._base + self._later
        for blocks in pages(self.store, segments[-1].summary.cursor, 4 * CHUNK_BYTES):
            records = Records.decode(blocks, segments[-1].summary.position)
            mark = blocks[-1].cursor.mark
            own = next_segment(segments, self.layout, records, mark, self._timelines)
            LoggedColumns(self._bundle).learn(own.summary.recipes, own.summary.documents)
            segments.append(own)
            self._later.append(own)
        return segments

    def live_log(self, rows: Columns | None = None) -> LiveLog:
        """Of rows from the `segments` that were last asked for, or of all of those."""
        segments = self._base + self._later
        layers = [own.layers[IDS] for own in segments]
        rows = rows or stored.rows_where(layers, lambda own: np.arange(len(own["time"])))
        labels = stored.read_lists(layers, "labels", distinct(np.sort(rows["id"])))[1]
        return LiveLog(self.layout, rows, labels, segments[-1].summary.completed)

    def related(self, new: EventLog, labelled_ids: np.ndarray) -> tuple[EventLog, int]:
        """The rows that the new ones' features depend on, and those that the ids may name. Also
        the time of the last row of all that is not after the new ones' first."""
        segments = self.segments()
        rows = self.related_rows(new, labelled_ids, self.layout.features)
        self._complete(rows, new)
        layers = [own.layers[IDS] for own in segments]
        labels = stored.read_lists(layers, "labels", np.unique(rows["id"]))[1]
        end = max(_last_until(segment, int(new.time[0])) for segment in segments)
        log = stored.as_log(self.layout, rows, labels)[0]
        own = stored.read_lists(layers, "labels", distinct(np.sort(new.id[new.id != NOBODY])))[1]
        if len((waiting := stored.take(own, own["serial"] == stored.NO_ROW))["id"]):
            # These labels came before their rows, so those join history as in the service.
            is_new = match_rows(new, log, ignoring=self.layout.rule_columns) < 0
            by_id = np.argsort(new.id, kind="stable")
            arriving = stored.take(stored.rows_of_log(self.layout, new)[0], by_id[is_new[by_id]])
            arriving["position"] += segments[-1].summary.position + 1
            arriving["serial"] += segments[-1].summary.rows
            stored.attach_labels(arriving, waiting)
            both = stored.joined(rows, arriving), stored.joined(labels, waiting)
            log = stored.as_log(self.layout, *both)[0]
        return log, end

    def related_rows(self, new: EventLog, ids: np.ndarray, features: Sequence[Feature]) -> Columns:
        """From the `segments` that were last asked for."""
        segments, layout = self._base + self._later, self.layout
        layers, names = [own.layers[IDS] for own in segments], stored.value_names(layout)
        until = new.time[-1] + RETRY_WINDOW

        def choose(columns: Columns) -> np.ndarray:
            hashes = dict(zip(layout.hashes, map(columns.__getitem__, names), strict=False))
            if any(segments[-1].summary.lacking):
                hashes = {name: own * (own != NO_HASH) for name, own in hashes.items()}
            places = related_rows(hashes, new.hashes, features)
            return places[columns["time"][places] <= until]

        rows = stored.rows_where(layers, choose)
        if len(ids):
            rows = stored.distinct_rows(rows, stored.read_lists(layers, "rows", np.unique(ids))[1])
        return rows

    def _complete(self, rows: Columns, new: EventLog) -> None:
        """A row that lacks a column takes it from its copy among the new ones, to count once."""
        layout, given = self.layout, stored.rows_of_log(self.layout, new)[0]
        for places, lacking in stored.by_lacking(layout, rows, np.arange(len(rows["id"]))):
            if lacking.intersection(layout.columns):
                found = match_rows(new, stored.comparable(layout, rows, places), ignoring=lacking)
                for name in stored.value_names(layout):
                    rows[name][places[found[found >= 0]]] = given[name][found >= 0]


def _last_until(segment: Segment, time: int) -> int:
    if segment.times[1] <= time:
        return segment.times[1]
    times = segment.layers[IDS].lists["rows"].columns["time"]
    return int(times.max(initial=NO_TIME, where=times <= time))
