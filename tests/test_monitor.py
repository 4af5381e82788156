"""`gpufraud monitor` and the decision log, on states with one fault each."""

import json

import pandas as pd
import pytest
from serving_kit import ID, LABEL, as_labels, days, later, register, scores, worker
from typer.testing import CliRunner

import gpufraud
from gpufraud.cli.app import app
from gpufraud.features.history.live import LiveHistory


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


def test_a_feature_that_differs_from_batch_is_named(live_scorer, monkeypatch):
    scores(live_scorer, later(1500), size=500)
    assert run("monitor", "pay").exit_code == 0
    with monkeypatch.context() as patch:
        patch.setattr(LiveHistory, "record", lambda *_: None)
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
    assert found["different"] == 0 and 0 < found["overtaken"] < found["compared"]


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
