"""Which of a file's labels are news to history, and from when they count.

Files overlap, and an old one may be loaded again. So a file that repeats a verdict changes
nothing, and in particular does not undo a correction that was posted to the service since.
"""

from collections import defaultdict
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from gpufraud.data.rows.identity import labelled_rows
from gpufraud.data.table import Reports
from gpufraud.data.times import NO_TIME
from gpufraud.features.history.log import EventLog
from gpufraud.model.bundle import Bundle
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.rows import IDS, NO_ROW
from gpufraud.serving.state.index.segments import Segment
from gpufraud.serving.state.records import (
    DECLINED_VERDICT,
    FRAUD_VERDICT,
    blank,
    heading,
)
from gpufraud.serving.state.report_times import TrafficClock, not_before_others

CALL, EXPORT, FRAME = range(3)  # a label's source; a higher number is one chargeback file


class _Label(NamedTuple):
    time: int
    verdict: int
    source: int


class _Subject(NamedTuple):
    """A transaction that has labels."""

    id: int
    time: int  # NO_TIME while it is unknown
    serial: int  # NO_ROW unless history had it before this ingest


class FileLabels:
    def __init__(
        self, segments: Sequence[Segment], bundle: Bundle, log: EventLog, is_new: np.ndarray
    ) -> None:
        """`log` has the transactions that come with the labels, of which some are new."""
        self._layers, self._log, self._is_new = [own.layers[IDS] for own in segments], log, is_new
        self._delay, self._calendar = bundle.featurizer.delay, bundle.schema.clock.calendar
        self._clock = TrafficClock(segments[-1].summary.clock)
        if is_new.any():
            self._clock.advance(int(log.time[is_new][-1]))
        self._had: dict[_Subject, list[_Label]] = {}
        self._records: list[tuple[int, int, int, int, int]] = []
        self.news = self.unknown = 0

    def add_column(self, rows: np.ndarray, times: np.ndarray) -> None:
        """The frauds of an export's label column."""
        for subject, time in zip(self._own_subjects(rows), times.tolist(), strict=True):
            frauds = [own.time for own in self._had[subject] if own.verdict == FRAUD_VERDICT]
            if not frauds or (time != NO_TIME and time not in frauds):
                self._add(subject, _Label(time, FRAUD_VERDICT, EXPORT))

    def add_declined(self, rows: np.ndarray) -> None:
        """Rows that history has as accepted, unless a label has said either since."""
        for subject in self._own_subjects(rows):
            if all(own.verdict < DECLINED_VERDICT for own in self._had[subject]):
                self._add(subject, _Label(NO_TIME, DECLINED_VERDICT, EXPORT))

    def add_reports(self, reports: Reports, source: int) -> None:
        lines: dict[_Subject, list[_Label]] = defaultdict(list)
        given = zip(reports.time.tolist(), reports.fraud.tolist(), strict=True)
        for subject, (time, fraud) in zip(
            self._subjects(reports.id, reports.time), given, strict=True
        ):
            lines[subject].append(_Label(time, int(fraud), source))
            self.unknown += subject.time == NO_TIME
        for subject, own in lines.items():
            if source == FRAME or all(had.source != source for had in self._had[subject]):
                for label in {label.time: label for label in own}.values():
                    if self._is_news(subject, label, own.count(label)):
                        self._add(subject, self._timed(subject, label))

    def records(self) -> np.ndarray:
        records = blank(heading("labels"), len(self._records))
        columns = np.array(self._records, np.int64).reshape(-1, 5).T
        for name, values in zip(("id", "row_time", *_Label._fields), columns, strict=True):
            records[name] = values
        return records

    def _is_news(self, subject: _Subject, label: _Label, copies: int) -> bool:
        """Whether the file's last word for one time changes what stands."""
        had = [own for own in self._had[subject] if own.verdict < DECLINED_VERDICT]
        had = [own for own in had if label.time in (NO_TIME, own.time)]
        if not had or had[-1].verdict == label.verdict:
            return not had
        return had[-1].source != CALL or copies > sum(own.verdict == label.verdict for own in had)

    def _timed(self, subject: _Subject, label: _Label) -> _Label:
        """Without a time, a report on a young row in history counts from now. For an older row, or
        one that comes with it, nothing says when the report was."""
        if label.time != NO_TIME:
            return label
        now = self._clock.now(subject.time, self._calendar)
        when = now if subject.serial != NO_ROW and now < subject.time + self._delay else NO_TIME
        earlier = [own[:2] for own in self._had[subject]]
        when = not_before_others(when, label.verdict, earlier, subject.time, self._delay)
        return label._replace(time=when)

    def _add(self, subject: _Subject, label: _Label) -> None:
        self._had[subject].append(label)
        self._records.append((subject.id, subject.time, *label))
        self.news += subject.time != NO_TIME

    def _own_subjects(self, rows: np.ndarray) -> list[_Subject]:
        return self._subjects(self._log.id[rows], self._log.time[rows] | 1)

    def _subjects(self, ids: np.ndarray, reported: np.ndarray) -> list[_Subject]:
        """Also reads the labels that they have had."""
        wanted, log = np.unique(ids), self._log
        old, labels = (stored.read_lists(self._layers, n, wanted)[1] for n in ("rows", "labels"))
        new = np.flatnonzero(self._is_new & np.isin(log.id, wanted))
        rows = SimpleNamespace(
            id=np.append(old["id"], log.id[new]), time=np.append(old["time"], log.time[new])
        )
        places = labelled_rows(ids, reported, rows)
        serials = np.append(old["serial"], np.full(len(new) + 1, NO_ROW))[places]
        times = np.append(rows.time, NO_TIME)[places]
        had: dict[tuple[int, int], list[_Label]] = defaultdict(list)
        columns = (labels[name].tolist() for name in ("id", "serial", *_Label._fields))
        for id_hash, serial, *label in zip(*columns, strict=True):
            had[id_hash, serial].append(_Label(*label))
        subjects = list(map(_Subject, ids.tolist(), times.tolist(), serials.tolist()))
        for subject in subjects:
            self._had.setdefault(subject, [*had[subject.id, subject.serial]])
        return subjects
