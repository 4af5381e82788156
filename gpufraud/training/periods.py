"""Which rows are trained on, which are held out, and which stand in for the rest."""

from dataclasses import dataclass

import numpy as np

from gpufraud.config import Config
from gpufraud.data.table import Table
from gpufraud.data.times import Clock
from gpufraud.engine import to_host
from gpufraud.errors import InputError
from gpufraud.evaluation.labels import LeftOut, latest_labels, parse_moment, training_labels
from gpufraud.features.history.log import EventLog
from gpufraud.progress import Progress

HOLDOUT_SHARE = 0.2
FEWEST_FRAUDS = 5
FEW_FRAUDS = 200  # with more, a last fifth without any means that the labels stop, not bad luck
LEGIT_PER_FRAUD = 5
FEWEST_LEGIT, MOST_LEGIT = 30_000, 250_000
USUAL_LEGIT, USUAL_LEGIT_SHARE = 60_000, 0.1  # whichever is fewer
MOST_DEVELOPMENT_ROWS = 120_000  # more do not change which features or settings win
MOST_SHOWN_ROWS = 250_000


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
    all_known_at_holdout: Labelled  # the same for every trainable row
    driver_rows: int | None = None  # set where the table is on a cluster
    development_rows: int | None = None  # the most that the searches use

    @property
    def holdout(self) -> np.ndarray:
        return self.trainable[np.searchsorted(self.trainable, self.holdout_start) :]

    @property
    def development(self) -> np.ndarray:
        """The sampled rows before the holdout."""
        rows = self.sample[: np.searchsorted(self.sample, self.holdout_start)]
        return self.thinned(_at_most(rows, self.development_rows))

    @property
    def shown(self) -> np.ndarray:
        """The places in the holdout of the rows that the report explains."""
        return self.thinned(_at_most(np.arange(len(self.holdout)), MOST_SHOWN_ROWS))

    @property
    def in_memory(self) -> list[np.ndarray]:
        """The rows whose features this process holds until the final fits."""
        is_large = self.driver_rows or len(self.shown) < len(self.holdout)
        return [self.development if is_large else self.sample, self.holdout[self.shown]]

    def thinned(self, rows: np.ndarray) -> np.ndarray:
        return _at_most(rows, self.driver_rows)

    def labelled(self, rows: np.ndarray) -> Labelled:
        return Labelled(rows, self.label[rows])

    def weight(self, rows: np.ndarray) -> np.ndarray:
        return np.where(self.label[rows] == 1, 1, 1 / self.legit_share).astype(np.float32)


def _at_most(rows: np.ndarray, most: int | None) -> np.ndarray:
    return rows[:: len(rows) // most + 1] if most else rows


def measured_holdout(table: Table, config: Config, log: EventLog) -> np.ndarray:
    """The holdout's rows that other models score too, known before any training."""
    periods = split_periods(table, log, config, Progress())
    return periods.thinned(periods.holdout)


def split_periods(table: Table, log: EventLog, config: Config, progress: Progress) -> Periods:
    time, delay, clock = to_host(log.time), config.delay, table.schema.clock
    mature = training_labels(table, log, delay, config.labels_as_of)
    label, trainable, young = mature.so_far, mature.rows, mature.left_out.immature
    _note_left_out(mature.left_out, config, progress)
    if config.train_from:
        earliest = parse_moment(clock, "train_from", config.train_from)
        trainable = trainable[time[trainable] >= earliest]
    advice = "; if the labels are complete, use --set labels_as_of=final" if young else ""
    _check_classes(label[trainable], FEWEST_FRAUDS, "the rows to train on", advice)
    begins = _holdout_begins(time[trainable], label[trainable] == 1, clock, progress)
    holdout_start = int(np.searchsorted(time, begins))
    earlier = trainable < holdout_start
    if not earlier.any():
        raise InputError("most rows have the same time, so no later ones can be held out")
    _check_classes(label[trainable[earlier]], 2, "the first four fifths of the rows", advice)
    if not label[trainable[~earlier]].any():
        last = clock.describe(int(time[trainable[label[trainable] == 1][-1]]))
        advice += f"; if the labels stop at the last fraud, use --set labels_as_of='{last}'"
    _check_classes(
        label[trainable[~earlier]], 1, "the last fifth of the rows (the holdout)", advice
    )

    fraud = label[trainable] == 1
    share = config.search.legit_share or _legit_share(fraud[earlier])
    drawn = np.random.default_rng(config.search.seed).random(len(fraud)) < share
    sample = trainable[fraud | drawn]
    # A fraud that was reported later was a legitimate row then, and is sampled as one.
    fraud_then = latest_labels(table, log, delay, begins)[trainable] == 1
    then, was_mature = Labelled(trainable, fraud_then.astype(np.float32)), time + delay <= begins
    every = then.take(was_mature[trainable])
    known = then.take(was_mature[trainable] & (drawn | (fraud & fraud_then)))
    if known.label.sum() < 2 or np.ptp(time[known.rows]) < 2 * delay:
        every = Labelled(trainable, label[trainable]).take(earlier)
        known = Labelled(sample, label[sample]).take(sample < holdout_start)
        progress.note(
            "The data is too short to leave a label delay before the holdout, so the holdout's "
            "model is trained on all earlier rows, which flatters it somewhat."
        )
    # The user's own share may leave few frauds among many rows, and thinning would lose them.
    limits = table.row_limit, None if config.search.legit_share else MOST_DEVELOPMENT_ROWS
    return Periods(time, label, trainable, holdout_start, sample, share, known, every, *limits)


def _legit_share(fraud: np.ndarray) -> float:
    legit = (~fraud).sum()
    wanted = max(LEGIT_PER_FRAUD * fraud.sum(), min(USUAL_LEGIT_SHARE * legit, USUAL_LEGIT))
    return min(1.0, float(np.clip(wanted, FEWEST_LEGIT, MOST_LEGIT) / legit))


def _note_left_out(left_out: LeftOut, config: Config, progress: Progress) -> None:
    if not config.labels_as_of:
        final = left_out.labels_as_of == "final"
        moment = "final" if final else f"of {left_out.labels_as_of} ({left_out.why})"
        progress.note(f"Labels are taken as {'of today' if left_out.why == 'today' else moment}.")
    if unlabelled := left_out.unlabelled:
        progress.note(f"{unlabelled:,} unlabelled rows feed history but are not trained on.")
    if left_out.immature:
        progress.note(
            f"{left_out.immature:,} rows are younger than the label delay ({config.label_delay}), "
            "so their chargebacks may be missing. They are not trained on or reported."
        )


def _holdout_begins(time: np.ndarray, fraud: np.ndarray, clock: Clock, progress: Progress) -> int:
    """At the last fifth of the rows or, where few frauds would leave a side bare, of the frauds."""
    begins, frauds = int(time[int(len(time) * (1 - HOLDOUT_SHARE))]), time[fraud]
    fifth, before = max(1, int(len(frauds) * HOLDOUT_SHARE)), int((frauds < begins).sum())
    is_bare = before < 2 or len(frauds) - before < min(fifth, FEWEST_FRAUDS)
    if not is_bare or len(frauds) > FEW_FRAUDS or (frauds < frauds[-fifth]).sum() < 2:
        return begins
    moved = int(frauds[-fifth])
    progress.note(
        f"Of only {len(frauds)} frauds, {len(frauds) - before} are in the last fifth of the rows, "
        f"so the holdout begins at the last fifth of the frauds ({clock.describe(moved)})."
    )
    return moved


def _check_classes(label: np.ndarray, fewest: int, which: str, advice: str) -> None:
    frauds = int(label.sum())
    if min(frauds, len(label) - frauds) < fewest:
        raise InputError(
            f"{which} hold {frauds:,} frauds and {len(label) - frauds:,} legitimate rows; "
            f"a model needs at least {fewest} of each class there{advice}"
        )
