"""Time to the best validation score of a plain Optuna and XGBoost script, on the same features.

Both are scored by mean AUC on all rows of the same month folds. Trials see a sample, so our best
one is fitted again, untimed, to be scored on all rows. If it falls short, one of the models that
`tune` would average is fitted on every fold, timed, and then all of them. The trials grow until the
score is reached.
"""

import argparse
import math
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import report, scratch
from peers import plain_search

import gpufraud
from gpufraud.evaluation.metrics import Ranking
from gpufraud.model.trees import averaged
from gpufraud.progress import Progress
from gpufraud.training.boosting import usual_settings
from gpufraud.training.budget import Budget
from gpufraud.training.final import FinalFits, Recipe
from gpufraud.training.search.folds import make_folds
from gpufraud.training.search.study import Study
from gpufraud.training.search.trials import Validator
from gpufraud.training.search.tuner import best_trial, run_search
from gpufraud.training.search.workers import Threads
from gpufraud.training.selection.pipeline import select_features
from gpufraud.training.sources import configure, read_training_data


def ours(feature_table, config, trials, every_row, folds):
    """Yields a name, the seconds taken and the AUC: of the best trial, then of its final recipe."""
    began, search = time.perf_counter(), config.search.model_copy(update={"trials": trials})
    sample = feature_table.development()
    own_folds = make_folds(sample.time, sample.label, False, config.delay, search)[1]
    validator = Validator(sample, own_folds, search, None, None)
    usual = usual_settings(sample.label.sum(), len(sample.features))
    with closing(Threads(validator, search)) as workers:
        tried = run_search(workers, search, usual, Study(None, ""), lambda _: math.inf, Progress())
    searched, best = time.perf_counter() - began, best_trial(tried)
    finals = FinalFits(feature_table, config.updated({"search.trials": trials}))
    periods = feature_table.periods

    def auc(recipe):
        sampler, scores = finals.sampler(recipe), []
        for fold in folds:
            known = periods.labelled(np.intersect1d(fold.train, periods.trainable))
            samples = [sampler.draw(known, number) for number in range(recipe.members)]
            valid, trees = every_row.rows(fold.valid), averaged(finals.fit_each(recipe, samples))
            margins = trees.margins(valid.features, valid.engine)
            scores.append(Ranking.of(valid.label, margins).roc_auc())
        return float(np.mean(scores))

    as_tried = Recipe(best.settings | {"max_bin": validator.max_bin}, round(np.mean(best.trees)))
    yield f"{trials} trials", searched, auc(as_tried)
    recipe = finals.recipe(best, math.inf)
    for members in dict.fromkeys([1, recipe.members]):
        began = time.perf_counter()
        reached = auc(replace(recipe, members=members))
        name = f"{trials} trials and {members} final models"
        yield name, searched + time.perf_counter() - began, reached


def main(data, device, seconds, customers=200_000):
    with scratch() as folder:
        if not data:
            gpufraud.simulate(folder, "ieee-cis", customers=customers)
        options = {"device": device, "objective": "roc_auc"}
        config, _ = configure("ieee-cis", data or folder, options)
        loaded = read_training_data(config, None, "benchmark", Progress())
    feature_table = select_features(loaded, "benchmark", Budget(0, math.inf), Progress())
    rows = np.arange(feature_table.periods.holdout_start)
    matrix = feature_table.featurizer.transform(loaded.table, loaded.table.engine.xp.asarray(rows))
    every_row = replace(feature_table, rows=rows, features=list(matrix), bursts=None).examples(rows)
    folds = make_folds(every_row.time, every_row.label, False, config.delay, config.search)[1]

    pairs = [(fold.train, fold.valid) for fold in folds]
    by_row = every_row.engine.xp.ascontiguousarray(matrix.T)
    results, trials, total = plain_search.search(by_row, every_row.label, pairs, device, seconds)
    reached, best = max(results, key=lambda result: result[1])
    report(
        "plain Optuna + XGBoost", trials=trials, seconds=total, AUC=f"{best:.4f}", best_at=reached
    )
    for count in 1, 3, 8, 20:
        for name, took, auc in ours(feature_table, loaded.config, count, every_row, folds):
            report(f"  gpufraud, {name}", seconds=took, AUC=f"{auc:.4f}", ratio=reached / took)
            if auc >= best or took > reached:
                return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="IEEE-CIS's folder; by default simulated")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=300, help="the script's time")
    parser.add_argument("--customers", type=int, default=200_000, help="of the simulated data")
    main(**vars(parser.parse_args()))
