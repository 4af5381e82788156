"""What decisions cost and save, in money and in analysts' work."""

import numpy as np

from gpufraud.config import Costs
from gpufraud.data.times import Clock
from gpufraud.durations import DAY, HOUR
from gpufraud.evaluation.figures import flagged_figures, money_of
from gpufraud.evaluation.intervals import total_interval
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.card import Flagged, Savings
from gpufraud.model.policy import APPROVE, DECLINE, REVIEW


class Workload(Flagged):
    """The reviews, or the declines, of some period."""

    per_day: float
    busiest_day: str | None
    on_busiest_day: int


def days_spanned(time: np.ndarray) -> float:
    dates_only = not (time % DAY).any()
    return float(max(np.ptp(time), 0 if dates_only else HOUR) / DAY + dates_only)


def workload(outcomes: Outcomes, chosen: np.ndarray, clock: Clock, scale: float = 1.0) -> Workload:
    """`scale` is all rows over the measured ones, since rows without a label are work too."""
    days, counts = np.unique(outcomes.time[chosen] // DAY, return_counts=True)
    return Workload(
        **flagged_figures(outcomes.label, chosen, outcomes.amount),
        per_day=float(scale * chosen.sum() / days_spanned(outcomes.time)),
        busiest_day=clock.describe(int(days[counts.argmax()]) * DAY) if len(days) else None,
        on_busiest_day=round(scale * int(counts.max(initial=0))),
    )


def fraud_losses(outcomes: Outcomes, costs: Costs | None) -> np.ndarray:
    """What each row loses if it is approved."""
    fee = costs.chargeback_fee if costs else 0
    return (outcomes.label == 1) * (money_of(outcomes.amount) + fee)


def savings(outcomes: Outcomes, decision: np.ndarray, costs: Costs | None) -> Savings | None:
    """Against approving everything. A review is taken to stop a fraud and to pass any other row."""
    if costs is None or not outcomes.has_money:
        return None
    losses = fraud_losses(outcomes, costs)
    prevented, reviews = losses * (decision != APPROVE), costs.review * (decision == REVIEW)
    margin = 1 if costs.false_decline_margin is None else costs.false_decline_margin
    lost_sale = margin * money_of(outcomes.amount) + costs.false_decline_fee
    false_declines = lost_sale * ((decision == DECLINE) & (outcomes.label == 0))
    saved = prevented - reviews - false_declines
    return Savings(
        currency=outcomes.currency,
        fraud_losses=float(losses.sum()),
        prevented=float(prevented.sum()),
        spent_on_reviews=float(reviews.sum()),
        lost_to_false_declines=float(false_declines.sum()),
        saved=float(saved.sum()),
        interval=total_interval(outcomes, saved),
    )
