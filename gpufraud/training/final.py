"""The final fits: the holdout's model, and the refit on all rows with the same recipe.

Each is the mean of several XGBoost models, its members, which differ in their legitimate rows and
as `members` says.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpufraud.config import Config
from gpufraud.engine import Array, Engine, cores
from gpufraud.model.trees import Trees, averaged
from gpufraud.training import boosting
from gpufraud.training.alignment import Alignment
from gpufraud.training.ceilings import ceilings, open_ended, value_range
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.members import Variation, variation
from gpufraud.training.periods import Labelled
from gpufraud.training.sampling import Sample, Sampler, chances
from gpufraud.training.search.folds import make_folds
from gpufraud.training.search.trials import FEWEST_FRAUDS_TO_CUT, Trial

USUAL_TREES = 120
FEWEST_TREES = 60
FASTEST_LEARNING = 2.5  # times the trials' rate, when time is short
EFFORT_PER_TRIAL = 2  # without a budget; see `FinalFits.recipe`
MOST_POOL_VALUES = 100_000_000
TRIAL_TREES = 250  # as if with all bins; the test of what lasts and idle cores are counted in
EFFORT_FOR_ALL_BINS = 6  # with less, more members gain more than finer bins
PROBE_TO_FIT, TRIAL_TO_FIT = 2.6, 1.6  # both have fewer bins, and a probe's trees are shallower
BUILDING_TO_PROBE = 25  # building a value, and scoring it, against one of a probe's cells


@dataclass(frozen=True)
class Recipe:
    settings: dict[str, Any]
    trees: int  # of each member
    members: int = 1
    # Whether members draw on all rows. If not, they share the sample that trials use.
    resampled: bool = True


class FinalFits:
    def __init__(self, feature_table: FeatureTable, config: Config) -> None:
        self._feature_table = self._held = feature_table
        self._config = config
        self._periods = periods = feature_table.periods
        self.device = feature_table.table.engine.device
        self._holdout_rows = self._folds(periods.all_known_at_holdout)
        self._refit_rows = self._folds(periods.labelled(periods.trainable))
        affordable = MOST_POOL_VALUES / (len(periods.trainable) * len(feature_table.features))
        self._pool_share = min(1.0, max(periods.legit_share, affordable))

    def _folds(self, known: Labelled) -> list[Labelled]:
        """The rows that the members take in turn: all, unless each is to have a fold's."""
        config = self._config
        if config.search.final == "refit":
            return [known]
        calendar = self._feature_table.table.schema.clock.calendar
        time = self._periods.time[known.rows]
        folds = make_folds(time, known.label, calendar, config.delay, config.search)[1]
        return [known.take(fold.train) for fold in folds] or [known]

    def _plainest(self, trial: Trial | None) -> Recipe:
        """One member that learns as fast as the trial did."""
        periods, features = self._periods, len(self._feature_table.features)
        frauds = periods.label[periods.development].sum()
        settings = trial.settings if trial else boosting.usual_settings(frauds, features)
        settings = settings | self._config.search.xgboost
        # Early stopping is noisy, and the folds reward memorising, so it only has half the say. On
        # few frauds it has none in cutting: too few trees cost more than too many.
        trees = math.sqrt(USUAL_TREES * (float(np.mean(trial.trees)) if trial else USUAL_TREES))
        trees = max(trees, FEWEST_TREES if frauds >= 4 * FEWEST_FRAUDS_TO_CUT else USUAL_TREES)
        # Weights undo the sampling, so the first trees must lower every margin by this much more.
        trees -= math.log(periods.legit_share) / max(settings["learning_rate"], 0.05)
        return Recipe(settings, round(trees))

    def seconds(self, trial: Trial | None, effort: float = 1.0) -> float:
        """How long both fits should take. See `recipe` for the effort."""
        feature_table, periods = self._feature_table, self._periods
        cell = feature_table.seconds_per_cell * len(feature_table.features)
        finer = 1 if "max_bin" in self._config.search.xgboost else TRIAL_TO_FIT
        rate = finer * trial.seconds_per_tree_row if trial else PROBE_TO_FIT * cell
        rows = len(periods.known_at_holdout) + len(periods.sample) + 0.06 * len(periods.holdout)
        trees = self._plainest(trial).trees
        return rate * rows * min(trees * effort, self._config.search.max_trees)

    def trial_seconds(self, rows: int) -> float:
        """How long a first trial should take, whose folds together train on this many rows."""
        cell = self._feature_table.seconds_per_cell * len(self._feature_table.features)
        trees = min(TRIAL_TREES, self._config.search.max_trees)
        return PROBE_TO_FIT * cell * rows * trees

    def resampling_seconds(self) -> float:
        """How long it should take to build the features of the rows that members draw on."""
        feature_table, periods = self._feature_table, self._periods
        values = self._pool_share * len(periods.trainable) * len(feature_table.features)
        is_needed = periods.legit_share < 1
        return is_needed * BUILDING_TO_PROBE * feature_table.seconds_per_cell * values

    def recipe(self, trial: Trial | None, seconds: float) -> Recipe:
        """The trial's settings, with as much effort as the time and `max_trees` allow.

        Effort is the number of trees, in multiples of the trial's. It goes to more members, and
        then to slower learning.
        """
        search, plain = self._config.search, self._plainest(trial)
        resampled = self.resampling_seconds() < seconds / 3
        seconds -= resampled * self.resampling_seconds()
        effort, settings = seconds / max(self.seconds(trial), 1e-9), plain.settings
        fullest = search.max_trees / plain.trees
        if effort < min(EFFORT_FOR_ALL_BINS, fullest) and "max_bin" not in search.xgboost:
            effort, settings = effort * TRIAL_TO_FIT, settings | {"max_bin": boosting.FEW_BINS}
        if seconds == math.inf:
            effort = EFFORT_PER_TRIAL * (search.trials or math.inf)
        effort = min(max(effort, 1 / FASTEST_LEARNING), fullest)
        # Under a budget, several quick members fit better into the time than fewer slow ones.
        is_short = seconds < math.inf and effort < fullest
        members = int(np.clip(effort + 0.6 * is_short, 1, search.max_models))
        if search.final == "fold-average":
            members = max(len(self._refit_rows), len(self._holdout_rows))
        slowing = effort / members
        if is_short and members < search.max_models:
            slowing = min(slowing, 1)
        if {"learning_rate", "eta"} & set(search.xgboost):
            slowing = min(slowing, 1)
        else:
            settings = settings | {"learning_rate": min(settings["learning_rate"] / slowing, 0.5)}
        trees = max(1, int(plain.trees * slowing + 1e-6))
        if seconds < math.inf and search.final == "refit":  # the deadline will settle how many
            members = max(members, min(search.max_models, search.max_trees // trees))
        return Recipe(settings, trees, members, resampled)

    def fit_both(self, recipe: Recipe, deadline: float = math.inf) -> tuple[Trees, Trees]:
        """The holdout's model and the refit. Members are fitted in pairs, one for each, so that the
        two stay alike if the deadline leaves some out."""
        sampler, models = self.sampler(recipe), list[Trees]()
        alignment = Alignment(self._periods, self._config.search.seed)
        engine, rows = self._held.table.engine, len(self._periods.sample)
        at_once = max(1, boosting.fits_at_once(engine, 2 * recipe.members, rows, cores())[0] // 2)
        for first in range(0, recipe.members, at_once):
            began, numbers = time.monotonic(), range(first, min(first + at_once, recipe.members))
            samples = [
                sampler.draw(folds[number % len(folds)], number)
                for number in numbers
                for folds in (self._holdout_rows, self._refit_rows)
            ]
            samples[1::2] = map(alignment.sparing, samples[1::2])
            models += self.fit_each(recipe, samples)
            if 2 * time.monotonic() - began > deadline:
                break
        holdouts, refits = models[::2], models[1::2]
        shift = alignment.shift(holdouts, refits, self._margins)
        return averaged(holdouts), averaged(refits, shift)

    def sampler(self, recipe: Recipe) -> Sampler:
        """What draws the members' rows. It builds the features that they need."""
        periods, seed = self._periods, self._config.search.seed
        share, known = periods.legit_share, periods.known_at_holdout
        if not recipe.resampled or share == self._pool_share:
            self._hold(pool := periods.sample)
            # A fraud that was reported late is a legitimate row only if it was drawn as one.
            drawn = (periods.label[pool] == 0) | np.isin(pool, known.rows[known.label == 0])
            return Sampler(pool, share, drawn * 1.0, seed)
        drawn = np.random.default_rng([seed, 2**31]).random(len(periods.label)) < self._pool_share
        self._hold(pool := periods.trainable[(drawn | (periods.label == 1))[periods.trainable]])
        small = boosting.as_trees(boosting.small_model(self._feature_table.development(), seed)[0])
        earlier = (periods.label[pool] == 0) & (pool < periods.holdout_start)
        chance = chances(self._margins(small, pool), earlier, share / self._pool_share)
        return Sampler(pool, self._pool_share, chance * drawn[pool], seed)

    def _hold(self, rows: np.ndarray) -> None:
        """Have the features of these rows, and of the holdout, at hand."""
        self._held = self._held.covering(np.concatenate([rows, self._periods.holdout]))

    def _margins(self, trees: Trees, rows: np.ndarray) -> np.ndarray:
        engine, pieces = self._held.table.engine, np.array_split(rows, len(rows) // 100_000 + 1)
        return np.hstack([trees.margins(self._held.examples(p).features, engine) for p in pieces])

    def holdout_margins(self, trees: Trees) -> np.ndarray:
        return self._margins(trees, self._periods.holdout)

    @cached_property
    def _ceilings(self) -> np.ndarray:
        return ceilings(self._feature_table.featurizer.features, self._feature_table.development())

    def _variation(self, sample: Sample) -> Variation:
        frauds = self._periods.label[self._periods.development].sum()
        features = self._feature_table.featurizer.features
        is_mixed = len({feature.uses_history for feature in features}) == 2
        return variation(sample.member, is_mixed and frauds < boosting.FRAUDS_FOR_DEEP_TREES)

    def _parameters(self, recipe: Recipe, sample: Sample, engine: Engine) -> dict[str, Any]:
        search = self._config.search
        settings = self._variation(sample).applied(recipe.settings, search.xgboost)
        return boosting.parameters(settings, engine, search.seed + sample.member)

    def _categories(self, sample: Sample) -> np.ndarray | None:
        return self._held.categories if self._variation(sample).splits_sets else None

    def _highest(self, sample: Sample) -> np.ndarray:
        """The member's ceilings. One of NaN hides a feature."""
        highest = self._ceilings.copy()
        if not self._variation(sample).has_history:
            highest[self._feature_table.featurizer.history_places] = np.nan
        return highest

    def fit_each(self, recipe: Recipe, samples: list[Sample]) -> list[Trees]:
        """A model for each sample."""
        engine, rows = self._held.table.engine, max(map(len, samples))
        at_once, threads = boosting.fits_at_once(engine, len(samples), rows, cores())
        limits = [engine.xp.asarray(self._highest(sample)[:, None]) for sample in samples]

        def fit(sample: Sample, highest: Array) -> Trees:
            params = self._parameters(recipe, sample, engine)
            params["nthread"] = recipe.settings.get("nthread", threads)
            examples = self._held.examples(sample.rows)
            examples = replace(examples, label=sample.label, categories=self._categories(sample))
            engine.xp.minimum(examples.features, highest, out=examples.features)
            train = examples.quantized(params["max_bin"], weight=sample.weight)
            trees = boosting.as_trees(boosting.fit(params, train, recipe.trees))
            return open_ended(trees, *value_range(examples.features, engine.xp))

        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(fit, samples, limits))
