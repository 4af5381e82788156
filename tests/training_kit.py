"""Small simulated payments, and training on them without a registry."""

import math
import time
from functools import cache

from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.load import load_for_training
from gpufraud.data.simulate import simulate_handbook
from gpufraud.engine import CPU
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.pipeline import train
from gpufraud.training.selection.pipeline import select_features

SETTINGS = {
    "entities": {"customer": "CUSTOMER_ID", "terminal": "TERMINAL_ID"},
    "label_delay": "7d",
    "labels_as_of": "final",
    "search.trials": 1,
    "search.max_trees": 40,
}


@cache
def _payments(days, customers):
    return simulate_handbook(days, customers, 2 * customers, seed=3).to_pandas()


def payments(days=110, customers=120):
    return _payments(days, customers).copy()


def loaded(frame, settings=None, key="test"):
    return load_for_training(Config().updated(SETTINGS | (settings or {})), frame, CPU, Hasher(key))


def feature_table(frame, settings=None):
    return select_features(loaded(frame, settings), "test", Budget(0, math.inf), Progress())


def trained(frame, settings=None, studies=None, key="test"):
    data = loaded(frame, settings, key)
    budget = Budget.of(data.config.search, time.monotonic())
    return train(data, key, budget, Progress(), studies).bundle
