"""Judging a set of features by a small model's loss on rows later than those it learnt from."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpufraud.config import Config
from gpufraud.engine import cores
from gpufraud.evaluation.calibration import calibrate
from gpufraud.training.boosting import fits_at_once, probe
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.periods import Periods
from gpufraud.training.search.folds import Fold, has_both_classes

STARTS = (0.55, 0.78)  # of the splits' later parts, as shares of the rows before the holdout
MOST_ROWS, MOST_QUICK_ROWS = 40_000, 8_000  # of each class
FEWEST_FRAUDS = 30  # on each side; with fewer, no difference can be told from chance
GAP = 0.08  # of the rows' span, and at most the label delay
TABLES_SHARE = 0.6  # of the rows before the later ones
BLOCKS = 20


@dataclass(frozen=True)
class Probed:
    """A set of features, as the splits' models saw it."""

    margins: np.ndarray  # calibrated, for the later rows
    losses: np.ndarray  # of each later row
    importance: dict[str, float]  # each feature's share of the models' gain
    seconds: float
    seconds_per_cell: float

    def gain_over(self, other: "Probed") -> tuple[float, float]:
        """The share of the other's loss that this removes, and its standard error. Frauds come in
        bursts, so the error is taken between stretches of time, not between rows."""
        saved = (other.losses - self.losses) / other.losses.sum()
        blocks = [block.sum() for block in np.array_split(saved, BLOCKS)]
        return float(saved.sum()), float(np.std(blocks, ddof=1) * np.sqrt(BLOCKS))


class ForwardSplits:
    def __init__(self, periods: Periods, config: Config) -> None:
        search = config.search
        rows, self._seed = periods.development, search.seed
        most = MOST_QUICK_ROWS if search.is_quick else MOST_ROWS
        classes = (rows[periods.label[rows] == value] for value in (0, 1))
        self._rows = np.sort(np.concatenate([r[:: len(r) // most + 1] for r in classes]))
        times, label = periods.time[self._rows], periods.label[self._rows]
        edges = [*times.searchsorted([times[int(s * len(times))] for s in STARTS]), len(times)]
        # Without a gap, features that recognise last week's stolen cards would seem to last.
        gap = min(config.delay, int(GAP * (times[-1] - times[0])))
        folds = [
            Fold(np.arange(times.searchsorted(times[start] - gap)), np.arange(start, end))
            for start, end in pairwise(edges)
        ]
        self._folds = [
            fold
            for fold in folds
            if has_both_classes(fold, label) and label[fold.train].sum() >= FEWEST_FRAUDS
        ]
        self.later = self._rows[np.concatenate([np.arange(0), *(f.valid for f in self._folds)])]
        # A frozen table ends at the holdout and is used long after. One that had counted the later
        # rows, or ended just before them, would flatter itself.
        self.tables_end = max(1, int(TABLES_SHARE * self.later[0])) if len(self.later) else 0
        self.frauds = int(periods.label[self.later].sum())

    @property
    def can_judge(self) -> bool:
        return self.frauds >= FEWEST_FRAUDS

    def probed(self, feature_table: FeatureTable, steady: bool = True) -> Probed:
        began, examples = time.monotonic(), feature_table.examples(self._rows)
        at_once, threads = fits_at_once(examples.engine, len(self._folds), len(examples), cores())
        with ThreadPoolExecutor(at_once) as pool:
            models = list(
                pool.map(lambda f: probe(examples, f, self._seed, threads, steady), self._folds)
            )
        margins = []
        for fold, model in zip(self._folds, models, strict=True):
            policy = calibrate(model.margins, examples.label[fold.valid])
            margins.append(policy.slope * model.margins.astype(np.float64) + policy.intercept)
        margin, label = np.concatenate(margins), feature_table.periods.label[self.later]
        gain = np.sum([model.gain for model in models], axis=0)
        shares = (gain / max(gain.sum(), 1e-30)).tolist()
        return Probed(
            margin,
            np.logaddexp(0, margin) - label * margin,
            dict(zip(feature_table.featurizer.names, shares, strict=True)),
            time.monotonic() - began,
            model.seconds_per_cell,
        )
