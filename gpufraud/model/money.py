"""Amounts in one currency, for figures and for decisions that weigh money."""

import numpy as np

from gpufraud.data.table import Table
from gpufraud.engine import to_host
from gpufraud.features.featurizer import Featurizer


def amounts(table: Table, featurizer: Featurizer) -> np.ndarray:
    """Each row's amount in `table.schema.currency`; NaN where a row has none.

    All are NaN where nothing may be summed: without an amount, or with currencies and no rates.
    """
    name = table.schema.amount
    return to_host(featurizer.inputs(table).numbers(name)) if name else np.full(len(table), np.nan)


def money_columns(table: Table, featurizer: Featurizer) -> set[str]:
    """The raw columns that amounts are read from, even where no feature uses them."""
    return featurizer.sources(filter(None, (table.schema.amount, table.schema.given_amount)))
