"""Screening candidates without fitting a model for each.

A candidate's values on the later rows are cut into bins. It is worth the loss that one more
boosting step on those bins would remove. All of this runs on the engine's arrays.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from gpufraud.engine import Array, Engine, cores, to_host
from gpufraud.features.feature import Feature
from gpufraud.features.history.terms import choose_scale
from gpufraud.training.feature_table import FeatureTable

BINS = 16  # bin 0 holds the missing values
EDGES = 7  # of each of two kinds
EDGE_ROWS = 2000
STEP = 0.5  # a part step leaves room for a second feature that says the same another way
KEYS_PER_CORE = 4  # between looks at the clock


class CandidateBins:
    """Builds candidates for some rows, with the code that builds features, and keeps their bins."""

    def __init__(self, feature_table: FeatureTable, period: slice, rows: np.ndarray) -> None:
        """History is that of the table's `period`, which holds the `rows`."""
        self._feature_table, self._engine = feature_table, feature_table.table.engine
        xp, label = self._engine.xp, feature_table.periods.label[rows]
        self._rows, self._places = xp.asarray(rows), xp.asarray(rows - period.start)
        self._inputs = feature_table.inputs(period)
        # The log gains columns as candidates need them, so that all share one `History`.
        self._hashes: dict[str, Array] = {}
        self._numbers: dict[str, Array] = {}
        self._scales: dict[str, float] = {}
        log = feature_table.log.keeping([], []).take(xp.arange(period.start, period.stop), xp)
        log = replace(log, hashes=self._hashes, numbers=self._numbers)
        featurizer = replace(feature_table.featurizer, scales=self._scales)
        self._history = featurizer.history(log, self._engine)
        classes = (np.flatnonzero(label == value) for value in (0, 1))
        self._edge_rows = xp.asarray(np.hstack([c[:: len(c) // EDGE_ROWS + 1] for c in classes]))
        self.of: dict[Feature, Array] = {}
        self.seconds, self.was_late = 0.0, False

    def build(self, features: Iterable[Feature], deadline: float) -> list[Feature]:
        """Returns those that are built, now or before, when the deadline comes."""
        features = list(dict.fromkeys(features))
        fresh = [feature for feature in features if feature not in self.of]
        first_seen = {key: n for n, key in enumerate(dict.fromkeys(f.keying for f in fresh))}
        fresh.sort(key=lambda feature: first_seen[feature.keying])  # a key's features share a sort
        size = KEYS_PER_CORE * cores()
        for _, batch in groupby(fresh, lambda feature: first_seen[feature.keying] // size):
            if (began := time.monotonic()) > deadline:
                self.was_late = True
                break
            self._build(list(batch))
            self.seconds += time.monotonic() - began
        return [feature for feature in features if feature in self.of]

    def _build(self, features: list[Feature]) -> None:
        featurizer, xp = self._feature_table.featurizer.with_features(features), self._engine.xp
        hashed, numbers = featurizer.logged
        self._hashes |= {name: self._inputs.hashes(name) for name in hashed}
        for name in set(numbers).difference(self._numbers):
            self._numbers[name] = self._inputs.numbers(name)
            self._scales[name] = choose_scale(self._numbers[name], xp)
        own = self._feature_table.inputs(self._rows)
        matrix = featurizer.matrix(own, len(self._rows), self._history, self._places)
        self.of.update(zip(features, self._engine.map(self._binned, list(matrix)), strict=True))

    def _binned(self, values: Array) -> Array:
        """Some edges split the rows evenly, and some the distinct values: most fraud shares are 0,
        and it is the others that matter."""
        xp, missing = self._engine.xp, self._engine.xp.isnan(values)
        some = xp.sort(values[self._edge_rows][~missing[self._edge_rows]])
        if not len(some):
            return (~missing).astype("uint8")
        steps = xp.arange(1, EDGES + 1)
        edges = [v[steps * (len(v) - 1) // (EDGES + 1)] for v in (some, xp.unique(some))]
        bins = xp.searchsorted(xp.sort(xp.concatenate(edges)), values) + 1
        return (bins * ~missing).astype("uint8")


class Residuals:
    """The later rows' loss under the present model, and how much of it a binned feature removes."""

    def __init__(self, margin: np.ndarray, label: np.ndarray, engine: Engine) -> None:
        self._engine, self._xp, self._label = engine, engine.xp, engine.xp.asarray(label)
        self._half = (engine.xp.arange(len(label)) >= len(label) // 2) * BINS
        self._set(engine.xp.asarray(margin))

    def _set(self, margin: Array) -> None:
        xp = self._xp
        self._margin, score = margin, 1 / (1 + xp.exp(-margin))
        self._gradient, self._hessian = self._label - score, score * (1 - score)
        self.loss = float((xp.logaddexp(0, margin) - self._label * margin).sum())

    def _sums(self, bins: Array) -> Array:
        """The gradients and the hessians, by half of the rows and by bin."""
        xp, cells = self._xp, self._half + bins
        terms = self._gradient, self._hessian
        return xp.stack([xp.bincount(cells, t, 2 * BINS) for t in terms]).reshape(2, 2, BINS)

    def gains(self, binned: Sequence[Array]) -> np.ndarray:
        """Newton steps from each half of the rows are tried on the other half, so that chance and
        passing patterns gain nothing."""
        if not binned:
            return np.zeros(0)
        gradient, hessian = to_host(self._xp.stack(list(map(self._sums, binned)), axis=1))
        tried = STEP * np.clip(gradient / (hessian + 3), -2, 2)[:, ::-1]
        return (tried * gradient - tried**2 * hessian / 2).sum(axis=(1, 2))

    def absorb(self, bins: Array) -> float:
        """Take the step, so that the next candidate must add something new. Returns its gain."""
        loss, (gradient, hessian) = self.loss, self._sums(bins).sum(axis=1)
        self._set(self._margin + STEP * self._xp.clip(gradient / (hessian + 3), -2, 2)[bins])
        return loss - self.loss
