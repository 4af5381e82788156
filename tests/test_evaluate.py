"""`evaluate` agrees with what a user would work out in pandas."""

import json
import os
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from typer.testing import CliRunner

import gpufraud
from gpufraud import InputError
from gpufraud.cli.app import app
from gpufraud.data.simulate.processor import simulate_processor

ROLES = {"time": "created_at", "id": "payment_id", "amount": "usd", "declined": "stopped"}
COSTS = {"review": 3, "chargeback_fee": 15, "false_decline_margin": 0.3, "false_decline_fee": 5}
CUT = "2025-09-01"
QUICK = {"trials": 1, "max_trees": 40, "discovery.max_rounds": 0}


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """The rows after those that the model `pay` was trained on, with its answers."""
    files = {name: table.to_pandas() for name, table in simulate_processor(customers=900).items()}
    rows = files["payments.csv"].merge(files["truth.csv"])
    rows = rows.assign(fraud=(rows.kind != "ok") * 1, stopped=rows.status != "succeeded")
    used = [*ROLES.values(), "fraud", "customer_id", "cvc_check", "ip_country"]
    with mock.patch.dict(os.environ, BENTOML_HOME=str(tmp_path_factory.mktemp("home"))):
        earlier = rows.loc[rows.created_at < CUT, used]
        settings = {"entity": "customer_id", "costs": COSTS, "labels_as_of": "final", **ROLES}
        gpufraud.tune(earlier, name="pay", label="fraud", **QUICK, **settings)
        rows = rows[rows.created_at >= CUT].reset_index(drop=True)
        yield rows.join(gpufraud.load("pay").score(rows)[["score", "decision"]])


def evaluate(rows, labels_as_of="final", **options):
    return gpufraud.evaluate("pay", rows, labels_as_of=labels_as_of, **options)


def test_the_figures_are_those_of_the_rows_with_an_outcome(later):
    result, rows = evaluate(later, baseline="vendor_score"), later[~later.stopped]
    assert (result.rows, result.frauds) == (len(rows), rows.fraud.sum())
    assert result.left_out.declined == later.stopped.sum()
    vendor = result.baselines["vendor_score"]
    for side, score in (result.model, rows.score), (vendor, rows.vendor_score):
        assert side.roc_auc == pytest.approx(roc_auc_score(rows.fraud, score))
        assert side.average_precision == pytest.approx(average_precision_score(rows.fraud, score))
    stopped, bothered = rows.query("fraud == 1 and decision != 'approve'"), rows.query("fraud == 0")
    lost = (0.3 * bothered.usd + 5)[bothered.decision == "decline"].sum()
    reviews = (rows.decision == "review").sum()
    assert result.savings.saved == pytest.approx((stopped.usd + 15).sum() - 3 * reviews - lost)
    blocked = (later.status == "blocked").sum()
    assert f"where vendor_score is surest: {blocked} rows from a score of 75" in result.notes[0]


def test_a_flag_sets_the_load_and_the_model_gets_as_many_rows(later):
    rule = later.usd > 400
    flags = {"words": rule.map({True: "Yes", False: "no"}), "marks": rule.map({True: 1})}
    found = evaluate(later.assign(**flags), baseline=["words", "marks"]).baselines
    rows = later.assign(theirs=rule)[~later.stopped]
    priority = rows.score + (rows.decision != "approve")
    frauds = rows.assign(ours=priority.rank(ascending=False) <= rows.theirs.sum()).query(
        "fraud == 1"
    )
    load = found["words"].equal_load
    assert load == found["marks"].equal_load and load.flagged == rows.theirs.sum()
    assert (load.model.frauds, load.baseline.frauds) == (frauds.ours.sum(), frauds.theirs.sum())
    assert load.model.alone == (frauds.ours & ~frauds.theirs).sum()
    assert load.baseline.money == pytest.approx(frauds.usd[frauds.theirs].sum())
    assert load.saved == pytest.approx(
        ((frauds.usd + 15) * (frauds.ours * 1 - frauds.theirs)).sum()
    )


def test_a_baseline_is_the_same_however_it_is_given(later, tmp_path):
    own = later[["payment_id", "vendor_score"]].sample(frac=1, random_state=0)
    own.to_csv(tmp_path / "mine.csv", index=False)
    shuffled = later.sample(frac=1, random_state=1).assign(trust=100 - later.vendor_score)
    given = ["vendor_score", tmp_path / "mine.csv", shuffled.vendor_score.to_numpy(), "trust"]
    result = evaluate(shuffled, baseline=given)
    assert list(result.baselines) == ["vendor_score", "mine", "baseline", "trust"]
    assert all(each == result.baselines["mine"] for each in result.baselines.values())
    assert any("Low values of trust" in note for note in result.notes)


def test_a_series_is_matched_by_its_index(later):
    reordered = later.vendor_score.sort_values().rename("sorted")
    result = evaluate(later, baseline=["vendor_score", reordered])
    assert result.baselines["sorted"] == result.baselines["vendor_score"]
    with pytest.raises(InputError, match=r"by index, or .* by position"):
        evaluate(later[::-1], baseline=later.vendor_score)


def test_labels_that_match_no_row_are_named(later):
    result = evaluate(later.drop(columns="fraud"), labels=pd.DataFrame({"payment_id": ["x"]}))
    assert not result.frauds and any("None of the labels' 1 ids" in n for n in result.notes)


def test_a_lead_is_called_real_only_when_it_is(later):
    noise = np.random.default_rng(0).random(len(later))
    given = {"same": later.score, "noise": noise, "oracle": later.fraud + noise}
    part = later.loc[::2, ["payment_id", "score"]]
    result = evaluate(later, baseline=given | {"part": part})
    verdicts = [each.comparison.verdict for each in result.baselines.values()]
    assert verdicts == ["not clearly different", "better", "worse", "not clearly different"]
    assert result.baselines["part"].rows == (~later.stopped[::2]).sum()
    assert "better than noise, and the lead is real" in " ".join(result.findings)
    assert not any("noise is surest" in note for note in result.notes)


def test_immature_rows_are_left_out_and_counted(later):
    result, rows = evaluate(later, "2026-01-01"), later[~later.stopped]
    young = (rows.created_at > "2025-12-02").sum()
    assert (result.left_out.immature, result.rows) == (young, len(rows) - young)


def test_segments_are_the_groups_of_pandas(later):
    by, rows = evaluate(later, by=["month", "week", "card_bin", "usd"]).by, later[~later.stopped]
    months = rows.groupby(rows.created_at.str[:7]).fraud.sum().to_dict()
    assert {name: part.frauds for name, part in by["month"].items()} == months
    assert {pd.Timestamp(name).day_name() for name in by["week"]} == {"Monday"}
    assert next(iter(by["card_bin"])) == "499999" and len(by["usd"]) == 5
    assert all(sum(part.rows for part in parts.values()) == len(rows) for parts in by.values())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"baseline": "vendor"}, "'vendor' is no column"),
        ({"baseline": "currency"}, "column 'currency': .* is no score"),
        ({"baseline": np.arange(3)}, "has 3 rows"),
        ({"by": "year"}, "--by year"),
        ({"labels_as_of": CUT}, "no row can be measured"),
        ({"out": "page.csv"}, ".html"),
    ],
)
def test_bad_input_is_named(later, options, words):
    with pytest.raises(InputError, match=words):
        evaluate(later, **options)


def test_the_command_prints_json_or_words_and_writes_a_page(later, tmp_path):
    file, page = tmp_path / "later.csv", tmp_path / "page.html"
    later.rename(columns={"vendor_score": "<b>"}).to_csv(file, index=False)
    words = ["evaluate", "pay", str(file), "--baseline", "<b>", "--labels-as-of", "final"]
    document = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)
    assert document["version"] == "pay:1" and 0.5 < document["baselines"]["<b>"]["roc_auc"] < 1
    shown = CliRunner().invoke(app, [*words, "--by", "month", "--out", str(page)]).stdout
    assert document["findings"][2] in shown and "2025-10" in shown
    assert "Saved over &lt;b&gt;" in page.read_text()


def test_a_dry_run_shows_reviews_and_declines_and_registers_nothing(later):
    free, capped = (
        gpufraud.set_thresholds("pay", dry_run=True, **rule)
        for rule in ({}, {"reviews_per_day": 1})
    )
    assert free.holdout == gpufraud.load("pay").card.holdout
    assert free.reviews.flagged + free.declines.flagged == free.holdout.at_threshold.flagged
    assert capped.reviews.per_day <= 1 < free.reviews.per_day <= free.reviews.on_busiest_day
    assert capped.policy["chargeback_fee"] == 15 and len(gpufraud.list_models()) == 1
