"""From loaded data to a trained `Bundle`. Imports neither BentoML nor Dask."""

import hashlib
import json
import math
import platform
import time
from contextlib import closing
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from gpufraud import __version__
from gpufraud.config import Config
from gpufraud.data.infer.clear_columns import clear_columns
from gpufraud.data.load import TrainingData
from gpufraud.engine import to_host
from gpufraud.errors import InputError
from gpufraud.evaluation.metrics import without_nan
from gpufraud.evaluation.thresholds import check_costs
from gpufraud.model.bundle import Bundle
from gpufraud.model.card import Card, CrossValidation
from gpufraud.model.drift import distributions
from gpufraud.model.money import amounts, money_columns
from gpufraud.progress import Progress
from gpufraud.training import boosting
from gpufraud.training.backend import IN_PROCESS, Backend
from gpufraud.training.budget import Budget
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.final import FinalFits
from gpufraud.training.fingerprint import fingerprint_of
from gpufraud.training.holdout import measure_holdout
from gpufraud.training.search.folds import make_folds
from gpufraud.training.search.study import Study
from gpufraud.training.search.trials import Trial, Validator
from gpufraud.training.search.tuner import best_trial, has_stalled, run_search
from gpufraud.training.selection.pipeline import select_features_once, without_features

FINAL_SHARE = 0.75  # the most of the time left that averaging may take from the trials
BRIEF_SECONDS = 2


@dataclass(frozen=True)
class Trained:
    bundle: Bundle
    # Training's own features and margins for `TrainingData.last_rows`, for the parity check.
    last_features: np.ndarray
    last_margins: np.ndarray
    holdout: boosting.Examples  # for the report
    holdout_places: np.ndarray  # of those examples in the bundle's holdout


def train(
    data: TrainingData,
    hash_key: str,
    budget: Budget,
    progress: Progress,
    studies: Path | None,
    backend: Backend = IN_PROCESS,
) -> Trained:
    table, config, engine = data.table, data.config, data.table.engine
    _check_settings(data)
    fingerprint = fingerprint_of(table)
    blank = without_features(data, hash_key, progress)
    check_costs(config, amounts(table, blank.featurizer))
    problem = _problem(fingerprint, blank, config)
    feature_table = select_features_once(blank, data, Study(studies, problem), budget, progress)
    engine.release()
    finals = backend.final_fits(feature_table, config)
    # Measuring the holdout, the parity check and saving all grow with the data.
    closing_seconds = 1.0 + 2e-7 * len(table) * (2 + len(feature_table.entities))

    progress.stage("Searching")
    study = Study(studies, _digest([problem, feature_table.featurizer.names]))
    scheme, trials, best = _search(
        feature_table, config, finals, budget, closing_seconds, study, progress, backend
    )
    recipe = finals.recipe(best, budget.left() - closing_seconds)

    progress.stage("Fitting for the holdout and on all rows")
    holdout_trees, trees = finals.fit_both(recipe, budget.deadline - closing_seconds)
    progress.stage("Measuring on the holdout")
    periods = feature_table.periods
    held_out = measure_holdout(feature_table, config, finals.holdout_margins(holdout_trees))
    policy = held_out.policy

    if budget.seconds < math.inf and budget.left() - closing_seconds > budget.seconds / 5:
        progress.note(
            f"The run ends after about {budget.spent() + closing_seconds:.0f}s of its "
            f"{budget.seconds:.0f}s, since more search or more models would gain nothing."
        )

    labelled = ~np.isnan(periods.label)
    card = Card(
        device=finals.device,
        rows=int(labelled.sum()),
        frauds=int(periods.label[labelled].sum()),
        duplicates=len(table.row_of_input) - len(table),
        columns=len(table.schema.columns),
        period=[table.schema.clock.describe(int(end)) for end in periods.time[[0, -1]]],
        trained_until=int(periods.time[periods.trainable[-1]]),
        features=len(feature_table.features),
        feature_names=feature_table.featurizer.names,
        entities=[list(key) for key in feature_table.entities.values()],
        dropped={**table.schema.left_out, **feature_table.dropped},
        skipped=feature_table.plan.skipped,
        clear_columns=clear_columns(table, config),
        trials=len(trials),
        cv=CrossValidation(scheme=scheme, objective=config.search.objective, **_mean_figures(best)),
        holdout=held_out.figures,
        policy=asdict(policy),
        xgboost={**recipe.settings, "trees": recipe.trees},
        averaged_models=len(trees) // recipe.trees,
        legit_share=periods.legit_share,
        feature_search=feature_table.found,
        search=without_nan([asdict(trial) for trial in trials]),
        notes=progress.notes,
        fingerprint=fingerprint,
        config=config.model_dump(mode="json"),
        libraries=_library_versions(),
    )
    featurizer = feature_table.featurizer
    log = feature_table.log.keeping(*featurizer.logged).moved(to_host)
    schema = table.schema.restricted(featurizer.raw_columns | money_columns(table, featurizer))
    holdout = feature_table.examples(periods.holdout[periods.shown])
    last = feature_table.examples(feature_table.rows[-len(data.last_rows) :]).features
    bundle = Bundle(
        schema,
        featurizer,
        log,
        trees,
        policy,
        held_out.arrays,
        card,
        distributions(holdout.features),
    )
    return Trained(bundle, to_host(last), trees.margins(last, engine), holdout, periods.shown)


def _check_settings(data: TrainingData) -> None:
    config = data.config
    if config.search.objective == "card_precision" and not config.entities:
        raise InputError("the objective card_precision needs the card; name it first with --entity")
    params = boosting.parameters(config.search.xgboost, data.table.engine, config.search.seed)
    if config.search.xgboost:
        try:
            xgboost.train({**params, "device": "cpu"}, xgboost.DMatrix(np.eye(2), [0, 1]), 1)
        except xgboost.core.XGBoostError as error:
            raise InputError(f"search.xgboost: {str(error).splitlines()[0]}") from None


def _search(
    feature_table: FeatureTable,
    config: Config,
    finals: FinalFits,
    budget: Budget,
    closing_seconds: float,
    study: Study,
    progress: Progress,
    backend: Backend,
) -> tuple[str, list[Trial], Trial | None]:
    """The validation scheme, the trials, and the best one with the trees that it should get."""
    search, table, rows = config.search, feature_table.table, feature_table.periods.development
    examples = feature_table.examples(rows)
    scheme, folds = make_folds(
        examples.time, examples.label, table.schema.clock.calendar, config.delay, search
    )
    if scheme != search.validation:
        progress.note(f"The data is too short for {search.validation}; trials use {scheme}.")
    cards = None
    if search.objective == "card_precision":
        inputs = feature_table.featurizer.inputs(table, table.engine.xp.asarray(rows))
        cards = to_host(inputs.key(next(iter(feature_table.entities.values()))))
    validator = Validator(examples, folds, search, config.decision.false_positive_rate, cards)
    most_for_finals = FINAL_SHARE * (budget.left() - closing_seconds)
    is_deep = examples.label.sum() >= boosting.FRAUDS_FOR_DEEP_TREES

    def deadline(trial: Trial | None) -> float:
        if budget.seconds == math.inf:
            return math.inf
        fullest = finals.seconds(trial, math.inf) + finals.resampling_seconds()
        wanted, ends = min(fullest, most_for_finals), budget.deadline - closing_seconds
        if not trial and not is_deep:  # the first gets longer: it gives the trees, and their speed
            return ends - max(finals.seconds(None), 0.8 * wanted)
        ends -= max(finals.seconds(trial), wanted)
        # A long first trial that cannot finish would only cost the averaged models their time.
        needed = 0 if trial else finals.trial_seconds(sum(len(fold.train) for fold in folds))
        return ends if needed < max(ends - time.monotonic(), BRIEF_SECONDS) else -math.inf

    usual = boosting.usual_settings(examples.label.sum(), len(examples.features))
    with closing(backend.workers(validator, config, progress)) as workers:
        trials = run_search(workers, search, usual, study, deadline, progress)
    if not any(trial.state == "complete" for trial in trials):
        progress.note("The budget left no time for a full trial, so known good settings are used.")
    elif not search.trials and has_stalled(trials, workers.count):
        progress.note(f"Trials stopped at {len(trials)}, since other settings gained nothing.")
    best = best_trial(trials)
    if best:
        first = [trials[0]] if trials[0] is not best and trials[0].state == "complete" else []
        led, best = best.settings, validator.most_lasting([best, *first], config.delay)
        if best.settings != led:
            progress.note(
                "The best trial's lead did not last a label delay, so the first trial's settings "
                "are used."
            )
    return scheme, trials, best


def _mean_figures(trial: Trial | None) -> dict[str, Any]:
    names = ("roc_auc", "average_precision", "recall_at_1pct_fpr")
    folds = trial.figures if trial else []
    means = {name: float(np.mean([f[name] for f in folds])) if folds else None for name in names}
    return {"folds": len(folds), **means}


def _problem(fingerprint: str, blank: FeatureTable, config: Config) -> str:
    """Names what the choice of features depends on. Work on the same problem can be reused."""
    effort = {"budget", "trials", "parallel", "scheduler", "max_models"}
    settings = config.model_dump(mode="json", exclude={"search": effort, "costs": True})
    settings["quick"] = config.search.is_quick
    rows, verdicts = blank.periods.development, map(to_host, vars(blank.log.verdicts).values())
    versions = [__version__, xgboost.__version__, blank.table.engine.device]
    named = [fingerprint, settings, blank.featurizer.hash_key, blank.periods.holdout_start]
    return _digest([named, versions], rows, blank.periods.label[rows], *verdicts)


def _digest(values: Any, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps(values).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "gpufraud": __version__}
    return versions | {name: metadata.version(name) for name in _LIBRARIES}


_LIBRARIES = ("xgboost", "optuna", "numpy", "pandas", "pyarrow")
