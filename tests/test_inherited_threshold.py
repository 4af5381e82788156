"""What keeps the holdout's threshold right for the refit, and for later months."""

import numpy as np
import pandas as pd
import pytest
from training_kit import trained

from gpufraud.engine import CPU
from gpufraud.features.feature import Feature
from gpufraud.training.boosting import Examples
from gpufraud.training.ceilings import ceilings

ROWS = 10_000
PLAIN = {"label": "fraud", "time": "at", "entities": {}, "history": [], "discovery.enabled": False}


def _later_share_flagged(columns, fraud, later):
    at = pd.date_range("2025-01-01", periods=ROWS, freq="10min")
    frame = pd.DataFrame({"at": at, "fraud": fraud, **columns})
    bundle = trained(frame, PLAIN | {"search.max_trees": 120})
    assert set(later) <= set(bundle.featurizer.names)
    size = len(next(iter(later.values())))
    matrix = np.float32([later.get(name, np.ones(size)) for name in bundle.featurizer.names])
    score = bundle.policy.score(bundle.trees.margins(matrix, CPU))
    return np.mean(score > bundle.policy.review_above)


def test_a_last_days_attack_is_not_pinned_on_an_age_that_everyone_will_reach():
    random = np.random.default_rng(0)
    sign, is_regular = random.normal(size=(2, ROWS)), random.random((2, ROWS)) < 0.2
    age = is_regular * (np.arange(2 * ROWS).reshape(2, ROWS) / 144)
    fraud = sign[0] + random.normal(size=ROWS) > 3
    fraud |= (age[0] > 67) & (random.random(ROWS) < 0.3)
    later = {"sign": sign[1], "tenure": age[1]}
    assert _later_share_flagged({"sign": sign[0], "tenure": age[0]}, fraud, later) < 0.04


def test_a_value_beyond_all_that_was_seen_is_not_scored_as_missing():
    random = np.random.default_rng(0)
    tenure = np.where(random.random(ROWS) < 0.3, np.nan, 5 + np.arange(ROWS) / 144)
    fraud = random.random(ROWS) < np.where(np.isnan(tenure), 0.3, 0.01)
    at = pd.date_range("2025-01-01", periods=ROWS, freq="10min")
    frame = pd.DataFrame({"at": at, "fraud": fraud, "tenure": tenure})
    bundle = trained(frame, PLAIN | {"keep": ["tenure"]})
    matrix = np.ones((len(bundle.featurizer.names), 5), np.float32)
    matrix[bundle.featurizer.names.index("tenure")] = [-1e6, 5, 74, 1e6, np.nan]
    below, lowest, highest, above, missing = bundle.trees.margins(matrix, CPU)
    assert (below, above) == (lowest, highest)
    assert missing > max(lowest, highest) + 1


def test_more_fraud_in_the_holdout_does_not_raise_the_share_flagged():
    random = np.random.default_rng(0)
    sign = random.normal(size=(2, ROWS))
    fraud = random.random(ROWS) < np.exp(sign[0]) * np.where(np.arange(ROWS) < 8000, 0.01, 0.06)
    later = {"sign": sign[1]}
    assert _later_share_flagged({"sign": sign[0]}, fraud, later) == pytest.approx(0.01, abs=0.006)


def test_only_what_grows_among_legitimate_rows_gets_a_ceiling():
    random, place = np.random.default_rng(0), np.arange(ROWS)
    attack = (place > 0.9 * ROWS) & (random.random(ROWS) < 0.3)
    columns = {
        "steady": random.lognormal(size=ROWS),
        "attacked": random.random(ROWS) + 50 * attack,
        "late and steady": np.where(place > 0.7 * ROWS, random.random(ROWS), np.nan),
        "new flag": place > 0.8 * ROWS,
        "clock": place,
    }
    examples = Examples(np.float32([*columns.values()]), attack * 1.0, np.ones(ROWS), place, CPU)
    *found, clock = ceilings([Feature("row", of=(name,)) for name in columns], examples)
    assert found == [np.inf, np.inf, np.inf, 1]
    assert 0.45 * ROWS < clock < 0.65 * ROWS
