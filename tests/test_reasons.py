import math

import numpy as np
import pytest
import xgboost
from serving_kit import as_requests, later, register, worker

from gpufraud.features.feature import Feature
from gpufraud.features.history.statistics import STATISTICS
from gpufraud.model.trees import Trees
from gpufraud.model.wording import sentence


@pytest.fixture
def bundle(home):
    return register().load()


def test_contributions_are_xgboosts_approximate_ones():
    random = np.random.default_rng(0)
    rows = random.normal(size=(500, 6)).astype(np.float32)
    label = rows[:, 0] * rows[:, 1] + rows[:, 2] > 0
    rows[random.random(rows.shape) < 0.2] = np.nan
    settings = {"objective": "binary:logistic", "base_score": 0.5, "min_child_weight": 5}
    booster = xgboost.train(settings, xgboost.DMatrix(rows, label), 20)
    expected = booster.predict(xgboost.DMatrix(rows[:50]), pred_contribs=True, approx_contribs=True)
    trees = Trees(bytes(booster.save_raw("json")))
    np.testing.assert_allclose(
        [trees.contributions(r) for r in rows[:50]], expected[:, :-1], atol=1e-4
    )


def test_an_outsize_amount_is_the_first_reason(bundle):
    row = as_requests(later(1))[0] | {"TX_AMOUNT": 900}
    reasons = worker()[0].score([row], explain=True)["results"][0]["reasons"]
    assert "amount" in reasons[0]["about"] and "amount" in reasons[0]["text"]
    weights = [reason["contribution"] for reason in reasons]
    assert weights == sorted(weights, reverse=True) and weights[-1] > 0
    assert len({reason["about"] for reason in reasons}) == len(reasons) <= 3


def card(kind, stat, over="all", of=()):
    return Feature(kind, stat, of, ("CUSTOMER_ID",), "card", over)


@pytest.mark.parametrize(
    ("feature", "value", "words"),
    [
        (card("history", "count", "1d"), 7, "7 payments by this card in the last day"),
        (card("history", "count", "30d"), 1, "1 payment by this card in the last 30 days"),
        (
            card("history", "since_last"),
            5 / 1440,
            "the previous payment by this card was 5 minutes ago",
        ),
        (card("history", "since_last"), math.nan, "no earlier payment by this card"),
        (
            card("history", "ratio", of=("TX_AMOUNT",)),
            4.5,
            "amount is 4.5 times the average of this card",
        ),
        (card("label", "sum", "1w"), 2, "2 frauds reported on this card in the last week"),
        (
            Feature("history", "count", by=("SHOP_ID",), entity="SHOP_ID", over="1h"),
            3,
            "3 payments by this shop in the last hour",
        ),
        (Feature("row", of=("TX_AMOUNT",)), 1200, "amount is 1,200"),
        (Feature("row", of=("hour",)), 3, "paid between 03:00 and 03:59"),
    ],
)
def test_wording(bundle, feature, value, words):
    assert sentence(feature, value, False, bundle) == words


def test_every_statistic_has_words_of_its_own(bundle):
    features = [card(kind, stat, of=("x",)) for kind, known in STATISTICS.items() for stat in known]
    for feature in features:
        assert not sentence(feature, 2, False, bundle).startswith(f"the {feature.stat} of")
        assert "nan" not in sentence(feature, math.nan, False, bundle)
