"""Walking the trees for one row gives XGBoost's own margin."""

import numpy as np
import orjson
import pytest
import xgboost

from gpufraud.engine import CPU, compiling
from gpufraud.model.trees import Trees, averaged
from gpufraud.training import boosting


def examples(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(600, 5)).round(1).astype(np.float32)
    features[:, 4] *= 1e37
    label = features[:, 0] * features[:, 1] + rng.normal(size=600) > 0.5
    features[rng.random(features.shape) < np.where(label, 0.3, 0.1)[:, None]] = np.nan
    return features, label


def trained(seed, rounds=20, **settings):
    params = boosting.parameters({"nthread": 1, **settings}, CPU, seed)
    booster = boosting.fit(params, xgboost.QuantileDMatrix(*examples(seed)), rounds)
    return booster, boosting.as_trees(booster)


def probes(trees):
    """New rows, and rows whose values sit exactly on thresholds or just below."""
    model = orjson.loads(trees.document)["learner"]["gradient_booster"]["model"]
    edges = np.float32([edge for tree in model["trees"] for edge in tree["split_conditions"]])
    on_edges = np.random.default_rng(0).choice(edges, (100, 5))
    extremes = np.float32([[value] * 5 for value in (np.nan, 3.4e38, -3.4e38, 0)])
    below = np.nextafter(on_edges, np.float32(-3.4e38))
    return np.concatenate([examples(99)[0][:100], on_edges, below, extremes])


@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 1},
        {"max_depth": 12, "min_child_weight": 0.1},
        {"gamma": 1e9},  # trees of one leaf
        {"gamma": 4.0},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"scale_pos_weight": 9.0, "max_delta_step": 1.0},
    ],
    ids=str,
)
def test_one_row_and_many_get_the_margin_of_xgboost(settings):
    booster, trees = trained(0, **settings)
    rows = probes(trees)
    expected = booster.inplace_predict(rows, predict_type="margin")
    np.testing.assert_array_equal(trees.margins(rows.T, CPU), expected)
    np.testing.assert_allclose([trees.margin(row) for row in rows], expected, rtol=0, atol=1e-6)
    assert trees.margins_of_rows(rows).tolist() == [trees.margin(row) for row in rows]


def trained_on_categories(seed, kinds="ccq", **settings):
    """Odd codes are riskier, which no single split by rank can say."""
    rng = np.random.default_rng(seed)
    features = rng.integers([3, 70, 9], size=(900, 3)).astype(np.float32)
    label = (features[:, 1] % 2 + (features[:, 0] == 1) + rng.normal(size=900) / 2) > 0.8
    features[rng.random(features.shape) < np.where(label, 0.2, 0.05)[:, None]] = np.nan
    matrix = xgboost.QuantileDMatrix(
        features, label, feature_types=list(kinds), enable_categorical=True
    )
    booster = boosting.fit(boosting.parameters({"nthread": 1, **settings}, CPU, seed), matrix, 8)
    return booster, boosting.as_trees(booster)


def category_probes():
    """With missing values, and codes that training never saw."""
    codes = [*range(72), 96, 250, 3e7, -1, *[np.nan] * 9]
    rows = np.random.default_rng(0).choice(np.float32(codes), (400, 3))
    rows[:, ::2] %= np.float32([5, 9])
    return rows


@pytest.mark.parametrize("settings", [{}, {"max_depth": 1}, {"gamma": 4.0}], ids=str)
def test_category_splits_give_xgboosts_margins_and_contributions(settings):
    booster, trees = trained_on_categories(0, **settings)
    rows = category_probes()
    expected = booster.inplace_predict(rows, predict_type="margin")
    assert "sets" in trees.layout and len(set(expected)) > 4
    assert [trees.margin(row) for row in rows] == expected.tolist()
    assert trees.margins_of_rows(rows).tolist() == trees.margins(rows.T, CPU).tolist()
    saabas = booster.predict(xgboost.DMatrix(rows), pred_contribs=True, approx_contribs=True)
    one_by_one = [*map(trees.contributions, rows)]
    np.testing.assert_allclose(one_by_one, saabas[:, :-1], atol=1e-4)
    for count in 1, 10**9:  # the second is worth compiling
        np.testing.assert_allclose(trees.contributions_for(count)(rows), one_by_one, atol=1e-12)


def test_the_services_compiled_walk_gives_the_same_margins(monkeypatch):
    monkeypatch.setattr(Trees, "_kernels", None)
    large = trained(0, rounds=300, max_depth=8, min_child_weight=0.01)[1]
    cases = (large, probes(large)), (trained_on_categories(0)[1], category_probes())
    expected = [trees.margins_of_rows(rows).tolist() for trees, rows in cases]
    large.prepare_to_serve(5)
    monkeypatch.setattr("gpufraud.model.trees._FEWEST_STEPS_FOR_A_THREAD", 1)
    for (trees, rows), margins in zip(cases, expected, strict=True):
        assert trees.margins_of_rows(rows).tolist() == [*map(trees.margin, rows)] == margins
    for kernel in Trees._kernels.sum_leaves, Trees._kernels.both_ways:
        assert len(kernel.signatures) == 1  # a promotion compiles nothing


def test_many_rows_get_exactly_xgboosts_margins_from_the_compiled_walk(monkeypatch):
    monkeypatch.setattr(compiling, "SMALL_JOB_SECONDS", 0)
    monkeypatch.setattr(compiling, "_seconds_asked", np.inf)
    plain = trained(0)
    cases = (plain, probes(plain[1])), (trained_on_categories(0), category_probes())
    monkeypatch.delattr(Trees, "booster")
    for (booster, trees), rows in cases:
        many = np.resize(rows, (max(len(rows), 100_000), rows.shape[1]))
        expected = booster.inplace_predict(many, predict_type="margin")
        assert np.array_equal(trees.margins(np.ascontiguousarray(many.T), CPU), expected)


def test_trees_with_and_without_category_splits_are_averaged(engine):
    members = [
        trained_on_categories(seed, kinds) for seed, kinds in enumerate(["qqq", "ccq", "qcq"])
    ]
    mean, rows = averaged([trees for _, trees in members]), category_probes()
    expected = np.mean([b.inplace_predict(rows, predict_type="margin") for b, _ in members], axis=0)
    np.testing.assert_allclose(mean.margins(engine.xp.asarray(rows.T), engine), expected, atol=2e-6)
    np.testing.assert_allclose(mean.margins_of_rows(rows), expected, atol=2e-6)


@pytest.mark.parametrize("settings", [{}, {"num_parallel_tree": 2}], ids=str)
def test_averaged_trees_give_the_mean_of_their_members(engine, settings):
    members = [trained(seed, 5 + seed, max_depth=2 + seed, **settings) for seed in range(3)]
    mean = averaged([trees for _, trees in members])
    rows = probes(members[2][1])
    expected = np.mean([b.inplace_predict(rows, predict_type="margin") for b, _ in members], axis=0)
    np.testing.assert_allclose(mean.margins(engine.xp.asarray(rows.T), engine), expected, atol=2e-6)
    np.testing.assert_allclose([mean.margin(row) for row in rows], expected, atol=2e-6)


def test_an_infinite_threshold_sends_missing_values_one_way_and_all_others_the_other():
    """XGBoost's GPU builder writes such splits."""
    booster, trees = trained(0, rounds=1, max_depth=1)
    document = orjson.loads(trees.document)
    (tree,) = document["learner"]["gradient_booster"]["model"]["trees"]
    tree["split_conditions"][0], tree["default_left"][0] = "?", 1
    booster.load_model(bytearray(orjson.dumps(document).replace(b'"?"', b"-Infinity")))
    trees, rows = boosting.as_trees(booster), np.float32([[np.nan] * 5, [-3.4e38] * 5, [0] * 5])
    margins = [trees.margin(row) for row in rows]
    assert margins == booster.inplace_predict(rows, predict_type="margin").tolist()
    assert margins[0] != margins[1] == margins[2]
