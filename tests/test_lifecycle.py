"""Three months of use, as docs/production.md tells it: go live, chargebacks arrive, retrain,
promote, roll back."""

import pandas as pd
import pytest
from serving_kit import (
    ID,
    LABEL,
    OPTIONS,
    TIME,
    as_requests,
    days,
    scores,
    service,
    transactions,
    wait_until,
    worker,
)
from typer.testing import CliRunner

import gpufraud
from gpufraud.cli.app import app

REPORTED_AFTER = pd.Timedelta(days=5)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, (result.output, result.exception)


def chargebacks(first, last):
    """Those that arrive on these days."""
    rows = transactions()
    day = (rows[TIME] + REPORTED_AFTER - rows[TIME].min().normalize()).dt.days
    return rows.loc[(rows[LABEL] == 1) & day.between(first, last - 1), [ID]]


def export(day, folder):
    """The files that a team could export that morning."""
    days(0, day).drop(columns=LABEL).to_csv(folder / "payments.csv", index=False)
    chargebacks(0, day).to_csv(folder / "chargebacks.csv", index=False)
    return folder / "payments.csv", folder / "chargebacks.csv"


def test_three_months(home, tmp_path):
    payments, reports = export(40, tmp_path)
    options = {k: v for k, v in OPTIONS.items() if k not in ("label", "labels_as_of")}
    options["max_trees"] = 100
    gpufraud.tune(payments, labels=reports, labels_as_of="2018-05-11", ignore=["REGION"], **options)
    payments, reports = export(50, tmp_path)
    run("ingest", "pay", payments, "--labels", reports)
    never_promoted = worker("pay:1", state=str(tmp_path / "twin"))[0]
    run("ingest", "pay", payments, "--labels", reports, "--state", tmp_path / "twin")

    with service("gpufraud", "serve", "pay") as server:

        def post(path, **body):
            return server.client.post(path, json=body).raise_for_status().json()

        def live(first, last, model):
            """Returns the scores of the service and of its twin."""
            wait_until(lambda: post("/score", transactions=[])["model"] == model)
            served, twins = [], []
            for day in range(first, last):
                rows = as_requests(days(day, day + 1))
                served += [
                    result["score"] for result in post("/score", transactions=rows)["results"]
                ]
                twins += scores(never_promoted, rows, size=1000)
                today = {"fraud": True, "label_time": rows[-1][TIME][:10]}  # from its end
                labels = [{"id": own, **today} for own in chargebacks(day, day + 1)[ID].tolist()]
                assert (
                    post("/label", labels=labels)
                    == never_promoted.label(labels)
                    == {"accepted": len(labels), "unknown": []}
                )
            expected = gpufraud.load(model).score(days(0, last), labels=chargebacks(0, last))[
                "score"
            ]
            assert served == pytest.approx(expected[-len(served) :].tolist(), abs=1e-9)
            # A model of 40 days may earn an alarm months later; its history must have no fault.
            health = gpufraud.monitor(model)
            assert health.problems[len(health.alarms) :] == []
            return served, twins

        live(50, 110, "pay:1")
        payments, reports = export(108, tmp_path)
        retraining = "--from", "pay", "--trials", 1, "--set", "labels_as_of=2018-07-18"
        run("tune", payments, "--labels", reports, *retraining)
        live(110, 112, "pay:1")
        run("ingest", "pay@candidate", export(112, tmp_path)[0])
        run("models", "promote", "pay@candidate", "--force", "--reason", "retrained")
        served, twins = live(112, 125, "pay:2")
        assert served != pytest.approx(twins)
        run("models", "rollback", "pay")
        served, twins = live(125, 140, "pay:1")
        assert served == twins

    versions = gpufraud.decisions("pay")["version"].value_counts().to_dict()
    assert versions == {1: len(days(50, 112)) + len(days(125, 140)), 2: len(days(112, 125))}
