"""Exact SHAP values. Reasons use a quicker approximation, which the service can afford."""

import numpy as np

from gpufraud.engine import Array, Engine, to_host
from gpufraud.model.bundle import Bundle

BIAS = "bias"


def shap_values(bundle: Bundle, features: Array, engine: Engine) -> np.ndarray:
    """In calibrated log odds, with one feature a row as in `features`, and the bias last."""
    import xgboost

    if not features.shape[1]:
        return np.zeros((len(features) + 1, 0))
    booster = bundle.trees.booster(engine.device)
    matrix = xgboost.DMatrix(to_host(features).T)
    values = booster.predict(matrix, pred_contribs=True, validate_features=False).T
    values = values.astype(np.float64) * bundle.policy.slope
    values[-1] += bundle.policy.intercept
    return values
