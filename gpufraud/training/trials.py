"""One trial: a set of XGBoost settings, tried on the folds until it falls behind."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from gpufraud.config import Search
from gpufraud.durations import DAY
from gpufraud.engine import Engine, to_host
from gpufraud.model.metrics import Ranking, card_precision
from gpufraud.training.boosting import MAX_BIN, Examples, FoldMatrices, OutOfTime, parameters
from gpufraud.training.decisions import DEFAULT_FALSE_POSITIVE_RATE
from gpufraud.training.folds import Fold

MOST_SEARCH_TREES = 600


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
        self._lock = Lock()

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
                bins = self._matrices[0].train if 0 in self._matrices else None
                max_bin = self._search.xgboost.get("max_bin", MAX_BIN)
                self._matrices[number] = FoldMatrices(
                    self.examples, self.folds[number], max_bin, bins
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
        chosen = {**settings, "nthread": threads, **search.xgboost}
        params = parameters(chosen, self.examples.engine, search.seed)
        seconds = tree_rows = 0.0
        for number, fold in enumerate(self.folds):
            matrices, began = self.matrices(number), time.monotonic()
            try:
                fitted = matrices.fit(
                    params,
                    partial(self._measure, fold.valid),
                    min(MOST_SEARCH_TREES, search.max_trees),
                    should_stop,
                )
            except OutOfTime:
                trial.state = "cut short"
                break
            seconds += time.monotonic() - began
            tree_rows += fitted.booster.num_boosted_rounds() * len(fold.train)
            trial.seconds_per_tree_row = seconds / tree_rows
            trial.scores.append(fitted.score)
            trial.figures.append(self._ranking(fold.valid, fitted.margins).figures())
            trial.trees.append(fitted.trees)
            if number < min(len(bars), len(self.folds) - 1) and trial.score() < bars[number]:
                trial.state = "pruned"
                break
        return trial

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
