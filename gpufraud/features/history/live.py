"""Timelines for one row at a time: the batch index of a log, extended by the rows since.

A key's timeline is a slice of the shared, read-only index followed by its own recent events. A
change inside the slice first moves the events from there on into the recent part.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpufraud.data.hashing import NOBODY, combine
from gpufraud.engine import CPU, Scalars, map_threads
from gpufraud.features.feature import Feature
from gpufraud.features.history import batch
from gpufraud.features.history.log import LEGIT, OUTCOMES, EventLog, Verdicts, outcome_events
from gpufraud.features.history.past import ROWS, RUN_ENDS, RUN_STARTS, Source, belongs
from gpufraud.features.history.statistics import statistic
from gpufraud.features.history.terms import Term, term_of
from gpufraud.features.history.tracing import traced

_HALF, _WHOLE = 2**63, 2**64


def _wrapped(total: int) -> int:
    return (total + _HALF) % _WHOLE - _HALF


@dataclass(slots=True)
class Event:
    """One row of the log."""

    time: int
    hashes: Mapping[str, int]
    numbers: Mapping[str, float]
    declined: bool = False
    verdicts: list[tuple[int, bool]] = field(default_factory=list)  # time or NO_TIME, fraud

    def outcomes(self, delay: int) -> set[tuple[str, int]]:
        if not self.verdicts:
            return set() if self.declined else {(LEGIT, self.time + delay)}
        times, frauds = (np.array(column) for column in zip(*self.verdicts, strict=True))
        verdicts = Verdicts(np.zeros(len(times), np.int64), times, frauds)
        events = outcome_events(
            np.array([self.time]), np.array([self.declined]), verdicts, delay, np
        )
        return {(kind, time) for kind, (_, times) in events.items() for time in times.tolist()}


class LiveStream:
    def __init__(self, stream: batch.Stream) -> None:
        self.source = stream.source
        self.terms = {term: place for place, term in enumerate(sorted(stream.terms))}
        self.times = memoryview(stream.times)
        self.totals = [memoryview(stream.running_total(term)) for term in self.terms]
        self.rows = (stream.events & batch.RANK_MASK).astype(np.uint32)
        self.run_values = stream.history.log.hashes.get(self.source.runs_of or "", self.rows[:0])
        used = np.flatnonzero(np.diff(stream.offsets))
        used = used[np.argsort(stream.keys.hashes[used])]
        self._keys = np.append(stream.keys.hashes[used], _HALF - 1).data
        self._starts = memoryview(stream.offsets[used])
        self._stops = memoryview(stream.offsets[used + 1])
        self.changed: dict[int, Line] = {}

    def line(self, key: int) -> "Line":
        if line := self.changed.get(key):
            return line
        place = bisect_left(self._keys, key)
        if self._keys[place] != key:
            return Line(self, 0, 0)
        return Line(self, self._starts[place], self._stops[place])


class Line:
    """One key's `Timeline`. Positions below `stop` are in the index, later ones in `times`."""

    __slots__ = ("_indexed_stop", "end", "now", "start", "stop", "stream", "times", "totals")

    def __init__(self, stream: LiveStream, start: int, stop: int) -> None:
        self.stream, self.start, self.stop = stream, start, stop
        self._indexed_stop = stop
        self.times = array("q")
        # One row of running totals more than there are recent events, flattened.
        self.totals = array("q", [total[stop] for total in stream.totals])

    def seen_from(self, now: int, logged_row: int | None) -> "Line":
        self.now, self.end = now, self.after(now)
        if logged_row is not None and self.stream.source.kind not in OUTCOMES:
            self.end = self.after(now - 1) + len(self.ties_before(logged_row))
        return self

    def ties_before(self, logged_row: int) -> np.ndarray:
        times, start, stop = self.stream.times, self.start, self._indexed_stop
        ties = slice(*(edge(times, self.now, start, stop) for edge in (bisect_left, bisect_right)))
        return self.stream.rows[ties][self.stream.rows[ties] < logged_row]

    def since(self, window: int | None) -> int:
        return self.start if window is None else self.after(self.now - window)

    def after(self, time: int) -> int:
        if self.times and self.times[0] <= time:
            return self.stop + bisect_right(self.times, time)
        return bisect_right(self.stream.times, time, self.start, self.stop)

    def time(self, position: int) -> int:
        if position < self.stop or not self.times:
            return self.stream.times[position]
        return self.times[min(position - self.stop, len(self.times) - 1)]

    def total(self, term: Term, start: int, end: int) -> int:
        place, stop = self.stream.terms[term], self.stop
        index, width = self.stream.totals[place], len(self.stream.totals)
        low = index[start] if start <= stop else self.totals[(start - stop) * width + place]
        high = index[end] if end <= stop else self.totals[(end - stop) * width + place]
        return high - low if -_HALF <= high - low < _HALF else _wrapped(high - low)

    def _own_from(self, position: int) -> int:
        """Make the events from `position` on changeable; returns its place among them."""
        if position < self.stop:
            moved = slice(position, self.stop)
            self.times = array("q", self.stream.times[moved].tobytes()) + self.times
            rows = np.array([np.asarray(total[moved]) for total in self.stream.totals], np.int64)
            self.totals = array("q", rows.T.tobytes()) + self.totals
            self.stop = position
        return position - self.stop

    def _add_from(self, place: int, terms: Sequence[int] | np.ndarray) -> None:
        width = len(terms)
        np.frombuffer(self.totals, np.int64)[place * width :].reshape(-1, width)[:] += terms

    def insert(self, time: int, terms: Sequence[int]) -> None:
        place, width = self._own_from(self.after(time)), len(terms)
        self.times.insert(place, time)
        if width and place == len(self.times) - 1:
            self.totals.extend(map(_wrapped, map(int.__add__, self.totals[-width:], terms)))
        elif width:
            row = place * width
            self.totals[row:row] = self.totals[row : row + width]
            self._add_from(place + 1, terms)

    def remove(self, time: int) -> None:
        """Remove the last event at this time."""
        place, width = self._own_from(self.after(time) - 1), len(self.stream.totals)
        del self.times[place]
        if width:
            before, after = np.array(self.totals[place * width :][: 2 * width]).reshape(2, -1)
            del self.totals[(place + 1) * width : (place + 2) * width]
            self._add_from(place + 1, before - after)


class RowPast:
    """The `Past` of one row, for one entity."""

    xp = Scalars

    def __init__(
        self, history: "LiveHistory", by: tuple[str, ...], event: Event, terms: Mapping[Term, int]
    ) -> None:
        self.streams, self._scales = history.streams[by], history.scales
        self._by, self._event, self.term = by, event, terms.__getitem__
        self.now = event.time
        self.logged_row: int | None = None
        self.key = batch.entity_key(event.hashes, by, None)
        self._lines: dict[Source, Line] = {}

    def key_in(self, source: Source) -> int:
        return (
            batch.entity_key(self._event.hashes, self._by, source.same) if source.same else self.key
        )

    def timeline(self, source: Source) -> Line:
        line = self._lines.get(source)
        if line is None:
            line = self._lines[source] = self.streams[source].line(self.key_in(source))
            line.seen_from(self.now, self.logged_row)
            if self.logged_row is not None and source.kind == RUN_STARTS:
                line.end -= self._runs_begun_earlier(line, self.logged_row)
        return line

    def _runs_begun_earlier(self, starts: Line, logged_row: int) -> int:
        """How many tied rows began a run when they were indexed, but follow a late row now."""
        source, values = starts.stream.source, starts.stream.run_values
        pairs, joined = self.streams[Source(ROWS, source.where, same=source.runs_of)], 0
        for value in values[starts.ties_before(logged_row)].tolist():
            line = pairs.line(combine([self.key, value]))
            if (end := line.after(self.now - 1)) > line.start:
                joined += not batch.breaks_run(line.time(end - 1), self.now, source.gap)
        return joined

    def belongs(self, source: Source) -> bool:
        return belongs(source, self._event.numbers)

    def has(self, column: str) -> bool:
        return self._event.hashes[column] != NOBODY

    def scale(self, column: str) -> float:
        return self._scales[column]


class _Terms(dict[Term, int]):
    def __init__(self, numbers: Mapping[str, float], scales: Mapping[str, float]) -> None:
        self._numbers, self._scales = numbers, scales

    def __missing__(self, term: Term) -> int:
        column, part = term
        self[term] = term_of(self._numbers[column], part, self._scales[column], Scalars)
        return self[term]


class LiveHistory:
    """Not thread-safe: one caller at a time."""

    def __init__(
        self, log: EventLog, features: Sequence[Feature], delay: int, scales: Mapping[str, float]
    ) -> None:
        self.scales, self._delay = scales, delay
        history = batch.History(log, delay, scales, CPU)
        groups: dict[tuple[str, ...], list[Feature]] = {}
        for feature in features:
            groups.setdefault(feature.by, []).append(feature)

        def index(group: list[Feature]) -> dict[Source, LiveStream]:
            [entity] = batch.indexed_entities(history, group)
            return {source: LiveStream(stream) for source, stream in entity.streams.items()}

        def compiled(group: list[Feature]) -> Callable[[RowPast], list[float]]:
            return traced(lambda past: [statistic(own).compute(past, own) for own in group])

        self.streams = dict(zip(groups, map_threads(index, groups.values()), strict=True))
        self._groups = [
            (by, compiled(group), [math.nan] * len(group)) for by, group in groups.items()
        ]
        grouped = [feature for group in groups.values() for feature in group]
        places = {feature: place for place, feature in enumerate(grouped)}
        self._order = [places[feature] for feature in features]
        self._undo: list[tuple[Line, int, Sequence[int] | None]] | None = None

    def view(self, event: Event) -> dict[tuple[str, ...], RowPast]:
        """The event's past for each entity that it has. Valid until history next changes."""
        terms = _Terms(event.numbers, self.scales)
        pasts = {by: RowPast(self, by, event, terms) for by in self.streams}
        return {by: past for by, past in pasts.items() if past.key != NOBODY}

    def features(
        self, view: Mapping[tuple[str, ...], Any], logged_row: int | None = None
    ) -> list[float]:
        """`logged_row` is the event's row in the indexed log, if it is there already."""
        for past in view.values():
            past.logged_row = logged_row
        values: list[float] = []
        for by, compute, for_nobody in self._groups:
            values += compute(view[by]) if by in view else for_nobody
        return [values[place] for place in self._order]

    def record(self, event: Event, view: Mapping[tuple[str, ...], RowPast]) -> None:
        outcomes = event.outcomes(self._delay)
        for past in view.values():
            # Runs are worked out from the rows of the same value, before this one joins them.
            for source in past.streams:
                if source.kind == RUN_STARTS and past.belongs(source):
                    self._record_run(past, source)
            for source, stream in past.streams.items():
                if source.kind == ROWS and past.belongs(source) and past.key_in(source) != NOBODY:
                    self._change(past, source, event.time, [past.term(t) for t in stream.terms])
            self._change_outcomes(past, outcomes, ())

    def rejudge(self, event: Event, verdict: tuple[int, bool] | None, declined: bool) -> None:
        """Give a recorded event one more verdict, or mark it as declined."""
        before = event.outcomes(self._delay)
        event.declined |= declined
        event.verdicts.extend([verdict] if verdict else [])
        after = event.outcomes(self._delay)
        for past in self.view(event).values() if before != after else ():
            self._change_outcomes(past, before - after, None)
            self._change_outcomes(past, after - before, ())

    @contextmanager
    def rehearsal(self) -> Iterator[Callable[[], None]]:
        """Rows recorded inside are forgotten at the end, unless the function given is called."""
        self._undo = []
        try:
            yield self._undo.clear
        finally:
            for line, time, terms in reversed(self._undo):
                line.insert(time, ()) if terms is None else line.remove(time)
            self._undo = None

    def _change_outcomes(
        self, past: RowPast, outcomes: set[tuple[str, int]], terms: Sequence[int] | None
    ) -> None:
        for kind, time in outcomes:
            for source in past.streams:
                if source.kind == kind and past.belongs(source):
                    self._change(past, source, time, terms)

    def _record_run(self, past: RowPast, starts: Source) -> None:
        pairs = Source(ROWS, starts.where, same=starts.runs_of)
        if past.key_in(pairs) == NOBODY:
            return
        line, ends = past.timeline(pairs), starts._replace(kind=RUN_ENDS)
        earlier = line.time(line.end - 1) if line.end > line.start else None
        later = line.time(line.end) if line.end < line.stop + len(line.times) else None
        # The row splits the gap between its neighbours in two.
        gaps = (earlier, later, None), (earlier, past.now, ()), (past.now, later, ())
        for first, second, terms in gaps:
            if first is None or second is None or batch.breaks_run(first, second, starts.gap):
                if first is not None and ends in past.streams:
                    self._change(past, ends, first, terms)
                if second is not None:
                    self._change(past, starts, second, terms)

    def _change(
        self, past: RowPast, source: Source, time: int, terms: Sequence[int] | None
    ) -> None:
        """Insert an event with these terms, or remove one if there are none."""
        line = past.streams[source].changed[past.key_in(source)] = past.timeline(source)
        line.remove(time) if terms is None else line.insert(time, terms)
        if self._undo is not None:
            self._undo.append((line, time, terms))
