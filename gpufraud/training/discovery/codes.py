"""Telling whole numbers that name things from whole numbers that measure them, by their counts."""

from typing import Literal

import numpy as np

NumberKind = Literal["code", "possible code", "quantity"]

ROUGH, REGULAR = 1.8, 0.8  # a quantity's roughness is 1
LARGEST_SCORE = 1000


def number_kind(values: np.ndarray, counts: np.ndarray) -> NumberKind:
    """For a column's distinct whole numbers, ascending, and the rows that have each.

    Evenly drawn numbers may be either a code or a score; only their history can tell.
    """
    if _looks_measured(values, counts):
        return "quantity"
    roughness, span = _roughness(values, counts), values[-1] - values[0] + 1
    numbered_in_turn = len(values) > 200 and counts.mean() < 10 and roughness < REGULAR
    if roughness > ROUGH or numbered_in_turn:
        return "code"
    first, third = values[np.searchsorted(counts.cumsum(), counts.sum() * np.array([0.25, 0.75]))]
    if not 0.4 < (third - first) / span < 0.6 or span > 5 * len(values):
        return "quantity"
    return "code" if len(values) > max(LARGEST_SCORE + 1, 0.8 * span) else "possible code"


def are_few_codes(values: np.ndarray) -> bool:
    """Whether a handful of whole numbers are of one length, far apart and not round, as merchant
    category codes are."""
    if len(values) < 3 or not 100 <= values[0] < values[-1] < 10 * values[0]:
        return False
    return bool(values[-1] - values[0] > 10 * len(values) and (values % 5 > 0).mean() > 0.5)


def _looks_measured(values: np.ndarray, counts: np.ndarray) -> bool:
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
    # Money and populations thin out towards large values; codes of one length may cluster too.
    skewed = middle - low < 0.15 * (high - low) and high > 10 * low
    endings = np.bincount(values % 10, np.sqrt(counts))
    priced = max(endings[::5].sum(), endings[9:].sum()) > 0.45 * endings.sum()
    counted = counts.argmax() < 3 and counts[:5].sum() > 0.5 * counts.sum()
    return bool(low < -1 or skewed or priced or counted)


def _roughness(values: np.ndarray, counts: np.ndarray) -> float:
    """How far each number's count is from its two neighbours' mean, in units of chance. 41 and 42
    are about as common as each other if they are ages, and unrelated if they are cards."""

    def rows_with(numbers: np.ndarray) -> np.ndarray:
        places = np.minimum(values.searchsorted(numbers), len(values) - 1)
        return counts[places] * (values[places] == numbers)

    centres = np.unique(np.concatenate([values - 1, values, values + 1]))
    before, own, after = (rows_with(centres + step).astype(float) for step in (-1, 0, 1))
    rows = before + own + after
    # The square allows for the bend of a smooth curve, which many rows would make significant.
    excess = 2 * (own - (before + after) / 2) ** 2 / (rows + 0.005 * rows**2)
    return float(np.minimum(excess, 10)[rows > 1].mean())
