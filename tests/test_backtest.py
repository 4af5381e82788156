"""A backtest's periods know nothing of their future, and its first is `tune` itself."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from typer.testing import CliRunner

import gpufraud
from gpufraud import InputError
from gpufraud.cli.app import app
from gpufraud.data.simulate import simulate_handbook

ROWS = simulate_handbook(days=100, customers=60, terminals=120, seed=2).to_pandas()
ROWS = ROWS.drop(columns="TX_FRAUD_SCENARIO", errors="ignore")
ROWS["shop"] = "s" + (ROWS.TERMINAL_ID % 7).astype(str)
ROWS["reported"] = ROWS.TX_DATETIME + pd.to_timedelta(1 + ROWS.index % 12, unit="D")
ROWS["reported"] = ROWS.reported.where(ROWS.TX_FRAUD == 1)
SETTINGS = {
    "entity": ["CUSTOMER_ID", "TERMINAL_ID"],
    "label_delay": "7d",
    "label_time": "reported",
    "history": [
        {"of": "amount", "by": "CUSTOMER_ID", "over": ["30d"], "stats": ["mean"]},
        {"of": "label", "by": "TERMINAL_ID", "over": ["30d"], "stats": ["sum"]},
    ],
    "frequencies": ["shop"],
    "trials": 1,
    "max_trees": 20,
}


def backtest(rows, **options):
    options = {"every": "20d", "labels_as_of": "final", **SETTINGS, **options}
    return gpufraud.backtest(rows, baseline="TX_AMOUNT", **options)


@pytest.fixture(scope="module")
def result():
    return backtest(ROWS)


def test_the_periods_tile_the_later_rows(result):
    periods = result.periods
    assert [p.start for p in periods] == ["2018-05-11", "2018-05-31", "2018-06-20"]
    assert [p.trained_until for p in periods] == ["2018-05-03", "2018-05-23", "2018-06-12"]
    assert [p.tuned_until for p in periods] == ["2018-05-03", "2018-05-03", "2018-06-12"]
    later = ROWS[ROWS.TX_DATETIME >= "2018-05-11"]
    assert sum(p.rows for p in periods) == result.rows == len(later)
    assert sum(p.frauds for p in periods) == result.frauds == later.TX_FRAUD.sum()
    assert periods[0].never_retrained.roc_auc == periods[0].model.roc_auc
    assert list(result.schedules) == ["40d", "never"]


def test_the_first_model_is_that_of_tune(result, home):
    start = result.periods[0].start
    gpufraud.tune(ROWS[start > ROWS.TX_DATETIME], name="then", labels_as_of=start, **SETTINGS)
    for period in result.periods:
        rows = ROWS[period.end >= ROWS.TX_DATETIME.dt.strftime("%F")]
        score = gpufraud.load("then").score(rows).score[period.start <= rows.TX_DATETIME]
        expected = average_precision_score(rows.TX_FRAUD[score.index], score)
        assert period.never_retrained.average_precision == pytest.approx(expected)


def test_nothing_after_a_period_changes_it(result):
    """Later rows become other rows, and rows gain frauds that are reported later."""
    rng, rows, cut = np.random.default_rng(0), ROWS.copy(), pd.Timestamp("2018-06-20")
    later = cut <= rows.TX_DATETIME
    rows.loc[later, ["TX_AMOUNT", "shop"]] = [9999.0, "s1"]
    hidden = (later | (rows.TX_DATETIME < "2018-05-11")) & (rng.random(len(rows)) < 0.1)
    hidden &= rows.TX_FRAUD == 0
    rows.loc[hidden, ["TX_FRAUD", "reported"]] = [1, cut + pd.Timedelta(days=30)]
    changed = backtest(rows).periods
    for ours, theirs in zip(result.periods[:2], changed, strict=False):
        assert ours.model.mean_score == pytest.approx(theirs.model.mean_score, rel=1e-9)
        assert (ours.reviews, ours.dropped) == (theirs.reviews, theirs.dropped)
    assert changed[2].model.mean_score != result.periods[2].model.mean_score


def test_retraining_is_advised_where_fraud_changes_and_nothing_is_registered(tmp_path, home):
    """Times are plain numbers here, and fraud spreads to a second shop on day 30."""
    rng, day = np.random.default_rng(0), np.linspace(0, 90, 9000, endpoint=False)
    shop = rng.integers(5, size=len(day))
    fraud = (shop <= (day >= 30)) & (rng.random(len(day)) < 0.3)
    columns = {"day": day, "shop": np.array(list("abcde"))[shop], "fraud": fraud * 1}
    pd.DataFrame(columns).to_csv(file := tmp_path / "rows.csv", index=False)
    words = ["backtest", str(file), "--time", "day", "--time-unit", "d", "--label-delay", "2d"]
    words += ["--every", "30d", "--trials", "1", "--set", "max_trees=20"]
    shown = CliRunner().invoke(app, [*words, "--json", "--out", str(tmp_path / "page.html")])
    document = json.loads(shown.stdout)
    assert [(p["start"], p["end"]) for p in document["periods"]][-1] == ("day 60", "day 89")
    assert document["findings"][-1].startswith("Retrain every 30d")
    assert not gpufraud.list_models()
    assert document["fraud_money"] is None and "Period 2 of 2" in shown.stderr
    assert "never retraining ranks frauds clearly worse" in (tmp_path / "page.html").read_text()


def test_periods_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="room for 3 periods of 20d"):
        backtest(ROWS, periods=5)


def test_a_leak_that_early_rows_are_too_few_to_show_is_in_no_period():
    rng, day = np.random.default_rng(0), np.linspace(0, 90, 9000, endpoint=False)
    fraud = rng.random(len(day)) < np.where(day < 30, 0, 0.03)
    fraud[100:2800:300] = True
    rows = pd.DataFrame({"day": day, "amount": rng.random(len(day)), "fraud": fraud})
    rows["queue"] = np.where(fraud, "ann", None)
    options = {"time": "day", "time_unit": "d", "label_delay": "2d", "trials": 1, "max_trees": 20}
    result = gpufraud.backtest(rows, every="30d", **options)
    assert all("queue" in period.dropped for period in result.periods)
    assert result.notes[0].startswith("Left out queue") and result.model.roc_auc < 0.6
