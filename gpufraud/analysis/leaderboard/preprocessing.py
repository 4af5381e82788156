"""Imputation, scaling, undersampling and trimming. Each learns from training rows only."""

from dataclasses import dataclass

import numpy as np

MOST_DEVIATIONS = 6  # a heavy tail would otherwise decide every distance
ROWS_TO_LEARN_FROM = 20_000
TRIM_CORRELATION, TRIM_RANGES = 0.5, 2.5


@dataclass(frozen=True)
class Scaler:
    median: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Scaler":
        rows = rows[:: len(rows) // ROWS_TO_LEARN_FROM + 1].astype(np.float64)
        median = np.nanmedian(np.where(np.isnan(rows).all(axis=0), 0, rows), axis=0)
        filled = np.where(np.isnan(rows), median, rows)
        deviation = filled.std(axis=0)
        parts = median, filled.mean(axis=0), np.where(deviation > 0, deviation, 1)
        return cls(*(part.astype(np.float32) for part in parts))

    def apply(self, rows: np.ndarray, needs: str = "scaled") -> np.ndarray:
        if needs == "raw":
            return rows
        filled = np.where(np.isnan(rows), self.median, rows)
        if needs == "filled":
            return filled
        return ((filled - self.mean) / self.deviation).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)


def favouring_frauds(label: np.ndarray, size: int) -> np.ndarray:
    """The places of `size` rows, of which frauds take up to half."""
    random = np.random.default_rng(0)
    legit, frauds = (random.permutation(np.flatnonzero(label == value)) for value in (0, 1))
    frauds = frauds[: max(size // 2, size - len(legit))]
    return np.sort(np.concatenate([frauds, legit[: size - len(frauds)]]))


def undersampled(label: np.ndarray) -> np.ndarray:
    return favouring_frauds(label, 2 * int(min(label.sum(), len(label) - label.sum())))


def within_ranges(rows: np.ndarray, label: np.ndarray) -> np.ndarray:
    """The places of the rows that are no outliers of their class in the telling features."""
    scaler, kept = Scaler.of(rows), np.ones(len(rows), bool)
    filled = scaler.apply(rows, "filled")
    scaled = (filled - scaler.mean) / scaler.deviation
    correlation = (label - label.mean()) @ scaled / (len(label) * label.std())
    telling = filled[:, abs(correlation) >= TRIM_CORRELATION]
    for members in label == 0, label == 1:
        low, high = np.quantile(telling[members], [0.25, 0.75], axis=0)
        reach = np.where(high > low, TRIM_RANGES * (high - low), np.inf)
        inside = (telling[members] >= low - reach) & (telling[members] <= high + reach)
        kept[members] = inside.all(axis=1)
    return np.flatnonzero(kept)
