"""How well scores rank frauds. Rows may be weighted, to stand for rows left out of a sample."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


def places_in_ranking(
    label: np.ndarray, score: np.ndarray, most_steps: int | None = None
) -> tuple[np.ndarray, int]:
    """Each row's place in a `Ranking`, and the number of places.

    Each step has three: the legitimate rows above it, those tied with it, and its frauds. With
    `most_steps`, neighbouring steps are merged, and the rows among them count as tied.
    """
    fraud, falling = label == 1, -score
    lowest = highest = np.unique(falling[fraud])
    if most_steps and len(lowest) > most_steps:
        ends = np.linspace(0, len(lowest), most_steps + 1).astype(int)
        lowest, highest = lowest[ends[1:] - 1], highest[ends[:-1]]
    step = np.searchsorted(lowest, falling)
    is_tied = np.append(highest, np.nan)[step] <= falling
    return 3 * step + np.where(fraud, 2, is_tied), 3 * len(lowest) + 1


@dataclass(frozen=True)
class Ranking:
    """Weights by place in the ranking. Only frauds' scores matter, so these are its steps.

    The arrays may have a first axis of resamples; each figure is then an array too.
    """

    frauds: np.ndarray  # at each distinct fraud score, highest first
    tied: np.ndarray  # legitimate rows with exactly that score
    above: np.ndarray  # legitimate rows between it and the one before; the last is all the rest

    @classmethod
    def of(
        cls, label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None
    ) -> "Ranking":
        place, places = places_in_ranking(label, score)
        return cls.of_places(np.bincount(place, weight, places).astype(np.float64))

    @classmethod
    def of_places(cls, weights: np.ndarray) -> "Ranking":
        return cls(weights[..., 2::3], weights[..., 1::3], weights[..., ::3])

    def _false_positives(self) -> np.ndarray:
        return np.cumsum(self.above[..., :-1] + self.tied, axis=-1)

    def _legit(self) -> np.ndarray:
        return self.above.sum(-1, keepdims=True) + self.tied.sum(-1, keepdims=True)

    def _mean_over_frauds(self, values: np.ndarray) -> Any:
        mean = _ratio((self.frauds * values).sum(-1), self.frauds.sum(-1))
        return mean if mean.ndim else float(mean)

    def roc_auc(self) -> float:
        outranked_by = self._false_positives() - self.tied / 2
        return 1 - self._mean_over_frauds(_ratio(outranked_by, self._legit()))

    def average_precision(self) -> float:
        caught = np.cumsum(self.frauds, axis=-1)
        return self._mean_over_frauds(caught / np.maximum(caught + self._false_positives(), 1e-12))

    def recall_at(self, false_positive_rate: float = 0.01) -> float:
        allowed = self._false_positives() <= false_positive_rate * self._legit()
        return self._mean_over_frauds(allowed)

    def figures(self) -> dict[str, float]:
        return {name: measure(self) for name, measure in FIGURES.items()}


FIGURES: dict[str, Callable[[Ranking], float]] = {
    "roc_auc": Ranking.roc_auc,
    "average_precision": Ranking.average_precision,
    "recall_at_1pct_fpr": Ranking.recall_at,
}


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def card_precision(
    label: np.ndarray, score: np.ndarray, card: np.ndarray, day: np.ndarray, cards_per_day: int
) -> float:
    """Of each day's highest-scoring cards, the share with a fraud. Cards caught are blocked."""
    caught, shares = card[:0], []
    for today in np.unique(day):
        rows = np.flatnonzero(day == today)
        rows = rows[~np.isin(card[rows], caught)]
        ranked = card[rows[np.argsort(-score[rows], kind="stable")]]
        top = ranked[np.sort(np.unique(ranked, return_index=True)[1])[:cards_per_day]]
        hits = np.intersect1d(top, card[rows[label[rows] == 1]])
        caught = np.concatenate([caught, hits])
        shares.append(len(hits) / cards_per_day)
    return float(np.mean(shares))


def without_nan(value: Any) -> Any:
    """JSON has no NaN: a figure that cannot be computed is null."""
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_nan, value))
    return None if isinstance(value, float) and math.isnan(value) else value
