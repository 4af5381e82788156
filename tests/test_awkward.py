"""Awkward but ordinary data trains, finds what is there to find, and says what it adapted."""

import numpy as np
import pandas as pd
import pytest

import gpufraud


def payments(rows=3000, days=200, fraud_share=0.03):
    random = np.random.default_rng(0)
    fraud = np.arange(rows) % round(1 / fraud_share) == 0
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "time": pd.date_range("2004-01-01", periods=rows, freq=pd.Timedelta(days=days) // rows),
            "card_id": random.integers(200, size=rows),
            "merchant_id": random.integers(50, size=rows),
            "amount": random.gamma(2, 30, rows).round(2),
            "signal": random.normal(2.2 * fraud),
            "fraud": fraud,
        }
    )


def with_free_text():
    frame = payments()
    return frame.assign(memo=[f"paid for order {n} at the shop by the bridge" for n in frame.id])


def with_2000_columns():
    noise = np.random.default_rng(1).random((500, 2000), np.float32)
    return payments(500, fraud_share=0.2).join(pd.DataFrame(noise).add_prefix("v"))


CASES = {
    "one day": (lambda: payments(days=1), "too short for month-group-kfold"),
    "twenty years": (lambda: payments(days=7300), "Roles"),
    "0.05% fraud": (lambda: payments(40_000, fraud_share=0.0005), "Roles"),
    "30% fraud": (lambda: payments(fraud_share=0.3), "Roles"),
    "no id": (lambda: payments().drop(columns="id"), "There is no id"),
    "no amount": (lambda: payments().drop(columns="amount"), "There is no amount"),
    "no entity": (lambda: payments().drop(columns=["card_id", "merchant_id"]), "--entity"),
    "one large merchant": (
        lambda: payments().eval("merchant_id = merchant_id * (id % 2)"),
        "Roles",
    ),
    "free text": (with_free_text, "Left out memo: free text"),
    "2,000 columns": (with_2000_columns, "Roles"),
}


@pytest.mark.parametrize("case", CASES)
def test_awkward_data_trains(case, home):
    make, note = CASES[case]
    entities = {"entity": "merchant_id"} if "merchant" in case else {}
    run = gpufraud.tune(make(), trials=1, max_trees=15, folds=2, **entities)
    assert run.holdout["roc_auc"] > 0.75
    assert note in " ".join(run.card["notes"])


def test_a_row_number_and_a_copy_of_the_time_are_no_features(home):
    frame = payments().assign(line=lambda f: f.id + 1, unix=lambda f: f.time.astype("int64") // 1e9)
    card = gpufraud.tune(frame, trials=1, max_trees=5, folds=2).card
    assert all("copy of the time" in card["dropped"][name] for name in ("line", "unix"))
