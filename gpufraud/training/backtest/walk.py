"""Train a model as each period begins, and score the periods that it would have served."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpufraud.data.load import TrainingData
from gpufraud.engine import Array
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer, with_reports
from gpufraud.model.card import Card
from gpufraud.model.policy import Policy
from gpufraud.model.trees import Trees
from gpufraud.progress import Progress
from gpufraud.training.backend import Backend
from gpufraud.training.backtest.schedule import Step
from gpufraud.training.budget import Budget
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.final import FEWEST_TREES, Recipe
from gpufraud.training.holdout import measure_holdout
from gpufraud.training.periods import Periods
from gpufraud.training.pipeline import train

TUNE_TO_REFIT = 3  # the time that choosing features and settings gets, against a refit's


@dataclass(frozen=True)
class PeriodModel:
    featurizer: Featurizer
    trees: Trees
    policy: Policy
    card: Card  # of the last tuning
    trained_until: int


class SharedFeatures:
    """A history feature never looks ahead, so it is built once for all periods and models."""

    def __init__(self, blank: FeatureTable) -> None:
        self._table, self._log = blank.table, blank.log
        self._built: dict[tuple[Feature, tuple[str | None, ...]], Array] = {}

    def columns(self, featurizer: Featurizer, rows: np.ndarray) -> list[Array]:
        table, features = self._table, featurizer.features
        places = table.engine.xp.asarray(rows)
        if table.row_limit:  # a cluster's workers keep them; this process has no room
            return list(self._build(featurizer, features, places))
        keys = {f: (f, tuple(map(featurizer.derived.get, f.columns))) for f in features}
        if new := [f for f in featurizer.history_features if keys[f] not in self._built]:
            built = self._build(featurizer, new, table.engine.xp.arange(len(table)))
            self._built.update(zip([keys[f] for f in new], built, strict=True))
        rest = [f for f in features if not f.uses_history]
        own = dict(zip(rest, self._build(featurizer, rest, places), strict=True))
        return [self._built[keys[f]][places] if f.uses_history else own[f] for f in features]

    def margins(self, model: PeriodModel, rows: np.ndarray) -> np.ndarray:
        engine, parts = (
            self._table.engine,
            len(rows) // (self._table.row_limit or len(rows) + 1) + 1,
        )
        matrices = (self.columns(model.featurizer, part) for part in np.array_split(rows, parts))
        return np.concatenate([model.trees.margins(engine.xp.stack(m), engine) for m in matrices])

    def _build(self, featurizer: Featurizer, features: Sequence[Feature], rows: Array) -> Array:
        part, table = featurizer.with_features(features), self._table
        log = with_reports(part.log(table), table) if part.history_features else self._log
        return table.feature_matrix(part, rows, log)


class Walk:
    def __init__(
        self,
        data: TrainingData,
        blank: FeatureTable,
        budget: Budget,
        progress: Progress,
        backend: Backend,
    ) -> None:
        self._data, self._blank, self._budget = data, blank, budget
        self._progress, self._backend = progress, backend
        self.features = SharedFeatures(blank)
        self._seconds_per_tree_row = 0.0
        self._least_tuning = 0.0

    def models(self, steps: Sequence[Step]) -> Iterator[PeriodModel]:
        """The caller scores with each before asking for the next, which the budget allows for."""
        efforts = [
            len(step.known.sample) * (TUNE_TO_REFIT if step.retunes else 1) if step.known else 0
            for step in steps
        ]
        closing_seconds = 0.5 + 0.2 * len(steps) + 4e-6 * len(self._data.table)
        model, scoring_seconds = None, 0.0
        for place, step in enumerate(steps):
            name = f"Period {place + 1} of {len(steps)}"
            left = self._budget.left() - closing_seconds - scoring_seconds * (len(steps) - place)
            seconds = left * efforts[place] / sum(efforts[place:]) if step.known else 0
            if step.known and model and (not step.retunes or seconds < self._least_tuning):
                self._progress.stage(f"{name}: Retraining")
                model = self._refit(model, step, step.known, seconds)
            elif step.known:
                model = self._tune(step, step.known, seconds, name)
            assert model, "the first step trains"
            began = time.monotonic()
            yield model
            scoring_seconds = time.monotonic() - began if place else 0.0

    def _tune(self, step: Step, known: Periods, seconds: float, name: str) -> PeriodModel:
        """`tune` itself, on the rows before the period."""
        table, hash_key = self._data.table, self._blank.featurizer.hash_key
        earlier = table.take(np.arange(np.searchsorted(known.time, step.start)))
        data = replace(self._data, table=earlier, config=step.config)
        progress = _PeriodProgress(self._progress, name)
        budget = Budget(time.monotonic(), max(seconds, 0.01))
        bundle = train(data, hash_key, budget, progress, None, self._backend).bundle
        # A tuning that overran its share shows how long the smallest one takes.
        self._least_tuning = budget.spent() if budget.left() < 0 else 0.0
        rows = len(known.sample) + len(known.known_at_holdout)
        self._seconds_per_tree_row = budget.spent() / (2 * rows * len(bundle.trees))
        card = bundle.card
        return PeriodModel(bundle.featurizer, bundle.trees, bundle.policy, card, card.trained_until)

    def _refit(self, last: PeriodModel, step: Step, known: Periods, seconds: float) -> PeriodModel:
        """The last choice of features and settings, with new tables, trees and thresholds."""
        began, table, config = time.monotonic(), self._data.table, step.config
        featurizer = replace(last.featurizer, lookups={}, scales={}).fitted(
            table, known.holdout_start
        )
        rows = np.unique(np.concatenate(known.in_memory)) if known.driver_rows else known.trainable
        feature_table = replace(
            self._blank,
            periods=known,
            featurizer=featurizer,
            rows=rows,
            features=self.features.columns(featurizer, rows),
            entities={"+".join(key): tuple(key) for key in last.card.entities},
        )
        if config.search.soften_bursts:
            feature_table = feature_table.with_bursts()
        finals = self._backend.final_fits(feature_table, config)
        size = len(known.sample) + len(known.known_at_holdout)
        affordable = (seconds - time.monotonic() + began) / (self._seconds_per_tree_row * size)
        recipe, began = _recipe(last.card, affordable), time.monotonic()
        holdout_trees, trees = finals.fit_both(recipe)
        policy = measure_holdout(
            feature_table, config, finals.holdout_margins(holdout_trees)
        ).policy
        self._seconds_per_tree_row = (time.monotonic() - began) / (size * len(trees))
        return PeriodModel(
            featurizer, trees, policy, last.card, int(known.time[known.trainable[-1]])
        )


def _recipe(card: Card, affordable_trees: float) -> Recipe:
    """The card's. If time is short, it averages fewer models, then learns faster."""
    settings = dict(card.xgboost)
    trees = settings.pop("trees")
    fewer = math.floor(min(trees, max(affordable_trees, FEWEST_TREES)))
    if fewer < trees:
        settings["learning_rate"] = min(settings["learning_rate"] * trees / fewer, 0.5)
    members = int(np.clip(affordable_trees / trees, 1, card.averaged_models))
    return Recipe(settings, fewer, members)


class _PeriodProgress(Progress):
    """One period's tuning, as a part of the whole."""

    def __init__(self, whole: Progress, name: str) -> None:
        super().__init__()
        self._whole, self._name = whole, name

    def stage(self, name: str) -> None:
        self._whole.stage(f"{self._name}: {name}")

    def trial(self, finished: int, best: float) -> None:
        self._whole.trial(finished, best)
