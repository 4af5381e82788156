"""One worker's index: the host's segments, and the blocks since, applied in order."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import RETRY_WINDOW, labelled_rows
from gpufraud.features.history.keyed_lists import ALL, Layer, Stacked
from gpufraud.features.history.live import FEWEST_BY_COLUMN, Event, Events, LiveHistory, View
from gpufraud.features.history.live_steps import code_of
from gpufraud.model.row import RowScorer
from gpufraud.model.transactions import Transactions
from gpufraud.serving.rules.live import LiveRules
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.decoding import (
    Answer,
    Row,
    Rows,
    as_row,
    as_rows,
    labels_of,
    outcome,
)
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.recent import RecentRows
from gpufraud.serving.state.index.rows import IDS, NO_HASH, NO_NUMBER, NO_ROW
from gpufraud.serving.state.index.segments import Segment
from gpufraud.serving.state.logged_columns import LoggedColumns
from gpufraud.serving.state.reading import calls_in
from gpufraud.serving.state.report_times import TrafficClock
from gpufraud.serving.state.stores import Block, Origin
from gpufraud.serving.versions import Served

_ROWS_A_LABEL_COSTS = 4
Labels = list[tuple[int, int, bool]]  # time, verdict, and whether the time is a stamp


class Behind(Exception):
    """There is too much to apply one row at a time. Nothing was applied."""


class Added(NamedTuple):
    new: list[int]  # the places of the rows that repeat none
    rows: dict[int, Row]  # by place, the row in history; but for those that are packed
    history: np.ndarray  # of the new ones, if features were asked for


class Index:
    """Not thread-safe: one caller at a time."""

    def __init__(self, served: Served, layout: Layout, segments: Sequence[Segment]) -> None:
        self.served, self.layout, self.segments = served, layout, segments
        self.summary = summary = segments[-1].summary  # its recipes and documents stay current
        self.cursor, self._serial = summary.cursor, summary.rows
        self.clock = TrafficClock(summary.clock)
        self.logged_columns = LoggedColumns(served.indexed, served.columns)
        self.logged_columns.learn(summary.recipes, summary.documents)
        layers = [segment.layers for segment in segments]
        self.history = LiveHistory(
            layers, layout.filings, layout.features, layout.delay, layout.scales
        )
        self.scorer = RowScorer(served.bundle, self.history)
        self.rules = LiveRules(served, layout)
        self.size = 0  # the rows and labels that it holds beyond the segments
        self.skipped = 0  # the first position of an ingest that the segments lack, if any
        self._ids = [own[IDS] for own in reversed(layers)]
        self._id_keys = [layer.keys.data for layer in self._ids]
        self._last_sought: tuple[int, list[tuple[Layer, int]]] = NOBODY, []
        self._last_stored: tuple[list[int], set[int]] = [], set()
        self._fetched: dict[int, Row] = {}  # by id, what the segments have of the last large call
        self._recent = RecentRows()
        self._waiting: dict[int, Labels] = {}  # labels before their rows

    def rows_for(self, transactions: Transactions) -> Rows:
        """As rows that are not in history yet."""
        own, size = transactions, len(transactions)
        amounts = own.amounts if self.layout.has_amount else [NO_NUMBER] * size
        return Rows(own.id_hashes, own.times, own.events, amounts, [0] * size, [()] * size)

    def find_all(self, asked: Rows) -> dict[int, Row]:
        """By place, for those that repeat a row."""
        in_segments = self._stored_ids(asked.id_hashes)
        if len(in_segments) >= FEWEST_BY_COLUMN:
            self._fetched = self._sole_rows(np.sort([*in_segments]))
        known = in_segments | self._recent.among(asked.id_hashes)
        places = [at for at, own in enumerate(asked.id_hashes) if own in known] if known else []
        return {place: row for place in places if (row := self.find(asked[place]))}

    def find(self, asked: Row) -> Row | None:
        """The row that this one repeats. An id that is used again is another transaction."""
        if (sole := self._fetched.get(asked.id_hash)) and not self._recent.of(asked.id_hash):
            return sole if sole.is_repeated_by(asked, self.layout.rule_columns) else None
        if self._is_new(asked.id_hash):
            return None
        time = asked.event.time
        near = self.rows_of(asked.id_hash, time - RETRY_WINDOW, time + RETRY_WINDOW, asked.event)
        return asked.repeats(near, self.layout.rule_columns)

    def rows_of(
        self, id_hash: int, start: int = -ALL, end: int = ALL, like: Event | None = None
    ) -> list[Row]:
        """In order of time, then of arrival. `like` may leave out those with another first key."""
        rows = {n: r for n, r in self._recent.of(id_hash).items() if start <= r.event.time <= end}
        for columns in self._stored(id_hash, "rows"):
            times = columns["time"]
            places = np.arange(times.searchsorted(start), times.searchsorted(end, "right"))
            hashes = like.hashes if like and len(places) > 4 else {}
            first = next(iter(hashes), "")
            if first not in self.layout.rule_columns and (key := hashes.get(first)):
                places = places[np.isin(columns["value0"][places], (key, NO_HASH))]
            for place in places.tolist():
                if (serial := columns["serial"].item(place)) not in rows:
                    rows[serial] = self._stored_row(id_hash, columns, place)
        return sorted(rows.values(), key=lambda row: (row.event.time, row.serial))

    def recent_rows(self, choose: Callable[[Any], Any]) -> list[Row]:
        """Of those that are new, or have changed, since the segments; see `RecentRows.where`."""
        return self._recent.where(choose)

    def recent_times(self) -> Iterator[int]:
        return self._recent.times()

    def labelled_row(self, id_hash: int, reported: int, position: int = ALL) -> Row | None:
        """Of rows of one time, the last to arrive by the label's `position`, or else the first."""
        if not len(times := self.times_of(id_hash)):
            return None
        among = SimpleNamespace(id=np.full(len(times), id_hash), time=times)
        place = labelled_rows(among.id[:1], np.array([reported]), among)[0] if len(times) > 1 else 0
        tied = self.rows_of(id_hash, times[place], times[place])
        return next((row for row in reversed(tied) if row.position <= position), tied[0])

    def waiting_labels(self, id_hash: int) -> Labels:
        """Those of an id that has no row yet."""
        found = [
            label for own in self._stored(id_hash, "labels") for label in labels_of(own, NO_ROW)
        ]
        return found + self._waiting.get(id_hash, [])

    def place(self, row: Row) -> None:
        """Give a new row its `nth`."""
        if not self._is_new(row.id_hash):
            row.nth = int((self.times_of(row.id_hash) == row.event.time).sum())

    def add(self, row: Row, position: int, view: View) -> None:
        row.position = position
        labels = self._enter(row)
        self.history.record(view)
        for label in labels:
            self._judge(row, *label)

    def add_all(self, asked: Rows, features: bool = False) -> Added:
        """Add those that repeat no row."""
        ids, new, rows = asked.id_hashes, list[int](), dict[int, Row]()
        packed, waited = dict[int, int](), dict[int, tuple[Row, Labels]]()
        unpackable = self._unpackable(asked)
        for place, id_hash in enumerate(ids):
            if id_hash not in unpackable:
                packed[place] = self._serial
                self._serial += 1
            elif first := self.find(row := asked[place]):
                rows[place] = first
                continue
            else:
                rows[place] = row
                if labels := self._enter(row):
                    waited[len(new)] = row, labels
            new.append(place)
        self._recent.pack(asked, packed)
        self.size += len(packed)
        return Added(new, rows, self._record(asked.take(new).events, waited, features))

    def _unpackable(self, asked: Rows) -> set[int]:
        """The ids that have, or may get, another row or a label."""
        ids = asked.id_hashes
        if not isinstance(asked.events, Events):
            return set(ids)
        known = self._stored_ids(ids) | self._recent.among(ids) | (self._waiting.keys() & ids)
        if len(set(ids)) == len(ids):
            return known
        return known.union(own for own, copies in Counter(ids).items() if copies > 1)

    def rehearse(self, calls: Sequence[Rows], done: int) -> np.ndarray:
        """Within a rehearsal of history, record new rows as `add_all` would, but for the calls
        that are `done`. Returns the history features of the last call."""
        seen = {own for rows in calls[:done] for own in rows.id_hashes}
        for number, rows in enumerate(calls[done:], done + 1):
            ids, waited = rows.id_hashes, dict[int, tuple[Row, Labels]]()
            may_wait = self._stored_ids(ids) | (self._waiting.keys() & ids)
            for place, id_hash in enumerate(ids if may_wait else ()):
                if id_hash in may_wait and id_hash not in seen:
                    seen.add(id_hash)
                    if labels := self._labels_for_first(id_hash):
                        row = rows[place]
                        waited[place] = replace(row, event=replace(row.event)), labels
            history = self._record(rows.events, waited, features=number == len(calls))
        return history

    def _record(
        self, events: Sequence[Event], waited: Mapping[int, tuple[Row, Labels]], features: bool
    ) -> np.ndarray:
        """`waited` has, by place, the rows that labels waited for. The next rows may see those."""
        parts, start = [], 0
        for place, (row, labels) in waited.items():
            parts.append(self.history.record_many(events[start : place + 1], features))
            start = place + 1
            for label in labels:
                self._judge(row, *label)
        last = self.history.record_many(events[start:], features)
        return np.concatenate([*parts, last]) if parts else last

    def _labels_for_first(self, id_hash: int) -> Labels:
        has_rows = self._recent.of(id_hash) or any(self._stored(id_hash, "rows"))
        return [] if has_rows else self.waiting_labels(id_hash)

    def _enter(self, row: Row) -> Labels:
        """List a new row under its id. Returns the labels that waited for it."""
        self.place(row)
        labels = self._labels_for_first(row.id_hash)
        row.serial, self._serial, self.size = self._serial, self._serial + 1, self.size + 1
        self._recent.kept(row)
        return labels

    def set_answer(self, row: Row, answer: Answer, position: int, amount: float) -> bool:
        """Unless it has one, which then stands."""
        row = self._recent.kept(row)
        if row.answer:
            return False
        row.answer, row.answered = answer, position
        row.amount = amount if self.layout.has_amount else NO_NUMBER
        return True

    def set_answers(
        self, asked: Rows, rows: Sequence[Row | None], answers: Sequence[Answer], position: int
    ) -> list[int]:
        """`set_answer` for each; one without a row was packed. Returns the places of the first."""
        first, answer_packed = [], self._recent.answer_packed
        each = zip(asked.id_hashes, asked.times, asked.amounts, rows, answers, strict=True)
        for place, (id_hash, time, amount, row, answer) in enumerate(each):
            if row or not answer_packed(id_hash, time, (position, amount, *answer)):
                row = row or next(iter(self._recent.of(id_hash).values()))
                if not self.set_answer(row, answer, position, amount):
                    continue
            first.append(place)
        return first

    def history_in_place(self, events: Sequence[Event], rows: Sequence[Row]) -> np.ndarray:
        """For rows that history has already: each sees neither itself nor later rows. `events` are
        as they were sent again, for the columns that were not logged."""
        own = [
            replace(events[at], time=row.event.time) if row.lacking else row.event
            for at, row in enumerate(rows)
        ]
        # It reads every row's time, so it is done once for the call, and only if there is a tie.
        tied = cache(lambda: self._rows_at({event.time for event in own}))
        return self.history.features_in_place(
            own, lambda at: self._earlier_ties(own[at], rows[at], *tied())
        )

    def passed(self, block: Block, latest_time: int | None = None) -> None:
        """This worker's own block, whose records it has applied already."""
        self.cursor = block.cursor
        if latest_time is not None:
            self.clock.advance(latest_time)

    def apply(self, blocks: Sequence[Block], most: int) -> None:
        """Raises `Behind` if they hold more than `most` rows."""
        records = calls_in(blocks, self.cursor.position)
        rows, labels = records.layouts("rows"), records.layouts("labels")
        if sum(map(len, rows)) + _ROWS_A_LABEL_COSTS * sum(map(len, labels)) > most:
            raise Behind
        if (summary := self.summary.knowing(records)) is not self.summary:
            self.logged_columns.learn(summary.recipes, summary.documents)
            self.summary = summary
        logged = self._logged(rows)
        for place, first in self.add_all(logged).rows.items() if rows else ():
            # Only segments can complete a row.
            if first.lacking and set(first.lacking) - set(logged.lacking[place]):
                self.skipped = self.skipped or logged.positions[place]
        if records.layouts("answers"):
            self._apply_answers(records.of("answers"))
        if labels:
            self._apply_labels(records.of("labels"))
        files = (block.position for block in blocks if block.origin == Origin.FILE)
        self.skipped, self.cursor = self.skipped or next(files, 0), blocks[-1].cursor
        self.clock.follow(records)

    def release(self) -> None:
        self._recent.release()

    def _apply_answers(self, answers: np.ndarray) -> None:
        names = ["id", "time", "position", "amount", *Answer._fields]
        in_segments = self._stored_ids(answers["id"].tolist())
        for at, record in enumerate(answers[names].tolist()):
            id_hash, time, position, amount, *answer = record
            amount = amount if self.layout.has_amount else NO_NUMBER
            if self._recent.answer_packed(id_hash, time, (position, amount, *answer)):
                continue
            rows = [*self._recent.of(id_hash).values()]
            if len(rows) > 1 or id_hash in in_segments:
                rows = self.rows_of(id_hash, time - RETRY_WINDOW, time + RETRY_WINDOW)
            if len(rows := rows or self.rows_of(id_hash)) != 1 or rows[0].event.time != time:
                times = np.array([row.event.time for row in rows], np.int64)
                low, high = np.array([[0], [len(rows)]])
                [place] = stored.answered_rows(times, low, high, answers[at : at + 1])
                rows = [rows[place]] if place >= 0 else []
            for row in rows:
                self.set_answer(row, Answer(*answer), position, amount)

    def _apply_labels(self, labels: np.ndarray) -> None:
        given = labels[["id", "position", "time", "verdict", "stamped"]].tolist()
        reported = stored.reported_at(labels).tolist()
        for (id_hash, position, *label), at in zip(given, reported, strict=True):
            self.size += _ROWS_A_LABEL_COSTS
            if row := self.labelled_row(id_hash, at, position):
                self._judge(self._recent.kept(row), *label)
            else:
                self._waiting.setdefault(id_hash, []).append(tuple(label))

    def _judge(self, row: Row, time: int, verdict: int, stamped: bool) -> None:
        row.labels.append((int(stored.counts_from(time, stamped, row.event.time)), verdict))
        self.history.rejudge(row.event, *outcome(row.labels, row.event.declined))

    def times_of(self, id_hash: int) -> np.ndarray:
        """Of the id's rows, in no order."""
        first_new = self.segments[-1].summary.rows
        new = [row.event.time for n, row in self._recent.of(id_hash).items() if n >= first_new]
        parts = (columns["time"] for columns in self._stored(id_hash, "rows"))
        return np.concatenate([*parts, np.array(new, np.int64)])

    def _is_new(self, id_hash: int) -> bool:
        """Whether the id has no row, and no label in the segments."""
        return not self._recent.of(id_hash) and not self._layers_of(id_hash)

    def _stored_ids(self, hashes: list[int]) -> set[int]:
        """Those that have a row or a label in the segments."""
        if len(hashes) < FEWEST_BY_COLUMN:
            return set(filter(self._layers_of, hashes))
        if hashes != self._last_stored[0]:  # a call asks twice
            ids = np.sort(hashes)  # neighbours share most of their search
            found = (ids[layer.codes(ids) >= 0].tolist() for layer in self._ids)
            self._last_stored = hashes, set().union(*found)
        return self._last_stored[1]

    def _layers_of(self, id_hash: int) -> list[tuple[Layer, int]]:
        """Those that have the id, newest first, each with its code there."""
        if id_hash != self._last_sought[0] or id_hash == NOBODY:
            found = []
            for layer, keys in zip(self._ids, self._id_keys, strict=True):
                if (code := code_of(keys, id_hash)) >= 0:
                    found.append((layer, code))
            self._last_sought = id_hash, found
        return self._last_sought[1]

    def _stored(self, id_hash: int, name: str) -> Iterator[Mapping[str, np.ndarray]]:
        """The pieces of an id's list in the segments, newest first."""
        wanted = ALL
        for layer, code in self._layers_of(id_hash):
            lists = layer.lists[name]
            low, inherited = lists.offsets.item(code), lists.inherited.item(code)
            high = min(lists.offsets.item(code + 1), low + wanted - inherited)
            if high > low:
                yield {column: values[low:high] for column, values in lists.columns.items()}
            wanted = min(wanted, inherited)

    def _sole_rows(self, ids: np.ndarray) -> dict[int, Row]:
        """Of these sorted ids, those that the segments have one row of, and no label."""
        layers = self._ids[::-1]
        codes = [layer.codes(ids) for layer in layers]
        sizes, labels = (Stacked(layers, name, codes).sizes for name in ("rows", "labels"))
        rows = stored.read_lists(layers, "rows", ids[(sizes == 1) & (labels == 0)])[1]
        found = list(as_rows(self.layout, rows, stored.value_names(self.layout)))
        details = (rows[name].tolist() for name in ("serial", "answered", *Answer._fields))
        for row, serial, answered, *answer in zip(found, *details, strict=True):
            row.serial, row.answered = serial, answered
            row.answer = Answer(*answer) if answer[0] else None
        return {row.id_hash: row for row in found}

    def _stored_row(self, id_hash: int, columns: Mapping[str, np.ndarray], place: int) -> Row:
        own = {name: values.item(place) for name, values in columns.items()}
        row = as_row(self.layout, id_hash, own, stored.value_names(self.layout))
        row.serial, row.answered = own["serial"], own["answered"]
        row.nth = int((self.times_of(id_hash) == own["time"]).sum()) - 1
        if row.nth:
            tied = (c["serial"][c["time"] == own["time"]] for c in self._stored(id_hash, "rows"))
            row.nth = sum(int((serials < row.serial).sum()) for serials in tied)
        row.answer = Answer(*map(own.__getitem__, Answer._fields)) if own["version"] else None
        for labels in self._stored(id_hash, "labels"):
            row.labels += (label[:2] for label in labels_of(labels, row.serial))
        row.event.verdicts, row.event.declined = outcome(row.labels, row.event.declined)
        return row

    def _logged(self, tables: Sequence[np.ndarray]) -> Rows:
        """In the order written."""
        layout, parts = self.layout, []
        for records in tables:
            if layout.trained_until is not None:
                records = records[~layout.is_in_training_data(records["time"], records["version"])]
            columns = {name: records[name] for name in records.dtype.names or ()}
            fields = [*layout.hashes.values(), *layout.numbers.values()]
            parts.append(as_rows(layout, columns, fields))
        return parts[0] if len(parts) == 1 else Rows.of(sorted(chain(*parts), key=_position))

    def _rows_at(self, times: set[int]) -> tuple[dict[int, list[Row]], stored.Columns]:
        """The rows of these times: the recent ones by time, and those in the segments."""
        first, last, recent = min(times), max(times), dict[int, list[Row]]()

        def choose(columns: stored.Columns) -> np.ndarray:
            places = np.flatnonzero((columns["time"] >= first) & (columns["time"] <= last))
            return places[np.isin(columns["time"][places], [*times])]

        for row in self._recent.where(lambda own: (own.time >= first) & (own.time <= last)):
            recent.setdefault(row.event.time, []).append(row)
        covering = [
            s.layers[IDS] for s in self.segments if s.times[0] <= last and first <= s.times[1]
        ]
        found = (
            stored.rows_where(covering, choose) if covering else stored.blank_rows(self.layout, 0)
        )
        return recent, found

    def _earlier_ties(
        self, event: Event, row: Row, recent: dict[int, list[Row]], found: stored.Columns
    ) -> list[Event]:
        """Of `_rows_at`'s, those of the same time that arrived earlier, and may share a key."""
        keys, names = set(event.hashes.values()), stored.value_names(self.layout)
        ties = {own.serial: own.event for own in recent.get(event.time, ())}
        places = np.flatnonzero((found["time"] == event.time) & (found["serial"] < row.serial))
        hashes = np.array([found[name][places] for name in names[: len(event.hashes)]])
        for place in places[np.isin(hashes, [*keys]).any(axis=0)].tolist():
            own = {name: values.item(place) for name, values in found.items()}
            ties[own["serial"]] = as_row(self.layout, NOBODY, own, names).event
        return [ties[serial] for serial in sorted(ties) if serial < row.serial]


def _position(row: Row) -> int:
    return row.position
