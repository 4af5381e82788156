"""The two final fits: the holdout's model, and the refit on all rows with the same recipe."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpufraud.config import Config
from gpufraud.model.trees import Trees, averaged
from gpufraud.training import boosting
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.periods import Labelled
from gpufraud.training.search.folds import make_folds
from gpufraud.training.search.trials import Trial

UNSEARCHED_TREES = 120
FEWEST_TREES = 40  # early stopping on a handful of frauds can ask for absurdly few
MOST_SLOWING = 4.0
PROBE_TO_FIT = 1.5  # a probe's trees are shallower and have fewer bins


@dataclass(frozen=True)
class Recipe:
    settings: dict[str, Any]
    trees: int


class FinalFits:
    def __init__(self, feature_table: FeatureTable, config: Config) -> None:
        self._feature_table, self._config = feature_table, config
        periods, self.device = feature_table.periods, feature_table.table.engine.device
        self.holdout_rows = self._members(periods.known_at_holdout)
        self.refit_rows = self._members(periods.labelled(periods.sample))

    def _members(self, known: Labelled) -> list[Labelled]:
        """The rows of each model that is averaged; a refit is one model."""
        config, periods = self._config, self._feature_table.periods
        if config.search.final == "refit":
            return [known]
        calendar = self._feature_table.table.schema.clock.calendar
        folds = make_folds(
            periods.time[known.rows], known.label, calendar, config.delay, config.search
        )
        return [known.take(fold.train) for fold in folds[1]] or [known]

    def _searched(self, trial: Trial | None) -> Recipe:
        settings = {**(trial.settings if trial else boosting.QUICK), **self._config.search.xgboost}
        # The final models see more rows than a fold's, and can use a few more trees.
        trees = 1.2 * np.mean(trial.trees) if trial else UNSEARCHED_TREES
        return Recipe(settings, max(FEWEST_TREES, round(trees)))

    def _most_slowing(self, recipe: Recipe) -> float:
        search = self._config.search
        most = 1.0 if {"learning_rate", "eta"} & set(search.xgboost) else MOST_SLOWING
        return min(most, search.max_trees / (recipe.trees * len(self.refit_rows)))

    def seconds(self, trial: Trial | None, slowing: float = 1.0) -> float:
        """How long both fits should take, with the learning rate divided by `slowing`."""
        feature_table, recipe = self._feature_table, self._searched(trial)
        rate = (
            trial.seconds_per_tree_row
            if trial
            else PROBE_TO_FIT * feature_table.seconds_per_cell * len(feature_table.features)
        )
        rows = sum(map(len, self.holdout_rows + self.refit_rows))
        scored = 0.04 * len(feature_table.periods.holdout) * len(self.holdout_rows)
        return rate * (rows + scored) * recipe.trees * min(slowing, self._most_slowing(recipe))

    def recipe(self, trial: Trial | None, seconds: float) -> Recipe:
        """The trial's settings, learning as slowly as the time allows."""
        recipe = self._searched(trial)
        most = self._most_slowing(recipe)
        affordable = most * seconds / max(self.seconds(trial, math.inf), 1e-9)
        slowing = min(most, max(affordable, 0.4))
        settings = {"learning_rate": min(recipe.settings["learning_rate"] / slowing, 0.5)}
        settings = recipe.settings | settings | self._config.search.xgboost
        return Recipe(settings, max(1, round(recipe.trees * slowing)))

    def fit_each(self, recipe: Recipe, members: list[Labelled]) -> list[Trees]:
        """A model for each list of rows. A GPU has room for several at once."""
        engine = self._feature_table.table.engine
        params = boosting.parameters(recipe.settings, engine, self._config.search.seed)

        def fit(known: Labelled) -> Trees:
            train = self._feature_table.to_train_on(known).quantized(params["max_bin"])
            return boosting.as_trees(boosting.fit(params, train, recipe.trees))

        with ThreadPoolExecutor(len(members) if engine.on_gpu else 1) as pool:
            return list(pool.map(fit, members))

    def holdout_margins(self, trees: Trees) -> np.ndarray:
        holdout = self._feature_table.examples(self._feature_table.periods.holdout)
        return trees.margins(holdout.features, holdout.engine)

    def fit_both(self, recipe: Recipe) -> tuple[Trees, Trees]:
        """The holdout's model and the refit."""
        models, split = (
            self.fit_each(recipe, self.holdout_rows + self.refit_rows),
            len(self.holdout_rows),
        )
        return averaged(models[:split]), averaged(models[split:])
