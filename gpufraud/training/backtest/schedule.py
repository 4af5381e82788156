"""The periods of a backtest, and what could be trained on when each began."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpufraud.config import Config
from gpufraud.data.table import Table
from gpufraud.data.times import Clock
from gpufraud.durations import DAY, UNITS, parse_duration
from gpufraud.errors import InputError
from gpufraud.features.history.log import EventLog
from gpufraud.progress import Progress
from gpufraud.training.periods import Periods, split_periods

FIRST_SHARE = 1 / 3  # of the time, which only the first model learns from


@dataclass(frozen=True)
class Step:
    start: int
    rows: np.ndarray  # the period's rows that have a mature label today
    config: Config  # with the labels as of `start`
    known: Periods | None  # what a `tune` at `start` had; None if that was too little
    retunes: bool  # whether features and settings are chosen anew


def plan_steps(
    table: Table,
    log: EventLog,
    config: Config,
    measured: np.ndarray,
    every: str,
    periods: int | None,
    progress: Progress,
) -> list[Step]:
    """Choosing features takes long, so it is done again only when the rows have doubled."""
    time, clock = np.asarray(log.time), table.schema.clock
    steps: list[Step] = []
    tuned_on, obstacle = 0, ""
    for start, end in pairwise(_edges(time[0], time[measured[-1]], config, every, periods)):
        rows = measured[slice(*np.searchsorted(time[measured], [start, end]))]
        if not len(rows):
            continue
        then = config.updated({"labels_as_of": _as_text(start, clock)})
        try:
            known = split_periods(table, log, then, Progress())
        except InputError as error:
            known, obstacle = None, f"On {clock.describe(start)}, {str(error).partition('; if')[0]}"
            way_on = "the last model stays" if steps else "the backtest begins later"
            progress.note(f"{obstacle}, so {way_on}.")
        retunes = known is not None and len(known.trainable) >= 2 * tuned_on
        if known and retunes:
            tuned_on = len(known.trainable)
        if known or steps:
            steps.append(Step(start, rows, then, known, retunes))
    if not steps:
        raise InputError(f"no period has enough before it to train on. {obstacle}")
    return steps


def _edges(first: int, last: int, config: Config, every: str, periods: int | None) -> list[int]:
    """Whole periods, counted back from the last mature row."""
    length, span = parse_duration(every), int(last - first)
    unit = min(length, DAY)
    end = (int(last) // unit + 1) * unit
    fitting = (span + unit - config.delay - min(length, span // 6)) // length
    if periods is None:
        periods = max(min(fitting, int((span + unit) * (1 - FIRST_SHARE)) // length), 1)
    if not 1 <= periods <= fitting:
        raise InputError(
            f"the rows with mature labels span {span / DAY:.0f} days, which has room for "
            f"{max(fitting, 0)} periods of {every} after rows to train on and the label delay "
            f"({config.label_delay}); change --every, --periods or --label-delay"
        )
    return [end - length * back for back in range(periods, -1, -1)]


def _as_text(moment: int, clock: Clock) -> str:
    if clock.calendar:
        return str(np.datetime64(moment, "us").astype("datetime64[s]"))
    return repr(moment / UNITS[clock.unit or "s"])
