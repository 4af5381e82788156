"""The search, the final fits and the decisions."""

from dataclasses import replace

import numpy as np
import pytest
from training_kit import payments, trained

from gpufraud import InputError
from gpufraud.config import Search
from gpufraud.durations import DAY
from gpufraud.engine import CPU
from gpufraud.evaluation.calibration import calibrate
from gpufraud.model.policy import Policy
from gpufraud.training.boosting import QUICK, Examples
from gpufraud.training.search.trials import Trial, Validator

FEW_FEATURES = {"history": [{"of": "label", "stats": "mean", "over": ["7d", "all"]}]}


def _settings(bundle):
    return [tuple(trial["settings"].values()) for trial in bundle.card["search"]]


@pytest.mark.parametrize("parallel", [1, 2])
def test_a_seed_fixes_the_model(parallel):
    settings = FEW_FEATURES | {"search.trials": 6, "search.parallel": parallel}
    first, second = (trained(payments(), settings) for _ in range(2))
    assert first.trees.document == second.trees.document
    assert _settings(first) == _settings(second)
    assert _settings(first) != _settings(trained(payments(), settings | {"search.seed": 1}))


def test_a_resumed_study_tries_new_settings_and_other_data_starts_afresh(tmp_path):
    studies = tmp_path / "studies.sqlite"
    four, eight = (
        trained(payments(), FEW_FEATURES | {"search.trials": n}, studies) for n in (4, 8)
    )
    assert eight.card["search"][:4] == four.card["search"]
    assert len(set(_settings(eight))) == 8
    pruned = [trial for trial in eight.card["search"] if trial["state"] == "pruned"]
    assert pruned
    assert all(len(trial["scores"]) < eight.card["cv"]["folds"] for trial in pruned)
    assert not any(
        "Resuming" in note for note in trained(payments()[9:], FEW_FEATURES, studies).card["notes"]
    )


def _reused(bundle):
    return any("Reusing the features" in note for note in bundle.card["notes"])


def test_a_second_tune_reuses_the_chosen_features_and_gives_the_same_model(tmp_path):
    studies, settings = tmp_path / "studies.sqlite", {"discovery.enabled": True}
    first, second = (trained(payments(), settings, studies) for _ in range(2))
    assert (_reused(first), _reused(second)) == (False, True)
    assert first.trees.document == second.trees.document
    for key in "feature_names", "entities", "dropped", "holdout":
        assert first.card[key] == second.card[key]
    assert set(first.card["notes"]) < set(second.card["notes"])
    assert not _reused(trained(payments(), settings | {"label_delay": "8d"}, studies))


def test_entities_found_in_a_hurry_are_looked_for_again_with_a_larger_budget(tmp_path):
    settings = {"discovery.enabled": True, "search.trials": None}
    runs = [
        trained(payments(), settings | {"search.budget": budget}, tmp_path / "studies.sqlite")
        for budget in ("1ms", "1ms", "2ms")
    ]
    assert list(map(_reused, runs)) == [False, True, False]


def test_fitted_groups_are_tested_or_given_up_by_the_budget():
    def reason(**search):
        settings = {"frequencies": [["customer"]], "search": {"max_trees": 40, **search}}
        return trained(payments(), settings).card["dropped"].get("frequency_of_customer", "")

    assert "no time" in reason(budget="1ms")
    assert "no time" not in reason(trials=1)


@pytest.mark.parametrize(("lasting", "most_kept"), [(False, 0.3), (True, 1.0)])
def test_trees_that_only_memorise_a_weeks_stolen_cards_are_cut(lasting, most_kept):
    random, size = np.random.default_rng(0), 20_000
    time = np.linspace(0, 100 * DAY, size, endpoint=False).astype(np.int64)
    card, sign = random.integers(200, size=size), random.normal(size=size)
    stolen = random.random((20, 200)) < 0.1
    risky = sign + random.normal(size=size) > 2
    label = (stolen[time // (5 * DAY) * (not lasting), card] | risky).astype(np.float32)
    examples = Examples(np.float32([card, sign]), label, np.ones(size), time, CPU)
    validator = Validator(examples, [], Search(), None, None)
    trial = Trial({**QUICK, "colsample_bytree": 1, "max_depth": 2}, trees=[200])
    assert most_kept - 0.3 < validator.most_lasting([trial], 10 * DAY).trees[0] / 200 <= most_kept
    # Deep trees single out stolen cards, which pays only where the same cards stay stolen.
    deep = Trial(trial.settings | {"max_depth": 8}, trees=[60])
    chosen = validator.most_lasting([deep, replace(trial, trees=[60])], 10 * DAY)
    assert (chosen.settings == deep.settings) == lasting


def test_a_budget_with_no_room_for_a_trial_still_gives_a_model():
    card = trained(payments(), {"search.trials": None, "search.budget": "1ms"}).card
    assert card["trials"] == 0
    assert card["holdout"]["roc_auc"] > 0.7
    assert any("no time for a full trial" in note for note in card["notes"])


@pytest.mark.parametrize(
    ("objective", "figure"),
    [("roc_auc", "roc_auc"), ("average_precision",) * 2, ("recall_at_fpr", "recall_at_1pct_fpr")],
)
def test_trials_are_ranked_by_the_objective(objective, figure):
    (trial,) = trained(payments(), FEW_FEATURES | {"search.objective": objective}).card["search"]
    assert trial["scores"] == [figures[figure] for figures in trial["figures"]]


def test_card_precision_counts_cards_a_day():
    settings = FEW_FEATURES | {"search.objective": "card_precision", "search.cards_per_day": 2}
    few, many = (
        trained(payments(), settings | {"search.cards_per_day": cards}).card["search"][0]["scores"][
            0
        ]
        for cards in (2, 100)
    )
    assert few > 5 * many > 0


def test_the_fold_average_holds_each_folds_trees():
    bundle = trained(
        payments(), FEW_FEATURES | {"search.final": "fold-average", "search.max_trees": 120}
    )
    assert len(bundle.trees) == 4 * bundle.card["xgboost"]["trees"] <= 120
    assert bundle.card["holdout"]["roc_auc"] > 0.7


def test_fixed_settings_stay_fixed_and_gpu_hist_is_understood():
    fixed = {"tree_method": "gpu_hist", "max_depth": 2, "learning_rate": 0.2}
    card = trained(payments(), FEW_FEATURES | {"search.xgboost": fixed, "search.trials": 4}).card
    assert (card["xgboost"]["max_depth"], card["xgboost"]["learning_rate"]) == (2, 0.2)
    with pytest.raises(InputError, match="subsample"):
        trained(payments(), {"search.xgboost": {"subsample": 7}})


@pytest.fixture
def scored():
    random = np.random.default_rng(0)
    margin = random.normal(size=100_000)
    score = Policy(2, -5).score(margin)
    return margin, score, (random.random(len(score)) < score) * 1.0


def test_calibration_finds_the_true_curve_and_never_reverses_the_ranking(scored):
    margin, _, label = scored
    policy = calibrate(margin, label)
    assert (policy.slope, policy.intercept) == pytest.approx((2, -5), abs=0.1)
    reversed_ = calibrate(-margin, label)
    assert reversed_.slope > 0
    assert reversed_.score(-margin).mean() == pytest.approx(label.mean(), rel=0.02)


def test_small_data_gets_its_trial_however_slow_the_small_models_seemed(monkeypatch):
    monkeypatch.setattr("gpufraud.training.final.FinalFits.trial_seconds", lambda *_: 1e6)
    monkeypatch.setattr("gpufraud.training.search.tuner.PATIENCE", 1)
    card = trained(payments(), FEW_FEATURES | {"search.trials": None, "search.budget": "60s"}).card
    assert card.cv.folds > 0
