"""From the trees' margins to probabilities, fitted on the holdout."""

import math

import numpy as np

from gpufraud.model.policy import Policy

FLATTEST_SLOPE = 0.05
_MOST_STEPS = 50


def calibrate(margin: np.ndarray, label: np.ndarray) -> Policy:
    """Platt scaling. A weak prior holds the slope near 1 when frauds are few."""
    margin = margin.astype(np.float64)
    rate = np.clip(label.mean(dtype=np.float64), 1e-9, 1 - 1e-9)

    def measured(point: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and each row's probability."""
        z = point[0] * margin + point[1]
        soft = np.logaddexp(0, z)
        return (soft - label * z).sum() + 2 * (point[0] - 1) ** 2, np.exp(z - soft)

    # Newton's method, since SciPy's optimisers take longer to import than this takes to run.
    point = np.array([1.0, math.log(rate / max(measured(np.array([1.0, 0]))[1].mean(), 1e-300))])
    loss, probability = measured(point)
    for _ in range(_MOST_STEPS):
        residual, weight = probability - label, probability * (1 - probability)
        gradient = np.array([(residual * margin).sum() + 4 * (point[0] - 1), residual.sum()])
        cross, bend = (weight * margin).sum(), weight.sum() + 1e-9
        curvature = np.array([[(weight * margin**2).sum() + 4, cross], [cross, bend]])
        step = -np.linalg.solve(curvature, gradient)
        if point[0] + step[0] < FLATTEST_SLOPE:
            step[0] = FLATTEST_SLOPE - point[0]
            step[1] = -(gradient[1] + cross * step[0]) / bend
        if -(gradient @ step) < 1e-9:
            break
        while (tried := measured(point + step))[0] > loss:
            step /= 2
        point, (loss, probability) = point + step, tried
    return Policy(max(float(point[0]), FLATTEST_SLOPE), float(point[1]))
