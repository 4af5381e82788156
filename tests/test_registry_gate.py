"""The promotion gate, comparisons and new thresholds."""

import functools
import os
import re
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import serving_kit as kit
from sklearn.metrics import average_precision_score, roc_auc_score

import gpufraud
from gpufraud import InputError
from gpufraud.data.schema import ColumnSpec
from gpufraud.evaluation.gate.comparison import compare_rankings
from gpufraud.evaluation.gate.stored import RIVAL_SCORE, NoFairComparison, Paired
from gpufraud.evaluation.metrics import FIGURES
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.registry import Registry
from gpufraud.registry.usage import SentFields

BLIND = {"history": [], "amount": "", "max_trees": 1, "xgboost": {"gamma": 1e9}}


def days(first, last):
    return kit.days(first, last, kit.transactions(customers=200))


def tune(frame, **options):
    return gpufraud.tune(frame, **kit.OPTIONS | {"ignore": ["REGION"], "max_trees": 30} | options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with mock.patch.dict(os.environ, BENTOML_HOME=str(folder)):
        tune(days(0, 70))
        tune(days(0, 80))  # its holdout begins on day 64, among production's training rows
        tune(days(0, 80), **BLIND)
        tune(days(0, 60))  # production has seen all of these
    return folder


@pytest.fixture
def versions(trained, home):
    shutil.copytree(trained, home)


def refusal(model, **options):
    with pytest.raises(InputError) as error:
        gpufraud.promote(model, **options)
    assert Registry().resolve("pay").ref == "pay:1"
    return str(error.value)


def batch(model, frame, **options):
    return gpufraud.load(model).score(frame, **options)["score"].to_numpy()


def test_tune_keeps_productions_scores_of_just_the_rows_it_has_not_seen(versions):
    holdout, unseen = gpufraud.load("pay:2").bundle.holdout, days(70, 80)
    stored = holdout[RIVAL_SCORE]
    assert np.isnan(stored[: -len(unseen)]).all() and len(stored) > len(unseen)
    np.testing.assert_array_equal(stored[-len(unseen) :], batch("pay:1", unseen))

    comparison = gpufraud.compare_versions("pay:2")
    figure, label = comparison["figures"]["roc_auc"], unseen[kit.LABEL]
    assert (comparison["rows"], comparison["frauds"]) == (len(unseen), label.sum())
    before_refit = holdout["score"][-len(unseen) :]
    assert figure["candidate"] == pytest.approx(roc_auc_score(label, before_refit))
    assert figure["baseline"] == pytest.approx(roc_auc_score(label, batch("pay:1", unseen)))
    turned = gpufraud.compare_versions("pay:1", "pay:2")["figures"]["roc_auc"]
    assert turned["difference"] == -figure["difference"] != 0


def test_without_ids_rows_in_both_histories_count_once(home):
    without_ids = functools.partial(tune, id="", ignore=[kit.ID, "REGION"])
    without_ids(days(0, 40))
    without_ids(days(20, 45))
    expected = batch("pay:1", days(40, 45))[-500:]
    stored = gpufraud.load("pay:2").bundle.holdout[RIVAL_SCORE]
    np.testing.assert_array_equal(stored[-500:], expected)


def test_production_scores_a_column_that_the_new_run_reads_as_a_key(home):
    frame = days(0, 45).assign(RISK=lambda f: (f["TX_AMOUNT"] // 50).astype(int))
    earlier = len(days(0, 36))
    tune(frame[:earlier], **{"keep": ["RISK"], "cleaning.importance_kept": None})
    assert gpufraud.load("pay").bundle.schema.columns["RISK"].kind == "float32"
    tune(frame, categories=["RISK"])
    stored = gpufraud.load("pay:2").bundle.holdout[RIVAL_SCORE]
    np.testing.assert_array_equal(stored[-500:], batch("pay:1", frame[earlier:])[-500:])


def test_a_run_without_one_of_productions_columns_says_so_and_goes_on(versions):
    run = tune(days(40, 80).drop(columns="TX_AMOUNT"), amount="")
    assert any("pay:1: it uses the column 'TX_AMOUNT'" in note for note in run.card["notes"])
    assert "no scores of the same unseen rows" in refusal(run.model)


def test_a_better_version_passes(home):
    gpufraud.promote(tune(days(0, 40), **BLIND).model)  # it does not get there by itself
    tune(days(0, 140))
    done = gpufraud.promote("pay:2")
    assert (done["previous"], done["forced"]) == ("pay:1", False)
    assert Registry().resolve("pay").ref == "pay:2"
    assert "better than pay:1" in gpufraud.model_history("pay")[-1]["detail"]


def test_a_useless_version_stays_out_however_unclear_the_difference(versions, monkeypatch):
    def boundless(outcomes, ours, theirs):
        return {name: [-1.0, 1.0] for name in FIGURES}

    monkeypatch.setattr("gpufraud.evaluation.figures.difference_intervals", boundless)
    assert "not promoted: not clearly different from pay:1" in refusal("pay:3")


def test_a_worse_version_needs_force_which_is_recorded(versions):
    assert "pay:3 was not promoted: worse than pay:1" in refusal("pay:3")
    assert gpufraud.promote("pay:3", force=True)["forced"]
    event = gpufraud.model_history("pay")[-1]
    assert event["forced"] and "worse than pay:1" in event["detail"]


def test_without_a_fair_comparison_it_needs_a_file_or_force(versions):
    assert "--on, or use --force" in refusal("pay:4")
    assert "there are 0 frauds" in refusal("pay:4", on=days(60, 70))
    assert gpufraud.promote("pay:4", force=True)["forced"]


def test_versions_of_the_same_data_are_compared_on_their_common_holdout(versions):
    comparison = gpufraud.compare_versions("pay:2", "pay:3")
    holdout = gpufraud.show_model("pay:2")["holdout"]
    assert (comparison["verdict"], comparison["rows"]) == ("better", holdout["rows"])
    assert comparison["figures"]["roc_auc"]["candidate"] == pytest.approx(holdout["roc_auc"])


def test_a_file_counts_only_labelled_rows_later_than_both_were_trained_on(versions):
    frame, new = days(65, 100), len(days(80, 100))
    frame = frame.astype({kit.LABEL: float})
    frame.loc[frame.index[-100:], kit.LABEL] = np.nan
    comparison = gpufraud.compare_versions("pay:2", on=frame)
    assert comparison["rows"] == new - 100
    for side, model in ("candidate", "pay:2"), ("baseline", "pay:1"):
        label, score = frame[kit.LABEL][-new:-100], batch(model, frame)[-new:-100]
        figure = comparison["figures"]["average_precision"]
        assert figure[side] == pytest.approx(average_precision_score(label, score))
    assert "worse than pay:1" in refusal("pay:3", on=frame)


def test_both_versions_get_the_same_history(versions):
    frame, model = days(80, 100), gpufraud.load("pay:2")
    comparison = gpufraud.compare_versions("pay:2", on=frame)
    assert "both lack history from 2018-06-09" in comparison["source"]
    log = model.bundle.log.take(np.arange(len(days(0, 70))), np)
    score = replace(model, bundle=replace(model.bundle, log=log)).score(frame)["score"]
    figure = comparison["figures"]["roc_auc"]["candidate"]
    assert figure == pytest.approx(roc_auc_score(frame[kit.LABEL], score))
    assert figure != pytest.approx(roc_auc_score(frame[kit.LABEL], batch("pay:2", frame)))


def test_a_chargeback_file_may_supply_the_labels(versions):
    frame = days(80, 100)
    bare, chargebacks = frame.drop(columns=kit.LABEL), frame.loc[frame[kit.LABEL] == 1, [kit.ID]]
    expected = gpufraud.compare_versions("pay:2", on=frame)
    assert gpufraud.compare_versions("pay:2", on=bare, labels=chargebacks) == expected
    assert "needs labels" in refusal("pay:2", on=bare)


def judge(label, candidate, baseline):
    time = np.random.default_rng(0).permutation(len(label)) * 10**10
    outcomes = Outcomes(label, time, np.ones(len(label)))
    return compare_rankings(Paired("", outcomes, candidate, baseline))


def test_the_bootstrap_is_paired():
    """It finds a small, steady loss that either model's own interval would hide."""
    random = np.random.default_rng(0)
    label = (np.arange(2000) < 100).astype(float)
    score = random.normal(2 * label)
    assert judge(label, score - 0.1 * label, score)["verdict"] == "worse"
    assert judge(label, score + 0.1 * label, score)["verdict"] == "better"
    assert judge(label, score, 3 * score)["verdict"] == "not clearly different"
    slight = judge(label, score - 0.02 * label, score)
    assert slight["figures"]["average_precision"]["interval"][1] < 0
    assert slight["verdict"] == "not clearly different"
    with pytest.raises(NoFairComparison, match="9 frauds"):
        judge(label[91:], score[91:], score[91:])


def test_promotion_asks_for_an_ingest_if_live_history_lacks_a_column(home):
    kit.register("first")
    served = kit.later(50)
    gpufraud.ingest("pay", served)
    kit.register("second")
    assert "needs REGION" in refusal("pay:2", force=True)
    gpufraud.ingest("pay:2", served)
    assert gpufraud.promote("pay:2", force=True)["previous"] == "pay:1"


def test_new_thresholds_change_decisions_and_no_score(versions):
    done = gpufraud.set_thresholds("pay", false_positive_rate=0.02)
    assert (done["model"], done["alias"]) == ("pay:5", "candidate")
    assert 0.015 < done["holdout"]["at_threshold"]["false_positive_rate"] <= 0.02
    old, new = (gpufraud.load(model).score(days(70, 80)) for model in ("pay:1", "pay:5"))
    assert old["score"].equals(new["score"])
    assert (new["decision"] == "review").sum() > (old["decision"] == "review").sum()
    assert not gpufraud.promote("pay:5")["forced"]
    # The scores that tune took from pay:1 stand for pay:5 too.
    with pytest.raises(InputError, match="worse than pay:5"):
        gpufraud.promote("pay:3")


@pytest.mark.parametrize(
    ("decision", "rule"),
    [("decline", "decline_false_positive_rate"), ("review", "false_positive_rate")],
)
def test_a_large_rise_in_a_decision_needs_force_even_with_the_same_trees(versions, decision, rule):
    slip = gpufraud.set_thresholds("pay", **{rule: 0.1})["model"]
    assert re.search(f"would {decision} (9.9|10.0)% of legitimate payments", refusal(slip))
    later = days(70, 80)
    assert f"would {decision}" in refusal(slip, on=later)
    change = gpufraud.compare_versions(slip, on=later).decisions[decision]
    for shares, model in (change.candidate, slip), (change.baseline, "pay:1"):
        chosen = gpufraud.load(model).score(later)["decision"] == decision
        assert shares.of_all == pytest.approx(chosen.mean())
        assert shares.of_legitimate == pytest.approx(chosen[later[kit.LABEL] == 0].mean())
    assert gpufraud.promote(slip, force=True).decisions[decision].large_rise
    assert f"would {decision}" in gpufraud.model_history("pay")[-1].detail
    assert not gpufraud.promote("pay:1").forced  # a fall


def test_a_few_declines_pass(versions):
    few = gpufraud.set_thresholds("pay", decline_false_positive_rate=0.001)["model"]
    assert 0 < gpufraud.promote(few).decisions["decline"].candidate.of_legitimate <= 0.001


def test_a_field_that_live_callers_do_not_always_send_needs_force(home):
    kit.register("first")
    kit.register("second")
    every = frozenset(kit.as_requests(kit.later(1))[0])
    SentFields(always=every - {"REGION"}, ever=every).save("pay")
    assert "it needs REGION, which live callers do not send" in refusal("pay:2")
    respelt = every - {"REGION"} | {"Region"}
    SentFields(always=respelt, ever=respelt).save("pay")
    assert "callers" not in gpufraud.promote("pay:2", force=True).finding


def test_a_version_with_which_a_rule_would_not_apply_needs_force(home):
    bundle = kit.register().load()
    as_text = replace(bundle.schema, unused={"FEE": ColumnSpec("category")})
    Registry().register("pay", replace(bundle, schema=as_text))
    gpufraud.add_rule("pay", "fees", f"sum(of=FEE, by={kit.CARD}) > 9", "review", fields=["FEE"])
    assert "the rule fees would no longer apply" in refusal("pay:2")
    gpufraud.remove_rule("pay", "fees")
    assert not gpufraud.promote("pay:2").forced


def test_the_threshold_not_named_keeps_its_rule(versions):
    def policy(model, **rule):
        return gpufraud.set_thresholds(model, **rule)["policy"]

    assert policy("pay:1", review_cost=5)["review_by_expected_loss"]
    both = policy("pay:5", decline_false_positive_rate=0.001)
    assert both["review_above"] == 5 and both["decline_above"] > 0
    by_rate = policy("pay:6", false_positive_rate=0.01)
    assert by_rate["decline_above"] == both["decline_above"]
    original = gpufraud.show_model("pay:1")["policy"]
    assert policy("pay:7", decline_false_positive_rate=0) == original


@pytest.mark.parametrize(
    ("model", "rule", "words"),
    [
        ("pay", {}, "give a rule"),
        ("pay", {"false_positive_rate": 5}, "false_positive_rate"),
        ("pay", {"reviews_per_day": 5, "review_cost": 5}, "only one of"),
        ("pay:3", {"review_cost": 5}, "amounts"),
    ],
)
def test_a_wrong_rule_registers_nothing(versions, model, rule, words):
    with pytest.raises(InputError, match=words):
        gpufraud.set_thresholds(model, **rule)
    assert len(gpufraud.list_models()) == 4
