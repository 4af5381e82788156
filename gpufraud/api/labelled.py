"""The labels of a scoring table that a model may fairly be measured on."""

import numpy as np

from gpufraud.data.table import Table
from gpufraud.engine import to_host
from gpufraud.features.featurizer import with_reports
from gpufraud.features.history.log import EventLog
from gpufraud.model.bundle import Bundle
from gpufraud.training.periods import latest_labels


def bare_log(bundle: Bundle, table: Table) -> EventLog:
    """The table's times and verdicts, without the columns that features need."""
    return with_reports(bundle.featurizer.with_features([]).log(table), table)


def labels_after(time: int, bundle: Bundle, table: Table) -> np.ndarray:
    """Each row's final label; NaN where it has none, was declined, or is no later than `time`."""
    log = bare_log(bundle, table)
    usable = (to_host(log.time) > time) & ~to_host(log.declined)
    return np.where(usable, latest_labels(table, log, bundle.featurizer.delay), np.nan)
