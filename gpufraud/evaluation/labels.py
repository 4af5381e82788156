"""The labels of a scoring table that a model may fairly be measured on."""

import numpy as np

from gpufraud.data.table import LABEL, Table
from gpufraud.engine import to_host
from gpufraud.features.featurizer import with_reports
from gpufraud.features.history.log import EventLog, known_at
from gpufraud.model.bundle import Bundle

FINAL = 2**62


def latest_labels(table: Table, log: EventLog, delay: int, as_of: int = FINAL) -> np.ndarray:
    """Each row's label by its latest verdict at `as_of`."""
    time = to_host(log.time)
    row, verdict_time, fraud = map(to_host, vars(log.verdicts).values())
    label = to_host(table.array(LABEL)) * 0 if table.has(LABEL) else np.zeros(len(time), np.float32)
    known = known_at(time[row], verdict_time, delay, np)
    order = np.argsort(known, kind="stable")
    # A row still too young for training keeps its verdict, so that it is counted as read.
    order = order[(known[order] <= as_of) | (time[row[order]] + delay > as_of)]
    label[row[order]] = fraud[order]
    return label


def bare_log(bundle: Bundle, table: Table) -> EventLog:
    """The table's times and verdicts, without the columns that features need."""
    return with_reports(bundle.featurizer.with_features([]).log(table), table)


def labels_after(time: int, bundle: Bundle, table: Table) -> np.ndarray:
    """Each row's final label; NaN where it has none, was declined, or is no later than `time`."""
    log = bare_log(bundle, table)
    usable = (to_host(log.time) > time) & ~to_host(log.declined)
    return np.where(usable, latest_labels(table, log, bundle.featurizer.delay), np.nan)
