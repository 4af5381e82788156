"""A model that compares rows with known frauds, and logs its amount as a key and as a number."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import serving_kit as kit
from serving_kit import CARD, ID, TIME
from training_kit import payments, trained

import gpufraud
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.row import RowScorer
from gpufraud.serving.lookup.explain import explain
from gpufraud.serving.lookup.history import history

AMOUNT = "TX_AMOUNT"
SETTINGS = {
    "history": [
        {"of": "label", "by": CARD, "stats": "fraud_likeness", "comparing": [AMOUNT, "shop"]},
        {"of": AMOUNT, "by": CARD, "stats": ["mean", "is_new"]},
    ],
    "cleaning.importance_kept": None,
    "cleaning.max_one_value": None,
}


def rows():
    frame = payments(60, 100).drop(columns="TX_FRAUD_SCENARIO", errors="ignore")
    return frame.assign(shop=frame.TERMINAL_ID % 3, **{AMOUNT: (frame[AMOUNT] // 20) + 1234.56})


@cache
def bundle():
    return trained(rows()[:-100], SETTINGS)


@pytest.fixture
def scorer(home):
    kit.register_bundle(bundle())
    return kit.worker()[0]


def test_look_ups_know_the_keys_and_not_the_compared_columns(scorer):
    [row] = kit.as_requests(rows()[-1:])
    scorer.score([row])
    found = explain(scorer, row[ID])
    assert found.amount == row[AMOUNT] and set(found.entities) == {CARD, AMOUNT}
    assert history(scorer, {CARD: row[CARD], AMOUNT: row[AMOUNT]}).payments >= 1


def test_a_retry_may_change_a_compared_column_but_not_the_amount(scorer):
    frame = rows()[-1:]
    gpufraud.add_rule("pay", "twice", f"count(by={CARD}, over='1m') >= 2", "decline", force=True)
    scorer, [row] = kit.worker()[0], kit.as_requests(frame)
    scorer.score([row])
    assert scorer.score([row | {"shop": 9}])["results"][0]["repeat"]
    other = frame.assign(**{AMOUNT: 7.0, TIME: frame[TIME] + np.timedelta64(5, "s")})
    assert gpufraud.load("pay").score(other)["decision"].tolist() == ["decline"]


def test_amounts_saved_as_float32_give_the_same_likeness(scorer):
    model, later, name = (
        gpufraud.load("pay", live=False),
        rows()[-100:],
        f"fraud_likeness_by_{CARD}",
    )
    narrow = later.astype({AMOUNT: "float32"})
    assert model.features(narrow)[name].equals(model.features(later)[name])


def test_a_model_of_float32_amounts_reads_a_request_as_training_did(home):
    frame, later = rows().astype({AMOUNT: "float32"}), rows()[-100:]
    settings = {"entity": CARD, "label_delay": "7d", "labels_as_of": "final", "trials": 1}
    model = gpufraud.load(gpufraud.tune(frame[:-100], **settings, **SETTINGS).model)
    scorer = RowScorer(model.bundle, model.bundle.log)
    served = [scorer.features(scorer.parse(row), record=True) for row in kit.as_requests(later)]
    assert [own.amount for own in map(scorer.parse, kit.as_requests(later))] == [
        *frame[AMOUNT][-100:]
    ]
    names = model.bundle.featurizer.names
    np.testing.assert_array_equal(served, model.features(frame[-100:])[names])


def test_a_file_with_such_retries_is_ingested_once(scorer):
    later = rows()[-100:]
    both = pd.concat([later, later[:20].assign(shop=9)])
    assert [gpufraud.ingest("pay", both).added for _ in range(2)] == [100, 0]


def test_compared_columns_do_not_group_rows_for_intervals():
    log = bundle().log
    assert set(Outcomes.of(log, slice(None), np.zeros(len(log))).keys) == {CARD, AMOUNT}
