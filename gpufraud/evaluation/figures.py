"""The figures that every command reports, for one model and for two side by side."""

import math
from typing import Literal

import numpy as np

from gpufraud.evaluation.intervals import Interval, difference_intervals, ranking_intervals
from gpufraud.evaluation.metrics import Ranking, without_nan
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.card import Figures, Flagged, Segment
from gpufraud.record import Record

DECIDING = ("average_precision", "roc_auc")  # the first with a clear difference decides
FEWEST_OF_EACH_CLASS = 10  # with fewer, no difference is called clear

Verdict = Literal["better", "worse", "not clearly different"]


class Difference(Record):
    """One ranking figure of two sides, on the same rows."""

    candidate: float | None
    baseline: float | None
    difference: float | None
    interval: Interval  # 95%, of the difference


class Comparison(Record):
    """Whether a candidate ranks frauds better than a baseline."""

    verdict: Verdict
    decided_by: str  # the name of a ranking figure
    rows: int
    frauds: int
    figures: dict[str, Difference]


def segment_figures(label: np.ndarray, score: np.ndarray) -> Segment:
    """The ranking figures of labelled rows, without intervals."""
    figures = without_nan(Ranking.of(label, score).figures())
    return Segment(**figures, rows=len(label), frauds=int((label == 1).sum()))


def flagged_figures(label: np.ndarray, flagged: np.ndarray, amount: np.ndarray) -> Flagged:
    """What reviewing or declining the flagged ones of some labelled rows achieves."""
    fraud, money = label == 1, money_of(amount)
    caught = flagged & fraud
    return Flagged(
        flagged=int(flagged.sum()),
        caught=int(caught.sum()),
        recall=share(caught.sum(), fraud.sum()),
        precision=share(caught.sum(), flagged.sum()),
        false_positive_rate=share((flagged & ~fraud).sum(), (~fraud).sum()),
        money_caught=share(money[caught].sum(), money[fraud].sum()),
    )


def labelled_figures(outcomes: Outcomes, score: np.ndarray, flagged: np.ndarray) -> Figures | None:
    """The figures of the rows that have a label; None unless both classes are among them."""
    if not outcomes.has_both_classes:
        return None
    known = ~np.isnan(outcomes.label)
    return all_figures(outcomes.take(known), score[known], flagged[known])


def all_figures(outcomes: Outcomes, score: np.ndarray, flagged: np.ndarray) -> Figures:
    """Of rows that all have a label. What a single class leaves undefined is None."""
    return Figures(
        **segment_figures(outcomes.label, score),
        intervals=ranking_intervals(outcomes, score),
        mean_score=float(score.mean()),
        at_threshold=flagged_figures(outcomes.label, flagged, outcomes.amount),
    )


def compare_scores(
    outcomes: Outcomes, candidate: np.ndarray, baseline: np.ndarray, smallest: float = 0.0
) -> Comparison:
    """Two sides' scores of the same labelled rows. A difference under `smallest` is none."""
    ours, theirs = (
        Ranking.of(outcomes.label, score, outcomes.weight).figures()
        for score in (candidate, baseline)
    )
    figures = {
        name: Difference(
            candidate=without_nan(ours[name]),
            baseline=without_nan(theirs[name]),
            difference=without_nan(ours[name] - theirs[name]),
            interval=interval,
        )
        for name, interval in difference_intervals(outcomes, candidate, baseline).items()
    }
    if min(outcomes.frauds, len(outcomes) - outcomes.frauds) < FEWEST_OF_EACH_CLASS:
        smallest = math.inf
    verdicts = {name: _verdict(figures[name], smallest) for name in DECIDING}
    decided_by = next((name for name in DECIDING if verdicts[name]), DECIDING[0])
    return Comparison(
        verdict=verdicts[decided_by] or "not clearly different",
        decided_by=decided_by,
        rows=len(outcomes),
        frauds=outcomes.frauds,
        figures=figures,
    )


def _verdict(figure: Difference, smallest: float) -> Verdict | None:
    low, high = figure.interval
    if low is None or high is None or low <= 0 <= high or abs(figure.difference or 0) < smallest:
        return None
    return "worse" if high < 0 else "better"


def money_of(amount: np.ndarray) -> np.ndarray:
    """What a payment can lose: nothing if its amount is unknown or negative."""
    return np.where(amount > 0, amount, 0).astype(np.float64)


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
