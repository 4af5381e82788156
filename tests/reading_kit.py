"""Reading a file or frame as `tune` does, and seeing what came of it."""

import numpy as np
import pandas as pd

from gpufraud.data.hashing import Hasher
from gpufraud.data.load import load_for_scoring
from gpufraud.data.table import LABEL, TIME
from gpufraud.engine import CPU
from gpufraud.progress import Progress
from gpufraud.training.sources import configure, read_training_data

KEY = "tests"


def load(source, **settings):
    config, frame = configure(source, options={"device": "cpu", **settings})
    return read_training_data(config, frame, KEY, Progress()).table


def load_as(table, *sources, labels=None):
    """As `score` would, for a model trained on `table`."""
    return load_for_scoring(sources, table.schema, CPU, Hasher(KEY), labels)


def contents(table):
    """Each column's values in time order, with None for a missing one."""
    found = {"time": [str(t) for t in pd.to_datetime(table.array(TIME), unit="us")]}
    for name in [*table.schema.columns, *[LABEL] * table.has(LABEL)]:
        values = table.array(name)
        if name in table.levels:
            found[name] = np.array([*table.levels[name].tolist(), None], object)[values].tolist()
        else:
            found[name] = [None if v != v else float(str(v)) for v in values]
    return found
