"""Fitting each model within its share of a budget, and scoring the whole holdout with it."""

import importlib.util
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpufraud.analysis.leaderboard.models import (
    CLASSIFIERS,
    ENSEMBLE_MEMBERS,
    Estimator,
    library_of,
)
from gpufraud.analysis.leaderboard.preprocessing import Scaler, favouring_frauds
from gpufraud.engine import Engine, to_host
from gpufraud.evaluation.metrics import Ranking
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.search.folds import forward_fold, has_both_classes

FIRST_ROWS = 1000  # of the fit whose time says how many rows are affordable
SMALL_FIT = 6 * FIRST_ROWS
SCORED_AT_ONCE = 20_000
FITTING_SHARE = 0.6  # of a model's time; the rest is for scoring
ENSEMBLE_EFFORT = 6
BLEND_STEPS = 5


@dataclass(frozen=True)
class Rows:
    features: np.ndarray  # one transaction a row
    label: np.ndarray
    time: np.ndarray

    def __len__(self) -> int:
        return len(self.label)

    def take(self, places: np.ndarray) -> "Rows":
        return Rows(self.features[places], self.label[places], self.time[places])


class FittedModel:
    def __init__(self, estimator: Estimator, rows: Rows, engine: Engine) -> None:
        self._estimator, self._model = estimator, estimator.build(engine)
        self.rows, self.library = len(rows), library_of(type(self._model))
        began, self._scaler = time.monotonic(), Scaler.of(rows.features)
        self._prior = math.log((rows.label.sum() + 1) / (len(rows) - rows.label.sum() + 1))
        if estimator.settings.get("n_neighbors", 0) > len(rows):
            self._model.n_neighbors = len(rows)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of convergence and collinearity; the figures tell
            self._model.fit(self._scaler.apply(rows.features, estimator.needs), rows.label)
        self.seconds = time.monotonic() - began

    def score(self, features: np.ndarray) -> np.ndarray:
        """Higher is more suspect. Log odds lose their sample's prior, so that they can be mixed."""
        method = self._estimator.scores_by
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            given = getattr(self._model, method)(
                self._scaler.apply(features, self._estimator.needs)
            )
        given = to_host(given).astype(np.float64)
        if method == "predict_proba":
            given = np.log(given + 1e-9)
        if given.ndim == 2:
            return np.nan_to_num(given[:, 1] - given[:, 0] - self._prior)
        return -given if method == "score_samples" else given


@dataclass(frozen=True)
class Scored:
    """One model's scores of the holdout, and what they cost."""

    score: np.ndarray
    fit_seconds: float
    seconds: float
    trained_rows: int
    library: str


class ModelFitter:
    """`natural` are training rows with fraud as rare as it is, for a model that has no labels."""

    def __init__(
        self, train: Rows, natural: Rows, holdout: Rows, engine: Engine, budget: Budget
    ) -> None:
        self._natural = natural
        self._train, self._holdout, self._engine, self._budget = train, holdout, engine, budget

    def run(self, progress: Progress) -> dict[str, Scored]:
        """By the model's name."""
        estimators = list(_installed(progress))
        effort = sum(estimator.effort for estimator in estimators) + ENSEMBLE_EFFORT
        results: dict[str, Scored] = {}
        for estimator in estimators:
            progress.stage(f"Fitting {estimator.name}")
            estimator.build(self._engine)  # so that importing it is not taken for slowness
            share, effort = estimator.effort / effort, effort - estimator.effort
            estimator = self._quick_to_score(estimator, share * (1 - FITTING_SHARE))
            deadline = self._budget.after_share(share * FITTING_SHARE)
            results[estimator.name] = self._score(self._fit(estimator, self._train, deadline))
        progress.stage("Blending and stacking")
        members = [estimator for estimator in estimators if estimator in ENSEMBLE_MEMBERS]
        return results | self._ensembles(members, results, progress)

    def _quick_to_score(self, estimator: Estimator, share: float) -> Estimator:
        """A model whose scoring slows with every row learnt gets as many as it can score with."""
        if not estimator.most_rows or self._budget.seconds == math.inf:
            return estimator
        few = self._train.take(favouring_frauds(self._train.label, FIRST_ROWS))
        fitted, tried = (
            FittedModel(estimator, few, self._engine),
            self._holdout.features[:FIRST_ROWS],
        )
        began = time.monotonic()
        fitted.score(tried)
        seconds = (time.monotonic() - began) * len(self._holdout) / len(tried)
        affordable = int(FIRST_ROWS * share * self._budget.left() / seconds)
        return replace(estimator, most_rows=min(max(affordable, FIRST_ROWS), estimator.most_rows))

    def _fit(self, estimator: Estimator, rows: Rows, deadline: float) -> FittedModel:
        """Fit on ever more rows, while the last fit's time says that the next will end in time."""
        if estimator.scores_by == "score_samples":
            return FittedModel(estimator, self._natural, self._engine)
        most = min(len(rows), estimator.most_rows or len(rows))
        size = most if deadline == math.inf else min(most, FIRST_ROWS)
        fixed = 0.0
        while True:
            fitted = FittedModel(
                estimator, rows.take(favouring_frauds(rows.label, size)), self._engine
            )
            most_fixed = estimator.overhead * fitted.seconds
            fixed = most_fixed if size <= SMALL_FIT else min(fixed, most_fixed)
            affordable = max(deadline - time.monotonic() - fixed, 0) / (fitted.seconds - fixed)
            larger = int(min(most, size * affordable ** (1 / estimator.growth)))
            if size == most or larger < min(most, 1.5 * size):
                return fitted
            # A small fit is mostly overhead, so one of middling size is a better guide.
            size = larger if larger == most or size > FIRST_ROWS else min(larger, SMALL_FIT)

    def _score(self, fitted: FittedModel) -> Scored:
        began, rows = time.monotonic(), self._holdout.features
        starts = range(0, len(rows), SCORED_AT_ONCE)
        parts = [fitted.score(rows[start : start + SCORED_AT_ONCE]) for start in starts]
        seconds = time.monotonic() - began
        return Scored(np.concatenate(parts), fitted.seconds, seconds, fitted.rows, fitted.library)

    def _ensembles(
        self, members: Sequence[Estimator], results: dict[str, Scored], progress: Progress
    ) -> dict[str, Scored]:
        """The second level learns from the members' scores of later training rows."""
        fold = forward_fold(self._train.time)
        if not has_both_classes(fold, self._train.label):
            progress.note("The training rows hold too few frauds for a blend or a stack.")
            return {}
        began, early, late = time.monotonic(), *map(self._train.take, (fold.train, fold.valid))
        late, columns = late.take(favouring_frauds(late.label, SCORED_AT_ONCE)), []
        for place, member in enumerate(members):
            deadline = self._budget.after_share(FITTING_SHARE / (len(members) - place))
            columns.append(self._fit(member, early, deadline).score(late.features))
        scores, own = np.column_stack(columns), [results[member.name] for member in members]
        holdout = np.column_stack([each.score for each in own])
        fit_seconds = time.monotonic() - began + sum(each.fit_seconds for each in own)
        seconds = sum(each.seconds for each in own)
        trained, names = max(each.trained_rows for each in own), [m.name for m in members]
        progress.note(f"The blend and the stack combine {', '.join(names)}.")
        return {
            name: Scored(
                combine(scores, late.label)(holdout), fit_seconds, seconds, trained, "ensemble"
            )
            for name, combine in (("Blend", _blend), ("Stack", _stack))
        }


def _installed(progress: Progress) -> Iterator[Estimator]:
    for estimator in CLASSIFIERS:
        if importlib.util.find_spec(package := estimator.cpu.partition(".")[0]):
            yield estimator
        else:
            progress.note(f'{estimator.name} is left out; pip install ".[{package}]" adds it.')


def _blend(scores: np.ndarray, label: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The weighted mean of log odds with the best average precision."""
    steps = itertools.product(range(BLEND_STEPS + 1), repeat=scores.shape[1])
    weights = max(
        (np.array(step) / BLEND_STEPS for step in steps if sum(step) == BLEND_STEPS),
        key=lambda weights: Ranking.of(label, scores @ weights).average_precision(),
    )
    return lambda others: others @ weights


def _stack(scores: np.ndarray, label: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=500).fit(scores, label).decision_function
