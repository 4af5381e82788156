"""The part of the live state that a report reads, so that its cost does not grow with history."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpufraud.data.times import LATEST, NO_TIME
from gpufraud.durations import DAY, SECOND
from gpufraud.serving.monitoring.alarms.performance import spans
from gpufraud.serving.monitoring.alarms.report_delays import MOST_REPORTS
from gpufraud.serving.monitoring.rule_hits import JUDGED_DAYS
from gpufraud.serving.rules.stored import Documents
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.rows import IDS, Columns
from gpufraud.serving.state.index.segments import Segment
from gpufraud.serving.state.live_log import LiveLog, StoredHistory, unlogged
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.records import FRAUD_VERDICT, Records
from gpufraud.serving.state.stores import Store
from gpufraud.serving.versions import Served

SHORTEST = 90 * DAY
_STRAY_ROWS = 5
_KINDS = "answers", "samples", "shadows", "hits", "clear", "losses", "expiries"


@dataclass(frozen=True)
class Recent:
    history: StoredHistory
    start: int  # on the transactions' clock, as is `now`
    now: int
    live: LiveLog  # the rows after `start`, and those of the latest fraud reports
    records: Records  # from the period's first row on
    live_rows: int  # of all time, as are the labels
    labels: int
    documents: Documents
    unlogged: list[str]

    @classmethod
    def read(cls, served: Served, store: Store, span: int) -> "Recent":
        """As far back as the alarms and the rules' figures look, or `span` if that is longer."""
        bundle, delay = served.bundle, served.bundle.featurizer.delay
        history = StoredHistory(served.with_rules(store).indexed, served.number, store)
        segments, wall_time = history.segments(), int(time.time() * SECOND)
        live_rows = segments[-1].summary.rows - len(bundle.log)
        is_present = bundle.schema.clock.calendar and bundle.log.time[-1] < wall_time
        stray = min(_STRAY_ROWS, live_rows // 2)
        now = _latest(segments, stray, wall_time + DAY if is_present else LATEST)
        reach = max(span, SHORTEST, *spans(delay), delay + JUDGED_DAYS * DAY)
        # A call with a wrong clock must not move the period past the traffic since.
        start = min(now, segments[-1].summary.clock[-1]) - reach

        layers = [own.layers[IDS] for own in segments if own.times[1] > start]
        rows = stored.rows_where(layers, lambda own: np.flatnonzero(own["time"] > start))
        written = np.concatenate([rows[n][rows["time"] <= now] for n in ("position", "answered")])
        after = written[written > 0].min() - 1 if written.any() else 0
        live = history.live_log(stored.distinct_rows(rows, _latest_frauds(segments)))
        records = read_records(store, int(after), _KINDS, until=segments[-1].summary.position)
        of_all = live_rows, _count_labels(segments), segments[-1].summary.documents
        return cls(history, start, now, live, records, *of_all, unlogged(history.layout, segments))

    @property
    def is_all(self) -> bool:
        """Whether no live row is older."""
        arrived = self.live.arrived[self.live.log.time > self.start]
        return bool(np.count_nonzero(arrived) == self.live_rows)


def _latest(segments: Sequence[Segment], stray: int, until: int) -> int:
    """The time that traffic has reached. A few wrong times do not move it, nor future ones."""
    least = NO_TIME
    for segment in reversed(segments):
        if segment.times[1] > least:
            times = segment.layers[IDS].lists["rows"].columns["time"]
            if len(times := times[(times > least) & (times <= until)]) > stray:
                least = int(np.partition(times, -1 - stray)[-1 - stray])

    def choose(columns: Columns) -> np.ndarray:
        return np.flatnonzero((columns["time"] >= least) & (columns["time"] <= until))

    layers = [own.layers[IDS] for own in segments if own.times[1] >= least]
    times = np.sort(stored.rows_where(layers, choose)["time"])
    return int(times[max(len(times) - 1 - stray, 0)])


def _latest_frauds(segments: Sequence[Segment]) -> Columns:
    """Their delays say how many reports are still to come, also where the period has few."""
    layers, found = [own.layers[IDS] for own in segments], []
    for layer in layers:
        labels = layer.lists["labels"].columns
        places = np.flatnonzero(labels["verdict"] == FRAUD_VERDICT)
        places = places[np.argsort(labels["serial"][places])[-MOST_REPORTS:]]
        found.append(stored.records_at(layer, "labels", places)["id"])
    return stored.read_lists(layers, "rows", np.unique(np.concatenate(found)))[1]


def _count_labels(segments: Sequence[Segment]) -> int:
    """A segment repeats an id's earlier labels."""
    count = 0
    for segment in segments:
        positions = segment.layers[IDS].lists["labels"].columns["position"]
        count += int((positions > (segment.follows.position if segment.follows else 0)).sum())
    return count
