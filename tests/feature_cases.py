"""From a few columns and config settings to features, as a table and as single requests."""

import numpy as np
import pyarrow as pa

from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.load import load_for_training
from gpufraud.data.values import canonical
from gpufraud.engine import to_host
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.inputs import Category, RowInputs
from gpufraud.features.plan import Plan, unique

_ROLES = {"time": "time", "time_unit": "s", "label": "fraud", "id": "", "amount": ""}


def read(columns, engine, **settings):
    payments = pa.table({"fraud": [0] * len(columns["time"]), **columns})
    config = Config().updated(_ROLES | settings)
    data = load_for_training(config, payments, engine, Hasher("tests"))
    return data.table, data.config


def planned(table, config, learnt_from=None):
    plan = Plan(config, table)
    features = plan.column_features() + plan.fitted_features()
    features = unique(features + plan.history_features(plan.entities))
    featurizer = Featurizer(tuple(features), plan.derived, "tests", config.delay)
    return featurizer.fitted(table, learnt_from or len(table))


def by_name(featurizer, table):
    """Each feature's values in the order of the input, with None where missing."""
    matrix = to_host(featurizer.transform(table))[:, table.row_of_input]
    return dict(
        zip(featurizer.names, np.where(np.isnan(matrix), None, matrix).tolist(), strict=True)
    )


def features_of(columns, engine, learnt_from=None, **settings):
    table, config = read(columns, engine, **settings)
    return by_name(planned(table, config, learnt_from), table)


def row_inputs(row, table, featurizer):
    fields = {
        name: Category(canonical(row[name]))
        if spec.kind == "category"
        else np.float64(np.array(row[name], spec.kind))
        for name, spec in table.schema.columns.items()
    }
    time = table.schema.clock.parse(row["time"])
    return RowInputs(fields, time, featurizer.expressions, featurizer.hasher)
