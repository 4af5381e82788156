"""One thread at a time works on a worker's index, in the order in which they asked."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gpufraud.serving.state.stores import WouldWait

_SLICE_SECONDS, _FEWEST_ITEMS, _MOST_ITEMS = 0.025, 64, 1000
Result = TypeVar("Result")


class FairLock:
    """Runs functions one at a time, first come first served. With a plain lock, a long call would
    take it again before a waiting one woke."""

    def __init__(self) -> None:
        self._lock, self._waiting = threading.Lock(), deque[None]()
        self._queue = ThreadPoolExecutor(1, "scorer")

    def run(self, work: Callable[[], Result], wait: bool = True) -> Result:
        if not self._waiting and self._lock.acquire(blocking=False):
            try:
                return work()
            finally:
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
    Each part has a fixed cost, so a call starts with the size that suited the last one."""

    def __init__(self) -> None:
        self._fitting = _FEWEST_ITEMS

    def of(self, size: int, whole: bool = False) -> Iterator[slice]:
        start = 0
        while start < size:
            parts = 1 if whole else math.ceil((size - start) / self._fitting)
            step, began = math.ceil((size - start) / parts), time.perf_counter()
            yield slice(start, start := start + step)
            if 2 * step >= _FEWEST_ITEMS:
                fitting = int(step * _SLICE_SECONDS / (time.perf_counter() - began))
                self._fitting = max(_FEWEST_ITEMS, min(fitting, _MOST_ITEMS))
