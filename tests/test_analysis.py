"""The leaderboard, the profile's findings, the anomaly feature and the example."""

import json
import math
import re
import runpy
import subprocess
import sys
import types
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path

import numpy as np
import pytest
import strict_arrays
from analysis_cases import MARKUP, ROLES, payments
from serving_kit import LABEL, TIME, as_requests, later, scores, worker
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from typer.testing import CliRunner

import gpufraud
from gpufraud.analysis.leaderboard import fitting, models
from gpufraud.analysis.leaderboard.fitting import FittedModel, ModelFitter, Rows, Scored
from gpufraud.analysis.leaderboard.preprocessing import undersampled, within_ranges
from gpufraud.analysis.leaderboard.ranking import ranked
from gpufraud.cli.app import app
from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.load import load_for_training
from gpufraud.engine import CPU, to_host
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.isolation import TREES
from gpufraud.progress import Progress
from gpufraud.registry import Registry
from gpufraud.training.budget import Budget

LOGISTIC = next(model for model in models.CLASSIFIERS if model.name == "Logistic regression")


def blobs(size, seed):
    random = np.random.default_rng(seed)
    label = (random.random(size) < 0.05).astype(np.int32)
    features = (random.normal(size=(size, 3)) + label[:, None]).astype(np.float32)
    features[random.random(features.shape) < 0.1] = np.nan
    return Rows(features, label, np.arange(size))


def test_compare_ranks_every_model_on_tunes_features_and_holdout(home, tmp_path):
    payments().to_parquet(file := tmp_path / "payments.parquet")
    flags = [f"--entity={name}" for name in ROLES["entity"]]
    flags += ["--label-delay=7d", "--set=labels_as_of=final", "--set=trials=1", "--json"]
    flags += ["--undersample", "--trim-outliers", f"--out={tmp_path / 'board.html'}"]
    board = json.loads(CliRunner().invoke(app, ["compare", str(file), *flags]).stdout)
    card = gpufraud.tune(file, trials=1, **ROLES).card
    assert board["holdout"] == {key: card["holdout"][key] for key in ("rows", "frauds", "period")}
    assert board["finding"] in (tmp_path / "board.html").read_text()
    assert board["features"] == card["features"]
    assert board["trained_rows"] < 2 * card["frauds"]
    assert len({entry["model"] for entry in board["models"]}) == 13
    precisions = [entry["average_precision"] for entry in board["models"]]
    assert precisions == sorted(precisions, reverse=True)
    for entry in board["models"]:
        low, high = entry["intervals"]["roc_auc"]
        assert low < entry["roc_auc"] < high, entry["model"]
        assert entry["scored_rows"] == card["holdout"]["rows"]
    # Two dozen frauds leave a weak model's interval across 0.5; the next test has enough.
    assert np.median([entry["roc_auc"] for entry in board["models"]]) > 0.7


@pytest.mark.parametrize("model", models.CLASSIFIERS, ids=lambda model: model.name)
def test_every_model_scores_frauds_higher(model):
    holdout = blobs(4000, 1)
    score = FittedModel(model, blobs(800, 0), CPU).score(holdout.features)
    assert roc_auc_score(holdout.label, score) > 0.65


def test_without_time_models_learn_from_fewer_rows_and_still_score_the_same_ones(monkeypatch):
    neighbours = next(model for model in models.CLASSIFIERS if model.most_rows)
    monkeypatch.setattr(fitting, "CLASSIFIERS", [LOGISTIC, neighbours, models.XGBOOST])
    train, holdout = blobs(2000, 0), blobs(6000, 1)
    hurried, full = (
        ModelFitter(train, train, holdout, CPU, Budget(0, seconds)).run(Progress())
        for seconds in (0, math.inf)
    )
    for name in LOGISTIC.name, neighbours.name:
        assert (hurried[name].trained_rows, full[name].trained_rows) == (1000, len(train))
        assert len(hurried[name].score) == len(holdout)
    score = FittedModel(LOGISTIC, train, CPU).score(holdout.features)
    np.testing.assert_allclose(full[LOGISTIC.name].score, score, atol=1e-5)


def test_the_leaderboard_marks_the_models_that_the_best_does_not_clearly_beat():
    rows, noise = blobs(20_000, 1), np.random.default_rng(2).normal(size=(3, 20_000))
    scores = {"one": 2 * rows.label + noise[0], "twin": 2 * rows.label + noise[1], "poor": noise[2]}
    results = {name: Scored(score, 1, 1, 1, "") for name, score in scores.items()}
    board = ranked(results, Outcomes(rows.label, rows.time, np.ones(len(rows))))
    assert board[2].model == "poor"
    assert [entry.tied_with_best for entry in board] == [True, True, False]
    expected = average_precision_score(rows.label, scores[board[0].model])
    assert board[0].average_precision == pytest.approx(expected)


def test_a_scored_row_is_filled_and_scaled_by_training_rows_alone():
    fitted, rows = FittedModel(LOGISTIC, blobs(500, 0), CPU), blobs(200, 1).features
    among_others = fitted.score(np.concatenate([rows, rows + 50]))[: len(rows)]
    np.testing.assert_allclose(among_others, fitted.score(rows), atol=1e-5)


def test_undersampling_keeps_every_fraud_and_trimming_only_drops_telling_outliers():
    label = blobs(2000, 0).label
    kept = label[undersampled(label)]
    assert len(kept) == 2 * kept.sum() == 2 * label.sum()
    rows = np.random.default_rng(0).random((2000, 2)) + np.outer(label, [20, 0])
    rows[7, 0] += 10
    rows[9, 1] += 10
    assert set(range(2000)).difference(within_ranges(rows, label)) == {7}


def test_a_gpu_gets_cumls_class_where_it_has_one(monkeypatch):
    forest = type("RandomForestClassifier", (dict,), {"__module__": "cuml.ensemble"})
    for name in "cuml", "cuml.ensemble":
        module = types.SimpleNamespace(
            __spec__=ModuleSpec(name, None), RandomForestClassifier=forest
        )
        monkeypatch.setitem(sys.modules, name, module)
    gpu = replace(CPU, device="cuda", xp=strict_arrays.xp, frame_library="cudf")
    assert models.RANDOM_FOREST.build(gpu) == models.RANDOM_FOREST.settings
    assert models.RANDOM_FOREST.build(CPU).n_jobs == -1
    assert models.XGBOOST.build(gpu).device == "cuda"


def test_lightgbm_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    monkeypatch.setattr(fitting, "CLASSIFIERS", [models.LIGHTGBM, models.XGBOOST])
    progress = Progress()
    train = blobs(400, 0)
    board = ModelFitter(train, train, blobs(400, 1), CPU, Budget(0, 0)).run(progress)
    assert set(board) == {"XGBoost", "Blend", "Stack"}
    assert ".[lightgbm]" in progress.notes[0]


def test_profile_warns_of_young_labels(tmp_path):
    frame = payments()[[*payments().columns[:4], LABEL]]
    young = frame[TIME] > frame[TIME].max() - np.timedelta64(5, "D")
    frame.assign(**{LABEL: frame[LABEL] * ~young}).to_csv(file := tmp_path / "p.csv", index=False)
    command = ["profile", str(file), "--label-delay=15d", "--entity=CUSTOMER_ID"]
    result = CliRunner().invoke(app, [*command, f"--out={tmp_path / 'p.html'}"])
    assert "Labels too young to trust: fraud falls away" in result.stdout
    assert (tmp_path / "p.html").exists()


def test_profile_claims_only_what_the_file_can_show():
    entities = {"card": ["CUSTOMER_ID"], "absent": ["CUSTOMER_ID", "addr1"]}
    options = {"entities": entities, "label_delay": "90d", "labels_as_of": "final"}
    with pytest.raises(gpufraud.InputError, match="addr1"):
        gpufraud.profile(payments(), **options)
    *_, given, young = gpufraud.profile(payments(), skip_absent=True, **options).findings
    assert given == "Entities given: CUSTOMER_ID."
    assert "too little to show" in young


def test_profile_converts_amounts_and_counts_no_declined_row_as_legitimate():
    frame = payments()[[*payments().columns[:5], LABEL]][:3000]
    in_yen, declined = frame.index % 2 == 0, (frame.index % 10 == 0) & (frame[LABEL] == 0)
    export = frame.assign(
        currency=np.where(in_yen, "JPY", "USD"),
        TX_AMOUNT=frame["TX_AMOUNT"] * np.where(in_yen, 100, 1),
        status=np.where(declined, "declined", "succeeded"),
    )
    profile = gpufraud.profile(export, rates={"USD": 1, "JPY": 0.01}, **ROLES)
    assert f"Legitimate ({((frame[LABEL] == 0) & ~declined).sum():,})" in profile.html
    assert f"Declined ({declined.sum():,})" in profile.html
    assert not any("have no label" in finding for finding in profile.findings)
    box = json.loads(re.search("""label="TX_AMOUNT" data-chart='(.*?)'""", profile.html)[1])
    whiskers = box["data"]["datasets"][-1]["data"][0]
    assert whiskers[1] == pytest.approx(frame["TX_AMOUNT"].quantile(0.95), rel=0.1)


@pytest.mark.parametrize("rows", [1, 30])
def test_profile_takes_a_file_too_small_to_train_on(rows):
    assert "No search for leaks" in gpufraud.profile(payments()[:rows]).findings[0]


def test_profile_will_not_write_over_a_data_file(tmp_path):
    with pytest.raises(gpufraud.InputError, match=r"must end in \.html"):
        gpufraud.profile(payments(), out=tmp_path / "payments.csv")


def test_the_anomaly_score_is_scikit_learns_learnt_from_early_rows(engine):
    names, frame = ("TX_AMOUNT", "drifter", "gap_a"), payments()
    table = load_for_training(Config(), frame, engine, Hasher("key")).table
    featurizer = Featurizer((Feature("anomaly", of=names),), {}, "key", 1).fitted(table, 3000)
    values = frame[list(names)].astype("float32")
    values = values.fillna(values[:3000].median()).to_numpy()
    reference = IsolationForest(n_estimators=TREES, random_state=0).fit(values[:3000])
    found = to_host(featurizer.transform(table))[0]
    np.testing.assert_allclose(found, -reference.score_samples(values), rtol=1e-6)


def test_the_service_reproduces_the_anomaly_score(home):
    options = {"anomaly_score": True, "keep": ["anomaly_score"], "name": "pay", "trials": 1}
    gpufraud.tune(payments(), **options, **ROLES)
    bundle = Registry().resolve("pay").load()
    (anomaly,) = (feature for feature in bundle.featurizer.features if feature.kind == "anomaly")
    assert MARKUP in anomaly.of
    assert "refund" not in anomaly.of  # a leak
    rows = payments()[:40].assign(**later(40)[["TRANSACTION_ID", TIME]])
    served = scores(worker()[0], as_requests(rows), explain=True)
    assert served == pytest.approx(gpufraud.load("pay").score(rows)["score"].tolist(), abs=1e-6)


def test_the_anomaly_score_refuses_a_category(home):
    with pytest.raises(gpufraud.InputError, match="'shop' is no numeric column"):
        gpufraud.tune(payments(), anomaly_score=["shop"], trials=1, **ROLES)


def test_the_example_runs_and_its_results_display(home):
    made = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "explore.py"))
    assert made["precision"] > 3 * made["payments"][LABEL].mean()
    for name, title in ("profile", "Findings"), ("leaderboard", "AdaBoost"), ("run", "Limits"):
        assert title in made[name]._repr_html_()


def test_tune_writes_its_report_without_importing_scikit_learn(home, tmp_path):
    payments()[:3000].to_parquet(file := tmp_path / "payments.parquet")
    command = [sys.executable, "-X", "importtime", "-m", "gpufraud", "tune", file, "--json"]
    command += ["--trials=1", "--entity=CUSTOMER_ID", "--set=max_trees=10"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert Path(json.loads(done.stdout)["report"]).exists()
    assert "sklearn.base" not in done.stderr
