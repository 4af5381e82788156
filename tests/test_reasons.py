import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from serving_kit import as_requests, later, register, worker

import gpufraud
from gpufraud.data.load import load_for_scoring
from gpufraud.engine import CPU, compiling
from gpufraud.features.feature import Feature
from gpufraud.features.history.statistics import STATISTICS
from gpufraud.model.reasons import Explainer
from gpufraud.model.trees import Trees
from gpufraud.model.wording import WORDS, Wording, definition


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


@pytest.mark.parametrize("compiled", [False, True])
def test_a_file_gets_the_reasons_that_the_service_gives(home, monkeypatch, compiled):
    model = gpufraud.load(register().ref)
    monkeypatch.setattr(compiling, "_seconds_asked", math.inf)
    monkeypatch.setattr(compiling, "SMALL_JOB_SECONDS", 0 if compiled else math.inf)
    rows = later(60)
    served = worker()[0].score(as_requests(rows), explain=True)["results"]
    texts = ["; ".join(reason["text"] for reason in result["reasons"]) for result in served]
    found = pa.table(model.score(rows, explain=True))["reasons"].to_pylist()
    assert found == texts and len(set(texts)) > 10


def test_a_category_is_named_unless_it_is_personal(home):
    random, size = np.random.default_rng(0), 3000
    channel = random.choice(["shop", "app", "phone", "bo@mail.example"], size)
    frame = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=size, freq="h")})
    frame = frame.assign(channel=channel, amount=random.gamma(2, 30, size).round(2))
    risky = np.isin(channel, ["phone", "bo@mail.example"])
    frame["is_fraud"] = (random.random(size) < np.where(risky, 0.3, 0.01)) * 1
    gpufraud.tune(frame, name="channels", trials=1, label_delay="1d")
    model, rows = gpufraud.load("channels"), frame.tail(2).drop(columns="is_fraud")
    rows = rows.assign(channel=["phone", "bo@mail.example"], time=rows["time"] + pd.Timedelta("1D"))
    expected = ["channel is phone", "this channel is riskier than most"]
    assert [text.split(";")[0] for text in model.score(rows, explain=True)["reasons"]] == expected
    features = model.features(rows)[model.bundle.featurizer.names].to_numpy(np.float32)
    reasons = map(Explainer(model.bundle).reasons, features, rows.to_dict("records"))
    assert [own[0]["text"] for own in reasons] == expected


def card(kind, stat, over="all", of=(), **settings):
    return Feature(kind, stat, of, ("CUSTOMER_ID",), "card", over, **settings)


def with_features(bundle, features, contributions=None):
    derived = {
        "hour": bundle.featurizer.derived["hour"],
        "mismatch": "billing != col('ship to')",
        "big": "TX_AMOUNT >= 500",
        "age": "col('<seconds>') / 86400 - days(col('signup'), 'ISO 8601')",
        "away": "distance(lat, lon, shop_lat, shop_lon)",
        "each": "TX_AMOUNT / items",
    }
    featurizer = replace(bundle.featurizer, features=tuple(features), derived=derived)
    trees = SimpleNamespace(contributions_of_rows=lambda rows: np.array([contributions]))
    return replace(bundle, featurizer=featurizer, trees=trees, distributions={})


def row(name):
    return Feature("row", of=(name,))


AMOUNT = ("TX_AMOUNT",)
SENTENCES = [
    (card("history", "count", "1d"), 7, "7 payments by this card in the last day"),
    (card("history", "count", "30d"), 1, "1 payment by this card in the last 30 days"),
    (
        card("history", "since_last"),
        5 / 1440,
        "the previous payment by this card was 5 minutes ago",
    ),
    (card("history", "since_last"), math.nan, "no earlier payment by this card"),
    (card("history", "ratio", of=AMOUNT), 4.5, "amount is 4.5 times the average of this card"),
    (card("label", "sum", "1w"), 2, "2 frauds reported on this card in the last week"),
    (card("history", "distinct", of=("country",)), 3, "3 different countries with this card"),
    (
        card("history", "count", where="big"),
        2,
        "2 payments by this card where amount is at least 500",
    ),
    (card("history", "count", seen_as=("payeeId",)), 2, "2 payments by this card as payee"),
    (
        card("label", "sum", besides="device_id"),
        1,
        "1 fraud reported on this card with other devices",
    ),
    (
        Feature("history", "count", by=("SHOP_ID",), entity="SHOP_ID", over="1h"),
        3,
        "3 payments by this shop in the last hour",
    ),
    (row("TX_AMOUNT"), 1200, "amount is 1,200"),
    (row("hour"), 3, "paid between 03:00 and 03:59"),
    (row("mismatch"), 1, "billing differs from ship to"),
    (row("mismatch"), 0, "billing matches ship to"),
    (row("age"), 1 / 86400, "signup was 1 second before this payment"),
    (row("away"), 812, "812 km between (lat, lon) and (shop_lat, shop_lon)"),
]


def test_wording(bundle):
    bundle = with_features(bundle, [])
    found = [Wording(feature, bundle).sentence(value) for feature, value, _ in SENTENCES]
    assert found == [words for _, _, words in SENTENCES]


def test_a_value_is_set_against_training(bundle):
    flag = Wording(row("ship_mismatch"), bundle, [0] * 9)
    assert flag.sentence(1) == "ship mismatch: yes, which is rare"
    amount = Wording(row("TX_AMOUNT"), bundle, [*range(1, 10)])
    assert [*map(amount.sentence, [0.5, 1, 10])] == [
        "amount is 0.5 (unusually low)",
        "amount is 1",
        "amount is 10 (unusually high)",
    ]


def test_a_mismatch_is_said_beside_other_payments(bundle):
    feature = card("label", "fraud_mismatch", of=("TX_AMOUNT", "TERMINAL_ID"))
    assert [*map(Wording(feature, bundle, [*range(1, 10)]).sentence, [0.5, 5, 10])] == [
        "it is unusually close to the known frauds on this card",
        "it is at a usual distance from the known frauds on this card",
        "it is unusually far from the known frauds on this card",
    ]


def test_a_missing_value_is_put_down_to_its_cause(bundle):
    rows = later(3).assign(TX_AMOUNT=[math.nan, 5, 5], CUSTOMER_ID=[1, math.nan, 1])
    table = load_for_scoring([rows], bundle.schema, CPU, bundle.featurizer.hasher)
    bundle = with_features(bundle, [card("history", "ratio", of=AMOUNT)], [1.0])
    bundle.trees.contributions_for = lambda rows: np.ones_like
    explainer, missing = Explainer(bundle), np.full((1, 3), np.nan, np.float32)
    expected = [
        "amount is missing",
        "CUSTOMER_ID is missing",
        "no earlier amount by this card to compare with",
    ]
    assert explainer.texts(missing, table).to_pylist() == expected
    given = as_requests(rows)
    assert [explainer.reasons(missing[:, 0], own)[0]["text"] for own in given] == expected
    assert explainer.reasons(missing[:, 0])[0]["text"].endswith("by this card is unknown")


def test_a_value_that_says_nothing_is_no_reason(bundle):
    features = [card("history", stat, "3d", AMOUNT) for stat in ("trend", "max_ratio")]
    explainer = Explainer(with_features(bundle, [*features, card("label", "sum")], [3.0, 1.0, 2.0]))
    [reason] = explainer.reasons(np.float32([1.003, 2.5049, 0]))
    assert reason["text"].startswith("amount is 2.5 times the largest earlier one")
    assert reason["contribution"] == round(bundle.policy.slope, 4)


def test_definitions(bundle):
    bundle = with_features(bundle, [])
    features = card("history", "mean", "7d", AMOUNT), row("mismatch"), row("each"), row("V1")
    assert [definition(feature, bundle) for feature in features] == [
        "The mean amount by this card in the last 7 days.",
        "Whether billing differs from ship to.",
        "The value of `TX_AMOUNT / items`.",
        "The payment's V1.",
    ]


def test_every_statistic_has_words_of_its_own(bundle):
    assert all(WORDS[kind].keys() == known.keys() for kind, known in STATISTICS.items())
    features = [card(kind, stat, of=("x",)) for kind, known in WORDS.items() for stat in known]
    wordings = [Wording(feature, bundle) for feature in features]
    assert len({wording.definition for wording in wordings}) == len(features)
    for wording in wordings:
        assert "nan" not in " ".join(map(wording.sentence, [0, 1, 2, math.nan]))
