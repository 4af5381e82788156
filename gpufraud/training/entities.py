"""Sets entity discovery up on a table: its candidate columns, its rows and its base model."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gpufraud.config import Config
from gpufraud.data.table import Table
from gpufraud.durations import DAY
from gpufraud.engine import Array
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.history.log import EventLog
from gpufraud.features.inputs import SECONDS
from gpufraud.features.plan import Plan
from gpufraud.training import discovery
from gpufraud.training.boosting import Examples, probe
from gpufraud.training.decisions import calibrate
from gpufraud.training.folds import Fold, has_both_classes
from gpufraud.training.periods import Periods

MOST_ROWS = 2_000_000
MOST_VALIDATION_ROWS = 30_000
MOST_CELLS = 60_000_000  # rows times candidate columns


def discover_entities(
    table: Table,
    log: EventLog,
    periods: Periods,
    plan: Plan,
    featurizer: Featurizer,
    examples: Examples,
    barred: Collection[str],
    config: Config,
    deadline: float,
) -> list[discovery.Found]:
    """`examples` holds the featurizer's features for the development rows. Keys that use a day
    count add its date to the plan."""
    engine, xp = table.engine, table.engine.xp
    first, end = max(0, periods.holdout_start - MOST_ROWS), periods.holdout_start
    fold = _validation(periods, first, config.delay)
    if not has_both_classes(fold, examples.label):
        return []
    base = probe(examples, fold, config.search.seed)
    label = examples.label[fold.valid]
    policy = calibrate(base.margins, label)
    margin = xp.asarray(policy.slope * base.margins.astype(np.float64) + policy.intercept)

    inputs = replace(featurizer, derived=plan.derived).inputs(table, slice(first, end))
    names = [name for name in table.schema.columns if name not in barred]
    gain = {f.columns[0]: value for f, value in zip(featurizer.features, base.gain, strict=True)}
    # Categories first, then the numbers that the base model found most useful.
    names.sort(key=lambda name: (not plan.is_category(name), -gain.get(name, np.inf)))
    names = names[: max(20, MOST_CELLS // (end - first))]
    known = [part for key in plan.entities.values() for part in key]

    def candidate(numbered: tuple[int, str]) -> discovery.Candidate:
        return discovery.as_candidate(inputs.as_hashes(inputs[numbered[1]]), engine, numbered[0])

    names = list(dict.fromkeys(names + known))
    columns = dict(zip(names, engine.map(candidate, enumerate(names)), strict=True))
    columns = {n: c for n, c in columns.items() if n in known or 1 < c.values < 0.8 * (end - first)}

    whole = [n for n in columns if not plan.is_category(n) and _is_whole(inputs.numbers(n))]
    anchors = [columns[n] for n in columns if n in whole or plan.is_category(n)]
    anchors = sorted(anchors, key=lambda column: -column.values)[:3]
    day = log.time[first:end] // DAY
    counts = [name for name in whole if columns[name].values >= discovery.FEWEST_VALUES]
    tests = engine.map(
        lambda n: discovery.is_day_count(inputs.numbers(n), day, anchors, engine), counts
    )
    dates = {f"{name}_date": name for name, is_count in zip(counts, tests, strict=True) if is_count}
    for number, (date, name) in enumerate(dates.items(), len(names)):
        if date not in table.schema.columns and date not in plan.derived:
            plan.add_helper(date, f"col({SECONDS!r}) // 86400 - col({name!r})")
            hashes = inputs.as_hashes(day - inputs.numbers(name))
            columns[date] = discovery.as_candidate(hashes, engine, number)
        elif date not in columns:
            columns[date] = candidate((number, date))

    amount = table.schema.amount
    past = discovery.KeyHistory(
        featurizer.history(log.take(xp.arange(first, end), xp), engine),
        xp.asarray(periods.development[fold.valid] - first),
        xp.nan_to_num(abs(inputs.numbers(amount))) if amount else None,
        labels=table.span >= 2 * config.delay,
    )
    residuals = discovery.Residuals(margin, xp.asarray(label), engine)
    search = discovery.KeySearch(columns, past, residuals, engine, deadline)
    return list(search.run(config.discovery, list(plan.entities.values())))


def _is_whole(numbers: Array) -> bool:
    return not (numbers % 1 > 0).any()


def _validation(periods: Periods, first: int, delay: int) -> Fold:
    """Later rows, for which some labels are known; thinned evenly if they are many."""
    rows = periods.development
    time = periods.time[rows]
    begins = min(max(time[len(rows) * 2 // 5], time[0] + delay * 4 // 3), time[len(rows) * 3 // 4])
    valid = np.flatnonzero((time >= begins) & (rows >= first))
    train = np.flatnonzero(time < begins)
    thin = [part[:: len(part) // MOST_VALIDATION_ROWS + 1] for part in (train, valid)]
    return Fold(*thin)
