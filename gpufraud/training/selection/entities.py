"""Sets entity discovery up on a table: its candidate columns, its rows and its base model."""

from collections.abc import Collection, Mapping
from itertools import compress

import numpy as np

from gpufraud.config import Config
from gpufraud.data.infer.roles import is_identifier
from gpufraud.durations import DAY
from gpufraud.evaluation.calibration import calibrate
from gpufraud.features.inputs import SECONDS, TableInputs
from gpufraud.training.boosting import probe
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.periods import Periods
from gpufraud.training.search.folds import Fold, has_both_classes
from gpufraud.training.selection import discovery

MOST_ROWS = 2_000_000
MOST_VALIDATION_ROWS = 30_000
MOST_COLUMNS = 50  # by their use to the base model
MOST_CODES = 10  # besides those, by their number of values
SAMPLED_VALUES = 50_000
MOST_NAMED = 3


def named_entities(
    feature_table: FeatureTable, barred: Collection[str]
) -> dict[str, tuple[str, ...]]:
    """Columns such as `card_number`, if their values recur. A few hundred frauds are too few for
    the search to prove their worth, and a name is evidence too."""
    table, rows = feature_table.table, feature_table.periods.holdout_start
    inputs = feature_table.featurizer.inputs(table, slice(max(0, rows - MOST_ROWS), rows))
    names = [name for name in table.schema.columns if is_identifier(name) and name not in barred]
    values = {name: len(table.engine.factorize(inputs.hashes(name))[1]) for name in names}
    names = [n for n in names if discovery.FEWEST_VALUES <= values[n] < min(rows, MOST_ROWS) / 2]
    return {name: (name,) for name in names[:MOST_NAMED]}


def discover_entities(
    feature_table: FeatureTable, barred: Collection[str], config: Config, deadline: float
) -> tuple[list[discovery.Found], np.ndarray]:
    """The entities, and each feature's gain in the base model. A key made with a day count adds
    its date to the plan."""
    table, periods, examples = (
        feature_table.table,
        feature_table.periods,
        feature_table.development(),
    )
    engine, xp = table.engine, table.engine.xp
    first, end = max(0, periods.holdout_start - MOST_ROWS), periods.holdout_start
    fold = _validation(periods, first, config.delay)
    if not has_both_classes(fold, examples.label):
        return [], np.zeros(len(feature_table.features))
    base, label = probe(examples, fold, config.search.seed), examples.label[fold.valid]
    policy = calibrate(base.margins, label)
    margin = xp.asarray(policy.slope * base.margins.astype(np.float64) + policy.intercept)

    featurizer, amount = feature_table.featurizer, table.schema.amount
    inputs = featurizer.inputs(table, slice(first, end))
    gain = {f.columns[0]: value for f, value in zip(featurizer.features, base.gain, strict=True)}
    columns, counts = _candidates(feature_table, inputs, barred, gain, first)
    past = discovery.KeyHistory(
        featurizer.history(feature_table.log.take(xp.arange(first, end), xp), engine),
        xp.asarray(periods.development[fold.valid] - first),
        xp.nan_to_num(abs(inputs.numbers(amount))) if amount else None,
        labels=table.span >= 2 * config.delay,
    )
    residuals = discovery.Residuals(margin, xp.asarray(label), engine)
    search = discovery.KeySearch(columns, past, residuals, engine, deadline)
    varied = sorted(columns, key=lambda name: -columns[name].values)[:1]
    anchors = [columns[name] for name in dict.fromkeys(search.strongest_columns(3) + varied)]
    day = feature_table.log.time[first:end] // DAY

    def is_day_count(name: str) -> bool:
        return discovery.is_day_count(inputs.numbers(name), day, anchors, engine)

    for number, name in enumerate(compress(counts, engine.map(is_day_count, counts)), len(columns)):
        date = f"{name}_date"
        if date not in table.schema.columns and date not in columns:
            feature_table.plan.add_helper(date, f"col({SECONDS!r}) // 86400 - col({name!r})")
            hashes = inputs.as_hashes(day - inputs.numbers(name))
            search.add_column(date, discovery.as_candidate(hashes, engine, number))
    return search.run(config.discovery, list(feature_table.entities.values())), base.gain


def _candidates(
    feature_table: FeatureTable,
    inputs: TableInputs,
    barred: Collection[str],
    gain: Mapping[str, float],
    first: int,
) -> tuple[dict[str, discovery.Candidate], list[str]]:
    """The columns that keys are made of, and the names of those that may count days."""
    table, plan, engine = feature_table.table, feature_table.plan, feature_table.table.engine
    end = feature_table.periods.holdout_start
    some = feature_table.featurizer.inputs(table, slice(max(first, end - SAMPLED_VALUES), end))
    names = [name for name in table.schema.columns if name not in barred]
    values = {name: len(engine.factorize(some.hashes(name))[1]) for name in names}
    names = [name for name in names if 1 < values[name] < 0.98 * min(SAMPLED_VALUES, end - first)]
    whole = [n for n in names if not plan.is_category(n) and not (some.numbers(n) % 1 > 0).any()]
    codes = [name for name in names if name in whole or plan.is_category(name)]
    codes = sorted(codes, key=lambda name: -values[name])[:MOST_CODES]
    useful = sorted(names, key=lambda name: -gain.get(name, 0))[:MOST_COLUMNS]
    known = [part for key in feature_table.entities.values() for part in key]
    names = list(dict.fromkeys(codes + useful + known))

    def candidate(numbered: tuple[int, str]) -> discovery.Candidate:
        return discovery.as_candidate(inputs.as_hashes(inputs[numbered[1]]), engine, numbered[0])

    columns = dict(zip(names, engine.map(candidate, enumerate(names)), strict=True))
    return columns, [name for name in whole if values[name] >= discovery.FEWEST_VALUES]


def _validation(periods: Periods, first: int, delay: int) -> Fold:
    """Later rows, for which some labels are known; thinned evenly if they are many."""
    rows = periods.development
    time = periods.time[rows]
    begins = min(max(time[len(rows) * 2 // 5], time[0] + delay * 4 // 3), time[len(rows) * 3 // 4])
    train, valid = np.flatnonzero(time < begins), np.flatnonzero((time >= begins) & (rows >= first))
    return Fold(*(part[:: len(part) // MOST_VALIDATION_ROWS + 1] for part in (train, valid)))
