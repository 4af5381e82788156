"""The figures that a model's card gives for its holdout."""

from dataclasses import replace

import numpy as np

from gpufraud.engine import to_host
from gpufraud.evaluation.figures import flagged_figures, labelled_figures, segment_figures
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.card import Holdout
from gpufraud.model.policy import APPROVE, DECLINE, DecisionInput, Policy
from gpufraud.training.feature_table import FeatureTable


def holdout_figures(
    feature_table: FeatureTable, policy: Policy, score: np.ndarray, amount: np.ndarray
) -> Holdout:
    periods, clock = feature_table.periods, feature_table.table.schema.clock
    rows = periods.holdout
    outcomes = Outcomes.of(feature_table.log, rows, periods.label[rows], amount)
    figures = labelled_figures(outcomes, score, np.zeros(len(rows), bool))
    assert figures, "a holdout has both classes"
    segments = {}
    for name, by in list(feature_table.entities.items())[:1]:
        returning = _has_history(feature_table, by)[rows]
        for words, chosen in ("with", returning), ("without", ~returning):
            segment = segment_figures(outcomes.label[chosen], score[chosen])
            segments[f"{name} {words} history"] = segment
    period = [clock.describe(int(time)) for time in outcomes.time[[0, -1]]]
    holdout = Holdout(**figures, period=period, declined=None, segments=segments)
    return under_policy(holdout, policy, outcomes, score)


def under_policy(
    holdout: Holdout, policy: Policy, outcomes: Outcomes, score: np.ndarray
) -> Holdout:
    """The holdout's figures, with what this policy's decisions achieve there."""
    label, amount = outcomes.label, outcomes.amount
    decision = policy.decision(DecisionInput(score, amount))
    return replace(
        holdout,
        at_threshold=flagged_figures(label, decision != APPROVE, amount),
        declined=flagged_figures(label, decision == DECLINE, amount) if policy.declines else None,
    )


def _has_history(feature_table: FeatureTable, by: tuple[str, ...]) -> np.ndarray:
    table = feature_table.table
    key = feature_table.featurizer.inputs(table).key(by)
    repeated = table.engine.array(table.engine.frame({"key": key}).duplicated())
    return to_host(repeated & (key != 0))
