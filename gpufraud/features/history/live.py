"""History for rows as they arrive: the layers of an index, and the changes made since."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from gpufraud.features.feature import Feature
from gpufraud.features.history import batch
from gpufraud.features.history.compiler import NOW, Program
from gpufraud.features.history.layers import SORTING, Filing, Segment, filings, new_segment
from gpufraud.features.history.live_programs import Programs
from gpufraud.features.history.live_steps import INSERT, REMOVE
from gpufraud.features.history.live_timeline import Timelines
from gpufraud.features.history.log import LEGIT, EventLog, Verdicts, outcome_events

FEWEST_BY_COLUMN = 16  # from this many rows on, arrays are quicker than one number at a time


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


@dataclass(slots=True)
class Events(Sequence[Event]):
    """Many events without verdicts, by column. It is indexed as an array is."""

    time: np.ndarray
    hashes: Mapping[str, np.ndarray]
    numbers: Mapping[str, np.ndarray]
    declined: np.ndarray

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Events":
        def columns(rows: list[Mapping[str, Any]], kind: type) -> dict[str, np.ndarray]:
            return {n: np.fromiter(map(itemgetter(n), rows), kind, len(rows)) for n in rows[0]}

        if isinstance(events, Events):
            return events
        return cls(
            np.array([event.time for event in events], np.int64),
            columns([event.hashes for event in events], np.int64),
            columns([event.numbers for event in events], np.float64),
            np.array([event.declined for event in events], bool),
        )

    def __len__(self) -> int:
        return len(self.time)

    def __iter__(self) -> Iterator[Event]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, at: Any) -> Any:
        is_one = isinstance(at, int)
        read: Any = np.ndarray.item if is_one else np.ndarray.__getitem__
        return (Event if is_one else Events)(
            read(self.time, at),
            {name: read(values, at) for name, values in self.hashes.items()},
            {name: read(values, at) for name, values in self.numbers.items()},
            read(self.declined, at),
        )


class View(NamedTuple):
    """An event, with the keys and terms that reading and changing its timelines take."""

    event: Event
    registers: np.ndarray


@lru_cache(maxsize=16)
def _programs(_: str) -> list[Programs]:
    """A place for the programs of what is described, which every new index of it uses again."""
    return []


class LiveHistory:
    """Not thread-safe: one caller at a time. Events are recorded without their verdicts."""

    def __init__(
        self,
        segments: Sequence[Segment],
        needed: Sequence[Filing],
        features: Sequence[Feature],
        delay: int,
        scales: Mapping[str, float],
    ) -> None:
        known = _programs(repr((needed, features, delay, scales)))
        known += [] if known else [Programs(needed, features, delay, scales)]
        self._programs, self._delay, self._width = known[0], delay, len(features)
        self._timelines = Timelines(segments, needed, self._programs.most_keys)
        self.rehearsal = self._timelines.rehearsal

    @classmethod
    def of_log(
        cls, log: EventLog, features: Sequence[Feature], delay: int, scales: Mapping[str, float]
    ) -> "LiveHistory":
        """With an index of one layer, in memory."""
        needed, nothing = filings(log, features, scales), log.take(np.zeros(0, np.int64), np)
        before, after = (batch.History(own, delay, scales, SORTING) for own in (nothing, log))
        return cls([new_segment([], needed, before, after)], needed, features, delay, scales)

    def view(self, event: Event) -> View:
        programs = self._programs
        registers = programs.blank.copy()
        registers[programs.input_registers] = programs.inputs.of_one(event, None)
        return View(event, registers)

    def features(self, view: View) -> list[float]:
        """Of a row that is not recorded yet."""
        return self._run(self._programs.features, view)

    def record(self, view: View) -> None:
        self._timelines.run(self._programs.record.lanes, view.registers, 1)

    def record_many(self, events: Sequence[Event], features: bool = False) -> np.ndarray:
        """One after another. If they are asked for, returns a row of features for each event, as
        they were just before it was recorded."""
        if features:
            return self._run_many(self._programs.features_and_record, events, self._width)
        return self._run_many(self._programs.record, events, 0)

    def features_in_place(
        self, events: Sequence[Event], earlier_ties: Callable[[int], Sequence[Event]]
    ) -> np.ndarray:
        """Of recorded rows, which see neither themselves nor later ones. For an event's place,
        `earlier_ties` gives the rows of its time that arrived before it."""
        programs = self._programs
        values = self._run_many(programs.features_in_place, events, self._width + 1)
        for place in np.flatnonzero(values[:, -1]).tolist():
            view, ties = self.view(events[place]), list(map(self.view, earlier_ties(place)))
            with self.rehearsal():  # cut the timelines before that time, and record those again
                for own in view, *ties:
                    self._run(programs.cut, own)
                for own in ties:
                    self._run(programs.record_without_outcome, own)
                values[place, :-1] = self.features(view)
        return values[:, :-1]

    def rejudge(self, event: Event, verdicts: list[tuple[int, bool]], declined: bool) -> None:
        """Replace what is known of a recorded event's outcome."""
        before = event.outcomes(self._delay)
        event.verdicts, event.declined = verdicts, declined
        after = event.outcomes(self._delay)
        if before != after:
            view = self.view(event)
            for change, outcomes in (REMOVE, before - after), (INSERT, after - before):
                for kind, time in outcomes:
                    view.registers[NOW] = time
                    self._run(self._programs.outcomes[change, kind], view)

    def _run_many(self, program: Program, events: Sequence[Event], results: int) -> np.ndarray:
        programs, size, values = self._programs, len(events), np.empty((len(events), results))
        if size < FEWEST_BY_COLUMN:
            for place, event in enumerate(events):
                values[place] = self._run(program, self.view(event))
            return values
        columns, registers = Events.of(events), programs.blank.repeat(size).reshape(-1, size)
        with np.errstate(all="ignore"):
            inputs = programs.inputs.of_many(columns, None)
            for register, own in zip(programs.input_registers, inputs, strict=True):
                registers[register] = own
            self._timelines.run(program.lanes, registers.reshape(-1), size)
            for place, own in enumerate(program.finish.of_many(columns, registers)):
                values[:, place] = own
        return values

    def _run(self, program: Program, view: View) -> list[Any]:
        self._timelines.run(program.lanes, view.registers, 1)
        return program.finish.of_one(view.event, view.registers.tolist())
