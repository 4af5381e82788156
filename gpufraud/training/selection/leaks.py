"""Features that would score well in training and mean nothing in the service.

A leak is known by how it behaves on the rows before the holdout, never by its name. What is left
out here is left out of keys, ratios, derived features and history too.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from gpufraud.config import Config
from gpufraud.data.infer.ages import is_age
from gpufraud.data.infer.names import as_setting
from gpufraud.data.rows.ties import ORDER_TELLS
from gpufraud.data.table import AnyTable
from gpufraud.durations import DAY
from gpufraud.engine import Array, to_host
from gpufraud.errors import InputError
from gpufraud.features.feature import Feature
from gpufraud.model.money import money_columns
from gpufraud.progress import Progress
from gpufraud.training.boosting import Examples
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.selection.column_statistics import ColumnStatistics
from gpufraud.training.selection.marks import (
    Classes,
    departures_from_amount,
    line_numbers,
    steps_on_frauds,
    values_of_frauds,
)
from gpufraud.training.selection.snapshots import key_names, snapshots

DISGUISE = "the label in disguise"
FEWEST_FRAUDS = 10
# The least share of frauds that a mark must be on, and how many times rarer it must be on other
# rows. Nobody fills a field in for most frauds before they are known; a flag can be honest.
BEING_FILLED = 0.4, 25
BEING_UNUSUAL = 0.7, 150
BEING_ONE_VALUE = 0.8, 150
DATED_LATER = 5, 5  # the fewest frauds, and how many times rarer on other rows


def without_leaks(feature_table: FeatureTable, config: Config, progress: Progress) -> FeatureTable:
    """Leave out leaks, all that is built on them, and copies of the time. `keep` overrules."""
    featurizer, table, rules = feature_table.featurizer, feature_table.table, config.cleaning
    if not featurizer.features:
        return feature_table
    columns = ColumnStatistics(feature_table.development())
    names = [feature.columns[0] for feature in featurizer.features]
    leaks, counters = _leaks_among(table.schema.left_out), {}
    if rules.leak_auc:
        if table.schema.clock.calendar:
            _check_times_of_day(columns.sample, feature_table.periods.time, config)
        leaks |= {names[at]: why for at, why in labels_in_disguise(columns, rules.leak_auc)}
        ages = [at for at, name in enumerate(names) if is_age(name, config.derived.get(name, ""))]
        leaks |= {names[at]: why for at, why in _dated_later(columns.sample, ages)}
        keys = {part for key in feature_table.entities.values() for part in key}
        keys.update(part for side in table.schema.sides for part in side.key)
        raw = [name for name in names if name in table.schema.columns and name not in leaks]
        leaks |= dict(_marked_by_frauds(feature_table, keys, raw))
        for name, key in snapshots(table, feature_table.periods, keys, raw):
            leaks[name] = f"{DISGUISE}: constant for each {key}, it knows that key's later frauds"
    if rules.time_correlation:
        counters = {names[at]: why for at, why in copies_of_time(columns, rules.time_correlation)}
    # The amount is known when the payment is made, however well it tells fraud.
    money = money_columns(table, featurizer)
    leaks = {n: why for n, why in leaks.items() if not featurizer.sources([n]) <= money}
    found = {name: why for name, why in (counters | leaks).items() if name not in config.keep}
    for name, reason in found.items():
        progress.note(f"Left out {name}, {reason}. To use it, list it under `keep`.")
    # Each reason is kept under the column's name, whatever feature described the column.
    dropped = feature_table.dropped | found
    own = {feature.name: "" for feature in featurizer.features if feature.columns[0] in found}
    feature_table = replace(feature_table.without(own), dropped=dropped)
    entities = {n: k for n, k in feature_table.entities.items() if not _leak_in(feature_table, k)}
    built_on = built_on_leaks(feature_table, feature_table.featurizer.features)
    return replace(feature_table.without(built_on), entities=entities)


def leaks_of_all_rows(blank: FeatureTable, config: Config) -> dict[str, str]:
    """By column, why it is a leak."""
    plain = blank.plus(blank.plan.column_features())
    return _leaks_among(without_leaks(plain, config, Progress()).dropped)


def with_known_leaks(table: AnyTable, leaks: Mapping[str, str]) -> AnyTable:
    """A table whose leaks are left out even where its rows are too few to show them."""
    return replace(table, schema=replace(table.schema, left_out={**table.schema.left_out, **leaks}))


def _leaks_among(reasons: Mapping[str, str]) -> dict[str, str]:
    return {name: why for name, why in reasons.items() if why.startswith(DISGUISE)}


def barred_columns(feature_table: FeatureTable) -> set[str]:
    """The columns that no key may be made of: those left out, and the parts of a derived amount."""
    table = feature_table.table
    money = money_columns(table, feature_table.featurizer) - {table.schema.given_amount}
    currency = table.schema.currencies.column if table.schema.currencies else None
    return {*feature_table.dropped, *table.schema.left_out, *(money - {currency})}


def built_on_leaks(feature_table: FeatureTable, features: Iterable[Feature]) -> dict[str, str]:
    """By name, those of these features that would bring a leak back, and why they go."""
    found = {feature.name: _leak_in(feature_table, feature.columns) for feature in features}
    return {name: f"built on {leak}, which is a leak" for name, leak in found.items() if leak}


def _leak_in(feature_table: FeatureTable, names: Iterable[str]) -> str | None:
    """A leak among these columns, or behind the derived ones."""
    for name in names:
        if feature_table.dropped.get(name, "").startswith(DISGUISE):
            return name
        expression = feature_table.featurizer.expressions.get(name)
        if expression and (leak := _leak_in(feature_table, sorted(expression.inputs))):
            return leak
    return None


def labels_in_disguise(columns: ColumnStatistics, limit: float) -> Iterator[tuple[int, str]]:
    """The place of each feature that gives the label away, and how it does."""
    label = columns.sample.label
    frauds, legitimate = int(label.sum()), int((label == 0).sum())
    if frauds < FEWEST_FRAUDS:
        return
    classes = Classes(frauds, legitimate)

    def how(verb: str, marked: int, others: int) -> str:
        return f"{DISGUISE}: {verb} {classes.shares(marked, others)}"

    # Rows alternate within their class, so that each half has frauds.
    half = (np.where(label == 1, np.cumsum(label), np.cumsum(1 - label)) - 1) % 2
    rows = zip(columns.lone_aucs(label, half), _marked_rows(columns).tolist(), strict=True)
    for place, (auc, (marked, others, filled, others_filled, *alike)) in enumerate(rows):
        blank, others_blank = frauds - filled, legitimate - others_filled
        if auc - np.sqrt(auc * (1 - auc) / frauds) >= limit:
            yield place, f"{DISGUISE}: AUC {auc:.3f} on its own"
        elif classes.tells(filled, others_filled, *BEING_FILLED):
            yield place, how("filled in", filled, others_filled)
        elif classes.tells(blank, others_blank, *BEING_FILLED):
            yield place, how("blank", blank, others_blank)
        elif _is_set_on_frauds(classes, marked, others):
            yield place, how("set", marked, others)
        elif classes.tells(alike[0], alike[1], *BEING_ONE_VALUE):
            yield place, how("one value", *alike)


def _is_set_on_frauds(classes: Classes, marked: int, others: int) -> bool:
    return classes.only_on_frauds(marked, others) or classes.tells(marked, others, *BEING_UNUSUAL)


def _on_frauds(mark: np.ndarray, fraud: np.ndarray) -> str | None:
    """Where the mark gives the label away, its shares."""
    classes = Classes(int(fraud.sum()), int((~fraud).sum()))
    counts = int(mark[fraud].sum()), int(mark[~fraud].sum())
    is_leak = classes.frauds >= FEWEST_FRAUDS and _is_set_on_frauds(classes, *counts)
    return classes.shares(*counts) if is_leak else None


def _marked_by_frauds(
    feature_table: FeatureTable, keys: set[str], names: list[str]
) -> Iterator[tuple[str, str]]:
    """Those of these columns that leak by some values, beside the amount, or by their steps."""
    table, rows = feature_table.table, feature_table.periods.development
    fraud = feature_table.periods.label[rows] == 1
    tests = {
        "values of its own": values_of_frauds,
        "out of step with the amount": departures_from_amount,
    }
    for verb, marks in tests.items():
        for name, mark in marks(table, rows, fraud, names):
            if shares := _on_frauds(mark, fraud):
                yield name, f"{DISGUISE}: {verb} {shares}"
    label = feature_table.periods.label[: feature_table.periods.holdout_start]
    for name, how, mark, is_fraud in steps_on_frauds(table, label, key_names(table, keys), names):
        if shares := _on_frauds(mark, is_fraud):
            yield name, f"{DISGUISE}: {how} {shares}"
    if ORDER_TELLS in table.remarks:
        for name in line_numbers(table, rows, names):
            yield name, f"{DISGUISE}: it numbers the file's lines, whose order tells the label"


def _check_times_of_day(sample: Examples, times: np.ndarray, config: Config) -> None:
    """Frauds that were copied in from a system with dates only stand out by their time, which
    every history feature reads, so no column can be left out to mend it."""
    shares = _on_frauds(sample.time % DAY == 0, sample.label == 1)
    # Rows at even steps have lost no time of day.
    if shares and np.ptp(np.diff(times)) and not set(config.time).intersection(config.keep):
        raise InputError(
            f"the time is exactly midnight {shares}, which gives the label away; restore those "
            f"times of day, or give dates only on all rows. If such payments do arrive at "
            f"midnight, use {as_setting('keep', [*config.keep, config.time[0]])}"
        )


def _dated_later(sample: Examples, ages: Iterable[int]) -> Iterator[tuple[int, str]]:
    """Those of these ages whose date was overwritten after frauds, as a card's reissue is. Frauds
    are rare, so such a date is still an earlier one on nearly all rows."""
    fraud, (fewest, times) = sample.label == 1, DATED_LATER
    for place in ages:
        is_later = to_host(sample.features[place] < -1)
        share = is_later[fraud].mean()
        if is_later[fraud].sum() >= fewest and share >= times * is_later[~fraud].mean():
            yield place, f"{DISGUISE}: its date is after the transaction on {share:.0%} of frauds"


def _marked_rows(columns: ColumnStatistics) -> np.ndarray:
    """How many frauds and how many other rows: differ from the usual value, are filled in, and
    have the value that is usual for frauds."""
    sample, xp = columns.sample, columns.sample.engine.xp
    fraud, classes = (
        xp.asarray(sample.label == 1),
        (np.flatnonzero(sample.label == n) for n in (0, 1)),
    )
    few = [xp.asarray(rows[:: len(rows) // 15 + 1]) for rows in classes]

    def count(block: Array) -> Array:
        values = columns.filled(block)
        # Where nearly all rows share a value, it is the median of any few.
        usual, of_frauds = (
            xp.sort(values.take(some, axis=1), axis=1)[:, len(some) // 2, None] for some in few
        )
        marks = values != usual, ~xp.isnan(block), values == of_frauds
        counts = [(mark & rows).sum(axis=1) for mark in marks for rows in (fraud, ~fraud)]
        return xp.stack(counts, axis=1)

    return columns.each(count, sample.features)


def copies_of_time(columns: ColumnStatistics, limit: float) -> Iterator[tuple[int, str]]:
    """The place of each feature whose bins tell a row's position in time."""
    rows = len(columns.sample)
    order, everyone = np.arange(rows) / rows - 0.5, np.zeros(rows)
    sums, sizes = columns.totals(everyone, 1, order), np.maximum(columns.totals(everyone, 1), 1)
    explained = (sums**2 / sizes).sum(axis=(1, 2)) / (order**2).sum()
    for place in np.flatnonzero(explained >= limit**2):
        yield int(place), "a row number or a copy of the time"
