"""A version's features and contributions, and the scikit-learn transformer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from training_kit import payments

import gpufraud

ROLES = {"entity": ["CUSTOMER_ID", "TERMINAL_ID"], "label_delay": "7d"}


@pytest.fixture(scope="module")
def rows():
    return payments(days=90, customers=60).rename(index=lambda row: row + 1000)


@pytest.fixture(scope="module")
def split(rows):
    cut = len(rows) * 3 // 4
    return rows[:cut], rows[cut:]


@pytest.fixture(scope="module")
def model(split):
    return gpufraud.load(gpufraud.tune(split[0], name="api", trials=1, **ROLES).model)


@pytest.fixture(scope="module")
def fitted(split):
    return gpufraud.Features(**ROLES).fit(split[0].drop(columns="TX_FRAUD"), split[0].TX_FRAUD)


def test_a_rows_features_are_frozen_whatever_follows_it(model, split):
    later = split[1].drop(columns="TX_FRAUD")
    every = model.features(later)
    assert every.index.equals(later.index)
    pd.testing.assert_frame_equal(model.features(later[:50]), every[:50])
    pd.testing.assert_frame_equal(model.features(later[::-1]), every[::-1])
    margins = [model.bundle.trees.margin(row) for row in every[:20].to_numpy(np.float32)]
    assert model.bundle.policy.score(np.array(margins)) == pytest.approx(
        model.score(later[:20])["score"].to_numpy(), abs=1e-6
    )


def test_contributions_add_up_to_the_score_in_any_order(model, split):
    later = split[1][:30][::-1]
    values = model.contributions(later)
    assert list(values) == [*model.card.feature_names, "bias"]
    assert values.index.equals(later.index)
    score = model.score(later)["score"].to_numpy()
    assert values.sum(axis=1).to_numpy() == pytest.approx(np.log(score / (1 - score)), abs=1e-3)


def test_the_transformer_works_in_a_pipeline_under_a_split_by_time(rows):
    features = gpufraud.Features(**ROLES).set_output(transform="pandas")
    pipeline = make_pipeline(features, LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1))
    # Only a customer's history tells that a payment follows the last one closely.
    is_quick = rows.groupby("CUSTOMER_ID").TX_DATETIME.diff() < pd.Timedelta(hours=1)
    x = rows.drop(columns="TX_FRAUD")
    aucs = cross_val_score(
        pipeline, x, is_quick.rename("fraud"), cv=TimeSeriesSplit(2), scoring="roc_auc"
    )
    assert aucs.min() > 0.95


def test_no_feature_knows_its_own_label_or_a_later_row(split, fitted):
    earlier = split[0].drop(columns="TX_FRAUD")
    noise = np.random.default_rng(0).random(len(earlier)) < 0.3
    values = gpufraud.Features(**ROLES).fit_transform(earlier, noise).fillna(-1)
    assert any("fraud" in name for name in values)
    assert max(abs(roc_auc_score(noise, values[name]) - 0.5) for name in values) < 0.04
    every = fitted.transform(split[1])
    pd.testing.assert_frame_equal(fitted.transform(split[1][:100]), every[:100])
    pd.testing.assert_frame_equal(fitted.transform(earlier[:500]), fitted.transform(earlier)[:500])


def test_a_label_left_in_the_frame_is_no_feature(split, fitted):
    with_label = gpufraud.Features(**ROLES).fit(split[0], split[0].TX_FRAUD)
    assert list(with_label.get_feature_names_out()) == list(fitted.get_feature_names_out())


def test_without_labels_there_is_no_fraud_history(split):
    values = gpufraud.Features(**ROLES).fit_transform(split[0].drop(columns="TX_FRAUD"))
    assert "count_by_CUSTOMER_ID_1d" in values
    assert not any("fraud" in name for name in values)


def test_the_transformer_is_cloned_and_pickled(split, fitted):
    expected, copy = fitted.transform(split[1]), clone(fitted).set_params(label_delay="14d")
    assert copy.get_params() == {"config": None, **ROLES, "label_delay": "14d"}
    assert fitted.get_params()["label_delay"] == "7d"
    with pytest.raises(NotFittedError):
        copy.transform(split[1])
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fitted)).transform(split[1]), expected)


def test_the_transformers_labels_file_reaches_later_rows(rows):
    x, labels = rows.drop(columns="TX_FRAUD"), rows.loc[rows.TX_FRAUD == 1, ["TRANSACTION_ID"]]
    half = len(rows) // 2
    by_file = gpufraud.Features(**ROLES, labels=labels).fit(x[:half]).transform(x[half:])
    by_column = gpufraud.Features(**ROLES).fit(rows[:half]).transform(rows[half:])
    pd.testing.assert_frame_equal(by_file, by_column)
