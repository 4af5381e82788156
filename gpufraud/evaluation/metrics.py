"""How well scores rank frauds. Rows may be weighted, to stand for rows left out of a sample."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 200


@dataclass(frozen=True)
class Ranking:
    """Weights by place in the ranking. Only frauds' scores matter, so these are its steps."""

    frauds: np.ndarray  # at each distinct fraud score, highest first
    tied: np.ndarray  # legitimate rows with exactly that score
    above: np.ndarray  # legitimate rows between it and the one before; the last is all the rest

    @classmethod
    def of(
        cls, label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None
    ) -> "Ranking":
        fraud = label == 1
        steps, step_of = np.unique(-score[fraud], return_inverse=True)
        legit = -score[~fraud]
        place = np.searchsorted(steps, legit)
        is_tied = np.append(steps, np.nan)[place] == legit
        weight = np.ones(len(label)) if weight is None else weight
        spread = np.bincount(2 * place + is_tied, weight[~fraud], 2 * len(steps) + 1)
        return cls(np.bincount(step_of, weight[fraud], len(steps)), spread[1::2], spread[::2])

    def _false_positives(self) -> np.ndarray:
        return np.cumsum(self.above[:-1] + self.tied)

    def _legit(self) -> float:
        return self.above.sum() + self.tied.sum()

    def roc_auc(self) -> float:
        outranked_by = self._false_positives() - self.tied / 2
        return 1 - _ratio(self.frauds @ outranked_by, self.frauds.sum() * self._legit())

    def average_precision(self) -> float:
        caught = np.cumsum(self.frauds)
        precision = caught / np.maximum(caught + self._false_positives(), 1e-12)
        return _ratio(self.frauds @ precision, self.frauds.sum())

    def recall_at(self, false_positive_rate: float = 0.01) -> float:
        allowed = self._false_positives() <= false_positive_rate * self._legit()
        return _ratio(self.frauds[allowed].sum(), self.frauds.sum())

    def figures(self) -> dict[str, float]:
        return {name: measure(self) for name, measure in FIGURES.items()}

    def intervals(self, legit_weight: float = 1.0) -> dict[str, list[float]]:
        """95% intervals, by a Poisson bootstrap. Frauds weigh 1, and other rows all the same."""
        random = np.random.default_rng(0)
        parts = (self.frauds, 1.0), (self.tied, legit_weight), (self.above, legit_weight)
        draws = [
            list(Ranking(*(random.poisson(n / w) * w for n, w in parts)).figures().values())
            for _ in range(RESAMPLES)
        ]
        edges = np.nanquantile(draws, [0.025, 0.975], axis=0)
        return dict(zip(FIGURES, edges.T.tolist(), strict=True))


FIGURES: dict[str, Callable[[Ranking], float]] = {
    "roc_auc": Ranking.roc_auc,
    "average_precision": Ranking.average_precision,
    "recall_at_1pct_fpr": Ranking.recall_at,
}


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom else math.nan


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


def flagged_figures(label: np.ndarray, flagged: np.ndarray, amount: np.ndarray) -> dict[str, float]:
    """What reviewing or declining the flagged rows achieves."""
    fraud, money = label == 1, np.maximum(np.nan_to_num(amount), 0)
    return {
        "flagged": int(flagged.sum()),
        "caught": int((flagged & fraud).sum()),
        "recall": _ratio((flagged & fraud).sum(), fraud.sum()),
        "precision": _ratio((flagged & fraud).sum(), flagged.sum()),
        "false_positive_rate": _ratio((flagged & ~fraud).sum(), (~fraud).sum()),
        "money_caught": _ratio(money[flagged & fraud].sum(), money[fraud].sum()),
    }


def labelled_figures(
    label: np.ndarray, score: np.ndarray, flagged: np.ndarray, amount: np.ndarray
) -> dict[str, Any] | None:
    """The figures of the rows that have a label; None unless both classes are among them."""
    if not ((label == 0).any() and (label == 1).any()):
        return None
    known = ~np.isnan(label)
    label, score = label[known], score[known]
    ranking = Ranking.of(label, score)
    figures = {
        **ranking.figures(),
        "intervals": ranking.intervals(),
        "rows": len(label),
        "frauds": int(label.sum()),
        "mean_score": float(score.mean()),
        "at_threshold": flagged_figures(label, flagged[known], amount[known]),
    }
    return without_nan(figures)


def without_nan(value: Any) -> Any:
    """JSON has no NaN: a figure that cannot be computed is null."""
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_nan, value))
    return None if isinstance(value, float) and math.isnan(value) else value
