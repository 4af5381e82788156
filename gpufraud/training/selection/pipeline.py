"""From a table to the features that a model will use: clean, find entities, build, search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpufraud.config import Config
from gpufraud.data.infer.names import is_identifier
from gpufraud.data.load import TrainingData
from gpufraud.engine import to_host
from gpufraud.errors import InputError
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer, with_reports
from gpufraud.features.isolation import anomaly_features
from gpufraud.features.plan import Plan, unique
from gpufraud.progress import Progress
from gpufraud.training.boosting import Examples
from gpufraud.training.budget import Budget
from gpufraud.training.discovery.candidates import LIFETIME
from gpufraud.training.discovery.likeness import LIKENESS, likeness_features
from gpufraud.training.discovery.search import search_features, search_for_export
from gpufraud.training.discovery.space import Space, finds_entities, survey
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.periods import HOLDOUT_SHARE, split_periods
from gpufraud.training.search.study import Study
from gpufraud.training.selection import leaks
from gpufraud.training.selection.cleaning import Screen
from gpufraud.training.selection.stored import StoredSelection

A_KEY = "an entity's key, which only names someone"
CLOCK_CORRELATION = 0.85


def select_features(
    data: TrainingData, hash_key: str, budget: Budget, progress: Progress
) -> FeatureTable:
    return _chosen(without_features(data, hash_key, progress), data.config, budget, progress)


def select_features_once(
    blank: FeatureTable, data: TrainingData, study: Study, budget: Budget, progress: Progress
) -> FeatureTable:
    """The features that the study holds, or else a new choice, which it keeps."""
    choice, noted = study.choice(), len(progress.notes)
    if not choice or not choice.suits(budget.seconds):
        feature_table = _chosen(blank, data.config, budget, progress)
        study.add(StoredSelection.of(feature_table, progress.notes[noted:], budget.seconds))
        return feature_table
    for note in ("Reusing the features chosen for this data before.", *choice.notes):
        progress.note(note)
    progress.stage("Building features")
    feature_table = choice.built_on(blank)
    return feature_table.with_bursts() if data.config.search.soften_bursts else feature_table


def _chosen(
    blank: FeatureTable, config: Config, budget: Budget, progress: Progress
) -> FeatureTable:
    feature_table, space = _surveyed(blank, config, progress)
    feature_table = _with_standard_set(feature_table, space, config, progress)
    fitted = {
        name: [f for f in group if f.name not in leaks.built_on_leaks(feature_table, [f])]
        for name, group in feature_table.plan.fitted_groups().items()
    }
    _note_skipped(feature_table.plan, progress)
    progress.stage("Searching for features")
    feature_table = search_features(feature_table, space, fitted, config, budget, progress)
    feature_table = feature_table.without_spare_helpers()
    return feature_table.with_bursts() if config.search.soften_bursts else feature_table


def every_feature(
    data: TrainingData, hash_key: str, budget: Budget, progress: Progress
) -> Featurizer:
    """The features before any is dropped as useless. Data too small to train on has them too."""
    table, config, feature_table = data.table, data.config, None
    try:
        feature_table, space = _surveyed(
            without_features(data, hash_key, progress), config, progress
        )
    except InputError as error:
        progress.note(f"No search for leaks or features was made, since {error}.")
        plan, learnt_from = Plan(config, table), max(1, int(len(table) * (1 - HOLDOUT_SHARE)))
        plain = Featurizer(tuple(plan.column_features()), plan.derived, hash_key, config.delay)
        space = survey(
            table, plan, config, plain, learnt_from, table.schema.left_out, plan.entities
        )
        entities = space.entities if space else plan.entities
    else:
        plan, plain, entities = feature_table.plan, feature_table.featurizer, feature_table.entities
        learnt_from = feature_table.periods.holdout_start
    features = [*plain.features, *anomaly_features(config.anomaly_score, plain.features)]
    features += plan.history_features(entities) + plan.fitted_features()
    for family in (*space.standard.values(), *space.wider.values()) if space else ():
        features += family
    if feature_table and space and finds_entities(config):
        built = _with_standard_set(feature_table, space, config, Progress())
        features += search_for_export(built, space, config, budget)
    leaky = leaks.built_on_leaks(feature_table, features) if feature_table else {}
    _note_skipped(plan, progress)
    _note_short_data(plan, features, config, progress)
    features = [f for f in plan.computable(unique(features)) if f.name not in leaky]
    derived = plan.derived_for(name for feature in features for name in feature.columns)
    return Featurizer(tuple(features), derived, hash_key, config.delay).fitted(table, learnt_from)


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


def with_entities(blank: FeatureTable, config: Config, progress: Progress) -> FeatureTable:
    """The plain columns without leaks, and the entities: those given, or else the file's keys."""
    return _surveyed(blank, config, progress)[0]


def _surveyed(
    blank: FeatureTable, config: Config, progress: Progress
) -> tuple[FeatureTable, Space | None]:
    def space_of(plain: FeatureTable) -> Space | None:
        rows, barred = plain.periods.holdout_start, leaks.barred_columns(plain)
        given = plain.entities if config.entities else {}
        return survey(plain.table, plain.plan, config, plain.featurizer, rows, barred, given)

    plain = blank.plus(blank.plan.column_features())
    progress.stage("Cleaning")
    # Some leaks show only beside a key, and a key may itself be a leak, hence the second look.
    space = space_of(plain)
    keyed = replace(plain, entities=space.entities) if space else plain
    feature_table = leaks.without_leaks(keyed, config, progress)
    space = space_of(feature_table) if feature_table.dropped else space
    if not space:
        return feature_table, space

    if config.history is None and (alike := likeness_features(feature_table, space.columns)):
        space = replace(space, standard=space.standard | {LIKENESS: alike})
    entities, raw = space.entities, blank.table.schema.columns
    lone = {key[0] for key in entities.values() if len(key) == 1}
    pairs = [pair for names in space.columns.same_as.items() for pair in (names, names[::-1])]
    same = {name: key for name, key in pairs if key in lone and name not in lone and name in raw}
    if entities and not config.entities:
        merged = "".join(f"; {name} groups the rows as {key} does" for name, key in same.items())
        progress.note(f"Entities, by their recurring values: {', '.join(entities)}{merged}.")
    # As a feature, a key teaches the model who was defrauded before. A short list of names, such
    # as of mail domains, and numbers whose order may tell something, are left to the search.
    keys = {*lone, *same}.difference(config.keep, config.categories)
    own = [
        feature.name
        for feature in feature_table.featurizer.features
        if (name := feature.columns[0]) in keys
        and (feature.stat == "frequency" or name in same or is_identifier(name))
    ]
    return replace(feature_table.without(dict.fromkeys(own, A_KEY)), entities=entities), space


def _with_standard_set(
    feature_table: FeatureTable, space: Space | None, config: Config, progress: Progress
) -> FeatureTable:
    """With the declared history and the standard set built, and useless features dropped."""
    progress.stage("Building features")
    plan = feature_table.plan
    features = plan.history_features(feature_table.entities)
    _note_short_data(plan, features, config, progress)
    features += [f for family in (space.standard if space else {}).values() for f in family]
    features += anomaly_features(config.anomaly_score, feature_table.featurizer.features)
    # `plus` builds nothing that is dropped already.
    feature_table = feature_table.without(leaks.built_on_leaks(feature_table, features))
    feature_table = feature_table.plus(plan.computable(features))

    built = feature_table.featurizer.features
    protected = [f.name for f in built if not f.uses_history and f.columns[0] in config.keep]
    rules, seed = config.cleaning, config.search.seed
    examples = feature_table.development()
    useless = Screen(built, examples, rules, protected, seed).useless()
    useless |= _clocks(built, examples, (space.standard if space else {}).get(LIFETIME, []))
    if len(useless) == len(built):
        raise InputError("no column is left to learn from: each is constant, empty or a leak")
    return feature_table.without(useless)


def _clocks(
    built: Sequence[Feature], examples: Examples, lifetime: list[Feature]
) -> dict[str, str]:
    """Where most keys are there from the start, a key's age or count tells the date. Trees would
    learn the last weeks' fraud rate from it, and apply that to everyone from then on."""
    found = {}
    for place, feature in enumerate(built):
        if feature in lifetime:
            values = to_host(examples.features[place])
            values, time = values[~np.isnan(values)], examples.time[~np.isnan(values)]
            varies = len(values) > 1 and np.ptp(values) and np.ptp(time)
            if varies and np.corrcoef(values, time)[0, 1] > CLOCK_CORRELATION:
                found[feature.name] = "it only grows with the date"
    return found


def _note_skipped(plan: Plan, progress: Progress) -> None:
    if plan.skipped:
        absent = {reason.removeprefix("no column ") for reason in plan.skipped.values()}
        progress.note(
            f"Skipped {len(plan.skipped)} features and keys whose columns are absent: "
            f"{', '.join(sorted(absent.difference(plan.skipped)))}."
        )


def _note_short_data(
    plan: Plan, features: list[Feature], config: Config, progress: Progress
) -> None:
    if len(plan.computable(features)) < len(features):
        progress.note(
            f"The data spans less than two label delays ({config.label_delay} each), so "
            "fraud history is left out."
        )
