"""Keeps trees from splitting where only the latest rows lie.

Ages and lifetime totals grow. A split at "older than 44 days", in 45 days of data, learns the last
day's fraud rate, and then applies it to more and more payments. Training on values cut off at a
ceiling allows no split above it, so scoring needs no such step.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from gpufraud.engine import Array, to_host
from gpufraud.features.feature import Feature
from gpufraud.model.trees import Trees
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


def open_ended(trees: Trees, lowest: np.ndarray, highest: np.ndarray) -> Trees:
    """These trees, with values beyond each feature's training range treated as its ends are.

    XGBoost writes "missing or not" as a threshold a little outside that range, so a value beyond
    the threshold would be scored as missing.
    """
    document, largest = orjson.loads(trees.document), np.finfo(np.float32).max
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        feature, threshold = tree["split_indices"], np.array(tree["split_conditions"], np.float32)
        is_split = (np.array(tree["left_children"]) >= 0) & (np.array(tree["split_type"]) == 0)
        above, below = threshold > highest[feature], threshold <= lowest[feature]
        for node in np.flatnonzero(is_split & (above | below)):
            tree["split_conditions"][node] = float(largest if above[node] else -largest)
    return Trees(orjson.dumps(document))


def value_range(features: Array, xp: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each feature."""
    missing = xp.isnan(features)
    lowest = to_host(xp.where(missing, xp.inf, features).min(axis=1))
    return lowest, to_host(xp.where(missing, -xp.inf, features).max(axis=1))


def _ceiling(values: np.ndarray) -> float:
    """Of values in time order. The first late value stays apart, so a new flag can be learnt."""
    if len(values) < FEWEST_ROWS:
        return np.inf
    for level in np.unique(np.quantile(values, LEVELS, method="lower")):
        above = np.flatnonzero(values > level)
        if len(above) >= FEWEST_ROWS and above.mean() > LATE * len(values):
            return float(values[above].min())
    return np.inf
