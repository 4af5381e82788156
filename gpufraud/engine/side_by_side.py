"""Work of a few milliseconds on several cores, for which `map_threads` starts too slowly."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from gpufraud.engine.core import cores

Result = TypeVar("Result")


def side_by_side(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """The caller does the first job, and any that no other thread has begun by then."""
    futures = [_helpers(os.getpid()).submit(job) for job in jobs[1:]]
    try:
        results = [jobs[0]()]
        for job, future in zip(jobs[1:], futures, strict=True):
            results.append(job() if future.cancel() else future.result())
        return results
    finally:
        wait([future for future in futures if not future.cancel()])


@cache
def _helpers(_process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(max(cores() - 1, 1), "side by side")
