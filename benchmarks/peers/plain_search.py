"""The usual Optuna and XGBoost script: month GroupKFold on all rows, with early stopping, median
pruning, and each fold's matrices built once."""

import time
from typing import NamedTuple

import numpy as np
import optuna
import xgboost


class Result(NamedTuple):
    seconds: float  # so far
    auc: float  # the mean of the folds
    params: dict
    trees: int


def refit(result, features, label):
    return xgboost.train(result.params, xgboost.QuantileDMatrix(features, label), result.trees)


def search(features, label, folds, device, seconds):
    """Returns a `Result` for each complete trial, the number of trials, and the seconds taken."""
    began, matrices, results = time.perf_counter(), [], []
    for train, valid in folds:
        fitted = xgboost.QuantileDMatrix(features[train], label[train])
        matrices.append(
            (fitted, xgboost.QuantileDMatrix(features[valid], label[valid], ref=fitted))
        )

    def objective(trial):
        params = {
            "objective": "binary:logistic",
            "eval_metric": "auc",
            "device": device,
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            "max_depth": trial.suggest_int("max_depth", 4, 12),
            "min_child_weight": trial.suggest_float("min_child_weight", 1, 100, log=True),
            "subsample": trial.suggest_float("subsample", 0.5, 1),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.3, 1),
            "reg_lambda": trial.suggest_float("reg_lambda", 0.1, 100, log=True),
        }
        scores, trees = [], []
        for step, (train, valid) in enumerate(matrices):
            booster = xgboost.train(
                params,
                train,
                2000,
                evals=[(valid, "valid")],
                early_stopping_rounds=50,
                verbose_eval=0,
            )
            scores.append(booster.best_score)
            trees.append(booster.best_iteration + 1)
            trial.report(np.mean(scores), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        seconds, auc = time.perf_counter() - began, float(np.mean(scores))
        results.append(Result(seconds, auc, params, round(np.mean(trees))))
        return auc

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, timeout=seconds)
    return results, len(study.trials), time.perf_counter() - began
