"""The service's timelines: the index's layers and a worker's tail, laid out for `live_steps`."""

import gc
import importlib
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpufraud.engine.compiling import seconds_to_load
from gpufraud.engine.side_by_side import side_by_side
from gpufraud.features.history import live_steps
from gpufraud.features.history.layers import Filing, Segment
from gpufraud.features.history.live_steps import FLOOR, JOURNAL, TAIL, USED, WANTED
from gpufraud.features.history.past import Source

LANES = 2  # the entities are dealt among them, and a large call runs each on a core
_KEYS_SOUGHT_TOGETHER, _FEWEST_WORDS_FOR_THREADS = 16, 100_000  # of steps, times the rows


class _Kernel:
    """The compiled steps. They load in the background, once plain Python has cost as much time as
    loading does, so a small job never pays for them and a request never waits for them."""

    def __init__(self) -> None:
        self.module: Any = None
        self._seconds, self._lock = 0.0, threading.Lock()
        self._thread: threading.Thread | None = None

    def count(self, seconds: float) -> None:
        self._seconds += seconds
        if self._seconds > seconds_to_load(Path(live_steps.__file__)):
            self.load(wait=0)

    def load(self, wait: float | None = None) -> None:
        """Waits for at most so many seconds. Without Numba's cache, loading takes several."""
        with self._lock:
            if not self._thread:
                self._thread = threading.Thread(target=self._import, name="compile", daemon=False)
                self._thread.start()
        self._thread.join(wait)

    def _import(self) -> None:
        self.module = importlib.import_module("gpufraud.features.history.live_kernel")
        if gc.get_freeze_count():  # a server spares its collector the objects of libraries
            gc.freeze()


KERNEL = _Kernel()


def stream_places(needed: Sequence[Filing]) -> dict[tuple[tuple[str, ...], Source], int]:
    """How steps name each stream of each entity."""
    streams = [(filing.by, source) for filing in needed for source in _by_key(filing)]
    return {own: place * live_steps.STREAM_WORDS for place, own in enumerate(streams)}


def _by_key(filing: Filing) -> list[Source]:
    sames = [source.same for source in filing.streams]
    return sorted(filing.streams, key=lambda source: sames.index(source.same))


class Timelines:
    """Not thread-safe: one caller at a time."""

    def __init__(self, segments: Sequence[Segment], needed: Sequence[Filing], keys: int) -> None:
        """`keys` is the most that a lane of steps finds."""
        stored, streams = _laid_out(segments, needed)
        widest = max((len(terms) for own in needed for terms in own.streams.values()), default=0)
        shared = _Arrays.of([np.array(streams, np.int64), *stored])
        self._lanes = [_Lane(shared, len(segments), keys, widest) for _ in needed[:LANES]]

    def run(self, lanes: Sequence[np.ndarray], registers: np.ndarray, rows: int) -> None:
        each = zip(self._lanes, lanes, strict=True)
        if rows > 1 and KERNEL.module and rows * sum(map(len, lanes)) > _FEWEST_WORDS_FOR_THREADS:
            side_by_side([partial(lane.run, steps, registers, rows) for lane, steps in each])
            return
        for lane, steps in each:
            lane.run(steps, registers, rows)

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """The changes made inside are undone at the end."""
        with ExitStack() as stack:
            for lane in self._lanes:
                stack.enter_context(lane.rehearsal())
            yield


class _Arrays(NamedTuple):
    views: list[Any]  # they give plain numbers, and quickly
    table: list[tuple[int, int]]  # of addresses and lengths

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "_Arrays":
        return cls([own.data for own in arrays], [(own.ctypes.data, len(own)) for own in arrays])


class _Lane:
    """The timelines of some entities, with a tail of their own."""

    def __init__(self, shared: _Arrays, layers: int, keys: int, widest: int) -> None:
        """`shared` has the streams, and then the stored arrays."""
        tail = np.zeros(2 * live_steps.FIRST_FREE, np.int64)
        together = max(_KEYS_SOUGHT_TOGETHER // max(keys, 1), 1)
        room = together * keys * (live_steps.FOUND_WORDS + layers)
        found = np.array([layers, keys, together, *[0] * room], np.int64)
        tail[USED] = live_steps.FIRST_FREE
        staged, extremes = (
            np.zeros(n, np.int64) for n in (widest, 2 * live_steps.REMEMBERED_SPANS)
        )
        views, table = (
            [own[0], others[0], *own[1:], *others[1:]]
            for own, others in zip(_Arrays.of([tail, found, staged, extremes]), shared, strict=True)
        )
        self._views, self._table = views, np.array(table, np.int64)
        self._address = self._table.ctypes.data

    def run(self, steps: np.ndarray, registers: np.ndarray, rows: int) -> None:
        resume = 0 if len(steps) else -1
        while resume >= 0:
            if kernel := KERNEL.module:
                resume = kernel.run(self._address, steps, registers, rows, resume)
            else:
                began = time.thread_time()
                resume = live_steps.run(self._views, steps.data, registers.data, rows, resume)
                KERNEL.count(time.thread_time() - began)
            if resume >= 0:
                self._grow()

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        tail = self._views[TAIL]
        used, floor, journal = tail[USED], tail[FLOOR], tail[JOURNAL]
        tail[FLOOR] = used
        try:
            yield
        finally:
            if kernel := KERNEL.module:
                kernel.undo(self._address, journal)
            else:
                live_steps.undo(self._views, journal)
            self._views[TAIL][USED], self._views[TAIL][FLOOR] = used, floor

    def _grow(self) -> None:
        old = self._views[TAIL]
        tail = np.empty(4 * old[WANTED], np.int64)  # what is never written takes no memory
        tail[: old[USED]] = old[: old[USED]]
        self._views[TAIL] = tail.data
        self._table[TAIL] = tail.ctypes.data, len(tail)


def _laid_out(
    segments: Sequence[Segment], needed: Sequence[Filing]
) -> tuple[list[np.ndarray], list[int]]:
    """The layers' arrays, and the words that describe the streams."""
    arrays, streams = list[np.ndarray](), list[int]()

    def add(values: np.ndarray, kind: type = np.int64) -> None:
        arrays.append(np.ascontiguousarray(values, kind).reshape(-1))

    for filing in needed:
        layers, keys = {}, {}
        for same in dict.fromkeys(source.same for source in filing.streams):
            name = filing.layer_name(same)
            layers[same] = [segment[name] for segment in segments]
            keys[same] = live_steps.FIRST_STORED + len(arrays)
            for layer in layers[same]:
                add(layer.keys)
        for source in _by_key(filing):
            terms = filing.streams[source]
            name, first = filing.list_name(source), live_steps.FIRST_STORED + len(arrays)
            stored = [layer.lists[name] for layer in layers[source.same]]
            stored = stored if any(len(own.columns["times"]) for own in stored) else []
            for own in stored:
                add(own.offsets, np.uint32)
                add(own.inherited, np.uint32)
                add(own.columns["times"])
                add(own.columns["totals" if terms else "times"])
            siblings = [own for own in filing.streams if own.same == source.same]
            streams += keys[source.same], first, len(stored), len(terms)
            streams += siblings.index(source), len(siblings)
    return arrays, streams
