"""`gpufraud monitor` and the decision log, on states with one fault each."""

import json
import time

import numpy as np
import pandas as pd
import pytest
from serving_kit import (
    ID,
    LABEL,
    TIME,
    as_labels,
    batch_scores,
    days,
    later,
    register,
    same,
    scores,
    worker,
)
from typer.testing import CliRunner

import gpufraud
from gpufraud.cli.app import app
from gpufraud.features.history.live import LiveHistory
from gpufraud.serving.monitoring import consistency, period


@pytest.fixture
def live_scorer(home):
    register()
    return worker()[0]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_a_healthy_service_has_its_precision_and_recall_and_no_problem(live_scorer):
    rows = days(50, 65)
    for day in range(50, 65):
        scores(live_scorer, days(day, day + 1), size=1000)
        live_scorer.label(as_labels(days(day, day + 1)))
    result = run("monitor", "pay", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0 and report["problems"] == []
    assert report["batch"]["compared"] == len(rows)
    flagged, fraud = gpufraud.decisions("pay")["decision"] != "approve", rows[LABEL] == 1
    so_far, mature = report["performance"]["so_far"], report["performance"]["mature"]
    assert so_far["precision"] == pytest.approx(fraud[flagged].mean())
    assert so_far["recall"] == pytest.approx(flagged[fraud].mean())
    assert len(days(50, 57)) < mature["rows"] <= len(days(50, 58))
    shifts = {entry["feature"]: entry["psi"] for entry in report["drift"]["features"]}
    assert shifts["TX_AMOUNT"] < 0.1
    assert f"recall {so_far['recall']:.0%}" in run("monitor", "pay").stdout


def test_an_unused_model_has_nothing_to_report(home, tmp_path):
    register()
    assert "serve the model first" in str(run("monitor", "pay").exception)
    worker()
    result = run("monitor", "pay")
    assert result.exit_code == 0 and "gave 0 answers" in result.stdout
    assert "Wrote 0 decisions" in run("decisions", "pay", "--out", tmp_path / "log.csv").stdout


def test_amounts_sent_in_cents_show_as_drift(live_scorer):
    scores(live_scorer, later(500).assign(TX_AMOUNT=later(500)["TX_AMOUNT"] * 100), size=100)
    drift = gpufraud.monitor("pay")["drift"]
    assert {entry["feature"]: entry["psi"] for entry in drift["features"]}["TX_AMOUNT"] > 1
    assert drift["score"] > 0.25


def test_drift_is_not_weighted_towards_a_workers_first_answers(live_scorer):
    rows = later(5000)
    rows.loc[:999, "TX_AMOUNT"] *= 100
    scores(live_scorer, rows, size=1000)
    shifts = {f["feature"]: f["psi"] for f in gpufraud.monitor("pay")["drift"]["features"]}
    assert 0.05 < shifts["TX_AMOUNT"] < 0.6  # a fifth of the rows, and not four fifths


def forgetful(history, events, features):
    return np.array([history.features(history.view(event)) for event in events])


def test_a_feature_that_differs_from_batch_is_named(live_scorer, monkeypatch):
    scores(live_scorer, later(1500), size=500)
    assert run("monitor", "pay").exit_code == 0
    with monkeypatch.context() as patch:
        patch.setattr(LiveHistory, "record_many", forgetful)
        scores(live_scorer, later(1800)[1500:], size=100)
    result = run("monitor", "pay")
    assert result.exit_code == 1 and "other values than batch computes, of " in result.stderr
    found = gpufraud.monitor("pay")["batch"]
    assert found["features"] and found["different"] > max(found["features"].values())


def test_late_rows_and_labels_are_no_difference(live_scorer):
    rows = days(50, 60)
    scores(live_scorer, rows.drop(range(0, 1000, 100)), size=100)
    scores(live_scorer, rows.loc[range(0, 1000, 100)])
    live_scorer.label([{"id": own, "fraud": True} for own in rows[ID][:5].tolist()])
    live_scorer.label([{"id": int(rows[ID][6]), "declined": True}])
    found = gpufraud.monitor("pay")["batch"]
    assert found["different"] == 0 and found["compared"] == len(rows)


def test_a_hole_is_a_problem_until_it_is_ingested(live_scorer, tmp_path):
    scores(live_scorer, days(55, 56), size=100)
    result = run("monitor", "pay")
    assert result.exit_code == 1 and "a hole of 12" in result.stderr
    days(50, 55).to_csv(tmp_path / "gap.csv", index=False)
    assert f"{len(days(50, 55)):,} new rows" in run("ingest", "pay", tmp_path / "gap.csv").stdout
    assert run("monitor", "pay").exit_code == 0


def test_a_stalled_label_feed_is_a_problem_until_the_labels_come(live_scorer, tmp_path):
    rows = days(50, 90)
    gpufraud.ingest("pay", rows.drop(columns=LABEL))
    result = run("monitor", "pay")
    assert result.exit_code == 1 and "label feed has stalled" in result.stderr
    rows.loc[rows[LABEL] == 1, [ID]].to_csv(tmp_path / "chargebacks.csv", index=False)
    assert run("ingest", "pay", "--labels", tmp_path / "chargebacks.csv").exit_code == 0
    assert run("monitor", "pay").exit_code == 0


def test_the_decision_log_has_each_first_answer(live_scorer, tmp_path):
    rows = later(20).astype({ID: str})
    rows.loc[3, ID] = "an id that is far longer than the others"
    served = scores(live_scorer, pd.concat([rows, rows]))
    assert run("decisions", "pay", "--out", tmp_path / "log.parquet").exit_code == 0
    log = pd.read_parquet(tmp_path / "log.parquet")
    assert log["id"].tolist() == rows[ID].tolist() and log["score"].tolist() == served[:20]
    assert set(log["version"]) == {1}
    assert set(log["threshold"]) == {gpufraud.load("pay").bundle.policy.review_above}


def test_the_batch_check_outlasts_a_bulk_ingest_of_labels(live_scorer, monkeypatch):
    rows = days(50, 75)
    scores(live_scorer, rows[:-50], size=1000)
    with monkeypatch.context() as patch:
        patch.setattr(LiveHistory, "record_many", forgetful)
        scores(live_scorer, rows[-50:], size=50)
    before = gpufraud.monitor("pay").batch
    gpufraud.ingest("pay", labels=rows.loc[::5, [ID]])
    after = gpufraud.monitor("pay").batch
    assert after.compared == len(rows) and after.different == before.different > 0


def test_a_long_history_is_read_only_as_far_back_as_the_report_goes(live_scorer, monkeypatch):
    monkeypatch.setattr(period, "SHORTEST", 0)  # the alarms still look at 37 days
    monkeypatch.setattr(consistency, "MOST_LIVE_ROWS", 1000)
    scores(live_scorer, old := days(50, 51), size=1000)
    gpufraud.ingest("pay", days(52, 100))  # after a hole
    wrong_clock = days(100, 101)[:20].assign(**{ID: range(10**9, 10**9 + 20)})
    scores(live_scorer, wrong_clock.assign(**{TIME: wrong_clock[TIME] + pd.Timedelta(days=300)}))
    scores(live_scorer, new := days(100, 102), size=1000)
    with monkeypatch.context() as patch:
        patch.setattr(LiveHistory, "record", lambda *_: None)
        scores(live_scorer, last := days(102, 103))
    health, whole = gpufraud.monitor("pay"), gpufraud.monitor("pay", since="400d")
    assert health.since and health.answered == len(new) + len(last) + 20
    assert whole.answered == health.answered + len(old)
    assert len(whole.holes) == len(health.holes) + 1
    assert (health.live_rows, health.labels) == (whole.live_rows, days(52, 100)[LABEL].sum())
    assert 0 < health.batch.different < len(last) < health.batch.compared
    monkeypatch.setattr(consistency, "MOST_LIVE_ROWS", 10**6)
    assert gpufraud.monitor("pay").batch == health.batch


def test_a_replay_gets_the_answers_of_batch_and_figures_by_period(home):
    register()
    rows = days(50, 64)
    assert gpufraud.ingest("pay", days(49, 64), score=True).scored == len(rows)
    assert gpufraud.ingest("pay", rows[-9:], score=True).scored == 0
    assert gpufraud.decisions("pay")["score"].tolist() == same(batch_scores(rows))
    health, card = gpufraud.monitor("pay"), gpufraud.load("pay").bundle.card
    assert health.holdout.recall == card.holdout.at_threshold.recall
    weeks = rows.groupby(rows[TIME].dt.to_period("W").dt.start_time.astype(str))[LABEL].sum()
    assert {week: own.frauds for week, own in health.periods.items()} == weeks.to_dict()
    recent = json.loads(run("monitor", "pay", "--since", "2d", "--by", "day", "--json").stdout)
    assert recent["answered"] == pytest.approx(len(days(62, 64)), abs=20)
    assert sum(day["rows"] for day in recent["by"]["day"].values()) == recent["answered"]


@pytest.mark.parametrize(("lag", "alarms"), [(0, ["traffic"]), (30, [])])
def test_a_silence_is_an_alarm_unless_after_a_replay(live_scorer, monkeypatch, lag, alarms):
    answered_at = later(20)[TIME].iloc[-1] + pd.Timedelta(days=lag)
    monkeypatch.setattr(time, "time", answered_at.timestamp)
    scores(live_scorer, later(20), size=20)
    assert gpufraud.monitor("pay").alarms == []
    monkeypatch.setattr(time, "time", (answered_at + pd.Timedelta(days=2)).timestamp)
    assert [alarm.kind for alarm in gpufraud.monitor("pay").alarms] == alarms
    assert run("monitor", "pay").exit_code == len(alarms)
