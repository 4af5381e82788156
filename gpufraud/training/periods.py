"""Which rows are trained on, which are held out, and which stand in for the rest."""

import time as wall_clock
from dataclasses import dataclass

import numpy as np

from gpufraud.config import Config
from gpufraud.data.table import Table
from gpufraud.data.times import Clock
from gpufraud.durations import DAY
from gpufraud.engine import to_host
from gpufraud.errors import InputError
from gpufraud.evaluation.labels import FINAL, latest_labels
from gpufraud.features.history.log import EventLog
from gpufraud.progress import Progress

HOLDOUT_SHARE = 0.2
FEWEST_FRAUDS = 5
LEGIT_PER_FRAUD = 5
FEWEST_LEGIT = 30_000
SMALLEST_LEGIT_SHARE = 0.1


@dataclass(frozen=True)
class Labelled:
    """Rows to train on, with the labels that they had at some moment."""

    rows: np.ndarray
    label: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: np.ndarray) -> "Labelled":
        return Labelled(self.rows[places], self.label[places])


@dataclass(frozen=True)
class Periods:
    """Host arrays with an entry for each row of the table, and lists of rows."""

    time: np.ndarray
    label: np.ndarray  # NaN where unknown
    trainable: np.ndarray
    holdout_start: int  # the first row that nothing is learnt from before the refit
    sample: np.ndarray  # every trainable fraud, and a share of the other trainable rows
    legit_share: float
    known_at_holdout: Labelled  # the sample, as a model trained when the holdout began had it
    driver_rows: int | None = None  # set where the table is on a cluster

    @property
    def holdout(self) -> np.ndarray:
        return self.trainable[np.searchsorted(self.trainable, self.holdout_start) :]

    @property
    def development(self) -> np.ndarray:
        """The sampled rows before the holdout."""
        return self.thinned(self.sample[: np.searchsorted(self.sample, self.holdout_start)])

    @property
    def in_memory(self) -> list[np.ndarray]:
        """The rows whose features this process holds."""
        learnt_from = self.development if self.driver_rows else self.sample
        return [learnt_from, self.thinned(self.holdout)]

    def thinned(self, rows: np.ndarray) -> np.ndarray:
        return rows[:: len(rows) // self.driver_rows + 1] if self.driver_rows else rows

    def labelled(self, rows: np.ndarray) -> Labelled:
        return Labelled(rows, self.label[rows])

    def weight(self, rows: np.ndarray) -> np.ndarray:
        return np.where(self.label[rows] == 1, 1, 1 / self.legit_share).astype(np.float32)


def split_periods(table: Table, log: EventLog, config: Config, progress: Progress) -> Periods:
    time, delay = to_host(log.time), config.delay
    as_of = _labels_as_of(table, log, config, progress)
    label = latest_labels(table, log, delay, as_of)
    usable = ~np.isnan(label) & ~to_host(log.declined)
    if left_out := int((~usable).sum()):
        progress.note(
            f"{left_out:,} unlabelled or declined rows feed history but are not trained on."
        )
    trainable = np.flatnonzero(usable & (time <= as_of - delay))
    if young := int(usable.sum()) - len(trainable):
        progress.note(
            f"{young:,} rows are younger than the label delay ({config.label_delay}), so their "
            "chargebacks may be missing. They are not trained on or reported."
        )
    if config.train_from:
        earliest = _moment(table.schema.clock, "train_from", config.train_from)
        trainable = trainable[time[trainable] >= earliest]
    advice = "; if the labels are complete, use --set labels_as_of=final" if young else ""
    _check_classes(label[trainable], FEWEST_FRAUDS, "the rows to train on", advice)
    begins = time[trainable[int(len(trainable) * (1 - HOLDOUT_SHARE))]]
    holdout_start = int(np.searchsorted(time, begins))
    earlier = trainable < holdout_start
    if not earlier.any():
        raise InputError("most rows have the same time, so no later ones can be held out")
    _check_classes(label[trainable[earlier]], 2, "the first four fifths of the rows", advice)
    _check_classes(
        label[trainable[~earlier]], 1, "the last fifth of the rows (the holdout)", advice
    )

    fraud = label[trainable] == 1
    share = config.search.legit_share or _legit_share(fraud[earlier])
    drawn = np.random.default_rng(config.search.seed).random(len(fraud)) < share
    sample = trainable[fraud | drawn]
    # A fraud that was reported later was a legitimate row then, and is sampled as one.
    fraud_then = latest_labels(table, log, delay, begins)[trainable] == 1
    known = Labelled(trainable, fraud_then.astype(np.float32)).take(
        (time[trainable] + delay <= begins) & (drawn | (fraud & fraud_then))
    )
    if known.label.sum() < 2 or np.ptp(time[known.rows]) < 2 * delay:
        known = Labelled(sample, label[sample]).take(sample < holdout_start)
        progress.note(
            "The data is too short to leave a label delay before the holdout, so the holdout's "
            "model is trained on all earlier rows, which flatters it somewhat."
        )
    return Periods(time, label, trainable, holdout_start, sample, share, known, table.row_limit)


def _legit_share(fraud: np.ndarray) -> float:
    wanted = max(LEGIT_PER_FRAUD * fraud.sum(), FEWEST_LEGIT)
    return float(np.clip(wanted / (~fraud).sum(), SMALLEST_LEGIT_SHARE, 1))


def _labels_as_of(table: Table, log: EventLog, config: Config, progress: Progress) -> int:
    clock, time = table.schema.clock, to_host(log.time)
    if config.labels_as_of == "final":
        return FINAL
    if config.labels_as_of:
        return _moment(clock, "labels_as_of", config.labels_as_of)
    if _fraud_falls_away(time, latest_labels(table, log, config.delay), config.delay):
        progress.note(
            "Fraud falls away at the end of the data, as it does while chargebacks are pending, "
            f"so labels are taken as of its last row ({clock.describe(int(time[-1]))})."
        )
        return int(time[-1])
    progress.note(f"Labels are taken as {'of today' if clock.calendar else 'final'}.")
    if not clock.calendar:
        return FINAL
    # One moment for the whole day, so that a second run has the same rows and resumes the study.
    today, reported = wall_clock.time_ns() // 1000 // DAY * DAY, to_host(log.verdicts.time)
    if (reported // DAY == today // DAY).any():
        return today + DAY
    return int(np.clip(time[-1], today, today + DAY))


def _moment(clock: Clock, setting: str, text: str) -> int:
    try:
        return Clock(clock.unit, calendar=clock.calendar).parse(text)
    except ValueError:
        raise InputError(f"{setting}: {text!r} is not a time, such as 2026-03-31") from None


def _fraud_falls_away(time: np.ndarray, label: np.ndarray, delay: int) -> bool:
    known = ~np.isnan(label)
    mature = known & (time <= time[-1] - delay) & (time > time[-1] - 4 * delay)
    youngest = known & (time > time[-1] - delay // 3)
    if mature.sum() < youngest.sum() or not youngest.any():
        return False
    expected, seen = label[mature].mean() * youngest.sum(), label[youngest].sum()
    return bool(seen < 0.5 * expected and seen < expected - 2.5 * np.sqrt(expected))


def _check_classes(label: np.ndarray, fewest: int, which: str, advice: str) -> None:
    frauds = int(label.sum())
    if min(frauds, len(label) - frauds) < fewest:
        raise InputError(
            f"{which} hold {frauds:,} frauds and {len(label) - frauds:,} legitimate rows; "
            f"a model needs at least {fewest} of each class there{advice}"
        )
