"""Calibration and thresholds, from the holdout's scores."""

import math
from dataclasses import replace

import numpy as np

from gpufraud.config import Decision
from gpufraud.durations import DAY, HOUR
from gpufraud.model.policy import Policy

DEFAULT_FALSE_POSITIVE_RATE = 0.01
FLATTEST_SLOPE = 0.05


def calibrate(margin: np.ndarray, label: np.ndarray) -> Policy:
    """Platt scaling by Newton's method. A weak prior holds the slope near 1 when frauds are few."""
    margin = margin.astype(np.float64)

    def loss(slope: float, intercept: float) -> float:
        z = slope * margin + intercept
        return (np.logaddexp(0, z) - label * z).sum() + 2 * (slope - 1) ** 2

    rate = np.clip(label.mean(dtype=np.float64), 1e-9, 1 - 1e-9)
    mean_score = Policy(1, 0).score(margin).mean()
    point = np.array([1.0, math.log(rate / mean_score)])
    lowest = loss(*point)
    for _ in range(50):
        score = Policy(*point).score(margin)
        residual, curve = score - label, score * (1 - score)
        gradient = np.array([residual @ margin + 4 * (point[0] - 1), residual.sum()])
        mixed = curve @ margin
        step = np.linalg.solve(
            [[curve @ margin**2 + 4, mixed], [mixed, curve.sum() + 1e-9]], gradient
        )
        step /= max(1, abs(step).max() / 2)
        if point[0] - step[0] < FLATTEST_SLOPE:
            step = np.array([point[0] - FLATTEST_SLOPE, gradient[1] / (curve.sum() + 1e-9)])
        while abs(step).max() > 1e-5 and (tried := loss(*point - step)) > lowest:
            step /= 2
        if abs(step).max() <= 1e-5:
            break
        point, lowest = point - step, tried
    return Policy(*point.tolist())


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
