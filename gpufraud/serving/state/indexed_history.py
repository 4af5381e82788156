"""The history features of a few rows, read from the service's index, whatever history's size.

Batch finds the rows that share a key by scanning all of history. This looks the keys up as a worker
does, and gives the same values. It leaves to batch the cases that the two treat differently.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import RETRY_WINDOW
from gpufraud.data.times import NO_TIME
from gpufraud.features.history.log import EventLog, known_at
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.decoding import Row, Rows, as_rows
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.segments import Segment
from gpufraud.serving.state.index.tail import Behind, Index
from gpufraud.serving.state.reading import pages
from gpufraud.serving.state.stores import Diverged, Store
from gpufraud.serving.versions import Served

_LONGEST_TAIL, _MOST_APPLIED = 10_000, 2000  # rows; beyond these, newer segments are quicker
_TIMES_READ_TOGETHER = 1 << 14


class IndexedHistory:
    """Changes nothing that is stored. Not thread-safe."""

    def __init__(self, served: Served, layout: Layout, segments: Sequence[Segment]) -> None:
        self._index, self._layout = Index(served, layout, segments), layout
        # Without ids, `match_rows` tells a copy by its time and values.
        self._has_ids = served.bundle.schema.id and not len(self._index.times_of(NOBODY))

    def catch_up(self, store: Store) -> bool:
        """False if it cannot, and must be opened anew."""
        index = self._index
        try:
            for blocks in pages(store, index.cursor, files=False):
                index.apply(blocks, min(_MOST_APPLIED, _LONGEST_TAIL - index.size))
        except (Behind, Diverged):
            return False
        return not index.skipped

    def features(self, new: EventLog) -> np.ndarray | None:
        """With one feature a row; None where batch must decide."""
        index, layout = self._index, self._layout
        columns = stored.rows_of_log(layout, new)[0]  # no amounts, as `match_rows` compares none
        asked = as_rows(layout, columns, stored.value_names(layout))
        if (found := self._copies(asked)) is None:
            return None
        times, known = np.array(asked.times), list(found.values())
        times[list(found)] = [row.event.time for row in known]
        reported = known_at(times[new.verdicts.row], new.verdicts.time, layout.delay, np)
        if (reported <= times.max()).any():
            return None  # one of the rows may see another's label
        is_new = np.array([place not in found for place in range(len(asked))])
        values = np.empty((len(asked), len(layout.features)))
        with index.history.rehearsal():
            values[is_new] = index.rehearse([asked.take(np.flatnonzero(is_new).tolist())], 0)
            values[~is_new] = index.history_in_place([row.event for row in known], known)
        return values.T

    def last_time(self, until: int, near: int) -> int:
        """Of the last row that is not after `until`, or of any that is this `near` to it."""
        last = NO_TIME
        for time in self._times(until):
            if (last := max(last, time)) >= until - near:
                break
        return last

    def _times(self, until: int) -> Iterator[int]:
        segments = self._index.segments
        yield from (own.times[1] for own in segments if own.times[1] <= until)
        yield from (time for time in self._index.recent_times() if time <= until)
        for segment in segments:
            if segment.times[0] <= until < segment.times[1]:
                times = segment.layers[stored.IDS].lists["rows"].columns["time"]
                for first in range(0, len(times), _TIMES_READ_TOGETHER):
                    own = times[first : first + _TIMES_READ_TOGETHER]
                    yield int(own.max(initial=NO_TIME, where=own <= until))

    def _copies(self, asked: Rows) -> dict[int, Row] | None:
        """By place, their rows in history, if they have any. None unless that is plain to see."""
        index = self._index
        if not self._has_ids:
            first, latest = asked.times[0], self.last_time(-NO_TIME, 0)
            return {} if first > latest else None
        found = index.find_all(asked)
        known = found.values()
        if len({row.serial for row in known}) < len(known) or any(row.lacking for row in known):
            return None
        for row in known:
            span = row.event.time - 2 * RETRY_WINDOW, row.event.time + 2 * RETRY_WINDOW
            if len(index.rows_of(row.id_hash, *span)) > 1:
                return None
        return found
