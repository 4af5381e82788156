"""Time to the best validation score of a plain Optuna and XGBoost script, on the same features.

Both are scored by mean AUC on all rows of the same month folds. Trials see a sample, so our best
one is fitted again, untimed, to be scored on all rows. If it falls short, one of the models that
`tune` would average is fitted on every fold, timed, and then all of them. The trials grow until the
score is reached, or half the script's time has gone.

Month folds reward memorising stolen cards, so each recipe is also fitted, untimed, on the labels
that were known when the holdout began, and scored on the holdout.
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
from gpufraud.engine import to_host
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
    """Yields a name, the seconds taken, the folds' AUC and the holdout's margins: of the best
    trial, then of its final recipe."""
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

    def fitted(recipe, sampler, known):
        samples = [sampler.draw(known, number) for number in range(recipe.members)]
        return averaged(finals.fit_each(recipe, samples))

    def later(recipe):
        trees = fitted(recipe, finals.sampler(recipe), periods.all_known_at_holdout)
        return finals.holdout_margins(trees)

    def auc(recipe):
        sampler, scores = finals.sampler(recipe), []
        for fold in folds:
            known = periods.labelled(np.intersect1d(fold.train, periods.trainable))
            valid, trees = every_row.rows(fold.valid), fitted(recipe, sampler, known)
            margins = trees.margins(valid.features, valid.engine)
            scores.append(Ranking.of(valid.label, margins).roc_auc())
        return float(np.mean(scores))

    as_tried = Recipe(best.settings | {"max_bin": validator.max_bin}, round(np.mean(best.trees)))
    yield f"{trials} trials", searched, auc(as_tried), later(as_tried)
    recipe = finals.recipe(best, math.inf)
    for members in dict.fromkeys([1, recipe.members]):
        began, own = time.perf_counter(), replace(recipe, members=members)
        reached = auc(own)
        name = f"{trials} trials and {members} final models"
        yield name, searched + time.perf_counter() - began, reached, later(own)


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
    best, periods = max(results, key=lambda result: result.auc), feature_table.periods
    known, xp = periods.all_known_at_holdout, every_row.engine.xp
    holdout = feature_table.covering(periods.holdout).examples(periods.holdout)

    def figures(auc, margins):
        ranking = Ranking.of(holdout.label, margins)
        later = {"holdout AUC": ranking.roc_auc(), "holdout AP": ranking.average_precision()}
        return {name: f"{value:.4f}" for name, value in ({"AUC": auc} | later).items()}

    booster = plain_search.refit(best, by_row[xp.asarray(known.rows)], known.label)
    margins = to_host(booster.inplace_predict(xp.ascontiguousarray(holdout.features.T)))
    cost = {"trials": trials, "seconds": total, "best_at": best.seconds}
    report("plain Optuna + XGBoost", **cost, **figures(best.auc, margins))
    for count in 1, 3, 8, 20:
        for name, took, auc, margins in ours(feature_table, loaded.config, count, every_row, folds):
            cost = {"seconds": took, "ratio": best.seconds / took}
            report(f"  gpufraud, {name}", **cost, **figures(auc, margins))
            if auc >= best.auc or took > best.seconds / 2:
                return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="IEEE-CIS's folder; by default simulated")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=300, help="the script's time")
    parser.add_argument("--customers", type=int, default=200_000, help="of the simulated data")
    main(**vars(parser.parse_args()))
