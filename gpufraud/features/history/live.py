"""Timelines for one row at a time: the batch index of a log, extended by the rows since."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpufraud.data.hashing import NOBODY, combine
from gpufraud.engine import Scalars, map_threads
from gpufraud.features.feature import Feature, Keying
from gpufraud.features.history import batch
from gpufraud.features.history.compiler import traced
from gpufraud.features.history.live_timeline import INDEXING, KeyCodes, Line, LiveStream, NoEvents
from gpufraud.features.history.log import LEGIT, OUTCOMES, EventLog, Verdicts, outcome_events
from gpufraud.features.history.past import ROWS, RUN_ENDS, RUN_STARTS, Source, belongs
from gpufraud.features.history.statistics import statistic
from gpufraud.features.history.terms import Term, term_of

_NO_EVENTS = NoEvents()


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


class LiveEntity:
    def __init__(self, history: batch.History, features: list[Feature]) -> None:
        [entity] = batch.indexed_entities(history, features)
        self.by, self.scales = entity.by, history.scales
        self.asked_by = features[0].by if features[0].seen_as else None
        codes = {same: KeyCodes(entity.keys(same)) for same in {s.same for s in entity.streams}}
        self.streams = {s: LiveStream(own, codes[s.same]) for s, own in entity.streams.items()}
        self.of_kind = {
            kind: [stream for source, stream in self.streams.items() if source.kind == kind]
            for kind in (ROWS, RUN_STARTS, *OUTCOMES)
        }
        self.compute = traced(lambda past: [statistic(own).compute(past, own) for own in features])
        self.for_nobody = [math.nan] * len(features)


class RowPast:
    """The `Past` of one row, for one entity."""

    __slots__ = ("_code", "_event", "entity", "key", "logged_row", "now", "term")
    xp = Scalars

    def __init__(self, entity: LiveEntity, key: int, event: Event, term: Callable[[Term], int]):
        self.entity, self.key, self._event, self.term = entity, key, event, term
        self.now = event.time
        self.logged_row: int | None = None
        self._code = -1

    def key_in(self, source: Source) -> int:
        if not source.same:
            return self.key
        return batch.pair_key(self.key, self._event.hashes[source.same])

    def asking(self, by: tuple[str, ...]) -> "RowPast":
        """The past of the key that the row holds in other columns."""
        key = batch.entity_key(self._event.hashes, by, None)
        return RowPast(self.entity, key, self._event, self.term)

    def line(self, stream: LiveStream, key: int) -> Line | None:
        """None, if the key has no event in the stream."""
        line = stream.changed.get(key)
        if line or not stream.offsets:
            return line
        if key != self.key:
            code = stream.codes.of(key)
        elif (code := self._code) < 0:
            code = self._code = stream.codes.of(key)
        start, stop = stream.offsets[code], stream.offsets[code + 1]
        return Line(stream, start, stop) if start < stop else None

    def timeline(self, source: Source) -> Line | NoEvents:
        stream = self.entity.streams[source]
        if not (stream.offsets or stream.changed):  # as withdrawals mostly are
            return _NO_EVENTS
        line = self.line(stream, self.key_in(source) if source.same else self.key)
        if not line:
            return _NO_EVENTS
        line.now, line.end = self.now, line.after(self.now)
        if self.logged_row is not None and source.kind not in OUTCOMES:
            line.end = line.after(self.now - 1) + len(line.ties_before(self.logged_row))
            if source.kind == RUN_STARTS:
                line.end -= self._runs_begun_earlier(line, self.logged_row)
        return line

    def _runs_begun_earlier(self, starts: Line, logged_row: int) -> int:
        """How many tied rows began a run when they were indexed, but follow a late row now."""
        source, values = starts.stream.source, starts.stream.run_values
        pairs, joined = self.entity.streams[Source(ROWS, source.where, same=source.runs_of)], 0
        for value in values[starts.ties_before(logged_row)].tolist():
            line = self.line(pairs, combine([self.key, value]))
            if line and (end := line.after(self.now - 1)) > line.start:
                joined += not batch.breaks_run(line.time(end - 1), self.now, source.gap)
        return joined

    def belongs(self, source: Source) -> bool:
        return not (source.where or source.needs) or belongs(source, self._event.numbers)

    def has(self, column: str) -> bool:
        return self._event.hashes[column] != NOBODY

    def scale(self, column: str) -> float:
        return self.entity.scales[column]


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
        history = batch.History(log, delay, scales, INDEXING)
        groups: dict[Keying, list[Feature]] = {}
        for feature in features:
            groups.setdefault(feature.keying, []).append(feature)

        self.entities = map_threads(partial(LiveEntity, history), groups.values())
        grouped = [feature for group in groups.values() for feature in group]
        places = {feature: place for place, feature in enumerate(grouped)}
        self._order = [places[feature] for feature in features]
        self._undo: list[tuple[Line, int, Sequence[int] | None]] | None = None

    def view(self, event: Event) -> list[RowPast]:
        """The event's past for each entity."""
        term, hash_of = _Terms(event.numbers, self.scales).__getitem__, event.hashes.__getitem__
        return [
            RowPast(entity, combine([*map(hash_of, entity.by)]), event, term)
            for entity in self.entities
        ]

    def features(self, view: Sequence[RowPast], logged_row: int | None = None) -> list[float]:
        """`logged_row` is the event's row in the indexed log, if it is there already."""
        values: list[float] = []
        for filed in view:
            past = filed.asking(filed.entity.asked_by) if filed.entity.asked_by else filed
            past.logged_row = logged_row
            values += past.entity.for_nobody if past.key == NOBODY else past.entity.compute(past)
        return [values[place] for place in self._order]

    def record(self, event: Event, view: Sequence[RowPast]) -> None:
        view = [past for past in view if past.key != NOBODY]
        for past in view:
            # Runs are worked out from the rows of the same value, before this one joins them.
            for stream in past.entity.of_kind[RUN_STARTS]:
                if past.belongs(stream.source):
                    self._record_run(past, stream.source)
            for stream in past.entity.of_kind[ROWS]:
                if past.belongs(stream.source) and past.key_in(stream.source) != NOBODY:
                    self._change(past, stream, event.time, list(map(past.term, stream.terms)))
        self._change_outcomes(view, event.outcomes(self._delay), ())

    def rejudge(self, event: Event, verdict: tuple[int, bool] | None, declined: bool) -> None:
        """Give a recorded event one more verdict, or mark it as declined."""
        before = event.outcomes(self._delay)
        event.declined |= declined
        event.verdicts.extend([verdict] if verdict else [])
        after = event.outcomes(self._delay)
        if before != after:
            view = [past for past in self.view(event) if past.key != NOBODY]
            self._change_outcomes(view, before - after, None)
            self._change_outcomes(view, after - before, ())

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
        self, view: Sequence[RowPast], outcomes: set[tuple[str, int]], terms: Sequence[int] | None
    ) -> None:
        for kind, time in outcomes:
            for past in view:
                for stream in past.entity.of_kind[kind]:
                    if past.belongs(stream.source) and past.key_in(stream.source) != NOBODY:
                        self._change(past, stream, time, terms)

    def _record_run(self, past: RowPast, starts: Source) -> None:
        pairs, streams = Source(ROWS, starts.where, same=starts.runs_of), past.entity.streams
        if (key := past.key_in(pairs)) == NOBODY:
            return
        ends, earlier, later = streams.get(starts._replace(kind=RUN_ENDS)), None, None
        if line := past.line(streams[pairs], key):
            end = line.after(past.now)
            earlier = line.time(end - 1) if end > line.start else None
            later = line.time(end) if end < line.stop + len(line.times) else None
        # The row splits the gap between its neighbours in two.
        gaps = (earlier, later, None), (earlier, past.now, ()), (past.now, later, ())
        for first, second, terms in gaps:
            if first is None or second is None or batch.breaks_run(first, second, starts.gap):
                if first is not None and ends:
                    self._change(past, ends, first, terms)
                if second is not None:
                    self._change(past, streams[starts], second, terms)

    def _change(
        self, past: RowPast, stream: LiveStream, time: int, terms: Sequence[int] | None
    ) -> None:
        """Insert an event with these terms, or remove one if there are none."""
        key = past.key_in(stream.source)
        line = stream.changed[key] = past.line(stream, key) or Line(stream, 0, 0)
        line.remove(time) if terms is None else line.insert(time, terms)
        if self._undo is not None:
            self._undo.append((line, time, terms))
