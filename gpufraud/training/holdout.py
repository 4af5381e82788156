"""What the holdout settles: calibration, thresholds, and the figures on the model's card."""

from dataclasses import dataclass

import numpy as np

from gpufraud.config import Config
from gpufraud.engine import to_host
from gpufraud.evaluation.calibration import calibrate
from gpufraud.evaluation.figures import labelled_figures, segment_figures
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.evaluation.thresholds import under_policy, with_thresholds
from gpufraud.model.card import Holdout
from gpufraud.model.money import amounts
from gpufraud.model.policy import Policy
from gpufraud.training.feature_table import FeatureTable


@dataclass(frozen=True)
class HeldOut:
    policy: Policy
    figures: Holdout
    arrays: dict[str, np.ndarray]  # for `Bundle.holdout`


def measure_holdout(feature_table: FeatureTable, config: Config, margins: np.ndarray) -> HeldOut:
    """`margins` are of the holdout's rows, from a model that has not seen them."""
    periods, rows = feature_table.periods, feature_table.periods.holdout
    table, label = feature_table.table, periods.label[rows]
    amount = amounts(table, feature_table.featurizer)[rows]
    outcomes = Outcomes.of(feature_table.log, rows, label, amount, table.schema.currency)
    policy = calibrate(margins, label)
    score = policy.score(margins)
    policy = with_thresholds(policy, config, outcomes, score, periods.time[rows[0] : rows[-1] + 1])
    figures = _figures(feature_table, outcomes, score)
    figures = under_policy(figures, policy, config.prices, outcomes, score)
    return HeldOut(policy, figures, {"row": rows, "label": label, "score": score, "amount": amount})


def _figures(feature_table: FeatureTable, outcomes: Outcomes, score: np.ndarray) -> Holdout:
    rows, clock = feature_table.periods.holdout, feature_table.table.schema.clock
    figures = labelled_figures(outcomes, score, np.zeros(len(rows), bool))
    assert figures, "a holdout has both classes"
    segments = {}
    for name, by in list(feature_table.entities.items())[:1]:
        returning = _has_history(feature_table, by)[rows]
        for words, chosen in ("with", returning), ("without", ~returning):
            segment = segment_figures(outcomes.label[chosen], score[chosen])
            segments[f"{name} {words} history"] = segment
    period = [clock.describe(int(time)) for time in outcomes.time[[0, -1]]]
    return Holdout(**figures, period=period, declined=None, segments=segments)


def _has_history(feature_table: FeatureTable, by: tuple[str, ...]) -> np.ndarray:
    table = feature_table.table
    key = feature_table.featurizer.inputs(table).key(by)
    repeated = table.engine.array(table.engine.frame({"key": key}).duplicated())
    return to_host(repeated & (key != 0))
