"""Timelines for many rows at once: one sort, `cumsum` and `searchsorted`, on NumPy or CuPy.

An event is one int64: its key's code above its rank in time. Sorting these lays out every key's
timeline, and a binary search finds the edge of a window in it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import RLock
from typing import Any

from gpufraud.data.hashing import NOBODY, combine
from gpufraud.engine import Array, Engine
from gpufraud.features.feature import Feature, Keying
from gpufraud.features.history.log import OUTCOMES, EventLog, outcome_events
from gpufraud.features.history.past import ROWS, RUN_STARTS, Source, belongs
from gpufraud.features.history.statistics import statistic
from gpufraud.features.history.terms import Term, term_of

RANK_BITS = 32
RANK_MASK = 2**RANK_BITS - 1


class History:
    """A log, with the work on it that all entities share."""

    def __init__(
        self, log: EventLog, delay: int, scales: Mapping[str, float], engine: Engine
    ) -> None:
        self.log, self.delay, self.scales = log, delay, scales
        self.engine, self.xp = engine, engine.xp
        self._shared: dict[Any, Any] = {}
        self._locks: dict[Any, RLock] = {}

    def _once(self, name: Any, compute: Callable[[], Any]) -> Any:
        with self._locks.setdefault(name, RLock()):
            if name not in self._shared:
                self._shared[name] = compute()
            return self._shared[name]

    def outcomes(self, kind: str) -> tuple[Array, Array]:
        """The rows and times of one kind of outcome, in time order."""

        def in_order(rows: Array, times: Array) -> tuple[Array, Array]:
            if (times[1:] >= times[:-1]).all():
                return rows, times
            order = self.xp.argsort(times, kind="stable")
            return rows[order], times[order]

        def compute() -> dict[str, tuple[Array, Array]]:
            log = self.log
            events = outcome_events(log.time, log.declined, log.verdicts, self.delay, self.xp)
            return {name: in_order(*pair) for name, pair in events.items()}

        return self._once("outcomes", compute)[kind]

    def clock(self, kind: str) -> Array:
        """The times that the ranks of such events stand for."""
        return self.outcomes(kind)[1] if kind in OUTCOMES else self.log.time

    def ranks(self, kind: str, age: int, rows: Array | None) -> Array:
        """For each row, how many such events are at least `age` older, whatever their key."""

        def compute() -> Array:
            now = self.log.time if rows is None else self.log.time[rows]
            return self.engine.search(self.clock(kind), now - age, "right").astype("int32")

        # The entry holds on to `rows`, so that its id is not reused.
        name = (kind if kind in OUTCOMES else ROWS, age, id(rows))
        return self._once(name, lambda: (compute(), rows))[0]

    def terms(self, term: Term) -> Array:
        number, scale = self.log.numbers[term.column], self.scales[term.column]
        return self._once(term, lambda: term_of(number, term.part, scale, self.xp))

    def is_complete(self, column: str) -> bool:
        return self._once(column, lambda: not self.xp.isnan(self.log.numbers[column]).any())

    def compute(
        self, features: Sequence[Feature], rows: Array | None, out: Sequence[Array]
    ) -> None:
        """Write each feature's values for the given rows into its array in `out`."""
        by_key: dict[Keying, list[tuple[Feature, Array]]] = {}
        for feature, target in zip(features, out, strict=True):
            by_key.setdefault(feature.keying, []).append((feature, target))

        def compute_entity(keying: Keying) -> None:
            past = BatchPast(Entity(self, keying.filed, keying.asked), rows)
            for feature, target in by_key[keying]:
                past.write(statistic(feature).compute(past, feature), target)

        self.engine.map(compute_entity, by_key)


@dataclass
class Keys:
    codes: Array  # for each row of the log
    hashes: Array  # for each code
    present: Array  # for each row


@dataclass
class Stream:
    """The timelines of every key, end to end."""

    history: History
    source: Source
    keys: Keys
    events: Array
    terms: set[Term] = field(default_factory=set)  # those that a statistic has asked for
    _totals: dict[Term, Array] = field(default_factory=dict)

    @cached_property
    def offsets(self) -> Array:
        xp = self.history.xp
        return xp.searchsorted(self.events, xp.arange(len(self.keys.hashes) + 1) << RANK_BITS)

    @cached_property
    def times(self) -> Array:
        """With one spare at the end, for positions that no event follows."""
        xp = self.history.xp
        times = self.history.clock(self.source.kind)[self.events & RANK_MASK]
        return xp.concatenate([times, xp.zeros(1, dtype="int64")])

    def running_total(self, term: Term) -> Array:
        """It may wrap around, which leaves the difference of two totals right."""
        if term not in self._totals:
            xp = self.history.xp
            self._totals[term] = xp.zeros(len(self.events) + 1, dtype="int64")
            xp.cumsum(self.history.terms(term)[self.events & RANK_MASK], out=self._totals[term][1:])
        return self._totals[term]


class Entity:
    """The streams of one key, built as statistics ask for them."""

    def __init__(
        self, history: History, by: tuple[str, ...], asked_by: tuple[str, ...] = ()
    ) -> None:
        self.history, self.by, self.asked_by = history, by, asked_by or by
        self.streams: dict[Source, Stream] = {}
        self._keys: dict[str | None, Keys] = {}

    def keys(self, same: str | None = None) -> Keys:
        if same not in self._keys:
            hashes = entity_key(self.history.log.hashes, self.by, same)
            codes, distinct = self.history.engine.factorize(hashes)
            self._keys[same] = Keys(codes.astype("int64", copy=False), distinct, hashes != NOBODY)
        return self._keys[same]

    def asking(self, same: str | None = None) -> Keys:
        """The key that each row looks up. One under which nothing is filed gets a spare code."""
        keys, xp = self.keys(same), self.history.xp
        if self.asked_by == self.by or not len(keys.hashes):
            return keys
        hashes = entity_key(self.history.log.hashes, self.asked_by, same)
        order = xp.argsort(keys.hashes)
        codes = order[xp.minimum(xp.searchsorted(keys.hashes[order], hashes), len(order) - 1)]
        codes = xp.where(keys.hashes[codes] == hashes, codes, len(order))
        return Keys(codes, keys.hashes, hashes != NOBODY)

    def stream(self, source: Source) -> Stream:
        if source not in self.streams:
            keys = self.keys(source.same)
            rows, ranks = self._events(source, keys)
            events = (keys.codes[rows] << RANK_BITS) | ranks
            events.sort()
            self.streams[source] = Stream(self.history, source, keys, events)
        return self.streams[source]

    def _events(self, source: Source, keys: Keys) -> tuple[Array, Array]:
        xp = self.history.xp
        if source.runs_of:
            rows = self._run_edges(source)
            return rows, rows
        included = keys.present & belongs(source, self.history.log.numbers)
        if source.kind == ROWS:
            rows = xp.flatnonzero(included)
            return rows, rows
        rows = self.history.outcomes(source.kind)[0]
        ranks = xp.flatnonzero(included[rows])
        return rows[ranks], ranks

    def _run_edges(self, source: Source) -> Array:
        """The rows that start, or end, a run of one value for one key."""
        pairs = self.stream(Source(ROWS, source.where, same=source.runs_of))
        codes, times = pairs.events >> RANK_BITS, pairs.times[:-1]
        is_edge = self.history.xp.ones(len(codes), dtype="bool")
        broken = (codes[1:] != codes[:-1]) | breaks_run(times[:-1], times[1:], source.gap)
        is_edge[slice(1, None) if source.kind == RUN_STARTS else slice(None, -1)] = broken
        return pairs.events[is_edge] & RANK_MASK


def breaks_run(earlier: Array, later: Array, gap: int | None) -> Array:
    return gap is not None and later - earlier >= gap


def entity_key(hashes: Mapping[str, Array], by: Sequence[str], same: str | None) -> Array:
    key = combine([hashes[part] for part in by])
    return key if same is None else pair_key(key, hashes[same])


def pair_key(key: Array, value: Array) -> Array:
    """The key of an entity's rows that have one value; missing if either is."""
    return combine([key, value]) * (value != NOBODY)


class BatchPast:
    """The `Past` of many rows. They are handled in key order, which keeps memory access local."""

    def __init__(self, entity: Entity, rows: Array | None) -> None:
        self.entity, self.history, self.asked = entity, entity.history, rows
        self.xp = xp = entity.history.xp
        keys = entity.asking()
        if rows is None and entity.asked_by != entity.by:
            self.asked = rows = xp.arange(len(self.history.log))
        if rows is None:
            self.places = self.rows = entity.stream(Source()).events & RANK_MASK
        else:
            places = xp.flatnonzero(keys.present[rows])
            self.places = xp.sort((keys.codes[rows[places]] << RANK_BITS) | places) & RANK_MASK
            self.rows = rows[self.places]
        self._timelines: dict[Source, BatchTimeline] = {}
        self._terms: dict[Term, Array] = {}
        self._codes: dict[str | None, Array] = {}

    @cached_property
    def now(self) -> Array:
        return self.history.log.time[self.rows]

    def write(self, values: Array, target: Array) -> None:
        if len(self.places) < len(target):
            target[:] = math.nan  # a missing key is nobody, and has no history
        target[self.places] = values.astype("float32")

    def codes(self, same: str | None) -> Array:
        if same not in self._codes:
            self._codes[same] = self.entity.asking(same).codes[self.rows]
        return self._codes[same]

    def timeline(self, source: Source) -> "BatchTimeline":
        if source not in self._timelines:
            self._timelines[source] = BatchTimeline(self, self.entity.stream(source))
        return self._timelines[source]

    def belongs(self, source: Source) -> Array:
        passes = belongs(source, self.history.log.numbers)
        return passes if passes is True else passes[self.rows]

    def has(self, column: str) -> Array:
        return self.history.log.hashes[column][self.rows] != NOBODY

    def term(self, term: Term) -> Array:
        if term not in self._terms:
            self._terms[term] = self.history.terms(term)[self.rows]
        return self._terms[term]

    def scale(self, column: str) -> float:
        return self.history.scales[column]


class BatchTimeline:
    def __init__(self, past: BatchPast, stream: Stream) -> None:
        # Only what it needs of `past`: a cycle would keep an entity's arrays alive.
        self._history, self._stream, self._xp = past.history, stream, past.xp
        self._asked, self._places = past.asked, past.places
        self._codes = past.codes(stream.source.same)
        self._shifted_codes = self._codes << RANK_BITS if len(stream.events) else self._codes
        self._since: dict[int | None, Array] = {}
        if stream.source.kind in OUTCOMES:
            self.end = self._older(0)
        elif past.asked is None and stream.source == Source():
            self.end = self._xp.arange(len(past.rows))
        else:
            self.end = self._position(past.rows)
        self.start = stream.offsets[self._codes] if len(stream.events) else self.end

    def _position(self, ranks: Array) -> Array:
        return self._history.engine.search(self._stream.events, self._shifted_codes | ranks)

    def _older(self, age: int) -> Array:
        if not len(self._stream.events):
            return self._xp.zeros(len(self._codes), dtype="int64")
        ranks = self._history.ranks(self._stream.source.kind, age, self._asked)
        return self._position(ranks[self._places])

    def since(self, window: int | None) -> Array:
        if window not in self._since:
            self._since[window] = self.start if window is None else self._older(window)
        return self._since[window]

    def after(self, time: Array) -> Array:
        clock = self._history.clock(self._stream.source.kind)
        return self._position(self._xp.searchsorted(clock, time, side="right"))

    def time(self, position: Array) -> Array:
        return self._stream.times[position]

    def total(self, term: Term, start: Array, end: Array) -> Array:
        self._stream.terms.add(term)
        if term.part == "present" and self._history.is_complete(term.column):
            return end - start
        running = self._stream.running_total(term)
        return running[end] - running[start]

    def extreme(self, term: Term, start: Array, end: Array, largest: bool) -> Array:
        """Any range is covered by two spans of the largest power of two that fits in it."""
        self._stream.terms.add(term)
        xp, running = self._xp, self._stream.running_total(term)
        best = xp.maximum if largest else xp.minimum
        spans, lengths = running[1:] - running[:-1], end - start
        found, width = xp.zeros(len(lengths), dtype="int64"), 1
        longest = int(lengths.max()) if len(lengths) else 0
        while width <= longest:
            rows = xp.flatnonzero((lengths >= width) & (lengths < 2 * width))
            found[rows] = best(spans[start[rows]], spans[end[rows] - width])
            spans, width = best(spans[:-width], spans[width:]), 2 * width
        return found


def indexed_entities(history: History, features: Sequence[Feature]) -> Iterator[Entity]:
    """Each entity with exactly the streams and totals that its features use."""
    for keying in dict.fromkeys(feature.keying for feature in features):
        past = BatchPast(Entity(history, keying.filed), history.xp.zeros(0, dtype="int64"))
        for feature in features:
            if feature.keying == keying:
                statistic(feature).compute(past, feature)
        yield past.entity
