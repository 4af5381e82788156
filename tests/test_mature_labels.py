"""Figures use mature labels only, and a model that shows nothing is not put in production."""

import numpy as np
import pandas as pd
import pytest
from training_kit import trained

import gpufraud
from gpufraud.data.load import load_for_scoring
from gpufraud.engine import CPU
from gpufraud.evaluation.labels import labels_to_measure

START = pd.Timestamp("2024-01-01")
SETTINGS = {"entities": {}, "discovery.enabled": False, "search.max_trees": 10}


def payments(size, days, seed=0):
    random = np.random.default_rng(seed)
    risk = random.normal(size=size)
    time = START + pd.to_timedelta(np.sort(random.integers(days * 86400, size=size)), "s")
    fraud = risk + random.normal(size=size) > 2
    return pd.DataFrame({"id": range(size), "time": time, "risk": risk, "fraud": fraud})


@pytest.fixture(scope="module")
def month():
    """A model, the next 40 days' rows, and the reports that all their frauds will get."""
    frame = payments(6000, 100)
    is_past = frame.time < START + pd.Timedelta("60D")
    later = frame[~is_past]
    frauds = later[later.fraud]
    lag = pd.to_timedelta(np.random.default_rng(1).uniform(3, 29, len(frauds)), "D")
    reports = pd.DataFrame({"id": frauds.id, "reported": frauds.time + lag})
    return trained(frame[is_past], SETTINGS | {"label_delay": "30d"}), later, reports


def measured(bundle, rows, reports=None, as_of=None):
    table = load_for_scoring([rows], bundle.schema, CPU, bundle.featurizer.hasher, reports)
    return labels_to_measure(bundle, table, as_of)


@pytest.mark.parametrize("given", ["dated reports", "ids", "a column"])
def test_rows_whose_chargebacks_are_pending_are_left_out(month, given):
    bundle, later, reports = month

    def labels(known, as_of=None):
        if given == "a column":
            return measured(bundle, later.assign(fraud=later.id.isin(known.id)), as_of=as_of)
        known = known if given == "dated reports" else known[["id"]]
        return measured(bundle, later.drop(columns="fraud"), known, as_of)

    so_far = reports[reports.reported <= later.time.max()]
    mature, old = labels(so_far), later.time <= later.time.max() - pd.Timedelta("30D")
    assert mature.left_out.immature == (~old).sum()
    assert mature.label[mature.rows].tolist() == later.fraud[old].tolist()
    assert labels(reports).label.tolist() == later.fraud.tolist()
    assert len(labels(so_far, "final").rows) == len(later)


def test_reports_that_stop_soon_after_the_rows_are_as_of_their_last(month):
    bundle, later, reports = month
    exported = later.time.max().normalize() + pd.Timedelta("15D")
    mature = measured(bundle, later.drop(columns="fraud"), reports[reports.reported < exported])
    assert mature.left_out.immature == (later.time > exported - pd.Timedelta("30D")).sum()


def test_each_row_that_is_left_out_is_counted_once(month):
    bundle, later, _ = month
    rows = pd.concat([payments(6000, 100)[:10], later]).astype({"fraud": float})
    rows.loc[later.index[:3], "fraud"] = np.nan
    left_out = measured(bundle, rows, as_of="2024-05-01").left_out
    young = (later.time > pd.Timestamp("2024-04-01")).sum()
    assert (left_out.trained_on, left_out.unlabelled, left_out.immature) == (10, 3, young)


def test_with_few_frauds_the_holdout_moves_to_have_some():
    frame = payments(2000, 18 * 365)
    frame["fraud"] = frame.index.isin(frame[:1500].risk.nlargest(27).index)
    card = trained(frame, SETTINGS | {"cleaning.leak_auc": None}).card
    assert card.holdout.frauds == 5
    assert np.ptp(card.holdout.intervals["average_precision"]) > 0.3


def test_a_model_no_better_than_chance_says_so_and_stays_a_candidate(home):
    frame, options = payments(1500, 100), {"trials": 1, "discovery.enabled": False}
    run = gpufraud.tune(frame.assign(risk=frame.risk[::-1].to_numpy()), **options)
    assert run.alias == "candidate" and "no better than chance" in run.card.notes[0]
    with pytest.raises(gpufraud.InputError, match="no production version"):
        gpufraud.load("model")
    assert gpufraud.tune(frame, **options).alias == "production"


@pytest.mark.parametrize("columns", [["id", "reported"], ["id"]])
def test_rows_long_after_an_older_export_of_labels_are_left_out(month, columns):
    later = payments(12_000, 200, seed=1).query("time > '2024-03-02'").eval("id = id + 10000")
    frauds = later[later.fraud]
    reports = frauds.assign(reported=frauds.time + pd.to_timedelta(3 + frauds.id % 25, "D"))
    exported = reports.loc[reports.reported < "2024-05-15", columns]
    mature = measured(month[0], later.drop(columns="fraud"), exported)
    assert "2024-05-08" <= mature.left_out.labels_as_of <= "2024-05-15"
    assert mature.label[mature.rows].tolist() == later.fraud.iloc[mature.rows].tolist()
