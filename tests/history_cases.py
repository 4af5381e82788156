"""Small random histories, dense in awkward cases, and every history feature of them."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa

from gpufraud.data.hashing import Hasher
from gpufraud.data.inputs import open_for_scoring
from gpufraud.data.load import read_rows
from gpufraud.data.schema import ColumnSpec, Schema
from gpufraud.data.table import TIME
from gpufraud.data.times import Clock
from gpufraud.durations import HOUR
from gpufraud.engine import CPU, to_host
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.history.statistics import STATISTICS

DELAY = 4 * HOUR
_CLOCK = Clock(unit="us", calendar=False)
_SCALES = {"amount": 100.0, "latitude": 1e6, "longitude": 1e6, "online": 1.0}
_SCHEMA = Schema(
    time=("time",),
    clock=_CLOCK,
    columns={name: ColumnSpec("category") for name in ("card", "shop", "country")}
    | {name: ColumnSpec("float64") for name in _SCALES},
    id="id",
    declined="declined",
    label_time="reported",
    label_clock=_CLOCK,
)
_SUBJECTS = {
    "nothing": [()],
    "number": [("amount",)],
    "category": [("country",), ("amount",)],
    "coordinates": [("latitude", "longitude")],
    "columns": [("country", "amount", "online")],
}
_PLAIN = tuple(
    Feature(kind, name, of, by, over=over, where=where)
    for kind, statistics in STATISTICS.items()
    for name, statistic in statistics.items()
    for of, by, over, where in product(
        _SUBJECTS[statistic.takes],
        [("card",), ("shop", "card")],
        ["2h", "7h", "all"],
        [None, "online"],
    )
)
_BY_CARD = [f for f in _PLAIN if f.by == ("card",) and f.over != "2h"]
FEATURES = (
    *_PLAIN,
    *(replace(f, seen_as=("shop",)) for f in _BY_CARD if not f.where),
    Feature("history", "count", by=("card", "shop"), seen_as=("shop", "card")),
    Feature("history", "distinct", ("card",), ("card",), seen_as=("shop",), where="online"),
    Feature("label", "fraud_likeness", ("shop", "country"), ("card",), over="3h"),
    Feature("label", "mean", by=("card",), seen_as=("shop",), besides="country"),
    *(replace(f, besides="shop") for f in _BY_CARD if STATISTICS[f.kind][f.stat].allows_besides),
)


def featurizer_of(features=FEATURES):
    return Featurizer(tuple(features), {}, "tests", DELAY, scales=_SCALES)


def random_rows(seed, size):
    """In no order. Times sit on the edges of windows and delays, or a microsecond off."""
    rng = random.Random(seed)
    origin, hours = rng.choice([-9, 0, 480_000]) * HOUR, rng.choice([5, 16, 40])

    def moment(first, last):
        return rng.randint(first, last) * HOUR + rng.choice([0, 0, 0, 0, 1, -1])

    def row(number):
        time = origin + moment(0, hours)
        verdicts = [
            (rng.choice([None, time + moment(-1, 4), time + moment(3, 9)]), rng.random() < 0.65)
            for _ in range(rng.choice([0, 0, 0, 1, 1, 2, 4]))
        ]
        return {
            "id": number,
            "time": time,
            "card": rng.choice(["A", "A", "B", "7", None]),
            "shop": rng.choice(["x", "x", "A", None]),
            "country": rng.choice(["fr", "de", "uk", "us", None]),
            "amount": rng.choice([0, 0, 0.1, 0.1, -0.2, 10, 19.99, -35.5, 123456.78, None]),
            "latitude": rng.choice([48.8566, 48.8567, -33.87, 89.5, None]),
            "longitude": rng.choice([2.3522, 179.9, -179.9, 2.3522, None]),
            "online": rng.choice([1, 1, 2, -1, 0, None]),
            "declined": rng.random() < 0.12,
            "verdicts": verdicts,
        }

    return [row(number) for number in range(size)]


def in_time_order(rows):
    return sorted(rows, key=lambda row: row["time"])


def table_of(rows, engine=CPU):
    """As a file and its chargeback file are read; tied rows came in the order given."""
    names = ["id", "time", "declined", *_SCHEMA.columns]
    payments = pa.table({name: [row[name] for row in rows] for name in names})
    lines = [(row["id"], *verdict) for row in rows for verdict in row["verdicts"]]
    columns = list(zip(*lines, strict=True))
    reports = pa.table(columns, names=["id", "reported", "fraud"]) if lines else None
    table = read_rows(open_for_scoring([payments], _SCHEMA, reports), engine, Hasher("tests"))[0]
    return table.take(np.argsort(table.on_host(TIME), kind="stable"))


def batch_features(rows, engine=CPU, only=None, features=FEATURES):
    """One line for each row in the order given, or for those at the places in `only`."""
    table, featurizer = table_of(rows, engine), featurizer_of(features)
    if only is None:
        return to_host(featurizer.transform(table)).T[table.row_of_input]
    return to_host(featurizer.transform(table, engine.xp.asarray(table.row_of_input[only]))).T


def assert_same(found, expected, features=FEATURES, exactly=True):
    found, expected = (np.array(lines, np.float64, ndmin=2) for lines in (found, expected))
    assert found.shape == expected.shape
    tolerance = {"rtol": 0, "atol": 0} if exactly else {"rtol": 1e-6, "atol": 1e-9}
    wrong = np.argwhere(~np.isclose(found, expected, equal_nan=True, **tolerance))
    assert not len(wrong), "\n".join(
        f"line {line}: {features[at].name} is {found[line, at]}, not {expected[line, at]}"
        for line, at in wrong[:8]
    )
