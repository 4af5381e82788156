"""Fitting XGBoost on the engine's arrays."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost

from gpufraud.engine import Array, Engine, cores, to_host
from gpufraud.errors import InputError
from gpufraud.model.trees import Trees
from gpufraud.training.search.folds import Fold

MAX_BIN, FEW_BINS = 256, 64  # a tree's time goes with the bins as much as with the rows
FRAUDS_FOR_DEEP_TREES = 2000
ROUNDS_PER_CHECK = 10
PATIENCE = 3  # checks
SMALLEST_RISE = 0.0075  # of a score, or of what it lacks; slower gains are lost by next month
GPU_FITS_AT_ONCE = 8  # more gain nothing on an H200
ROWS_FOR_ALL_CORES = 500_000

# Fair on every data set tried, and cheap.
QUICK = {
    "learning_rate": 0.1,
    "max_depth": 7,
    "min_child_weight": 2.0,
    "subsample": 0.7,
    "colsample_bytree": 0.4,
    "reg_lambda": 5.0,
    "scale_pos_weight": 0.6,  # sampling has already made frauds several times commoner
}


def usual_settings(frauds: float, features: int) -> dict[str, Any]:
    """Where the search starts. More frauds support deeper trees. Those learn single cards' bursts
    by heart, unless leaves are shrunk hard and each split sees few features."""
    is_deep, shrinkage = frauds >= FRAUDS_FOR_DEEP_TREES, frauds / 300 * max(1, frauds / 1250)
    return {
        "learning_rate": 0.1,
        "max_depth": int(np.clip(math.log2(frauds + 1) - 3.25, 5, 9)),
        "min_child_weight": 0.3,
        "subsample": 1.0 if is_deep else 0.8,
        "colsample_bytree": _within(30 / features, 0.5 if is_deep else 0.25, 0.6),
        "colsample_bynode": _within(32 / features, 0.2, 1) if is_deep else 1.0,
        "reg_lambda": _within(shrinkage, 2, 80),
        "gamma": 0.7 if is_deep else 0.0,  # as good with a third of the nodes
        "scale_pos_weight": 1.0,
    }


def _within(value: float, lowest: float, highest: float) -> float:
    return round(float(np.clip(value, lowest, highest)), 2)


@dataclass(frozen=True)
class Examples:
    """Rows to learn from. Only `features` is on the device; it has one feature a row."""

    features: Array
    label: np.ndarray
    weight: np.ndarray  # how many rows each stands for, in figures
    time: np.ndarray
    engine: Engine
    bursts: np.ndarray | None = None  # the same number for one card's rows in one week
    categories: np.ndarray | None = None  # for each feature, whether splits ignore its order

    def __len__(self) -> int:
        return len(self.label)

    def rows(self, rows: np.ndarray) -> "Examples":
        return replace(
            self,
            features=self.features.take(self.engine.xp.asarray(rows), axis=1),
            label=self.label[rows],
            weight=self.weight[rows],
            time=self.time[rows],
            bursts=None if self.bursts is None else self.bursts[rows],
        )

    def columns(self, places: list[int]) -> "Examples":
        features = self.features[self.engine.xp.asarray(places, dtype="int64")]
        categories = None if self.categories is None else self.categories[places]
        return replace(self, features=features, categories=categories)

    def quantized(self, max_bin: int, like: Any = None, weight: np.ndarray | None = None) -> Any:
        """XGBoost's binned matrix. A fit weighs the rows only by the `weight` given here."""
        rows = self.engine.xp.ascontiguousarray(self.features.T)
        self.engine.synchronize()  # XGBoost reads on a stream of its own
        kinds = feature_kinds(self.categories)
        matrix = xgboost.QuantileDMatrix(rows, self.label, max_bin=max_bin, ref=like, **kinds)
        if self.bursts is not None:
            weight = burst_weights(self.label, self.bursts) * (1 if weight is None else weight)
        if weight is not None:
            matrix.set_weight(weight)
        return matrix


def feature_kinds(categories: np.ndarray | None) -> dict[str, Any]:
    """The arguments that tell an XGBoost matrix which features are categories."""
    if categories is None or not categories.any():
        return {}
    return {"feature_types": np.where(categories, "c", "q").tolist(), "enable_categorical": True}


def burst_weights(label: np.ndarray, bursts: Array) -> np.ndarray:
    """Fifty frauds on one card are one lesson, not fifty; left alone, trees learn the card."""
    weight, fraud = np.ones(len(label), np.float32), label == 1
    _, burst, sizes = np.unique(bursts[fraud], return_inverse=True, return_counts=True)
    weight[fraud] = sizes[burst] ** -0.5
    return weight


def parameters(settings: Mapping[str, Any], engine: Engine, seed: int) -> dict[str, Any]:
    """XGBoost's full parameters. `gpu_hist` in the user's settings is today's `hist`."""
    fixed = {"objective": "binary:logistic", "base_score": 0.5, "booster": "gbtree"}
    for name, value in fixed.items():
        if settings.get(name, value) != value:
            raise InputError(f"search.xgboost: {name} must stay {value}")
    start = {"max_bin": MAX_BIN, "seed": seed, "nthread": cores(), "verbosity": 0}
    start |= {"use_cuda_async_pool": True} if engine.pooled else {}
    return {**start, **settings, **fixed, "tree_method": "hist", "device": engine.device}


def fits_at_once(engine: Engine, fits: int, rows: int, threads: int) -> tuple[int, int]:
    """How many fits should run side by side, and the threads of each. XGBoost's own threads mostly
    wait for each other on small data, and one fit cannot fill a GPU."""
    most = GPU_FITS_AT_ONCE if engine.on_gpu else threads if rows < ROWS_FOR_ALL_CORES else 1
    return min(fits, most), max(1, threads // min(fits, most))


def as_trees(booster: Any) -> Trees:
    """A split on "missing or not" may have an infinite threshold, which JSON cannot hold. No
    feature reaches the largest float32, so that splits alike."""
    return Trees(bytes(booster.save_raw("json")).replace(b"Infinity", b"3.4028235E38"))


def fit(params: Mapping[str, Any], train: Any, trees: int) -> Any:
    booster = xgboost.Booster(dict(params), [train])
    for round_ in range(trees):
        booster.update(train, round_)
    return booster


@dataclass(frozen=True)
class EarlyStopped:
    booster: Any
    trees: int  # at the best check
    score: float
    margins: np.ndarray  # of the validation rows, at the best check


class OutOfTime(Exception):
    pass


class FoldMatrices:
    """A fold's rows, binned once for every trial."""

    def __init__(self, examples: Examples, fold: Fold, max_bin: int, bins: Any = None) -> None:
        self.train = examples.rows(fold.train).quantized(max_bin, like=bins)
        self.valid = examples.rows(fold.valid).quantized(max_bin, like=self.train)
        if examples.engine.on_gpu:
            # XGBoost moves a matrix's labels to the card on first use, without a lock. This is
            # that use, before any two trials can share the matrices.
            params = parameters({"max_bin": max_bin, "max_depth": 1}, examples.engine, 0)
            fit(params, self.train, 1).predict(self.valid)

    def fit(
        self,
        params: Mapping[str, Any],
        measure: Callable[[np.ndarray], float],
        max_trees: int,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> EarlyStopped:
        """Boost until the validation rows' score stops rising."""
        booster = xgboost.Booster(dict(params), [self.train, self.valid])
        best = EarlyStopped(booster, 0, -math.inf, np.zeros(0))
        for trees in range(1, max_trees + 1):
            booster.update(self.train, trees - 1)
            if trees % ROUNDS_PER_CHECK and trees < max_trees:
                continue
            if should_stop():
                raise OutOfTime
            margins = to_host(
                booster.predict(self.valid, output_margin=True, validate_features=False)
            )
            score = measure(margins)
            if score - SMALLEST_RISE * min(score, 1 - score) > best.score:
                best = EarlyStopped(booster, trees, score, margins)
            elif trees - best.trees >= PATIENCE * ROUNDS_PER_CHECK:
                break
        return best


@dataclass(frozen=True)
class Probe:
    """A small, fixed model on a forward split, for judging features."""

    gain: np.ndarray  # by feature
    margins: np.ndarray  # of the validation rows
    seconds_per_cell: float  # of one tree, for each row and feature, with every core at work


PROBE_TREES = 40


def small_model(
    examples: Examples, seed: int, threads: int = 0, steady: bool = False
) -> tuple[Any, float]:
    """A booster that takes a few steps, and the seconds that it took for each `Probe` cell.

    A `steady` one draws no rows or columns, so its loss varies far less by chance. The other kind
    gives features that stand in for each other their share of the importance.
    """
    usual = usual_settings(examples.label.sum(), len(examples.features))
    fast = {"learning_rate": 0.25, "max_depth": min(6, usual["max_depth"]), "max_bin": FEW_BINS}
    fast |= {"reg_lambda": min(20, usual["reg_lambda"]), "gamma": 0, "colsample_bynode": 1}
    fast["colsample_bytree"] = _within(30 / len(examples.features), 0.25, 0.6)
    if steady:
        fast |= {"max_depth": 5, "subsample": 1, "colsample_bytree": 1}
        fast["reg_lambda"] = usual["reg_lambda"]
    fast["nthread"] = threads = threads or cores()
    train, began = examples.quantized(FEW_BINS), time.monotonic()
    booster = fit(parameters(usual | fast, examples.engine, seed), train, PROBE_TREES)
    seconds = (time.monotonic() - began) * threads / cores()
    return booster, seconds / (PROBE_TREES * examples.features.size)


def probe(
    examples: Examples, fold: Fold, seed: int, threads: int = 0, steady: bool = False
) -> Probe:
    booster, seconds = small_model(examples.rows(fold.train), seed, threads, steady)
    gains = booster.get_score(importance_type="total_gain")
    gain = np.array([gains.get(f"f{place}", 0.0) for place in range(len(examples.features))])
    valid = examples.rows(fold.valid).features.T
    return Probe(gain, to_host(booster.inplace_predict(valid, predict_type="margin")), seconds)
