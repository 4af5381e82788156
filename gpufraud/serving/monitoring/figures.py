"""Precision and recall of what was served: in all, by period or value, and of each shadow."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpufraud.evaluation.figures import flagged_figures, share
from gpufraud.evaluation.segments import PERIOD_DAYS, by_column, by_period
from gpufraud.serving.monitoring.alarms.answered import Answered
from gpufraud.serving.monitoring.alarms.evidence import Baseline
from gpufraud.serving.monitoring.results import Caught, LivePerformance, Period, Shadow
from gpufraud.serving.state.records import transaction_keys


def live_performance(answered: Answered, mature_until: int) -> LivePerformance:
    is_mature = answered.outcomes.time <= mature_until
    return LivePerformance(so_far=_caught(answered), mature=_caught(answered, is_mature))


def period_figures(baseline: Baseline, answered: Answered) -> Period:
    caught, reported = _caught(answered), float(answered.reported.sum())
    return Period(
        **caught,
        share_flagged=share(caught.flagged, caught.rows),
        reported=share(reported, caught.rows),
        missed=caught.frauds - caught.caught,
        expected_missed=baseline.expected(answered),
    )


def figures_by(name: str, baseline: Baseline, answered: Answered) -> dict[str, Period]:
    """By `day`, `week` or `month`, or by a clear column's values with the most frauds."""
    if name in PERIOD_DAYS:
        parts = by_period(name, answered.outcomes.time, baseline.clock)
    else:
        parts = by_column(name, answered.clear[name], answered.fraud)
    return {value: period_figures(baseline, answered.take(rows)) for value, rows in parts.items()}


def shadow_figures(
    name: str, shadows: np.ndarray, answers: np.ndarray, answered: Answered, mature_until: int
) -> Iterator[Shadow]:
    """`answered` has an entry for each of the `answers`."""
    for number in np.unique(shadows["version"]).tolist():
        own = shadows[shadows["version"] == number]
        keys = transaction_keys(own), transaction_keys(answers)
        _, in_own, in_answers = np.intersect1d(*keys, return_indices=True)
        decision, same_rows = own["decision"][in_own], answered.take(in_answers)
        yield Shadow(
            model=f"{name}:{number}",
            rows=len(same_rows),
            same_decision=int((decision == same_rows.decision).sum()),
            shadow=live_performance(replace(same_rows, decision=decision), mature_until),
            answers=live_performance(same_rows, mature_until),
        )


def _caught(answered: Answered, among: np.ndarray | bool = True) -> Caught:
    label, amount = answered.outcomes.label, answered.outcomes.amount
    used = ~np.isnan(label) & among
    figures = flagged_figures(label[used], answered.flagged[used], amount[used])
    return Caught(**figures, rows=int(used.sum()), frauds=int(label[used].sum()))
