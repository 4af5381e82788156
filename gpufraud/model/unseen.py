"""Columns whose values a model has mostly never seen, as after a change of codes or of export."""

from collections.abc import Iterator

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.table import Table
from gpufraud.engine import to_host
from gpufraud.features.history.keyed_lists import distinct
from gpufraud.features.history.related import among
from gpufraud.model.bundle import FittedFeatures

FEWEST_ROWS, MOST_ROWS = 20, 2000
USUALLY_NEW = 0.2  # a key that was new more often than this in training may well be so now
_RECENT_ROWS = 100_000


def unseen_columns(model: FittedFeatures, table: Table) -> Iterator[str]:
    """A sentence for each category or key that is new on most of the table's first rows,
    and one for currencies that have no rate."""
    yield from _without_a_rate(model, table)
    if len(table) < FEWEST_ROWS:
        return
    featurizer, inputs = model.featurizer, model.featurizer.inputs(table, slice(MOST_ROWS))
    coded = {f.by[0] for f in featurizer.features if f.stat == "code" and len(f.by) == 1}
    for name in model.schema.columns:
        if name in coded:
            known = featurizer.lookups[name,].keys
        elif name in model.log.hashes:
            known = model.log.hashes[name]
        else:
            continue
        values = to_host(inputs.hashes(name))
        if (values != NOBODY).sum() < FEWEST_ROWS or _new(values, known[-_RECENT_ROWS:]) <= 0.5:
            continue
        last = min(MOST_ROWS, len(known) // 5 + 1)
        is_usual = name not in coded and _new(known[-last:], known[:-last]) > USUALLY_NEW
        if (share := _new(values, known)) > 0.5 and not is_usual:
            yield (
                f"{share:.0%} of the values in {name!r} are new to the model, so the column says "
                "little here. Check that it is written as in training."
            )


def _without_a_rate(model: FittedFeatures, table: Table) -> Iterator[str]:
    currencies, inputs = model.schema.currencies, model.featurizer.inputs(table)
    if currencies and model.schema.amount:
        converted, given = map(inputs.numbers, (model.schema.amount, currencies.amount))
        if count := int((inputs.xp.isnan(converted) & ~inputs.xp.isnan(given)).sum()):
            yield (
                f"{count:,} rows are in a currency that the model has no rate for, so their "
                "amounts are unknown and no figure counts their money. Tune with more `rates`."
            )


def _new(values: np.ndarray, known: np.ndarray) -> float:
    values = values[values != NOBODY]
    met = distinct(np.sort(known[among(known, values)]))  # `isin` would sort all of history
    return float(1 - np.isin(values, met).mean()) if len(values) else 0.0
