"""From the trees' margins to probabilities, fitted on the holdout."""

import math

import numpy as np

from gpufraud.model.policy import Policy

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
