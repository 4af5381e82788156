"""From the trees' margins to probabilities, fitted on the holdout."""

import math

import numpy as np

from gpufraud.model.policy import Policy

FLATTEST_SLOPE = 0.05


def calibrate(margin: np.ndarray, label: np.ndarray) -> Policy:
    """Platt scaling. A weak prior holds the slope near 1 when frauds are few."""
    from scipy.optimize import minimize  # 0.15 s to import, which only training needs to pay
    from scipy.special import expit

    margin = margin.astype(np.float64)
    rate = np.clip(label.mean(dtype=np.float64), 1e-9, 1 - 1e-9)
    frauds = max(rate * len(label), 1)

    def loss_per_fraud(point: np.ndarray) -> tuple[float, np.ndarray]:
        slope, intercept = point
        z = slope * margin + intercept
        residual = expit(z) - label
        loss = (np.logaddexp(0, z) - label * z).sum() + 2 * (slope - 1) ** 2
        gradient = np.array([(residual * margin).sum() + 4 * (slope - 1), residual.sum()])
        return loss / frauds, gradient / frauds

    start = [1.0, math.log(rate / expit(margin).mean())]
    bounds = [(FLATTEST_SLOPE, None), (None, None)]
    best = minimize(loss_per_fraud, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return Policy(*best.x.tolist())
