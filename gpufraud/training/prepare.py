"""From a table to the features that a model will use: clean, discover, build, select."""

import time
from dataclasses import replace

import numpy as np

from gpufraud.config import Config
from gpufraud.data.load import TrainingData
from gpufraud.errors import InputError
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer, with_reports
from gpufraud.features.isolation import anomaly_features
from gpufraud.features.plan import Plan, unique
from gpufraud.progress import Progress
from gpufraud.training import selection
from gpufraud.training.budget import Budget
from gpufraud.training.choice import Choice
from gpufraud.training.cleaning import Screen
from gpufraud.training.entities import discover_entities, named_entities
from gpufraud.training.periods import HOLDOUT_SHARE, split_periods
from gpufraud.training.prepared import Prepared
from gpufraud.training.study import Study

DISCOVERY_SHARE = 0.25  # of the budget
A_KEY = "an entity's key, which only names someone"


def prepare(data: TrainingData, hash_key: str, budget: Budget, progress: Progress) -> Prepared:
    return _chosen(without_features(data, hash_key, progress), data, budget, progress)


def prepare_once(
    blank: Prepared, data: TrainingData, study: Study, budget: Budget, progress: Progress
) -> Prepared:
    """The features that the study holds, or else a new choice, which it keeps."""
    choice, noted = study.choice(), len(progress.notes)
    if not choice or not choice.suits(budget.seconds):
        prepared = _chosen(blank, data, budget, progress)
        study.add(Choice.of(prepared, progress.notes[noted:], budget.seconds))
        return prepared
    for note in ("Reusing the features chosen for this data before.", *choice.notes):
        progress.note(note)
    progress.stage("Building features")
    prepared = choice.built_on(blank)
    return prepared.with_bursts() if data.config.search.soften_bursts else prepared


def _chosen(blank: Prepared, data: TrainingData, budget: Budget, progress: Progress) -> Prepared:
    config = data.config
    prepared = with_entities(blank, config, budget, progress)
    progress.stage("Building features")
    features, optional = _keyed_features(data, prepared.plan, prepared.entities, progress)
    features += anomaly_features(config.anomaly_score, prepared.featurizer.features)
    prepared = selection.within_reach(prepared, optional, config, budget.left()).plus(features)
    if config.search.soften_bursts:
        prepared = prepared.with_bursts()
    progress.stage("Selecting features")
    prepared = prepared.without(_screen(prepared, config).useless())
    if not prepared.features:
        raise InputError("no column is left to learn from: each is constant, empty or a leak")
    return selection.important(selection.helpful_groups(prepared, optional, config), config)


def every_feature(
    data: TrainingData, hash_key: str, budget: Budget, progress: Progress
) -> Featurizer:
    """The features before selection. Data too small to train on still has them."""
    plan = Plan(data.config, data.table)
    entities, columns = plan.entities, plan.column_features()
    learnt_from = max(1, int(len(data.table) * (1 - HOLDOUT_SHARE)))
    try:
        blank = without_features(data, hash_key, progress)
        prepared = with_entities(blank, data.config, budget, progress)
    except InputError as error:
        progress.note(f"No search for leaks or entities was made, since {error}.")
    else:
        plan, entities = prepared.plan, prepared.entities
        columns, learnt_from = list(prepared.featurizer.features), prepared.periods.holdout_start
    columns += anomaly_features(data.config.anomaly_score, columns)
    features = unique(columns + _keyed_features(data, plan, entities, progress)[0])
    featurizer = Featurizer(tuple(features), plan.derived, hash_key, data.config.delay)
    return featurizer.fitted(data.table, learnt_from)


def without_features(data: TrainingData, hash_key: str, progress: Progress) -> Prepared:
    table, config = data.table, data.config
    plan = Plan(config, table)
    featurizer = Featurizer((), plan.derived, hash_key, config.delay)
    log = with_reports(featurizer.log(table), table)
    periods = split_periods(table, log, config, progress)
    needed = np.zeros(len(table), bool)
    needed[np.concatenate(periods.in_memory)] = needed[-len(data.last_rows) :] = True
    rows = np.flatnonzero(needed)
    return Prepared(table, periods, plan, featurizer, log, rows, [], plan.entities)


def with_entities(blank: Prepared, config: Config, budget: Budget, progress: Progress) -> Prepared:
    """The plain columns without false signals, and the given and discovered entities."""
    prepared = blank.plus(blank.plan.column_features())
    progress.stage("Cleaning")
    reasons = _screen(prepared, config).false_signals()
    barred = {f.columns[0] for f in prepared.featurizer.features if f.name in reasons}
    for name, reason in reasons.items():
        progress.note(f"Left out {name}, {reason}. To use it, list it under `keep`.")
    prepared, barred = prepared.without(reasons), barred.union(blank.table.schema.left_out)

    wanted = config.discovery.enabled
    if not prepared.features or not (not config.entities if wanted is None else wanted):
        return prepared
    progress.stage("Looking for entities")
    named = {} if config.entities else named_entities(prepared, barred)
    if named:
        progress.note(f"Entities, by their names: {', '.join(named)}.")
    prepared = replace(prepared, entities=prepared.entities | named)
    deadline = budget.after_share(DISCOVERY_SHARE)
    found, gain = discover_entities(prepared, barred, config, deadline)
    prepared = replace(prepared, hurried=time.monotonic() > deadline)
    entities = {"+".join(entity.key): entity.key for entity in found}
    gains = ", ".join(f"{name} ({f.gain:.1%})" for name, f in zip(entities, found, strict=True))
    if found:
        progress.note(
            f"Entities found, with the share of the loss that each one's history removes: {gains}."
        )
    elif not prepared.entities:
        progress.note("Found no column or combination whose history helps; name one with --entity.")
    prepared = replace(prepared, entities=prepared.entities | entities)
    if config.discovery.max_ratios:
        prepared = selection.with_ratios(prepared, gain, config)
    keys = set(named).difference(config.keep, config.categories)
    own = [f.name for f in prepared.featurizer.features if keys.intersection(f.columns)]
    return prepared.without(dict.fromkeys(own, A_KEY))


def _keyed_features(
    data: TrainingData, plan: Plan, entities: dict[str, tuple[str, ...]], progress: Progress
) -> tuple[list[Feature], dict[str, list[Feature]]]:
    """The fitted and history features, and the groups of them that must prove their worth."""
    declared = plan.history_features(entities)
    optional = plan.optional_history(entities) | plan.fitted_groups()
    features = declared + [feature for group in optional.values() for feature in group]
    optional = {name: [f for f in group if f not in declared] for name, group in optional.items()}
    if plan.skipped:
        absent = {reason.removeprefix("no column ") for reason in plan.skipped.values()}
        progress.note(
            f"Skipped {len(plan.skipped)} features and keys whose columns are absent: "
            f"{', '.join(sorted(absent.difference(plan.skipped)))}."
        )
    if any(f.kind == "label" for f in features) and data.table.span < 2 * data.config.delay:
        progress.note(
            f"The data spans less than two label delays ({data.config.label_delay} each), so "
            "fraud history is left out."
        )
        features = [feature for feature in features if feature.kind != "label"]
    return features, optional


def _screen(prepared: Prepared, config: Config) -> Screen:
    features = prepared.featurizer.features
    protected = [f.name for f in features if not f.uses_history and f.columns[0] in config.keep]
    return Screen(features, prepared.development(), config.cleaning, protected, config.search.seed)
