"""One thread at a time works on a worker's index, in the order in which they asked."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gpufraud.serving.state.stores import WouldWait

_SLICE_SECONDS, _FEWEST_ITEMS = 0.02, 64
_QUIET_SECONDS, _QUIET_SLICE_SECONDS, _BRIEF_SECONDS = 10, 0.1, 0.002
Result = TypeVar("Result")


class FairLock:
    """Runs functions one at a time, first come first served. With a plain lock, a long call would
    take it again before a waiting one woke."""

    def __init__(self) -> None:
        self._lock, self._waiting = threading.Lock(), deque[None]()
        self._queue, self._is_brief = ThreadPoolExecutor(1, "scorer"), False

    def run(self, work: Callable[[], Result], wait: bool = True, brief: bool = False) -> Result:
        """Even without `wait`, it gives `brief` work a moment to end, as that is quicker than
        starting again in a thread."""
        patience = _BRIEF_SECONDS if self._is_brief else 0
        if not self._waiting and self._lock.acquire(timeout=patience):
            try:
                self._is_brief = brief
                return work()
            finally:
                self._is_brief = False
                self._lock.release()
        if not wait:
            raise WouldWait
        return self.submit(work).result()

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        self._waiting.append(None)
        return self._queue.submit(self._queued, work)

    def _queued(self, work: Callable[[], Result]) -> Result:
        with self._lock:
            self._waiting.pop()
            return work()


class TimeSlices:
    """Parts of a long call that each hold the lock briefly, so that short calls can go between.
    Each part costs milliseconds, so they are longer while no short calls come."""

    def __init__(self) -> None:
        self._last_short = -math.inf
        self._rates: dict[str, float] = {}  # items a second, in the last part of each kind

    def note_short_call(self) -> None:
        self._last_short = time.monotonic()

    def of(self, kind: str, size: int, whole: bool = False) -> Iterator[slice]:
        if whole or size <= _FEWEST_ITEMS:
            self.note_short_call()
            yield from [slice(0, size)] if size else []
            return
        start = 0
        while start < size:
            is_quiet = time.monotonic() - self._last_short > _QUIET_SECONDS
            seconds = _QUIET_SLICE_SECONDS if is_quiet else _SLICE_SECONDS
            fitting = max(self._rates.get(kind, 0) * seconds, _FEWEST_ITEMS)
            step = math.ceil((size - start) / math.ceil((size - start) / fitting))
            began = time.perf_counter()
            yield slice(start, start := start + step)
            self._rates[kind] = step / (time.perf_counter() - began)
