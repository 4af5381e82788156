"""A model's scores and decisions on later rows, beside its baselines. `evaluate` and `backtest`
differ in where the scores come from; both measure them here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufraud.config import Costs
from gpufraud.data.times import Clock
from gpufraud.errors import InputError
from gpufraud.evaluation.baselines.comparison import Against, against, blocked_from, by_priority
from gpufraud.evaluation.baselines.reading import Baseline
from gpufraud.evaluation.costs import Workload, days_spanned, savings, workload
from gpufraud.evaluation.figures import all_figures, money_of
from gpufraud.evaluation.intervals import ranking_intervals
from gpufraud.evaluation.labels import LeftOut
from gpufraud.evaluation.metrics import Ranking
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.card import Figures, Savings
from gpufraud.model.policy import APPROVE, DECLINE, REVIEW
from gpufraud.record import Record

NEVER = "never"  # the schedule that keeps the first period's model
CURVE_POINTS = 60
CLEARLY_REVERSED = 0.4  # an AUC


class Performance(Record):
    """On some labelled rows: all of them, a period's, or a segment's."""

    start: str
    end: str  # the last day
    rows: int
    frauds: int
    fraud_money: float | None
    model: Figures
    reviews: Workload
    declines: Workload
    savings: Savings | None  # against approving everything, if costs are given
    baselines: dict[str, Against]


class Curve(Record):
    """What one side catches as it flags more, in shares of all the frauds and of their money."""

    flagged_per_day: list[float]
    frauds: list[float]
    money: list[float] | None


class Assessment(Performance):
    """What the results of `evaluate` and `backtest` have in common."""

    currency: str | None
    findings: list[str]  # in plain sentences
    notes: list[str]
    left_out: LeftOut
    curve: Curve
    baseline_curves: dict[str, Curve]


class Evaluation(Assessment):
    version: str
    by: dict[str, dict[str, Performance]]  # by column or kind of period, then by value


class Period(Performance):
    trained_until: str  # the day of the last row that its model learnt from
    tuned_until: str  # the same for the choice of features and settings
    features: int
    entities: list[list[str]]
    dropped: dict[str, str]
    never_retrained: Against


class Backtest(Assessment):
    every: str
    periods: list[Period]
    schedules: dict[str, Against]  # rarer retraining as a baseline, by its interval or "never"
    seconds: float


@dataclass(frozen=True)
class Decided:
    """Labelled rows with the model's answers and the baselines' scores."""

    outcomes: Outcomes
    score: np.ndarray
    decision: np.ndarray  # what was done with each row; all figures but the ranking's follow it
    baselines: Mapping[str, np.ndarray]
    costs: Costs | None
    clock: Clock

    def take(self, rows: Any) -> "Decided":
        return replace(
            self,
            outcomes=self.outcomes.take(rows),
            score=self.score[rows],
            decision=self.decision[rows],
            baselines={name: score[rows] for name, score in self.baselines.items()},
        )

    def against(self, score: np.ndarray, decision: np.ndarray | None = None) -> Against:
        """Another side's scores of these rows, with its decisions if it has a policy too."""
        return against(self.outcomes, (self.score, self.decision), (score, decision), self.costs)

    def performance(self) -> Performance:
        outcomes, decision = self.outcomes, self.decision
        lost = float(money_of(outcomes.amount[outcomes.label == 1]).sum())
        return Performance(
            start=self.clock.describe(int(outcomes.time.min())),
            end=self.clock.describe(int(outcomes.time.max())),
            rows=len(outcomes),
            frauds=outcomes.frauds,
            fraud_money=lost if outcomes.has_money else None,
            model=all_figures(outcomes, self.score, decision != APPROVE),
            reviews=workload(outcomes, decision == REVIEW, self.clock),
            declines=workload(outcomes, decision == DECLINE, self.clock),
            savings=savings(outcomes, decision, self.costs),
            baselines={name: self.against(score) for name, score in self.baselines.items()},
        )

    def curve(self) -> Curve:
        order = by_priority(self.score, self.decision)
        return _curve(self.outcomes, order, np.arange(1, len(order) + 1))

    def baseline_curves(self) -> dict[str, Curve]:
        curves = {}
        for name, score in self.baselines.items():
            order = np.argsort(-score)[: (~np.isnan(score)).sum()]
            ends = np.flatnonzero(np.diff(score[order], append=np.nan)) + 1  # ties go together
            curves[name] = _curve(self.outcomes, order, ends)
        return curves


def checked_baselines(
    baselines: Sequence[Baseline], outcomes: Outcomes, rows: np.ndarray, declined: np.ndarray
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Their scores of these rows of the table, and what a reader must know of each.

    `declined` marks the table's declined rows.
    """
    scores, notes = {}, []
    both = np.concatenate([rows, rows[0] + np.flatnonzero(declined[rows[0] : rows[-1]])])
    for baseline in baselines:
        name, score = baseline.name, baseline.score
        scored = ~np.isnan(score[rows])
        if not scored.any():
            raise InputError(f"the baseline {name!r} has a score for none of the measured rows")
        if _is_reversed(outcomes.take(scored), score[rows][scored]):
            notes.append(f"Low values of {name} mean fraud, so it is ranked from the lowest.")
            score = -score
        if not scored.all():
            notes.append(
                f"{name} has no score for {(~scored).sum():,} rows, so both sides are compared on "
                f"the other {scored.sum():,}."
            )
        if blocked := blocked_from(score[both], declined[both]):
            cut = blocked[0] if score is baseline.score else -blocked[0]
            notes.append(
                f"Declines hide outcomes where {name} is surest: {blocked[1]:,} rows from a score "
                f"of {cut:g} were declined, and nobody knows which were frauds. It gets no credit "
                "for them, so if those declines are its own, this shows what the model adds to "
                "them, not whether it can replace them."
            )
        scores[name] = score[rows]
    return scores, notes


def _is_reversed(outcomes: Outcomes, score: np.ndarray) -> bool:
    if not Ranking.of(outcomes.label, score).roc_auc() < CLEARLY_REVERSED:
        return False
    return (ranking_intervals(outcomes, score)["roc_auc"][1] or 1) < 0.5


def _curve(outcomes: Outcomes, order: np.ndarray, cuts: np.ndarray) -> Curve:
    """`cuts` are the numbers of rows that can be flagged."""
    wanted = np.geomspace(1, cuts[-1], CURVE_POINTS).round()
    cuts = np.unique(cuts[np.searchsorted(cuts, wanted)])

    def caught(worth: np.ndarray) -> list[float]:
        return (worth[order].cumsum()[cuts - 1] / (worth.sum() or 1)).round(4).tolist()

    fraud = outcomes.label == 1
    return Curve(
        flagged_per_day=(cuts / days_spanned(outcomes.time)).round(4).tolist(),
        frauds=caught(fraud),
        money=caught(fraud * money_of(outcomes.amount)) if outcomes.has_money else None,
    )
