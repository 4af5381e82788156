"""One thread at a time works on a worker's index, in the order in which they asked."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gpufraud.serving.state.stores import WouldWait

_SLICE_SECONDS, _FEWEST_ITEMS, _MOST_ITEMS = 0.02, 64, 500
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


def time_slices(size: int, whole: bool = False) -> Iterator[slice]:
    """Parts of a long call that each hold the lock briefly, so that short calls can go between."""
    start, step = 0, size if whole else _FEWEST_ITEMS
    while start < size:
        began = time.perf_counter()
        yield slice(start, start + step)
        fitting = int(step * _SLICE_SECONDS / (time.perf_counter() - began))
        start, step = start + step, max(_FEWEST_ITEMS, min(fitting, _MOST_ITEMS))
