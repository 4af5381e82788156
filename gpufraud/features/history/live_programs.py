"""What the service does to its timelines for a row, written on symbols and then compiled."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.features.feature import Feature
from gpufraud.features.history import batch, live_steps
from gpufraud.features.history.compiler import Compiler, Step
from gpufraud.features.history.layers import Filing, pairs_of
from gpufraud.features.history.live_steps import CUT, INSERT, REMOVE, UNCOMPARED
from gpufraud.features.history.live_timeline import LANES, stream_places
from gpufraud.features.history.log import LEGIT, OUTCOMES
from gpufraud.features.history.past import ROWS, RUN_ENDS, RUN_STARTS, Source, belongs, quotient
from gpufraud.features.history.statistics import statistic
from gpufraud.features.history.terms import HASH, Term, term_of


class Programs:
    def __init__(
        self,
        needed: Sequence[Filing],
        features: Sequence[Feature],
        delay: int,
        scales: Mapping[str, float],
    ) -> None:
        places, filings = stream_places(needed), {filing.by: filing for filing in needed}
        compiler = Compiler({at: [*filings].index(by) % LANES for (by, _), at in places.items()})
        program = compiler.program
        filed = [_Past(compiler, own, own.by, places, scales) for own in needed]
        keyings = list(dict.fromkeys(feature.keying for feature in features))
        asking, earlier = (
            {k: _Past(compiler, filings[k.filed], k.asked, places, scales, less) for k in keyings}
            for less in (0, 1)
        )
        values = [asking[feature.keying].value(feature) for feature in features]
        recording = [step for past in filed for step in past.recorded()]
        matures = compiler.symbol("event.declined") == 0
        maturing = [
            step for past in filed for step in past.judged(INSERT, LEGIT, past.now + delay, matures)
        ]
        ties = [tie for past in asking.values() for tie in past.ties()]
        self.features = program(values)
        self.record = program((), recording + maturing)
        self.features_and_record = program(values, recording + maturing)
        # Of a recorded row; and last, whether other rows of its time make these wrong.
        in_place = [earlier[feature.keying].value(feature) for feature in features]
        self.features_in_place = program([*in_place, reduce(or_, ties, False)])
        pasts = [*filed, *(past for keying, past in asking.items() if keying.asked != keying.filed)]
        self.cut = program((), [step for past in pasts for step in past.cut()])
        self.record_without_outcome = program((), recording)
        # These take the outcome's time in place of the row's.
        self.outcomes = {
            (change, kind): program(
                (), [step for past in filed for step in past.judged(change, kind, compiler.now)]
            )
            for change in (INSERT, REMOVE)
            for kind in OUTCOMES
        }
        self.input_registers, self.inputs = compiler.inputs()
        self.most_keys, self.blank = compiler.most_keys, np.zeros(compiler.registers, np.int64)
        self.blank[[*compiler.presets]] = [*compiler.presets.values()]


class _Past:
    """The `Past` of one entity, for the key that the row holds in some columns."""

    def __init__(
        self,
        compiler: Compiler,
        filing: Filing,
        by: tuple[str, ...],
        places: Mapping[tuple[tuple[str, ...], Source], int],
        scales: Mapping[str, float],
        less: int = 0,
    ) -> None:
        """It sees the rows that are at least `less` older than the asking one."""
        self._less = less
        self._compiler, self._filing, self._by, self._places = compiler, filing, by, places
        self.xp, self.scale = compiler.xp, scales.__getitem__
        self.now: Any = compiler.now
        self._hashes: Any = compiler.symbol("event.hashes")
        self._numbers = compiler.symbol("event.numbers")
        self._timelines: dict[Source, _Timeline] = {}

    def timeline(self, source: Source) -> "_Timeline":
        if source not in self._timelines:
            filing, key = self._filing, batch.entity_key(self._hashes, self._by, source.same)
            first = next(own for own in filing.streams if own.same == source.same)
            step = Step(0, self._places[filing.by, source], self._places[filing.by, first], key)
            end = self.now - self._less if self._less and source.kind not in OUTCOMES else self.now
            terms = {term: self.term(term) for term in filing.streams[source]}
            self._timelines[source] = _Timeline(self._compiler, step, terms, end)
        return self._timelines[source]

    def belongs(self, source: Source) -> Any:
        return belongs(source, self._numbers)

    def has(self, column: str) -> Any:
        return self._hashes[column] != NOBODY

    def term(self, term: Term) -> Any:
        if term.part == HASH:
            return self._hashes[term.column]
        operands = term_of, self._numbers[term.column], term.part, self.scale(term.column)
        return self._compiler.symbol("{}({}, {}, {}, xp)", *operands)

    def divide(self, top: Any, bottom: Any) -> Any:
        return quotient(top, bottom, self.xp)

    def once(self, name: Hashable, compute: Callable[[], Any]) -> Any:
        return compute()  # the compiler keeps each step once

    def value(self, feature: Feature) -> Any:
        has_key = batch.entity_key(self._hashes, self._by, None) != NOBODY
        value = statistic(feature).compute(self, feature)
        return self.xp.where(has_key, value, math.nan)

    def recorded(self) -> Iterator[Step]:
        for source in self._of_kind(RUN_STARTS):
            yield from self._run_recorded(source)
        for source in self._of_kind(ROWS):
            yield self.timeline(source).change(INSERT, self.now, self.belongs(source))

    def judged(self, change: int, kind: str, time: Any, condition: Any = True) -> Iterator[Step]:
        for source in self._of_kind(kind):
            yield self.timeline(source).change(change, time, self.belongs(source) & condition)

    def ties(self) -> Iterator[Any]:
        """For a recorded row, whether each timeline has another row of its time."""
        for source in self._of_kind(ROWS):
            timeline, is_own = self.timeline(source), self._by == self._filing.by
            yield timeline.end - timeline.after(self.now - 1) > (self.belongs(source) & is_own)

    def cut(self) -> Iterator[Step]:
        for source in self._of_kind(ROWS, RUN_STARTS, RUN_ENDS):
            yield self.timeline(source).step(CUT, self.now, True)

    def _of_kind(self, *kinds: str) -> list[Source]:
        return [source for source in self._filing.streams if source.kind in kinds]

    def _run_recorded(self, source: Source) -> Iterator[Step]:
        """Runs are worked out from the rows of the same value. The row splits the gap between its
        neighbours in two."""
        pairs, ends = self.timeline(pairs_of(source)), source._replace(kind=RUN_ENDS)
        joins = self.belongs(source) & self.has(str(source.runs_of))
        earlier = pairs.time(pairs.end - 1), pairs.end > 0
        later = pairs.time(pairs.end), pairs.after(live_steps.END) > pairs.end
        own = self.now, True
        gaps: Any = (earlier, later, REMOVE), (earlier, own, INSERT), (own, later, INSERT)
        for (first, has_first), (second, has_second), change in gaps:
            is_open = (has_first & has_second) == 0
            is_edge = joins & (is_open | batch.breaks_run(first, second, source.gap))
            if ends in self._filing.streams:
                yield self.timeline(ends).step(change, first, is_edge & has_first)
            yield self.timeline(source).step(change, second, is_edge & has_second)


class _Timeline:
    """One key's `Timeline`."""

    start = 0

    def __init__(self, compiler: Compiler, blank: Step, own: dict[Term, Any], end: Any) -> None:
        """`own` has the asking row's value of each of the stream's terms."""
        self._compiler, self._blank, self._own, self.terms = compiler, blank, own, [*own]
        self._now: Any = compiler.now
        self.end = self.after(end)

    def step(self, operation: int, a: Any, b: Any = 0, term: int = 0) -> Step:
        return self._blank._replace(operation=operation, a=a, b=b, term=term)

    def change(self, operation: int, time: Any, condition: Any) -> Step:
        """Inserts or removes the asking row's event."""
        return self.step(operation, time, condition)._replace(staged=tuple(self._own.values()))

    def since(self, window: int | None) -> Any:
        return 0 if window is None else self.after(self._now - window)

    def after(self, time: Any) -> Any:
        return self._compiler.read(self.step(live_steps.AFTER, time))

    def time(self, position: Any) -> Any:
        return self._compiler.read(self.step(live_steps.TIME, position))

    def total(self, term: Term, start: Any, end: Any) -> Any:
        return self._compiler.read(self.step(live_steps.TOTAL, start, end, self.terms.index(term)))

    def extreme(self, term: Term, start: Any, end: Any, largest: bool) -> Any:
        operation = live_steps.LARGEST if largest else live_steps.SMALLEST
        return self._compiler.read(self.step(operation, start, end, self.terms.index(term)))

    def closeness(self, columns: tuple[str, ...], start: Any, end: Any) -> Any:
        own = (value if term.column in columns else UNCOMPARED for term, value in self._own.items())
        step = self.step(live_steps.CLOSENESS, start, end)._replace(staged=tuple(own))
        return self._compiler.read(step)
