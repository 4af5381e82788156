"""The `Past` of many rows at once: every answer is an array with one entry for each asking row."""

import math
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING

from gpufraud.engine import Array
from gpufraud.features.feature import Feature
from gpufraud.features.history.log import OUTCOMES
from gpufraud.features.history.past import Source, belongs, quotient
from gpufraud.features.history.statistics import statistic
from gpufraud.features.history.terms import CLOSEST_POWER, HASH, POWER_STEP, Term

if TYPE_CHECKING:
    from gpufraud.features.history.batch import Entity, Stream

# An event is its key's code above its rank in time.
RANK_BITS = 32
RANK_MASK = 2**RANK_BITS - 1
_CPU_COMPARING, _GPU_COMPARING = 1 << 17, 1 << 23  # pairs of rows at once


class Askers:
    """The rows whose features are wanted, as events in key order, which keeps memory access local.

    `rows` are rows of the log, or None for all.
    """

    def __init__(self, entity: "Entity", rows: Array | None) -> None:
        history = entity.history
        if rows is None and entity.asked_by != entity.by:
            rows = history.xp.arange(len(history.log))
        self.entity, self.rows = entity, rows
        if rows is None:
            self.events = entity.stream(Source()).events
        else:
            self.events = history.sorted_events(entity.asking(), entity.asking().present, rows)[0]

    def write(self, features: list[Feature], out: list[Array]) -> None:
        """Each feature's values, in the order asked."""
        history = self.entity.history
        for target in out if len(self.events) < len(out[0]) else ():
            target[:] = math.nan  # a missing key is nobody, and has no history
        for block in history.blocks(len(self.events)):
            past = BatchPast(self, block)
            for feature, target in zip(features, out, strict=True):
                values = statistic(feature).compute(past, feature)
                if history.kernels:
                    history.kernels.scatter(values, past.places, target)
                else:
                    target[past.places] = values


class BatchPast:
    """The past of one block of an entity's asking rows."""

    def __init__(self, askers: Askers, block: slice) -> None:
        self.entity, self.history = askers.entity, askers.entity.history
        self.xp, self.block, self.asked = self.history.xp, block, askers.rows
        codes, self.places = askers.events[block] >> RANK_BITS, askers.events[block] & RANK_MASK
        self.rows = self.places if askers.rows is None else askers.rows[self.places]
        # When every row asks, they are the entity's own stream, and a slice replaces a gather.
        self.own_stream = self.entity.stream(Source()) if askers.rows is None else None
        times = self.own_stream.times[block] if self.own_stream else None
        self.now = self.history.log.time.take(self.rows) if times is None else times
        self._timelines: dict[Source, BatchTimeline] = {}
        self._terms: dict[Term, Array] = {}
        self._shared: dict[Hashable, Array] = {}
        self._codes: dict[str | None, Array] = {None: codes}
        self._is_scoring = len(askers.events) > 0  # else it lists the streams that later rows need

    def codes(self, same: str | None) -> Array:
        if same not in self._codes:
            self._codes[same] = self.entity.asking(same).codes.take(self.rows)
        return self._codes[same]

    def timeline(self, source: Source) -> "BatchTimeline":
        if source.needs and self._is_scoring and all(map(self.history.is_complete, source.needs)):
            source = source._replace(needs=())  # the same rows, so one stream serves both
        if source not in self._timelines:
            self._timelines[source] = BatchTimeline(self, self.entity.stream(source))
        return self._timelines[source]

    def belongs(self, source: Source) -> Array:
        names = [*source.needs, *filter(None, [source.where])]
        return belongs(source, {n: self.history.log.numbers[n].take(self.rows) for n in names})

    def has(self, column: str) -> Array:
        return self.history.has(column).take(self.rows)

    def term(self, term: Term) -> Array:
        if term not in self._terms:
            self._terms[term] = self._own_term(term)
        return self._terms[term]

    def _own_term(self, term: Term) -> Array:
        if term.part == "present" and self.history.is_complete(term.column):
            return self.xp.ones(len(self.rows), dtype="int64")
        if not self.own_stream:
            return self.history.terms(term).take(self.rows)
        running = self.own_stream.running_total(term)
        return running[1:][self.block] - running[self.block]

    def scale(self, column: str) -> float:
        return self.history.scales[column]

    def divide(self, top: Array, bottom: Array) -> Array:
        kernels = self.history.kernels
        return kernels.divide(top, bottom) if kernels else quotient(top, bottom, self.xp)

    def once(self, name: Hashable, compute: Callable[[], Array]) -> Array:
        if not self.history.kernels:  # the block is all rows, and too large to keep
            return compute()
        if name not in self._shared:
            self._shared[name] = compute()
        return self._shared[name]


class BatchTimeline:
    """For each asking row, its key's part of a stream. Positions count from the stream's start."""

    def __init__(self, past: BatchPast, stream: "Stream") -> None:
        # Only what it needs of `past`: a cycle would keep an entity's arrays alive.
        self._history, self._stream, self._xp = past.history, stream, past.xp
        self._asked, self._places, self._now = past.asked, past.places, past.now
        self._rows = past.rows
        self._codes = past.codes(stream.source.same)
        self._since: dict[int | None, Array] = {}
        self._totals: dict[tuple[Term, int, int], tuple[Array, Array, Array]] = {}
        self._closeness: dict[tuple[str, ...], tuple[Array, Array, Array]] = {}
        if stream is past.own_stream:
            self.end = self._xp.arange(past.block.start, past.block.stop)
        elif stream.source.kind in OUTCOMES:
            self.end = self.since(0)
        else:
            self.end = stream.before(self._codes, past.rows)

    @cached_property
    def start(self) -> Array:
        if not len(self._stream.events):
            return self._xp.zeros(len(self._codes), dtype="int64")
        return self._stream.offsets.take(self._codes)

    def since(self, window: int | None) -> Array:
        if window is None:
            return self.start
        if not len(self._stream.events):  # as withdrawals mostly are
            return self.start
        if window not in self._since:
            if self._history.kernels:
                self._since[window] = self._stream.after(self._codes, self._now, window)
            else:  # all keys share the search for each row's rank
                ranks = self._history.ranks(self._stream.source.kind, window, self._asked)
                self._since[window] = self._stream.before(self._codes, ranks.take(self._places))
        return self._since[window]

    def after(self, time: Array) -> Array:
        return self._stream.after(self._codes, time, 0)

    def time(self, position: Array) -> Array:
        return self._stream.times.take(position)

    def total(self, term: Term, start: Array, end: Array) -> Array:
        self._stream.terms.add(term)
        if term.part == "present" and self._history.is_complete(term.column):
            return end - start
        # The entry holds on to the positions, so that their ids are not reused.
        if (name := (term, id(start), id(end))) not in self._totals:
            running = self._stream.running_total(term)
            self._totals[name] = self._total(running, start, end), start, end
        return self._totals[name][0]

    def _total(self, running: Array, start: Array, end: Array) -> Array:
        if kernels := self._history.kernels:
            return kernels.differences(running, start, end)
        return running.take(end) - running.take(start)

    def extreme(self, term: Term, start: Array, end: Array, largest: bool) -> Array:
        self._stream.terms.add(term)
        xp, running = self._xp, self._stream.running_total(term)
        if kernels := self._history.kernels:
            return kernels.range_maxima(running, start, end, 1 if largest else -1)
        # Any range is covered by two spans of the largest power of two that fits in it.
        best = xp.maximum if largest else xp.minimum
        spans, lengths = running[1:] - running[:-1], end - start
        found, width = xp.zeros(len(lengths), dtype="int64"), 1
        longest = int(lengths.max()) if len(lengths) else 0
        while width <= longest:
            rows = xp.flatnonzero((lengths >= width) & (lengths < 2 * width))
            found[rows] = best(spans[start[rows]], spans[end[rows] - width])
            spans, width = best(spans[:-width], spans[width:]), 2 * width
        return found

    def closeness(self, columns: tuple[str, ...], start: Array, end: Array) -> Array:
        self._stream.terms.update(Term(name, HASH) for name in columns)
        known = self._closeness.get(columns)  # several statistics ask the same
        if not (known and known[1] is end and (known[0] == start).all()):
            known = self._closeness[columns] = start, end, self._compared(columns, start, end)
        return known[2]

    def _compared(self, columns: tuple[str, ...], start: Array, end: Array) -> Array:
        xp, history = self._xp, self._history
        totals, asking = xp.zeros(len(end), dtype="int64"), xp.flatnonzero(end > start)
        if not len(asking):
            return totals
        theirs, own = self._stream.hashes(columns), history.hashes(columns, self._rows[asking])
        weights = xp.asarray(
            [1 << max(0, CLOSEST_POWER - POWER_STEP * n) for n in range(len(columns) + 1)]
        )
        start, end = start[asking], end[asking]
        if history.kernels:
            totals[asking] = history.kernels.weigh_differences(theirs, own, start, end, weights)
            return totals
        most = _GPU_COMPARING if history.engine.on_gpu else _CPU_COMPARING
        step = most // int((end - start).max()) + 1
        for part in (slice(first, first + step) for first in range(0, len(own), step)):
            ends = xp.cumsum(end[part] - start[part])
            pairs = xp.arange(int(ends[-1]))
            asker = xp.searchsorted(ends, pairs, side="right")
            differs = theirs[(end[part] - ends)[asker] + pairs] != own[part][asker]
            running = xp.cumsum(weights[differs.sum(axis=1)])[ends - 1]  # it may wrap
            running[1:] = running[1:] - running[:-1]
            totals[asking[part]] = running
        return totals
