"""Features that would score well in training and mean nothing in the service."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpufraud.engine import Array
from gpufraud.features.feature import Feature
from gpufraud.training.selection.column_statistics import ColumnStatistics


def labels_in_disguise(
    features: Sequence[Feature], columns: ColumnStatistics, limit: float
) -> Iterator[tuple[int, str]]:
    """The place of each feature that gives the label away, and how it does."""
    label = columns.sample.label
    if (frauds := label.sum()) < 10:
        return
    # Rows alternate within their class, so that each half has frauds.
    half = (np.where(label == 1, np.cumsum(label), np.cumsum(1 - label)) - 1) % 2
    aucs, unusual = columns.lone_aucs(label, half), _unusual_rows(columns)
    for place, (auc, (marked, others)) in enumerate(zip(aucs, unusual, strict=True)):
        if features[place].uses_history:
            continue
        on_many = marked > 0.3 * frauds and others <= len(label) // 5000
        if auc - np.sqrt(auc * (1 - auc) / frauds) >= limit:
            yield place, f"the label in disguise: AUC {auc:.3f} on its own"
        elif on_many or (marked >= max(10, 0.05 * frauds) and not others):
            share = f"{marked / frauds:.0%}"
            yield place, f"the label in disguise: set on {share} of frauds and on no others"


def _unusual_rows(columns: ColumnStatistics) -> np.ndarray:
    """How many frauds, and how many other rows, differ from one ordinary legitimate row."""
    sample, xp = columns.sample, columns.sample.engine.xp
    legitimate, fraud = np.flatnonzero(sample.label == 0), xp.asarray(sample.label == 1)
    ordinary = int(legitimate[min(len(sample) // 5, len(legitimate) - 1)])

    def count(block: Array) -> Array:
        values = columns.filled(block)
        unusual = values != values[:, ordinary, None]
        return xp.stack([(unusual & rows).sum(axis=1) for rows in (fraud, ~fraud)], axis=1)

    return columns.each(count, sample.features)


def copies_of_time(columns: ColumnStatistics, limit: float) -> Iterator[tuple[int, str]]:
    """The place of each feature whose bins tell a row's position in time."""
    rows = len(columns.sample)
    order, everyone = np.arange(rows) / rows - 0.5, np.zeros(rows)
    sums, sizes = columns.totals(everyone, 1, order), np.maximum(columns.totals(everyone, 1), 1)
    explained = (sums**2 / sizes).sum(axis=(1, 2)) / (order**2).sum()
    for place in np.flatnonzero(explained >= limit**2):
        yield int(place), "a row number or a copy of the time"
