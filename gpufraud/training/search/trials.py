"""One trial: a set of XGBoost settings, tried on the folds until it falls behind."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from threading import RLock
from typing import Any

import numpy as np

from gpufraud.config import Search
from gpufraud.durations import DAY
from gpufraud.engine import Engine, cores, to_host
from gpufraud.evaluation.metrics import Ranking, card_precision
from gpufraud.evaluation.thresholds import DEFAULT_FALSE_POSITIVE_RATE
from gpufraud.training.boosting import (
    FEW_BINS,
    GPU_FITS_AT_ONCE,
    EarlyStopped,
    Examples,
    FoldMatrices,
    OutOfTime,
    fits_at_once,
    parameters,
)
from gpufraud.training.search.folds import Fold, delayed_fold, has_both_classes

MOST_SEARCH_TREES = 300  # month folds reward more, but only for memorising stolen cards
FEWEST_FRAUDS_TO_CUT = 300  # on fewer, one fold stops by chance
LASTING_LEAD = 0.01  # two fits of the same settings differ by half of this


@dataclass
class Trial:
    """The lists have an entry for each fold that was run."""

    settings: dict[str, Any]
    state: str = "complete"  # or "pruned", "cut short" by the budget, or "lost" with its worker
    scores: list[float] = field(default_factory=list)
    figures: list[dict[str, float]] = field(default_factory=list)
    trees: list[int] = field(default_factory=list)
    seconds_per_tree_row: float = 0.0

    def score(self, folds: int | None = None) -> float:
        return float(np.mean(self.scores[:folds]))


class Validator:
    """Holds the folds. Several threads may run trials on it at once."""

    def __init__(
        self,
        examples: Examples,
        folds: Sequence[Fold],
        search: Search,
        false_positive_rate: float | None,
        cards: np.ndarray | None,
    ) -> None:
        self.examples, self.folds, self._search, self._cards = examples, folds, search, cards
        self._rate = false_positive_rate or DEFAULT_FALSE_POSITIVE_RATE
        self._matrices: dict[int, FoldMatrices] = {}
        self._lock, self._pool = RLock(), ThreadPoolExecutor(max(cores(), GPU_FITS_AT_ONCE))
        self.max_bin = search.xgboost.get("max_bin", FEW_BINS)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the rows, and bins them itself."""
        return Validator, (self.examples, self.folds, self._search, self._rate, self._cards)

    def on(self, engine: Engine) -> "Validator":
        features = engine.xp.asarray(to_host(self.examples.features))
        examples = replace(self.examples, features=features, engine=engine)
        return Validator(examples, self.folds, self._search, self._rate, self._cards)

    def matrices(self, number: int) -> FoldMatrices:
        with self._lock:
            if number not in self._matrices:
                bins = self.matrices(0).train if number else None
                self._matrices[number] = FoldMatrices(
                    self.examples, self.folds[number], self.max_bin, bins
                )
            return self._matrices[number]

    def run(
        self,
        settings: Mapping[str, Any],
        bars: Sequence[float],
        threads: int,
        should_stop: Callable[[], bool],
    ) -> Trial:
        """`bars` holds the mean score that must be reached after each fold, to go on."""
        search, trial = self._search, Trial(dict(settings))
        engine, numbers = self.examples.engine, range(len(self.folds))
        at_once, threads = fits_at_once(engine, len(numbers), len(self.examples), threads)
        at_once = 1 if bars and engine.on_gpu else at_once  # other trials fill the card by then
        chosen = {**settings, "nthread": threads, "max_bin": self.max_bin, **search.xgboost}
        fit = partial(self._fit, parameters(chosen, engine, search.seed), should_stop)
        # A wave of folds starts only when it is asked for, so a pruned trial wastes little.
        waves = (numbers[first : first + at_once] for first in numbers[::at_once])
        fits = (fitted for wave in waves for fitted in self._pool.map(fit, wave))
        seconds = tree_rows = 0.0
        for number, fold in enumerate(self.folds):
            try:
                fitted, fold_seconds = next(fits)
            except OutOfTime:
                trial.state = "cut short"
                break
            seconds += fold_seconds / at_once
            tree_rows += fitted.booster.num_boosted_rounds() * len(fold.train)
            trial.seconds_per_tree_row = seconds / tree_rows
            trial.scores.append(fitted.score)
            trial.figures.append(self._ranking(fold.valid, fitted.margins).figures())
            trial.trees.append(fitted.trees)
            if number < min(len(bars), len(self.folds) - 1) and trial.score() < bars[number]:
                trial.state = "pruned"
                break
        return trial

    def most_lasting(self, trials: Sequence[Trial], delay: int) -> Trial:
        """The trial that does best a label delay later, with the trees that still help by then.
        Where frauds are too few to tell, the first.

        Neighbouring months share stolen cards, so the folds reward trees that only memorise them.
        So the first, which won there, needs a clear lead here.
        """
        examples = self.examples
        fold = delayed_fold(examples.time, delay)
        enough = examples.label[fold.valid].sum() >= FEWEST_FRAUDS_TO_CUT
        if not enough or not has_both_classes(fold, examples.label):
            return replace(trials[0], trees=[round(np.mean(trials[0].trees))])

        def later(trial: Trial) -> Trial:
            search = self._search.model_copy(update={"max_trees": math.ceil(np.mean(trial.trees))})
            validator = Validator(examples, [fold], search, self._rate, self._cards)
            return validator.run(trial.settings, [], max(1, cores() // len(trials)), lambda: False)

        tried = list(self._pool.map(later, trials))
        best = int(np.argmax([t.score() - LASTING_LEAD * (t is tried[0]) for t in tried]))
        return replace(trials[best], trees=tried[best].trees)

    def _fit(
        self, params: Mapping[str, Any], should_stop: Callable[[], bool], number: int
    ) -> tuple[EarlyStopped, float]:
        matrices, began = self.matrices(number), time.monotonic()
        measure = partial(self._measure, self.folds[number].valid)
        most_trees = min(MOST_SEARCH_TREES, self._search.max_trees)
        return matrices.fit(params, measure, most_trees, should_stop), time.monotonic() - began

    def _ranking(self, rows: np.ndarray, margins: np.ndarray) -> Ranking:
        return Ranking.of(self.examples.label[rows], margins, self.examples.weight[rows])

    def _measure(self, rows: np.ndarray, margins: np.ndarray) -> float:
        objective, examples = self._search.objective, self.examples
        if self._cards is not None and objective == "card_precision":
            days, most = examples.time[rows] // DAY, self._search.cards_per_day
            return card_precision(examples.label[rows], margins, self._cards[rows], days, most)
        ranking = self._ranking(rows, margins)
        if objective == "recall_at_fpr":
            return ranking.recall_at(self._rate)
        return ranking.roc_auc() if objective == "roc_auc" else ranking.average_precision()
