"""The figures that a model's card gives for its holdout."""

from typing import Any

import numpy as np

from gpufraud.engine import to_host
from gpufraud.evaluation.metrics import Ranking, flagged_figures, labelled_figures, without_nan
from gpufraud.model.card import Holdout
from gpufraud.model.policy import Policy
from gpufraud.training.feature_table import FeatureTable


def holdout_figures(
    feature_table: FeatureTable, policy: Policy, score: np.ndarray, amount: np.ndarray
) -> Holdout:
    periods, clock = feature_table.periods, feature_table.table.schema.clock
    rows = periods.holdout
    label, decision = periods.label[rows], policy.decision(score, amount)
    figures: dict[str, Any] = {
        **(labelled_figures(label, score, decision > 0, amount) or {}),
        "period": [clock.describe(int(periods.time[row])) for row in rows[[0, -1]]],
        **threshold_figures(policy, label, score, amount),
        "segments": {},
    }
    for name, by in list(feature_table.entities.items())[:1]:
        returning = _has_history(feature_table, by)[rows]
        for words, chosen in ("with", returning), ("without", ~returning):
            figures["segments"][f"{name} {words} history"] = {
                "rows": int(chosen.sum()),
                "frauds": int(label[chosen].sum()),
                **Ranking.of(label[chosen], score[chosen]).figures(),
            }
    return Holdout.parse(without_nan(figures))


def threshold_figures(
    policy: Policy, label: np.ndarray, score: np.ndarray, amount: np.ndarray
) -> dict[str, Any]:
    decision = policy.decision(score, amount)
    declines = policy.decline_above is not None
    return {
        "at_threshold": flagged_figures(label, decision > 0, amount),
        "declined": flagged_figures(label, decision == 2, amount) if declines else None,
    }


def _has_history(feature_table: FeatureTable, by: tuple[str, ...]) -> np.ndarray:
    engine, inputs = (
        feature_table.table.engine,
        feature_table.featurizer.inputs(feature_table.table),
    )
    key = inputs.key(by)
    repeated = engine.array(engine.frame({"key": key}).duplicated())
    return to_host(repeated & (key != 0))
