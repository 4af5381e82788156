"""The scores above which a payment is reviewed or declined, read off the holdout."""

from dataclasses import replace

import numpy as np

from gpufraud.config import Decision
from gpufraud.durations import DAY, HOUR
from gpufraud.model.policy import Policy

DEFAULT_FALSE_POSITIVE_RATE = 0.01


def with_thresholds(
    policy: Policy, rule: Decision, score: np.ndarray, label: np.ndarray, time: np.ndarray
) -> Policy:
    """`time` is of all rows in the scores' period, since unlabelled ones are reviewed too."""
    decline = rule.decline_false_positive_rate
    policy = replace(policy, decline_above=decline and _exceeded_by(score[label == 0], decline))
    if rule.review_cost:
        # A review pays where the loss that it is expected to prevent is more than its cost.
        return replace(policy, review_above=rule.review_cost, review_by_expected_loss=True)
    if rule.reviews_per_day:
        declined = (score > policy.decline_above).sum() if policy.decline_above else 0
        dates_only = not (time % DAY).any()
        days = max(np.ptp(time), 0 if dates_only else HOUR) / DAY + dates_only
        share = rule.reviews_per_day * days / len(time) + declined / len(score)
        return replace(policy, review_above=_exceeded_by(score, share))
    rate = rule.false_positive_rate or DEFAULT_FALSE_POSITIVE_RATE
    return replace(policy, review_above=_exceeded_by(score[label == 0], rate))


def _exceeded_by(score: np.ndarray, share: float) -> float:
    """The lowest threshold that no more than this share of the scores exceeds."""
    allowed = int(share * len(score) + 1e-6)
    return 0.0 if allowed >= len(score) else float(np.partition(score, -allowed - 1)[-allowed - 1])
