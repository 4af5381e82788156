"""The same simulated work on an engine and on the CPU, and how the results differ."""

import math
import time
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.load import TrainingData, load_for_scoring, load_for_training
from gpufraud.data.simulate.awkward import simulate_awkward
from gpufraud.engine import CPU, Engine, to_host
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.history.statistics import STATISTICS
from gpufraud.features.plan import Plan, unique
from gpufraud.model.batch import Scores, score_table
from gpufraud.model.bundle import Bundle
from gpufraud.model.parity import SCORE_TOLERANCE, check_parity, features_differ
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.pipeline import train

HASH_KEY = "doctor"
# Devices sample rows and place bins differently, so their models are alike but not equal.
AUC_TOLERANCE = 0.05

ROLES = {
    "id": "id",
    "time": "time",
    "amount": "amount",
    "label": "fraud",
    "label_time": "reported",
    "declined": "declined",
    "label_delay": "7d",
    "labels_as_of": "final",
    "search": {"trials": 2, "folds": 2, "max_trees": 60},
}
_ENTITIES = {"customer": "customer", "terminal": "terminal", "pair": ["customer", "device"]}
_SUBJECTS = {
    "nothing": [],
    "number": ["amount", "latitude"],
    "category": ["email", "card_age"],
    "coordinates": ["latitude", "longitude"],
}
_DERIVED = {
    "arithmetic": "-(amount + 1) * 2 / (card_age - 40) + amount ** 1.5 + max(amount, card_age)",
    "tenths": "amount // 0.1 + amount % 0.1",
    "curves": "sin(latitude) * cos(longitude) + sqrt(latitude) + log1p(longitude)",
    "choice": "where(weekend and not 50 < amount or missing(email), floor(amount), min(month, 5))",
    "provider": "email_provider(email)",
    "maker": "device_maker(device)",
    "matches": "(customer == terminal) + (provider in ['google', 'yahoo']) + length(device)",
}


@cache
def sample() -> tuple[pa.Table, pa.Table]:
    """Payments to train on, and later ones to score."""
    payments = simulate_awkward(days=100, customers=150)
    cut = len(payments) * 9 // 10
    return payments[:cut], payments[cut:]


def read_sample(engine: Engine, payments: pa.Table, **settings: Any) -> TrainingData:
    config = Config().updated({**ROLES, **settings})
    return load_for_training(config, payments, engine, Hasher(HASH_KEY))


def train_sample(data: TrainingData) -> Bundle:
    """What `tune` does, short of registering."""
    trained = train(data, HASH_KEY, Budget(time.monotonic(), math.inf), Progress(), None)
    check_parity(trained.bundle, data.last_rows, trained.last_features, trained.last_margins)
    return trained.bundle


def score_rows(bundle: Bundle, payments: pa.Table, engine: Engine) -> Scores:
    table = load_for_scoring([payments], bundle.schema, engine, bundle.featurizer.hasher)
    return score_table(bundle, table)


def feature_differences(engine: Engine) -> list[str]:
    """Row and fitted features, and every history statistic."""
    (names, theirs), (_, ours) = _every_feature(engine), _every_feature(CPU)
    return _differing_features(names, theirs, ours)


def prediction_differences(engine: Engine) -> list[str]:
    """Of a model trained on the CPU."""
    return scoring_differences(_model(CPU), sample()[1], engine)


def training_differences(engine: Engine) -> list[str]:
    """A short search, whose model must also score the same on the CPU."""
    bundle = _model(engine)
    theirs, ours = (model.card.holdout.roc_auc or 0 for model in (bundle, _model(CPU)))
    differences = scoring_differences(bundle, sample()[1], engine)
    if not abs(theirs - ours) <= AUC_TOLERANCE:
        differences.append(f"the holdout's AUC is {theirs:.3f}, but {ours:.3f} on the CPU")
    return differences


COMPARISONS: dict[str, Callable[[Engine], list[str]]] = {
    "features": feature_differences,
    "predictions": prediction_differences,
    "training": training_differences,
}


def scoring_differences(bundle: Bundle, payments: pa.Table, engine: Engine) -> list[str]:
    theirs, ours = (score_rows(bundle, payments, each) for each in (engine, CPU))
    differences = _differing_features(
        bundle.featurizer.names, to_host(theirs.features), ours.features
    )
    if not (gap := abs(theirs.score - ours.score).max()) <= SCORE_TOLERANCE:
        differences.append(f"scores differ from the CPU's by up to {gap:.2g}")
    return differences


def _model(engine: Engine) -> Bundle:
    return _cpu_model() if engine is CPU else _new_model(engine)


def _new_model(engine: Engine) -> Bundle:
    return train_sample(read_sample(engine, sample()[0], entities=_ENTITIES))


@cache
def _cpu_model() -> Bundle:
    return _new_model(CPU)


def _every_feature(engine: Engine) -> tuple[list[str], np.ndarray]:
    history = [
        {
            "stats": name,
            "of": "label" if kind == "label" else _SUBJECTS[statistic.takes],
            "comparing": _SUBJECTS["category"] if statistic.takes == "columns" else [],
            "over": ["2d", "all"],
            "where": where,
        }
        for kind, statistics in STATISTICS.items()
        for name, statistic in statistics.items()
        for where in (None, "weekend")
    ]
    # Out of order and with repeats, so that sorting and de-duplication have work to do.
    payments = sample()[0]
    payments = payments.take(np.random.default_rng(0).integers(len(payments), size=len(payments)))
    data = read_sample(
        engine,
        payments,
        entities=_ENTITIES,
        derived=_DERIVED,
        history=history,
        frequencies=["pair", "card_age", ["email", "device"]],
        aggregates=[
            {"of": _SUBJECTS["number"], "by": "pair", "stats": ["mean", "std", "distinct"]}
        ],
    )
    table, plan = data.table, Plan(data.config, data.table)
    features = plan.column_features() + plan.fitted_features()
    features = unique(features + plan.history_features(plan.entities))
    featurizer = Featurizer(tuple(features), plan.derived, HASH_KEY, data.config.delay)
    featurizer = featurizer.fitted(table, len(table) // 2)
    return featurizer.names, to_host(featurizer.transform(table))


def _differing_features(names: Iterable[str], theirs: np.ndarray, ours: np.ndarray) -> list[str]:
    differences = []
    for name, their, our in zip(names, theirs, ours, strict=True):
        rows = np.flatnonzero(features_differ(their, our))
        if len(rows):
            differences.append(
                f"{name} differs on {len(rows):,} of {len(our):,} rows, such as "
                f"{their[rows[0]]} for the CPU's {our[rows[0]]}"
            )
    return differences
