"""Fixed-point terms. Integer totals come out the same in any order, on any device."""

import math
from typing import Any, NamedTuple

from gpufraud.engine import Array, as_integers

_TYPICAL_LIMIT = 2.0**34
_CLIP = 2.0**44
SQUARE_SPLIT = 2.0**32  # a square needs two int64
# Two rows' closeness is 2 to a power, which falls by a step for each column that they differ in.
CLOSEST_POWER, POWER_STEP = 52, 4
HASH = "hash"


class Term(NamedTuple):
    column: str
    part: str  # of a number: "present", "value", "square high" or "square low"; or else HASH


def choose_scale(numbers: Array, xp: Any) -> float:
    """A power of ten, so that cents are exact, with room for values 1,000 times larger."""
    sizes = abs(numbers)
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return 1e6
    spread = xp.sort(sizes[:: max(1, len(sizes) // 10_000)])
    # One sentinel such as 1e18 must not round every real value to nothing.
    largest = min(float(sizes.max()), 1e4 * float(spread[int(0.99 * (len(spread) - 1))]))
    # Below 1e-19 a total could exceed float32, and XGBoost refuses infinite values.
    return 10.0 ** max(-19, min(math.floor(math.log10(_TYPICAL_LIMIT / largest)), 12))


def term_of(number: Array, part: str, scale: float, xp: Any) -> Array:
    present = number == number
    if part == "present":
        return present * 1
    fixed = xp.rint(xp.minimum(xp.maximum(xp.where(present, number, 0.0) * scale, -_CLIP), _CLIP))
    if part == "value":
        return as_integers(fixed)
    square = (fixed * 1.0) * fixed
    high = xp.rint(square / SQUARE_SPLIT)
    return as_integers(high if part == "square high" else square - high * SQUARE_SPLIT)
