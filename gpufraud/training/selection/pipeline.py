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
from gpufraud.training.budget import Budget
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.periods import HOLDOUT_SHARE, split_periods
from gpufraud.training.search.study import Study
from gpufraud.training.selection import importance, leaks
from gpufraud.training.selection.cleaning import Screen
from gpufraud.training.selection.entities import discover_entities, named_entities
from gpufraud.training.selection.stored import StoredSelection

DISCOVERY_SHARE = 0.25  # of the budget
A_KEY = "an entity's key, which only names someone"


def select_features(
    data: TrainingData, hash_key: str, budget: Budget, progress: Progress
) -> FeatureTable:
    return _chosen(without_features(data, hash_key, progress), data, budget, progress)


def select_features_once(
    blank: FeatureTable, data: TrainingData, study: Study, budget: Budget, progress: Progress
) -> FeatureTable:
    """The features that the study holds, or else a new choice, which it keeps."""
    choice, noted = study.choice(), len(progress.notes)
    if not choice or not choice.suits(budget.seconds):
        feature_table = _chosen(blank, data, budget, progress)
        study.add(StoredSelection.of(feature_table, progress.notes[noted:], budget.seconds))
        return feature_table
    for note in ("Reusing the features chosen for this data before.", *choice.notes):
        progress.note(note)
    progress.stage("Building features")
    feature_table = choice.built_on(blank)
    return feature_table.with_bursts() if data.config.search.soften_bursts else feature_table


def _chosen(
    blank: FeatureTable, data: TrainingData, budget: Budget, progress: Progress
) -> FeatureTable:
    config = data.config
    feature_table = with_entities(blank, config, budget, progress)
    progress.stage("Building features")
    features, optional = _keyed_features(data, feature_table.plan, feature_table.entities, progress)
    features += anomaly_features(config.anomaly_score, feature_table.featurizer.features)
    # `plus` builds nothing that is dropped already.
    feature_table = feature_table.without(leaks.built_on_leaks(feature_table, features))
    feature_table = importance.within_reach(feature_table, optional, config, budget.left()).plus(
        features
    )
    if config.search.soften_bursts:
        feature_table = feature_table.with_bursts()
    progress.stage("Selecting features")
    feature_table = feature_table.without(_screen(feature_table, config).useless())
    if not feature_table.features:
        raise InputError("no column is left to learn from: each is constant, empty or a leak")
    return importance.important(importance.helpful_groups(feature_table, optional, config), config)


def every_feature(
    data: TrainingData, hash_key: str, budget: Budget, progress: Progress
) -> Featurizer:
    """The features before selection. Data too small to train on still has them."""
    plan = Plan(data.config, data.table)
    entities, columns = plan.entities, plan.column_features()
    learnt_from = max(1, int(len(data.table) * (1 - HOLDOUT_SHARE)))
    feature_table = None
    try:
        blank = without_features(data, hash_key, progress)
        feature_table = with_entities(blank, data.config, budget, progress)
    except InputError as error:
        progress.note(f"No search for leaks or entities was made, since {error}.")
    else:
        plan, entities = feature_table.plan, feature_table.entities
        columns, learnt_from = (
            list(feature_table.featurizer.features),
            feature_table.periods.holdout_start,
        )
    columns += anomaly_features(data.config.anomaly_score, columns)
    features = unique(columns + _keyed_features(data, plan, entities, progress)[0])
    leaky = leaks.built_on_leaks(feature_table, features) if feature_table else {}
    features = [feature for feature in features if feature.name not in leaky]
    featurizer = Featurizer(tuple(features), plan.derived, hash_key, data.config.delay)
    return featurizer.fitted(data.table, learnt_from)


def without_features(data: TrainingData, hash_key: str, progress: Progress) -> FeatureTable:
    table, config = data.table, data.config
    plan = Plan(config, table)
    featurizer = Featurizer((), plan.derived, hash_key, config.delay)
    log = with_reports(featurizer.log(table), table)
    periods = split_periods(table, log, config, progress)
    needed = np.zeros(len(table), bool)
    needed[np.concatenate(periods.in_memory)] = needed[-len(data.last_rows) :] = True
    rows = np.flatnonzero(needed)
    return FeatureTable(table, periods, plan, featurizer, log, rows, [], plan.entities)


def with_entities(
    blank: FeatureTable, config: Config, budget: Budget, progress: Progress
) -> FeatureTable:
    """The plain columns without false signals, and the given and discovered entities."""
    feature_table = blank.plus(blank.plan.column_features())
    progress.stage("Cleaning")
    feature_table = leaks.without_leaks(feature_table, config, progress)
    barred = leaks.barred_columns(feature_table)

    wanted = config.discovery.enabled
    if not feature_table.features or not (not config.entities if wanted is None else wanted):
        return feature_table
    progress.stage("Looking for entities")
    named = {} if config.entities else named_entities(feature_table, barred)
    if named:
        progress.note(f"Entities, by their names: {', '.join(named)}.")
    feature_table = replace(feature_table, entities=feature_table.entities | named)
    deadline = budget.after_share(DISCOVERY_SHARE)
    found, gain = discover_entities(feature_table, barred, config, deadline)
    feature_table = replace(feature_table, hurried=time.monotonic() > deadline)
    entities = {"+".join(entity.key): entity.key for entity in found}
    gains = ", ".join(f"{name} ({f.gain:.1%})" for name, f in zip(entities, found, strict=True))
    if found:
        progress.note(
            f"Entities found, with the share of the loss that each one's history removes: {gains}."
        )
    elif not feature_table.entities:
        progress.note("Found no column or combination whose history helps; name one with --entity.")
    feature_table = replace(feature_table, entities=feature_table.entities | entities)
    if config.discovery.max_ratios:
        feature_table = importance.with_ratios(feature_table, gain, config)
    keys = set(named).difference(config.keep, config.categories)
    own = [f.name for f in feature_table.featurizer.features if keys.intersection(f.columns)]
    return feature_table.without(dict.fromkeys(own, A_KEY))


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


def _screen(feature_table: FeatureTable, config: Config) -> Screen:
    features = feature_table.featurizer.features
    protected = [f.name for f in features if not f.uses_history and f.columns[0] in config.keep]
    return Screen(
        features, feature_table.development(), config.cleaning, protected, config.search.seed
    )
