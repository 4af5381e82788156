"""Background work shares the interpreter with requests, so it goes in slices."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_SLICE_SECONDS, _PAUSE_SECONDS = 0.0001, 0.0005
Item = TypeVar("Item")


def throttled(items: Iterable[Item]) -> Iterator[Item]:
    """With pauses, so that no single request waits for the whole loop."""
    resumed = time.perf_counter()
    for item in items:
        yield item
        if time.perf_counter() - resumed > _SLICE_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            resumed = time.perf_counter()
