"""History for one row at a time: the layers of an index, and the changes made since."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from gpufraud.data.hashing import NOBODY, combine
from gpufraud.engine import Scalars
from gpufraud.features.feature import Feature, Keying
from gpufraud.features.history import batch
from gpufraud.features.history.compiler import traced
from gpufraud.features.history.layers import (
    SORTING,
    Filing,
    Segment,
    filings,
    new_segment,
    pairs_of,
)
from gpufraud.features.history.live_timeline import Line, LiveKeys, LiveStream, NoEvents
from gpufraud.features.history.log import LEGIT, OUTCOMES, EventLog, Verdicts, outcome_events
from gpufraud.features.history.past import ROWS, RUN_ENDS, RUN_STARTS, Source, belongs
from gpufraud.features.history.statistics import statistic
from gpufraud.features.history.terms import Term, term_of

_NO_EVENTS = NoEvents()
Rehearsed = dict[tuple[str, int], Line]  # by stream and key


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
    """The streams that are kept by one key."""

    def __init__(
        self, filing: Filing, segments: Sequence[Segment], scales: Mapping[str, float]
    ) -> None:
        self.by, self.scales = filing.by, scales
        self.keys = {
            same: LiveKeys([segment[filing.layer_name(same)] for segment in segments])
            for same in {source.same for source in filing.streams}
        }
        self.streams = {
            source: LiveStream(source, terms, self.keys[source.same], filing.list_name(source))
            for source, terms in filing.streams.items()
        }
        self.of_kind = {
            kind: [stream for source, stream in self.streams.items() if source.kind == kind]
            for kind in (ROWS, RUN_STARTS, *OUTCOMES)
        }


class RowPast:
    """The `Past` of one row, for one entity."""

    __slots__ = ("_event", "entity", "key", "now", "term")
    xp = Scalars

    def __init__(self, entity: LiveEntity, key: int, event: Event, term: Callable[[Term], int]):
        self.entity, self.key, self._event, self.term = entity, key, event, term
        self.now = event.time

    def key_in(self, source: Source) -> int:
        if not source.same:
            return self.key
        return batch.pair_key(self.key, self._event.hashes[source.same])

    def asking(self, by: tuple[str, ...]) -> "RowPast":
        """The past of the key that the row holds in other columns."""
        key = batch.entity_key(self._event.hashes, by, None)
        return RowPast(self.entity, key, self._event, self.term)

    def timeline(self, source: Source) -> Line | NoEvents:
        stream = self.entity.streams[source]
        if not (stream.has_stored or stream.changed):  # as withdrawals mostly are
            return _NO_EVENTS
        line = stream.line(self.key_in(source) if source.same else self.key)
        if not line:
            return _NO_EVENTS
        line.now, line.end = self.now, line.after(self.now)
        return line

    def belongs(self, source: Source) -> bool:
        return not (source.where or source.needs) or belongs(source, self._event.numbers)

    def joins(self, source: Source) -> bool:
        """Whether the row, which has a key, is an event of this stream."""
        if source.same and self.key_in(source) == NOBODY:
            return False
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


@lru_cache(maxsize=512)
def _compiled(features: tuple[Feature, ...]) -> Callable[[Any], list[Any]]:
    return traced(lambda past: [statistic(own).compute(past, own) for own in features])


class LiveHistory:
    """Not thread-safe: one caller at a time."""

    def __init__(
        self,
        segments: Sequence[Segment],
        needed: Sequence[Filing],
        features: Sequence[Feature],
        delay: int,
        scales: Mapping[str, float],
    ) -> None:
        self.scales, self._delay = scales, delay
        self.entities = [LiveEntity(filing, segments, scales) for filing in needed]
        self._streams = {s.name: s for entity in self.entities for s in entity.streams.values()}
        groups: dict[Keying, list[Feature]] = {}
        for feature in features:
            groups.setdefault(feature.keying, []).append(feature)
        filed = [filing.by for filing in needed]
        self._groups = [
            (
                filed.index(keying.filed),
                keying.asked if keying.asked != keying.filed else None,
                _compiled(tuple(group)),
                [math.nan] * len(group),
            )
            for keying, group in groups.items()
        ]
        grouped = [feature for group in groups.values() for feature in group]
        places = {feature: place for place, feature in enumerate(grouped)}
        self._order = [places[feature] for feature in features]
        # In a rehearsal, the timelines that it has put aside.
        self._aside: dict[tuple[LiveStream, int], Line | None] | None = None

    @classmethod
    def of_log(
        cls, log: EventLog, features: Sequence[Feature], delay: int, scales: Mapping[str, float]
    ) -> "LiveHistory":
        """With an index of one layer, in memory."""
        needed, nothing = filings(log, features, scales), log.take(np.zeros(0, np.int64), np)
        before, after = (batch.History(own, delay, scales, SORTING) for own in (nothing, log))
        return cls([new_segment([], needed, before, after)], needed, features, delay, scales)

    def expect(self, events: Sequence[Event]) -> None:
        """Find the keys of many rows that are about to come. Any thread may call it."""
        hashes = {
            name: np.array([event.hashes[name] for event in events], np.int64)
            for name in events[0].hashes
        }
        for entity in self.entities:
            for same, keys in entity.keys.items():
                keys.expect(batch.entity_key(hashes, entity.by, same))

    def view(self, event: Event) -> list[RowPast]:
        """The event's past for each entity."""
        term, hash_of = _Terms(event.numbers, self.scales).__getitem__, event.hashes.__getitem__
        return [
            RowPast(entity, combine([*map(hash_of, entity.by)]), event, term)
            for entity in self.entities
        ]

    def features(self, view: Sequence[RowPast]) -> list[float]:
        """Of a row that is not recorded yet."""
        values: list[float] = []
        for entity, asked_by, compute, for_nobody in self._groups:
            past = view[entity].asking(asked_by) if asked_by else view[entity]
            values += for_nobody if past.key == NOBODY else compute(past)
        return [values[place] for place in self._order]

    def features_in_place(
        self, event: Event, earlier_ties: Callable[[], Sequence[Event]]
    ) -> list[float]:
        """Of a recorded row. `earlier_ties` gives the rows of its time that arrived before it.

        The timelines are cut just before that time, and those rows are recorded again.
        """
        view = self.view(event)
        asking = [(view[n].asking(by) if by else view[n], bool(by)) for n, by, _, _ in self._groups]
        is_tied = any(self._is_tied(past, is_other) for past, is_other in asking)
        ties = [self.view(own) for own in earlier_ties()] if is_tied else []
        with self.rehearsal():
            for past in [past for past, _ in asking] + [past for own in ties for past in own]:
                for source, stream in past.entity.streams.items():
                    if source.kind not in OUTCOMES:
                        self._cut(past, stream)
            for own in ties:
                self._record_row([past for past in own if past.key != NOBODY])
            return self.features(view)

    def record(self, event: Event, view: Sequence[RowPast]) -> None:
        view = [past for past in view if past.key != NOBODY]
        self._record_row(view)
        self._change_outcomes(view, event.outcomes(self._delay), ())

    def rejudge(self, event: Event, verdicts: list[tuple[int, bool]], declined: bool) -> None:
        """Replace what is known of a recorded event's outcome."""
        before = event.outcomes(self._delay)
        event.verdicts, event.declined = verdicts, declined
        after = event.outcomes(self._delay)
        if before != after:
            view = [past for past in self.view(event) if past.key != NOBODY]
            self._change_outcomes(view, before - after, None)
            self._change_outcomes(view, after - before, ())

    @contextmanager
    def rehearsal(self, rehearsed: Rehearsed | None = None) -> Iterator[None]:
        """Rows recorded inside change only copies of timelines, and are forgotten at the end. To
        go on with a rehearsal later, give the same `rehearsed` again."""
        rehearsed = {} if rehearsed is None else rehearsed
        outer, aside = self._aside, dict[tuple[LiveStream, int], Line | None]()
        for (name, key), copy in rehearsed.items():
            stream = self._streams[name]
            aside[stream, key], stream.changed[key] = stream.changed.get(key), copy
        self._aside = aside
        try:
            yield
        finally:
            self._aside = outer
            for (stream, key), line in aside.items():
                rehearsed[stream.name, key] = stream.changed.pop(key)
                if line:
                    stream.changed[key] = line

    def release(self) -> None:
        """Free the memory piecemeal. Freeing it at once would hold up every thread."""
        for stream in self._streams.values():
            stream.release()

    def _is_tied(self, past: RowPast, is_other_key: bool) -> bool:
        for stream in past.entity.of_kind[ROWS]:
            if line := stream.line(past.key_in(stream.source)):
                own = past.belongs(stream.source) and not is_other_key
                if line.after(past.now) - line.after(past.now - 1) > own:
                    return True
        return False

    def _cut(self, past: RowPast, stream: LiveStream) -> None:
        line = self._changeable(past, stream)
        line.cut(line.after(past.now - 1))

    def _record_row(self, view: Iterable[RowPast]) -> None:
        for past in view:
            # Runs are worked out from the rows of the same value, before this one joins them.
            for stream in past.entity.of_kind[RUN_STARTS]:
                if past.belongs(stream.source):
                    self._record_run(past, stream.source)
            for stream in past.entity.of_kind[ROWS]:
                if past.joins(stream.source):
                    self._change(past, stream, past.now, list(map(past.term, stream.terms)))

    def _change_outcomes(
        self, view: Sequence[RowPast], outcomes: set[tuple[str, int]], terms: Sequence[int] | None
    ) -> None:
        for kind, time in outcomes:
            for past in view:
                for stream in past.entity.of_kind[kind]:
                    if past.joins(stream.source):
                        self._change(past, stream, time, terms)

    def _record_run(self, past: RowPast, starts: Source) -> None:
        pairs, streams = pairs_of(starts), past.entity.streams
        if (key := past.key_in(pairs)) == NOBODY:
            return
        ends, earlier, later = streams.get(starts._replace(kind=RUN_ENDS)), None, None
        if line := streams[pairs].line(key):
            end = line.after(past.now)
            earlier = line.time(end - 1) if end else None
            later = line.time(end) if end < line.size else None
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
        line = self._changeable(past, stream)
        line.remove(time) if terms is None else line.insert(time, terms)

    def _changeable(self, past: RowPast, stream: LiveStream) -> Line:
        key, aside = past.key_in(stream.source) if stream.source.same else past.key, self._aside
        own = stream.changed.get(key)
        if own and (aside is None or (stream, key) in aside):
            return own
        if aside is not None:
            aside[stream, key] = own
        line = own.copy() if own else Line.following(stream, stream.line(key))
        stream.changed[key] = line
        return line
