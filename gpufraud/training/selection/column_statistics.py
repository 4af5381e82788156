"""What the cleaning rules need to know of each feature, worked out for all features at once.

One call on a whole matrix costs a GPU about as much as one on a column, and each result that is
fetched makes the host wait. So nothing here loops over features on the device.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpufraud.engine import Array, to_host
from gpufraud.evaluation.metrics import Ranking
from gpufraud.training.boosting import Examples

MOST_ROWS = 20_000  # of each class
QUANTILES = 16  # of each class
BINS = 4 * QUANTILES + 2  # between the edges, on them, and missing
MISSING = -3e38  # stands for NaN where values are compared


class ValueCounts(NamedTuple):
    """One entry for each feature."""

    present: np.ndarray  # rows with a value
    distinct: np.ndarray
    commonest: np.ndarray  # rows with the commonest value


class ColumnStatistics:
    """Results are host arrays, with the features along their first axis."""

    def __init__(self, examples: Examples) -> None:
        self._all, self._engine, self._xp = examples, examples.engine, examples.engine.xp
        # Every fraud that fits, since they are few, and evenly spaced other rows.
        classes = (np.flatnonzero(examples.label == value) for value in (0, 1))
        thinned = [rows[:: len(rows) // MOST_ROWS + 1] for rows in classes]
        self.sample = examples.rows(np.sort(np.concatenate(thinned)))

    def each(self, statistic: Callable[[Array], Array], matrix: Array) -> np.ndarray:
        """Apply a function of a block of features, which gives one result for each of them."""
        return to_host(self._engine.map_blocks(statistic, matrix))

    def filled(self, block: Array) -> Array:
        return self._xp.where(self._xp.isnan(block), np.float32(MISSING), block)

    @cached_property
    def bins(self) -> Array:
        """Each feature of the sample as small, ordered integers; 0 is missing."""
        xp, fraud = self._xp, self.sample.label == 1
        # A fraud that set an edge has a bin to itself, so the leak rule's tried half sets none.
        classes = [xp.asarray(np.flatnonzero(fraud)[::2]), xp.asarray(np.flatnonzero(~fraud))]
        steps = [xp.arange(QUANTILES) * (len(rows) - 1) // (QUANTILES - 1) for rows in classes]

        def binned(block: Array) -> Array:
            values, bins = self.filled(block), xp.ones(block.shape, dtype="uint8")
            for rows, at in zip(classes, steps, strict=True):
                edges = xp.sort(values.take(rows, axis=1), axis=1).take(at, axis=1)
                for edge in range(QUANTILES):
                    bins += (values > edges[:, edge, None]).view("uint8")
                    bins += (values >= edges[:, edge, None]).view("uint8")
            return bins * ~xp.isnan(block)

        return self._engine.map_blocks(binned, self.sample.features)

    def totals(
        self, group: np.ndarray, groups: int, weight: np.ndarray | None = None
    ) -> np.ndarray:
        """The sample's rows, or their weights, by feature, group and bin."""
        xp, offset = self._xp, self._xp.asarray(group.astype(np.int64) * BINS)
        on_device = None if weight is None else xp.asarray(weight)

        def count(bins: Array) -> Array:
            weights = None if on_device is None else xp.tile(on_device, len(bins))
            return self._bincounts(bins + offset, groups * BINS, weights)

        return self.each(count, self.bins).reshape(-1, groups, BINS)

    def lone_aucs(self, target: np.ndarray, part: np.ndarray) -> np.ndarray:
        """Each feature's AUC alone: a table of its bins, fitted on part 0 and tried on part 1."""
        aucs = []
        for others, hits, tried_others, tried_hits, *_ in self.totals(2 * part + target, 6):
            # A bin with few rows says little, and stays near the overall rate.
            overall = hits.sum() / max(1, hits.sum() + others.sum())
            rate = (hits + 20 * overall) / (hits + others + 20)
            weights = np.concatenate([tried_others, tried_hits])
            aucs.append(Ranking.of(np.repeat([0, 1], BINS), np.tile(rate, 2), weights).roc_auc())
        return np.array(aucs)

    @cached_property
    def value_counts(self) -> ValueCounts:
        xp = self._xp

        def count(block: Array) -> Array:
            ordered = xp.sort(self.filled(block), axis=1)
            present = ordered != np.float32(MISSING)
            starts = present.copy()
            starts[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
            # Runs of equal values are numbered from 1, after the missing ones.
            runs = self._bincounts(starts.cumsum(axis=1) * present, block.shape[1] + 1)[:, 1:]
            return xp.stack([present.sum(axis=1), starts.sum(axis=1), runs.max(axis=1)], axis=1)

        return ValueCounts(*self.each(count, self.sample.features).T)

    def value_digests(self) -> np.ndarray:
        """Equal for features that are equal on every row, not only in the sample."""
        salt = self._salt(len(self._all))
        return self.each(
            lambda block: (self.filled(block).view("int32") * salt).sum(axis=1), self._all.features
        )

    def gap_digests(self) -> np.ndarray:
        """Equal for features that are missing on the same rows; 0 for those that never are."""
        salt = self._salt(len(self.sample))
        return self.each(lambda bins: ((bins == 0) * salt).sum(axis=1), self.bins)

    def correlations(self, places: list[int]) -> np.ndarray:
        xp = self._xp
        values = self.sample.features[xp.asarray(places)].astype("float64")
        present = ~xp.isnan(values)
        values = xp.where(present, values, 0)
        means = values.sum(axis=1) / xp.maximum(present.sum(axis=1), 1)
        centred = (values - means[:, None]) * present
        products = to_host(centred @ centred.T)
        spread = np.sqrt(np.maximum(products.diagonal(), 1e-30))
        return products / np.outer(spread, spread)

    def _bincounts(self, cells: Array, size: int, weights: Array | None = None) -> Array:
        """A `bincount` of each row of `cells`."""
        xp, rows = self._xp, len(cells)
        flat = (cells + xp.arange(rows)[:, None] * size).ravel()
        return xp.bincount(flat, weights=weights, minlength=rows * size).reshape(rows, size)

    def _salt(self, size: int) -> Array:
        return self._xp.asarray(np.random.default_rng(0).integers(2**62, size=size))
