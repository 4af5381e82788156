"""From a table to the features that a model will use: clean, discover, build, select."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpufraud.config import Config
from gpufraud.data.load import TrainingData
from gpufraud.data.table import Table
from gpufraud.engine import Array
from gpufraud.errors import InputError
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer, with_reports
from gpufraud.features.history.log import EventLog
from gpufraud.features.plan import Plan, unique
from gpufraud.progress import Progress
from gpufraud.training.boosting import Examples, probe
from gpufraud.training.budget import Budget
from gpufraud.training.cleaning import Screen, unimportant
from gpufraud.training.entities import discover_entities
from gpufraud.training.folds import forward_fold, has_both_classes
from gpufraud.training.periods import HOLDOUT_SHARE, Periods, split_periods

DISCOVERY_SHARE = 0.2  # of the budget


@dataclass(frozen=True)
class Prepared:
    table: Table
    periods: Periods
    featurizer: Featurizer
    log: EventLog
    rows: np.ndarray  # those that training needs: the sample, the holdout and the last few
    features: Array  # of `rows`
    entities: dict[str, tuple[str, ...]]
    dropped: dict[str, str]
    skipped: dict[str, str]
    seconds_per_cell: float = 0.0

    def examples(self, rows: np.ndarray) -> Examples:
        periods, engine = self.periods, self.table.engine
        features = self.features.take(engine.xp.asarray(np.searchsorted(self.rows, rows)), axis=1)
        return Examples(
            features, periods.label[rows], periods.weight(rows), periods.time[rows], engine
        )

    def only(self, places: list[int], dropped: dict[str, str]) -> "Prepared":
        return replace(
            self,
            featurizer=self.featurizer.with_features([self.featurizer.features[p] for p in places]),
            features=self.features[self.table.engine.xp.asarray(places, dtype="int64")],
            dropped=self.dropped | dropped,
        )

    def plus(self, features: Sequence[Feature], plan: Plan) -> "Prepared":
        """With these features built too."""
        table, old, xp = self.table, self.featurizer, self.table.engine.xp
        taken = {*old.names, *self.dropped}
        new = [feature for feature in unique(features) if feature.name not in taken]
        both = replace(old, features=(*old.features, *new), derived=plan.derived)
        both = both.fitted(table, self.periods.holdout_start)
        added, rows = both.with_features(new), xp.asarray(self.rows)
        log = with_reports(both.log(table), table)
        matrix = added.matrix(
            added.inputs(table, rows), len(rows), both.history(log, table.engine), rows
        )
        return replace(
            self, featurizer=both, log=log, features=xp.concatenate([self.features, matrix])
        )


def prepare(data: TrainingData, hash_key: str, budget: Budget, progress: Progress) -> Prepared:
    table, config = data.table, data.config
    plan, prepared = _with_entities(data, hash_key, budget, progress)
    progress.stage("Building features")
    prepared = prepared.plus(
        _keyed_features(plan, prepared.entities, table, config, progress), plan
    )
    _note_skipped(plan, progress)
    progress.stage("Selecting features")
    screen = _screen(prepared, config)
    screen.drop_useless()
    if not screen.kept:
        raise InputError("no column is left to learn from: each is constant, empty or a leak")
    return _by_importance(prepared.only(screen.kept, screen.dropped), config)


def every_feature(
    data: TrainingData, hash_key: str, budget: Budget, progress: Progress
) -> Featurizer:
    """The features before selection. Data too small to train on still has them."""
    table, config = data.table, data.config
    plan = Plan(config, table)
    entities, columns = plan.entities, plan.column_features()
    learnt_from = max(1, int(len(table) * (1 - HOLDOUT_SHARE)))
    try:
        plan, prepared = _with_entities(data, hash_key, budget, progress)
    except InputError as error:
        progress.note(f"No search for leaks or entities was made, since {error}.")
    else:
        entities, columns = prepared.entities, list(prepared.featurizer.features)
        learnt_from = prepared.periods.holdout_start
    features = unique(columns + _keyed_features(plan, entities, table, config, progress))
    _note_skipped(plan, progress)
    return Featurizer(tuple(features), plan.derived, hash_key, config.delay).fitted(
        table, learnt_from
    )


def _with_entities(
    data: TrainingData, hash_key: str, budget: Budget, progress: Progress
) -> tuple[Plan, Prepared]:
    """The plain columns without false signals, and the given and discovered entities."""
    table, config = data.table, data.config
    plan = Plan(config, table)
    featurizer = Featurizer((), plan.derived, hash_key, config.delay)
    log = with_reports(featurizer.log(table), table)
    periods = split_periods(table, log, config, progress)
    needed = np.zeros(len(table), bool)
    needed[periods.sample] = needed[periods.holdout] = needed[-len(data.last_rows) :] = True
    rows = np.flatnonzero(needed)
    nothing = table.engine.xp.empty((0, len(rows)), dtype="float32")
    prepared = Prepared(
        table, periods, featurizer, log, rows, nothing, plan.entities, {}, plan.skipped
    )
    prepared = prepared.plus(plan.column_features(), plan)

    progress.stage("Cleaning")
    screen = _screen(prepared, config)
    screen.drop_false_signals()
    barred = {f.columns[0] for f in prepared.featurizer.features if f.name in screen.dropped}
    for name, reason in screen.dropped.items():
        progress.note(f"Left out {name}, {reason}. To use it, list it under `keep`.")
    prepared = prepared.only(screen.kept, screen.dropped)

    wanted = config.discovery.enabled
    if not screen.kept or not (not plan.entities if wanted is None else wanted):
        return plan, prepared
    progress.stage("Looking for entities")
    found = discover_entities(
        *(table, log, periods, plan, prepared.featurizer, prepared.examples(periods.development)),
        *(barred, config, budget.after_share(DISCOVERY_SHARE)),
    )
    entities = {"+".join(entity.key): entity.key for entity in found}
    gains = ", ".join(f"{name} ({f.gain:.1%})" for name, f in zip(entities, found, strict=True))
    progress.note(
        f"Entities found, with the share of the loss that each one's history removes: {gains}."
        if found
        else "Found no column or combination whose history helps; name one with --entity."
    )
    return plan, replace(prepared, entities=prepared.entities | entities)


def _keyed_features(
    plan: Plan,
    entities: dict[str, tuple[str, ...]],
    table: Table,
    config: Config,
    progress: Progress,
) -> list[Feature]:
    features = plan.fitted_features() + plan.history_features(entities)
    of_labels = [feature for feature in features if feature.kind == "label"]
    if of_labels and table.span < 2 * config.delay:
        progress.note(
            f"The data spans less than two label delays ({config.label_delay} each), so fraud "
            "history is left out."
        )
        return [feature for feature in features if feature.kind != "label"]
    return features


def _note_skipped(plan: Plan, progress: Progress) -> None:
    if plan.skipped:
        absent = sorted({reason.removeprefix("no column ") for reason in plan.skipped.values()})
        absent = [name for name in absent if name not in plan.skipped]
        progress.note(
            f"Skipped {len(plan.skipped)} features and keys whose columns are absent: "
            f"{', '.join(absent)}."
        )


def _screen(prepared: Prepared, config: Config) -> Screen:
    features = prepared.featurizer.features
    protected = [f.name for f in features if not f.uses_history and f.columns[0] in config.keep]
    examples = prepared.examples(prepared.periods.development)
    return Screen(features, examples, config.cleaning, protected, config.search.seed)


def _by_importance(prepared: Prepared, config: Config) -> Prepared:
    examples = prepared.examples(prepared.periods.development)
    fold = forward_fold(examples.time, share=0.1)
    if not has_both_classes(fold, examples.label):
        return prepared
    model, names = probe(examples, fold, config.search.seed), prepared.featurizer.names
    share = config.cleaning.importance_kept
    drops = (
        {p: why for p, why in unimportant(model.gain, share) if names[p] not in config.keep}
        if share
        else {}
    )
    kept = [place for place in range(len(names)) if place not in drops]
    prepared = prepared.only(kept, {names[place]: why for place, why in drops.items()})
    return replace(prepared, seconds_per_cell=model.seconds_per_cell)
