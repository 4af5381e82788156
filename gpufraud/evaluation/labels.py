"""Which labels a figure may use. Every command that prints one asks `mature_labels`.

A row's label is mature once the row is as old as the label delay. Before that a missing chargeback
says nothing, and the frauds already reported are not a fair sample either, so both are left out.
"""

import time as wall_clock
from dataclasses import dataclass, replace

import numpy as np

from gpufraud.data.rows.identity import IdsAndTimes, labelled_rows
from gpufraud.data.table import ID, LABEL, TIME, Reports, Table
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.durations import DAY
from gpufraud.engine import to_host
from gpufraud.errors import InputError
from gpufraud.features.featurizer import with_reports
from gpufraud.features.history.log import EventLog, known_at
from gpufraud.model.bundle import Bundle
from gpufraud.record import Record

FINAL = 2**62
MISSED_FRAUDS = 30  # so many do not stay away by chance


class LeftOut(Record):
    """The rows that a figure does not use, each counted under the first reason that applies."""

    trained_on: int  # no later than the model's training rows
    declined: int
    unlabelled: int
    immature: int  # younger than the label delay
    labels_as_of: str  # a time, or "final"
    why: str  # how that moment was chosen

    def describe(self) -> list[str]:
        """A sentence for each reason that left rows out."""
        sentences = {
            "are no later than the model's training rows, and are not measured.": self.trained_on,
            "were declined, so they have no outcome.": self.declined,
            "have no label.": self.unlabelled,
            f"are left out: they were younger than the label delay on {self.labels_as_of} "
            f"({self.why}), so their chargebacks may be missing. If the labels are complete, use "
            "--labels-as-of final.": self.immature,
        }
        return [f"{count:,} rows {words}" for words, count in sentences.items() if count]


@dataclass(frozen=True)
class MatureLabels:
    """Host arrays with an entry for each row of a log."""

    label: np.ndarray  # NaN where the row is left out
    so_far: np.ndarray  # of every labelled row, mature or not
    as_of: int
    left_out: LeftOut

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.label))


def mature_labels(
    log: EventLog,
    delay: int,
    clock: Clock,
    as_of: str | int | None = None,
    *,
    labelled: np.ndarray | None = None,
    after: int = NO_TIME,
    usual_rate: float | None = None,
    usual_lags: np.ndarray | None = None,
) -> MatureLabels:
    """The labels of a log's rows that may be trained on or measured.

    `as_of` is when the labels were taken: a time, or "final". By default it is today, or the end of
    the data where that shows chargebacks to be pending; training's `usual_rate` of fraud and
    `usual_lags` of reports let a short log show it. Rows that are not `labelled`, or are no later
    than `after`, are left out.
    """
    time, declined = to_host(log.time), to_host(log.declined)
    labelled = np.ones(len(time), bool) if labelled is None else labelled
    if as_of is None:
        final = np.where(labelled & ~declined, _by_verdicts(log, delay, FINAL), np.nan)
        moment, why = _default_moment(log, final, delay, clock, usual_rate, usual_lags)
    elif isinstance(as_of, int):
        moment, why = as_of, "as given"
    else:
        given = FINAL if as_of == "final" else parse_moment(clock, "labels_as_of", as_of)
        moment, why = given, "as given"
    so_far = _by_verdicts(log, delay, moment)
    judged = np.zeros(len(time), bool)
    judged[to_host(log.verdicts.row)] = True
    so_far[~(labelled | judged)] = np.nan
    kept, counts = np.ones(len(time), bool), []
    for reason in time <= after, declined, np.isnan(so_far), time > moment - delay:
        counts.append(int((kept & reason).sum()))
        kept &= ~reason
    left_out = LeftOut(
        trained_on=counts[0],
        declined=counts[1],
        unlabelled=counts[2],
        immature=counts[3],
        labels_as_of="final" if moment == FINAL else clock.describe(moment),
        why=why,
    )
    return MatureLabels(np.where(kept, so_far, np.nan), so_far, moment, left_out)


def labels_to_measure(
    bundle: Bundle, table: Table, as_of: str | int | None = None, after: int | None = None
) -> MatureLabels:
    """`mature_labels` of a scoring table, by default of its rows after the bundle's training."""
    holdout = bundle.card.holdout
    return mature_labels(
        bare_log(bundle, table),
        bundle.featurizer.delay,
        table.schema.clock,
        as_of,
        labelled=has_label(table),
        after=bundle.card.trained_until if after is None else after,
        usual_rate=min(holdout.frauds / holdout.rows, bundle.card.frauds / bundle.card.rows),
        usual_lags=_lags(bundle.log),
    )


def unmatched_reports(table: Table) -> list[str]:
    """A note for a labels file of which no line names one of these rows."""
    ids = table.reports.id if table.reports else ()
    if not len(ids) or np.isin(ids, to_host(table.array(ID))).any():
        return []
    return [
        f"None of the labels' {len(ids):,} ids is in {table.schema.id!r}. Check that they are of "
        "the same period, and written alike."
    ]


def has_label(table: Table) -> np.ndarray:
    """With a chargeback file in place of a label column, a row that is not in it is legitimate."""
    if table.has(LABEL):
        return ~np.isnan(to_host(table.array(LABEL)))
    return np.full(len(table), table.reports is not None)


def training_labels(
    table: Table, log: EventLog, delay: int, as_of: str | int | None, after: int = NO_TIME
) -> MatureLabels:
    """`mature_labels` of a training table and its log."""
    labelled = has_label(table) if table.has(LABEL) else None
    return mature_labels(log, delay, table.schema.clock, as_of, labelled=labelled, after=after)


def latest_labels(table: Table, log: EventLog, delay: int, as_of: int = FINAL) -> np.ndarray:
    """Each row's label by its latest verdict at `as_of`, mature or not."""
    return training_labels(table, log, delay, as_of).so_far


def bare_log(bundle: Bundle, table: Table) -> EventLog:
    """The table's times and verdicts, without the columns that features need."""
    log = bundle.featurizer.with_features([]).log(table)
    if table.reports is None:
        return log
    # A report on an id that the table uses again may be about one of the bundle's rows.
    both = IdsAndTimes(
        id=np.concatenate([bundle.log.id, to_host(table.array(ID))]),
        time=np.concatenate([bundle.log.time, to_host(table.array(TIME))]),
    )
    reports = table.reports
    own = labelled_rows(reports.id, reports.time, both) >= len(bundle.log)
    reports = Reports(reports.id[own], reports.time[own], reports.fraud[own])
    return with_reports(log, replace(table, reports=reports))


def parse_moment(clock: Clock, setting: str, text: str) -> int:
    try:
        return Clock(clock.unit, calendar=clock.calendar).parse(text)
    except ValueError:
        raise InputError(f"{setting}: {text!r} is not a time, such as 2026-03-31") from None


def fraud_falls_away(
    time: np.ndarray, label: np.ndarray, delay: int, usual_rate: float | None = None
) -> bool:
    """Whether the youngest rows have under half the frauds of older ones, and not by chance."""
    known = ~np.isnan(label)
    mature = known & (time <= time[-1] - delay) & (time > time[-1] - 4 * delay)
    youngest = known & (time > time[-1] - delay // 3)
    rate = label[mature].mean() if mature.sum() >= max(1, youngest.sum()) else usual_rate
    expected, seen = (rate or 0) * youngest.sum(), label[youngest].sum()
    variance = expected
    if label[mature].any() and 2 * mature.sum() < known.sum() and time[-1] - time[0] < 2 * delay:
        # In a short file one early attack can set the rate, and most rows would be left out for it.
        daily = np.bincount((time[mature] - time[0]) * 30 // max(delay, 1), label[mature])
        variance *= max(1, daily.var() / daily.mean())
    return bool(seen < 0.5 * expected and seen < expected - 2.5 * np.sqrt(variance))


def _by_verdicts(log: EventLog, delay: int, as_of: int) -> np.ndarray:
    time = to_host(log.time)
    row, verdict_time, fraud = map(to_host, vars(log.verdicts).values())
    label = np.zeros(len(time), np.float32)
    known = known_at(time[row], verdict_time, delay, np)
    order = np.argsort(known, kind="stable")
    # A row that is still immature keeps its verdict, so that it is counted as read.
    order = order[(known[order] <= as_of) | (time[row[order]] + delay > as_of)]
    label[row[order]] = fraud[order]
    return label


def _default_moment(
    log: EventLog,
    label: np.ndarray,
    delay: int,
    clock: Clock,
    usual_rate: float | None,
    usual_lags: np.ndarray | None,
) -> tuple[int, str]:
    if not len(log):
        return FINAL, "there are no rows"
    time, reported = to_host(log.time), to_host(log.verdicts.time)
    last_report = int(reported.max(initial=time[-1]))
    # The next day's start, so that a report which has only a date counts.
    end = last_report // DAY * DAY + DAY if last_report > time[-1] else int(time[-1])
    # One moment for the whole day, so that a second run has the same rows and resumes the study.
    today = wall_clock.time_ns() // 1000 // DAY * DAY
    if (reported // DAY == today // DAY).any():
        today += DAY
    today = int(np.clip(time[-1], today, today + DAY)) if clock.calendar else FINAL
    if (stop := _where_labels_stop(time, label, reported, delay)) is not None:
        return min(stop, today), "the labels stop there, well before the rows do"
    if fraud_falls_away(time, label, delay, usual_rate):
        return min(end, today), "fraud falls away at the end, as while chargebacks are pending"
    if _reports_are_cut_off(time, _lags(log), usual_lags, last_report, delay):
        return min(end, today), "the reports stop there, while later ones were to be expected"
    return today, "today" if clock.calendar else "the times are not dates"


def _where_labels_stop(
    time: np.ndarray, label: np.ndarray, reported: np.ndarray, delay: int
) -> int | None:
    """The last fraud or report, if the labels were exported earlier than the rows."""
    is_dated = bool((reported != NO_TIME).any())
    news = np.sort(np.concatenate([time[:1], time[label == 1], reported[reported != NO_TIME]]))
    silence, is_later = time[-1] - news[-1], time > news[-1]
    # Without report times, a silence of up to the delay is only that of pending chargebacks.
    if silence <= max(3 * np.diff(news).max(initial=0), DAY if is_dated else delay):
        return None
    is_known = ~np.isnan(label)
    rate = (label == 1).sum() / max((is_known & ~is_later).sum(), 1)
    is_missed = rate * (is_known & is_later).sum() >= MISSED_FRAUDS
    return int(news[-1]) // DAY * DAY + DAY if is_missed else None


def _lags(log: EventLog) -> np.ndarray:
    """How long after its row each dated report came."""
    reported = to_host(log.verdicts.time)
    return (reported - to_host(log.time)[to_host(log.verdicts.row)])[reported != NO_TIME]


def _reports_are_cut_off(
    time: np.ndarray, own: np.ndarray, usual: np.ndarray | None, last_report: int, delay: int
) -> bool:
    """Whether, at the lags seen, more reports would have come after the last one."""
    if not len(own):
        return False
    lags = own if usual is None else np.concatenate([own, usual])
    missing = 1 - np.searchsorted(time, last_report - lags, side="right").mean() / len(time)
    # Quick reports end with the rows, so a false alarm would cost a whole delay's worth of them.
    is_slow = np.quantile(lags, 0.9) > delay / 2 and np.ptp(lags) > delay / 4
    fewest, least = (1.5, 0.01) if is_slow else (8, 0.1)
    return bool(missing * len(own) >= fewest and missing >= least)
