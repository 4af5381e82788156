"""Calls on the device, and waits for it, while cleaning a table as wide as IEEE-CIS.

They are counted on the tests' stand-ins for CuPy and cuDF, so no GPU is needed.
"""

import sys

import numpy as np
from common import ROOT, best_of, report

from gpufraud.config import Cleaning
from gpufraud.engine import CPU
from gpufraud.features.feature import Feature
from gpufraud.training.boosting import Examples
from gpufraud.training.selection.cleaning import Screen
from gpufraud.training.selection.column_statistics import ColumnStatistics
from gpufraud.training.selection.leaks import copies_of_time, labels_in_disguise

sys.path.insert(0, str(ROOT / "tests"))

from strict_arrays import TALLY
from strict_engine import stand_in_engine

COLUMNS, ROWS = 431, 30_000


def cleaning(engine):
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=(COLUMNS, ROWS)).round(1).astype("float32")
    values[::3, rng.random(ROWS) < 0.4] = np.nan
    values[::40], values[1::40] = 1, values[2::40]
    label = (rng.random(ROWS) < 0.35).astype("float32")
    examples = Examples(engine.xp.asarray(values), label, np.ones(ROWS), np.arange(ROWS), engine)
    features = [Feature("row", of=(f"V{n}",)) for n in range(COLUMNS)]

    def clean():
        columns = ColumnStatistics(examples)
        found = dict([*labels_in_disguise(columns, 0.98), *copies_of_time(columns, 0.99)])
        return found | Screen(features, examples, Cleaning(), (), 0).useless()

    return clean


if __name__ == "__main__":
    with stand_in_engine() as stand_in:
        clean = cleaning(stand_in)
        TALLY.clear()
        report("on the stand-ins", dropped=len(clean()), **TALLY)
    seconds, dropped = best_of(3, cleaning(CPU))
    report("on the CPU", dropped=len(dropped), seconds=seconds)
