"""Keeps trees from splitting where only the latest rows lie.

Ages and lifetime totals grow. A split at "older than 44 days", in 45 days of data, learns the last
day's fraud rate, and then applies it to more and more payments. Training on values cut off at a
ceiling allows no split above it, so scoring needs no such step.
"""

from collections.abc import Sequence

import numpy as np

from gpufraud.engine import to_host
from gpufraud.features.feature import Feature
from gpufraud.training.boosting import Examples

LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)  # the quantiles that are tried
LATE = 0.75  # as a mean place in time, from 0 to 1: that of the last half of the rows
FEWEST_ROWS, MOST_ROWS = 30, 10_000


def ceilings(features: Sequence[Feature], examples: Examples) -> np.ndarray:
    """For each feature; infinite where it does not grow. Only legitimate rows have a say, since a
    late attack is no drift. Fraud history is late by nature, and fitted tables are frozen."""
    legitimate = np.flatnonzero(examples.label == 0)
    matrix = to_host(examples.rows(legitimate[:: len(legitimate) // MOST_ROWS + 1]).features)
    found = [
        _ceiling(values[~np.isnan(values)]) if feature.kind in ("row", "history") else np.inf
        for feature, values in zip(features, matrix, strict=True)
    ]
    return np.array(found, np.float32)


def _ceiling(values: np.ndarray) -> float:
    """Of values in time order. The first late value stays apart, so a new flag can be learnt."""
    if len(values) < FEWEST_ROWS:
        return np.inf
    for level in np.unique(np.quantile(values, LEVELS, method="lower")):
        above = np.flatnonzero(values > level)
        if len(above) >= FEWEST_ROWS and above.mean() > LATE * len(values):
            return float(values[above].min())
    return np.inf
