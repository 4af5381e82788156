"""Random draws that are cheap enough to fill hundreds of columns."""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

LEVELS_PER_DEVIATION = 400
LEVELS = 4_096  # a score's levels span about five deviations either side of zero


def choose(rng: np.random.Generator, weights: ArrayLike, size: int) -> np.ndarray:
    """Draw indices in proportion to `weights`."""
    cumulative = np.cumsum(weights, dtype=np.float64)
    return np.searchsorted(cumulative / cumulative[-1], rng.random(size), side="right")


def ranks(rng: np.random.Generator, distinct: int, size: int, flatness: float = 2) -> np.ndarray:
    """Draw long-tailed popularity ranks below `distinct`. Less flatness favours rank 0 more."""
    drawn = flatness * np.expm1(rng.random(size) * math.log1p(distinct / flatness))
    return np.minimum(drawn.astype(np.int64), distinct - 1)


class Noise:
    """Standard normal columns, as successive windows on one pool.

    Within a row the windows are independent, and a new one costs nothing to draw.
    """

    STRIDE, WINDOWS = 97, 1_024

    def __init__(self, rng: np.random.Generator, rows: int) -> None:
        self._pool = rng.standard_normal(rows + self.STRIDE * self.WINDOWS, np.float32)
        self._starts = iter(rng.permutation(self.WINDOWS) * self.STRIDE)
        self._rows = rows

    def __call__(self) -> np.ndarray:
        start = next(self._starts)
        return self._pool[start : start + self._rows]

    def blend(self, score: np.ndarray, correlation: float) -> np.ndarray:
        """A standard normal score with the given correlation to `score`."""
        return correlation * score + math.sqrt(1 - correlation**2) * self()


def counts(score: np.ndarray, active_share: float, growth: float, floor: int = 0) -> np.ndarray:
    """`floor` on most rows, and a long tail of counts on the `active_share` with the top scores."""
    table = floor + np.ceil(np.expm1(growth * _excess(active_share)))
    return _look_up(np.minimum(table, 5_000).astype(np.int16), score)


def sums(score: np.ndarray, active_share: float, scale: float) -> np.ndarray:
    """Zero on most rows, and a long tail of money on the `active_share` with the top scores."""
    table = scale * np.expm1(0.6 * _excess(active_share))
    return _look_up(table.round(2).astype(np.float32), score)


def _look_up(table: np.ndarray, score: np.ndarray) -> np.ndarray:
    level = (score * LEVELS_PER_DEVIATION + LEVELS // 2).astype(np.intp)
    return table.take(level, mode="clip")


def _excess(active_share: float) -> np.ndarray:
    """By level: zero below the active share, then exponentially distributed."""
    return np.maximum(np.log(active_share / _upper_tail()), 0)


@cache
def _upper_tail() -> np.ndarray:
    scores = (np.arange(LEVELS) - LEVELS // 2) / LEVELS_PER_DEVIATION
    return np.array([math.erfc(score / math.sqrt(2)) / 2 for score in scores])
