"""History features of many rows at once, on NumPy or CuPy.

`History` wraps a log. An `Entity` is one key of it, such as the card. A `Stream` holds one kind of
that entity's events (rows, frauds, ...) for every key, end to end. An event is one int64, its key's
code above its rank in time, so one sort lays out all the timelines. The edge of a window is then a
search in the stream, and a window's sum is the difference of two running totals.

`batch_past` runs the statistics on these streams, for the rows whose features are wanted. On a
large CPU job, compiled kernels do the sort and the searches, one of the log's `shards` at a time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from threading import RLock
from typing import Any

from gpufraud.data.hashing import NOBODY, combine
from gpufraud.engine import Array, Engine, kernels_for
from gpufraud.features.feature import Feature, Keying
from gpufraud.features.history import shards
from gpufraud.features.history.batch_past import RANK_BITS, RANK_MASK, Askers, BatchPast
from gpufraud.features.history.log import OUTCOMES, EventLog, outcome_events
from gpufraud.features.history.past import ROWS, RUN_STARTS, Source, belongs
from gpufraud.features.history.statistics import logged_columns, statistic
from gpufraud.features.history.terms import HASH, Term, term_of

BLOCK_ROWS = 1 << 15
SECONDS_SAVED_PER_VALUE = 25e-9  # by the kernels, roughly
VALUES_PER_SORTED_ROW = 10  # what laying out a key's streams costs
VALUES_PER_COMPARED_COLUMN = 5


class History:
    """A log, with the work on it that all entities share."""

    def __init__(
        self, log: EventLog, delay: int, scales: Mapping[str, float], engine: Engine
    ) -> None:
        self.log, self.delay, self.scales = log, delay, scales
        self.engine, self.xp = engine, engine.xp
        self.kernels: Any | None = None  # `compute` decides
        self._shared: dict[Any, Any] = {}
        self._locks: dict[Any, RLock] = {}

    def _once(self, name: Any, compute: Callable[[], Any]) -> Any:
        if name not in self._shared:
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
        if term.part == HASH:
            return self.log.hashes[term.column]
        number, scale = self.log.numbers[term.column], self.scales[term.column]

        def compute() -> Array:
            terms = self.xp.empty(len(number), dtype="int64")
            for block in self.blocks(len(number)):
                terms[block] = term_of(number[block], term.part, scale, self.xp)
            return terms

        return self._once(term, compute)

    def hashes(self, columns: tuple[str, ...], rows: Array) -> Array:
        return self.xp.stack([self.log.hashes[name].take(rows) for name in columns], axis=1)

    def has(self, column: str) -> Array:
        return self._once(("has", column), lambda: self.log.hashes[column] != NOBODY)

    def is_complete(self, column: str) -> bool:
        return self._once(column, lambda: not self.xp.isnan(self.log.numbers[column]).any())

    def numbered(self, hashes: Array) -> "Keys":
        codes, distinct = (self.kernels or self.engine).factorize(hashes)
        return Keys(codes.astype("int64", copy=False), len(distinct), hashes != NOBODY, distinct)

    def values(self, column: str) -> "Keys":
        return self._once(("values", column), lambda: self.numbered(self.log.hashes[column]))

    def blocks(self, size: int) -> list[slice]:
        """Pieces whose temporary arrays stay in the cache. A GPU is better off with the whole."""
        step = BLOCK_ROWS if self.kernels else max(size, 1)
        return [slice(first, min(first + step, size)) for first in range(0, size, step)]

    def sorted_events(
        self, keys: "Keys", included: Array, rows: Array | None
    ) -> tuple[Array, Array]:
        """The included ones of these rows as events, ranked by their place in `rows`, and where
        each key's events start."""
        xp, count = self.xp, keys.count
        if self.kernels:
            events = xp.empty(len(keys.codes if rows is None else rows), dtype="int64")
            offsets = xp.zeros(count + 3, dtype="int64")
            self.kernels.group(keys.codes, included, rows, RANK_BITS, events, offsets)
            return events[: offsets[-1]], offsets[: count + 1]
        ranks = xp.flatnonzero(included if rows is None else included[rows])
        events = (keys.codes[ranks if rows is None else rows[ranks]] << RANK_BITS) | ranks
        events.sort()
        return events, xp.searchsorted(events, xp.arange(count + 1) << RANK_BITS)

    def compute(
        self, features: Sequence[Feature], rows: Array | None, out: Sequence[Array]
    ) -> None:
        """Write each feature's values for the given rows into its array in `out`."""
        by_key: dict[Keying, list[int]] = {}
        for place, feature in enumerate(features):
            by_key.setdefault(feature.keying, []).append(place)
        # Streams cover the whole log, however few rows ask.
        values = (len(self.log) + len(self.log if rows is None else rows)) * len(features)
        values += VALUES_PER_SORTED_ROW * len(self.log) * len(by_key)
        compared = sum(len(feature.compared) for feature in features)
        values += VALUES_PER_COMPARED_COLUMN * compared * len(self.log if rows is None else rows)
        self.kernels = self.kernels or kernels_for(self.engine, values * SECONDS_SAVED_PER_VALUE)

        def write(keying: Keying) -> None:
            own, targets = ([each[at] for at in by_key[keying]] for each in (features, out))
            (self._write_shards if keying in sharded else self._write)(own, rows, targets)

        is_large = self.kernels and len(self.log) > 2 * shards.SHARD_ROWS
        sharded = [keying for keying in by_key if is_large and keying.asked == keying.filed]
        for keying in sharded:
            write(keying)
        self.engine.map(write, [key for key in by_key if key not in sharded], len(self.log))

    def _write(self, features: list[Feature], rows: Array | None, out: list[Array]) -> None:
        """Of features that share a key."""
        keying = features[0].keying
        Askers(Entity(self, keying.filed, keying.asked), rows).write(features, out)

    def _write_shards(self, features: list[Feature], rows: Array | None, out: list[Array]) -> None:
        log = self.log.keeping(*logged_columns(features))
        key = entity_key(log.hashes, features[0].keying.filed, None)
        parts = shards.Shards(log, key, rows, self.kernels)

        def write(number: int) -> None:
            history = History(parts.log(number), self.delay, self.scales, self.engine)
            history.kernels = self.kernels
            history._write(features, parts.rows(number), parts.parts(out, number))

        self.engine.map(write, parts.asked())
        self.engine.map(parts.merge, out)


@dataclass
class Keys:
    codes: Array  # for each row of the log
    count: int  # of codes
    present: Array  # for each row
    hashes: Array = None  # for each code, where codes were found by hashing


@dataclass
class Stream:
    """The timelines of every key, end to end."""

    history: History
    source: Source
    keys: Keys
    events: Array
    offsets: Array  # by code, where a key's events start; then their number
    terms: set[Term] = field(default_factory=set)  # those that a statistic has asked for
    _totals: dict[Term, Array] = field(default_factory=dict)
    _hashes: dict[tuple[str, ...], Array] = field(default_factory=dict)
    _times: Array | None = None

    @property
    def times(self) -> Array:
        """With one spare at the end, for positions that no event follows."""
        if self._times is None:
            times = self.history.xp.empty(len(self.events) + 1, dtype="int64")
            self._gather(self.history.clock(self.source.kind), times[:-1])
            times[-1:] = 0
            self._times = times
        return self._times

    def rows(self) -> Array:
        """The log's row behind each event."""
        ranks, kind = self.events & RANK_MASK, self.source.kind
        return self.history.outcomes(kind)[0].take(ranks) if kind in OUTCOMES else ranks

    def hashes(self, columns: tuple[str, ...]) -> Array:
        """Of these columns, with a row for each event."""
        if columns not in self._hashes:
            self._hashes[columns] = self.history.hashes(columns, self.rows())
        return self._hashes[columns]

    def running_total(self, term: Term) -> Array:
        """It may wrap around, which leaves the difference of two totals right."""
        if term not in self._totals:
            xp = self.history.xp
            totals = xp.empty(len(self.events) + 1, dtype="int64")
            totals[:1] = 0
            self._gather(self.history.terms(term), totals[1:])
            self._totals[term] = xp.cumsum(totals, out=totals)
        return self._totals[term]

    def _gather(self, by_rank: Array, out: Array) -> None:
        if kernels := self.history.kernels:
            kernels.gather(by_rank, self.events, RANK_BITS, out)
        else:
            out[:] = by_rank.take(self.events & RANK_MASK)

    def before(self, codes: Array, ranks: Array) -> Array:
        """In each key's timeline, the position before the first event of at least this rank."""
        wanted = (codes << RANK_BITS) | ranks
        if kernels := self.history.kernels:
            return kernels.search_groups(self.events, self.offsets, codes, wanted, 1)
        return self.history.engine.search(self.events, wanted)

    def after(self, codes: Array, times: Array, less: int) -> Array:
        """In each key's timeline, the position before the first event later than `times - less`."""
        history = self.history
        if not len(self.events):
            return history.xp.zeros(len(codes), dtype="int64")
        if history.kernels:
            return history.kernels.search_groups(self.times, self.offsets, codes, times, less)
        clock = history.clock(self.source.kind)
        return self.before(codes, history.xp.searchsorted(clock, times - less, side="right"))


class Entity:
    """The streams of one key, built as statistics ask for them."""

    def __init__(
        self, history: History, by: tuple[str, ...], asked_by: tuple[str, ...] = ()
    ) -> None:
        self.history, self.by, self.asked_by = history, by, asked_by or by
        self.streams: dict[Source, Stream] = {}
        self._keys: dict[str | None, Keys] = {}
        self._asking: dict[str | None, Keys] = {}

    def keys(self, same: str | None = None) -> Keys:
        """The entity's keys, or its pairs with the values of the column `same`."""
        history = self.history
        if same not in self._keys:
            if same and history.kernels and self.asked_by == self.by:
                self._keys[same] = self._pairs(history.kernels, history.values(same))
            else:
                self._keys[same] = history.numbered(entity_key(history.log.hashes, self.by, same))
        return self._keys[same]

    def _pairs(self, kernels: Any, values: Keys) -> Keys:
        keys, events = self.keys(), self.stream(Source()).events
        codes, count = kernels.number_pairs(events, RANK_BITS, values.codes, values.count)
        return Keys(codes, count, keys.present & values.present)

    def asking(self, same: str | None = None) -> Keys:
        """The key that each row looks up. One under which nothing is filed gets a spare code."""
        keys, xp = self.keys(same), self.history.xp
        if self.asked_by == self.by or not keys.count:
            return keys
        if same not in self._asking:
            hashes = entity_key(self.history.log.hashes, self.asked_by, same)
            order = xp.argsort(keys.hashes)
            codes = order[xp.minimum(xp.searchsorted(keys.hashes[order], hashes), len(order) - 1)]
            codes = xp.where(keys.hashes[codes] == hashes, codes, len(order))
            self._asking[same] = Keys(codes, keys.count, hashes != NOBODY)
        return self._asking[same]

    def stream(self, source: Source) -> Stream:
        if source not in self.streams:
            history, keys = self.history, self.keys(source.same)
            if source.runs_of:
                included = self._run_edges(source)
            else:
                passes = belongs(source, history.log.numbers)
                included = keys.present if passes is True else keys.present & passes
            rows = history.outcomes(source.kind)[0] if source.kind in OUTCOMES else None
            events, offsets = history.sorted_events(keys, included, rows)
            self.streams[source] = Stream(history, source, keys, events, offsets)
        return self.streams[source]

    def _run_edges(self, source: Source) -> Array:
        """Whether each row starts, or ends, a run of one value for one key."""
        xp, pairs = self.history.xp, self.stream(Source(ROWS, source.where, same=source.runs_of))
        codes, is_edge = pairs.events >> RANK_BITS, xp.ones(len(pairs.events), dtype="bool")
        broken = codes[1:] != codes[:-1]
        if source.gap:
            broken |= breaks_run(pairs.times[:-2], pairs.times[1:-1], source.gap)
        is_edge[slice(1, None) if source.kind == RUN_STARTS else slice(None, -1)] = broken
        by_row = xp.zeros(len(self.history.log), dtype="bool")
        by_row[pairs.events & RANK_MASK] = is_edge
        return by_row


def breaks_run(earlier: Array, later: Array, gap: int | None) -> Array:
    return gap is not None and later - earlier >= gap


def entity_key(hashes: Mapping[str, Array], by: Sequence[str], same: str | None) -> Array:
    key = combine([hashes[part] for part in by])
    return key if same is None else pair_key(key, hashes[same])


def pair_key(key: Array, value: Array) -> Array:
    """The key of an entity's rows that have one value; missing if either is."""
    return combine([key, value]) * (value != NOBODY)


def indexed_entities(history: History, features: Sequence[Feature]) -> Iterator[Entity]:
    """Each entity with exactly the streams and totals that its features use."""
    for keying in dict.fromkeys(feature.keying for feature in features):
        nobody = Askers(Entity(history, keying.filed), history.xp.zeros(0, dtype="int64"))
        past = BatchPast(nobody, slice(0, 0))
        for feature in features:
            if feature.keying == keying:
                statistic(feature).compute(past, feature)
        yield past.entity
