"""Work on a category's distinct values, kept for as long as those values are.

Hashing or parsing a million addresses takes a second, and one run asks for it at every step.
"""

import weakref
from collections.abc import Callable, Hashable

import numpy as np

FEWEST_LEVELS = 1000

_results: dict[int, dict[Hashable, np.ndarray]] = {}  # by the id of the levels


def once(levels: np.ndarray, name: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """`name` tells this work from other work on the same levels. Neither array may be changed."""
    if len(levels) < FEWEST_LEVELS or levels.dtype != object:
        return compute()
    if id(levels) not in _results:
        weakref.finalize(levels, _results.pop, id(levels), None)
    own = _results.setdefault(id(levels), {})
    if name not in own:
        own[name] = compute()
    return own[name]
