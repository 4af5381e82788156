"""One worker's index: the host's segments, and the blocks since, applied in order."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import RETRY_WINDOW, labelled_rows
from gpufraud.features.history.keyed_lists import ALL, Layer, Stacked
from gpufraud.features.history.live import FEWEST_BY_COLUMN, Event, LiveHistory, View
from gpufraud.model.parsing import Transaction
from gpufraud.model.row import RowScorer
from gpufraud.serving.rules.live import LiveRules
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.decoding import Answer, Row, as_row, as_rows, labels_of, outcome
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.rows import IDS, NO_HASH, NO_NUMBER, NO_ROW
from gpufraud.serving.state.index.segments import Segment
from gpufraud.serving.state.logged_columns import LoggedColumns
from gpufraud.serving.state.reading import calls_in
from gpufraud.serving.state.report_times import TrafficClock
from gpufraud.serving.state.stores import Block, Origin
from gpufraud.serving.versions import Served

_ROWS_A_LABEL_COSTS, _NEAR = 4, 128


class Behind(Exception):
    """There is too much to apply one row at a time. Nothing was applied."""


class Index:
    """Not thread-safe: one caller at a time."""

    def __init__(self, served: Served, layout: Layout, segments: Sequence[Segment]) -> None:
        self.served, self.layout, self.segments = served, layout, segments
        self.summary = summary = segments[-1].summary  # its recipes and documents stay current
        self.cursor, self._serial = summary.cursor, summary.rows
        self.clock = TrafficClock(summary.clock)
        self.logged_columns = LoggedColumns(served.indexed)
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
        self._fetched: dict[int, Row] = {}  # by id, what the segments have of the last large call
        self._rows: dict[int, dict[int, Row]] = {}  # new and changed ones, by id and serial
        self._waiting: dict[int, list[tuple[int, int, bool]]] = {}  # labels before their rows

    def row_for(self, transaction: Transaction) -> Row:
        """The transaction as a row that is not in history yet."""
        self.rules.complete(transaction)
        amount = transaction.amount if self.layout.has_amount else NO_NUMBER
        return Row(transaction.id_hash, transaction.event, amount, 0)

    def rows_for(self, transactions: Sequence[Transaction]) -> list[Row]:
        self.rules.complete_all(transactions)
        return list(map(self.row_for, transactions))

    def find_all(self, asked: Sequence[Row]) -> list[Row | None]:
        in_segments = self._stored_ids([own.id_hash for own in asked])
        if len(in_segments) >= FEWEST_BY_COLUMN:
            self._fetched = self._sole_rows(np.sort([*in_segments]))
        return [
            self.find(own) if own.id_hash in in_segments or own.id_hash in self._rows else None
            for own in asked
        ]

    def find(self, asked: Row) -> Row | None:
        """The row that this one repeats. An id that is used again is another transaction."""
        if (sole := self._fetched.get(asked.id_hash)) and asked.id_hash not in self._rows:
            return sole if sole.is_repeated_by(asked, self.layout.rule_columns) else None
        if self._is_new(asked.id_hash):
            return None
        time = asked.event.time
        near = self.rows_of(asked.id_hash, time - RETRY_WINDOW, time + RETRY_WINDOW, asked.event)
        repeated = [row for row in near if row.is_repeated_by(asked, self.layout.rule_columns)]
        return min(repeated, key=lambda row: abs(row.event.time - time), default=None)

    def rows_of(
        self, id_hash: int, start: int = -ALL, end: int = ALL, like: Event | None = None
    ) -> list[Row]:
        """In order of time, then of arrival. `like` may leave out those with another first key."""
        rows = {
            n: r for n, r in self._rows.get(id_hash, {}).items() if start <= r.event.time <= end
        }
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

    def recent_rows(self) -> Iterator[Row]:
        """Those that are new, or have changed, since the segments."""
        return (row for rows in self._rows.values() for row in rows.values())

    def labelled_row(self, id_hash: int, reported: int, position: int = ALL) -> Row | None:
        """Of rows of one time, the last to arrive by the label's `position`, or else the first."""
        if not len(times := self.times_of(id_hash)):
            return None
        among = SimpleNamespace(id=np.full(len(times), id_hash), time=times)
        place = labelled_rows(among.id[:1], np.array([reported]), among)[0] if len(times) > 1 else 0
        tied = self.rows_of(id_hash, times[place], times[place])
        return next((row for row in reversed(tied) if row.position <= position), tied[0])

    def waiting_labels(self, id_hash: int) -> list[tuple[int, int, bool]]:
        """Those of an id that has no row yet: time, verdict, and whether the time is a stamp."""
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

    def add_all(self, asked: Sequence[Row], features: bool = False) -> tuple[list[Row], np.ndarray]:
        """Add those that repeat no row. Returns each one's row in history, and if they are asked
        for, the history features of the added ones."""
        in_segments = self._stored_ids([own.id_hash for own in asked])
        held, rows = self._rows, list(asked)
        events, parts = list[Event](), []
        for place, own in enumerate(asked):
            id_hash = own.id_hash
            if id_hash not in in_segments and id_hash not in held and id_hash not in self._waiting:
                own.serial, held[id_hash] = self._serial, {self._serial: own}
                self._serial, self.size = self._serial + 1, self.size + 1
                events.append(own.event)
            elif first := self.find(own):
                rows[place] = first
            else:
                events.append(own.event)
                if labels := self._enter(own):  # the next rows may see them
                    parts.append(self.history.record_many(events, features))
                    events = []
                for label in labels:
                    self._judge(own, *label)
        return rows, np.concatenate([*parts, self.history.record_many(events, features)])

    def rehearse(self, earlier: Sequence[Row], rows: Sequence[Row]) -> np.ndarray:
        """Within a rehearsal of history, record new rows as `add_all` would, after some `earlier`
        ones. Returns the history features of `rows`."""
        ids = [row.id_hash for row in (*earlier, *rows)]
        may_wait = self._stored_ids(ids) | self._waiting.keys() & ids
        for group in earlier, rows:
            events, parts, features = list[Event](), [], group is rows
            for row in group:
                events.append(row.event)
                if row.id_hash in may_wait and (labels := self._labels_for_first(row.id_hash)):
                    may_wait.remove(row.id_hash)
                    parts.append(self.history.record_many(events, features))
                    events, copy = [], replace(row, event=replace(row.event), labels=[])
                    for label in labels:
                        self._judge(copy, *label)
            parts.append(self.history.record_many(events, features))
        return np.concatenate(parts)

    def _labels_for_first(self, id_hash: int) -> list[tuple[int, int, bool]]:
        has_rows = id_hash in self._rows or any(self._stored(id_hash, "rows"))
        return [] if has_rows else self.waiting_labels(id_hash)

    def _enter(self, row: Row) -> list[tuple[int, int, bool]]:
        """List a new row under its id. Returns the labels that waited for it."""
        self.place(row)
        labels = self._labels_for_first(row.id_hash)
        row.serial, self._serial, self.size = self._serial, self._serial + 1, self.size + 1
        self._rows.setdefault(row.id_hash, {})[row.serial] = row
        return labels

    def set_answer(self, row: Row, answer: Answer, position: int, amount: float) -> bool:
        """Unless it has one, which then stands."""
        row = self.kept(row)
        if row.answer:
            return False
        row.answer, row.answered = answer, position
        row.amount = amount if self.layout.has_amount else NO_NUMBER
        return True

    def features_in_place(self, transaction: Transaction, row: Row) -> np.ndarray:
        """For a transaction that history has already: it sees neither itself nor later rows."""
        return self.scorer.with_history(transaction, self.history_in_place([transaction], [row])[0])

    def history_in_place(
        self, transactions: Sequence[Transaction], rows: Sequence[Row]
    ) -> np.ndarray:
        events = [
            Event(row.event.time, own.event.hashes, own.event.numbers) if row.lacking else row.event
            for own, row in zip(transactions, rows, strict=True)
        ]
        return self.history.features_in_place(
            events, lambda at: self._earlier_ties(events[at], rows[at])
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
        logged = sorted((row for own in rows for row in self._logged(own)), key=_position)
        for row, first in zip(logged, self.add_all(logged)[0] if logged else (), strict=True):
            # Only segments can complete a row.
            if first.lacking and set(first.lacking) - set(row.lacking):
                self.skipped = self.skipped or row.position
        if records.layouts("answers"):
            self._apply_answers(records.of("answers"))
        if labels:
            self._apply_labels(records.of("labels"))
        files = (block.position for block in blocks if block.origin == Origin.FILE)
        self.skipped, self.cursor = self.skipped or next(files, 0), blocks[-1].cursor
        self.clock.follow(records)

    def release(self) -> None:
        """Free the memory piecemeal. Freeing it at once would hold up every thread."""
        while self._rows:
            self._rows.popitem()

    def _apply_answers(self, answers: np.ndarray) -> None:
        names = ["position", "id", "time", "amount", *Answer._fields]
        in_segments = self._stored_ids(answers["id"].tolist())
        for at, (position, id_hash, time, amount, *answer) in enumerate(answers[names].tolist()):
            rows = [*self._rows.get(id_hash, {}).values()]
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
                self._judge(self.kept(row), *label)
            else:
                self._waiting.setdefault(id_hash, []).append(tuple(label))

    def _judge(self, row: Row, time: int, verdict: int, stamped: bool) -> None:
        row.labels.append((int(stored.counts_from(time, stamped, row.event.time)), verdict))
        self.history.rejudge(row.event, *outcome(row.labels, row.event.declined))

    def kept(self, row: Row) -> Row:
        """The one copy of a row that changes are made to."""
        return self._rows.setdefault(row.id_hash, {}).setdefault(row.serial, row)

    def times_of(self, id_hash: int) -> np.ndarray:
        """Of the id's rows, in no order."""
        first_new = self.segments[-1].summary.rows
        new = [row.event.time for n, row in self._rows.get(id_hash, {}).items() if n >= first_new]
        parts = (columns["time"] for columns in self._stored(id_hash, "rows"))
        return np.concatenate([*parts, np.array(new, np.int64)])

    def _is_new(self, id_hash: int) -> bool:
        """Whether the id has no row, and no label in the segments."""
        return id_hash not in self._rows and not self._layers_of(id_hash)

    def _stored_ids(self, hashes: list[int]) -> set[int]:
        """Those that have a row or a label in the segments."""
        if len(hashes) < FEWEST_BY_COLUMN:
            return set(filter(self._layers_of, hashes))
        ids = np.sort(hashes)  # neighbours share most of their search
        return {own for layer in self._ids for own in ids[layer.codes(ids) >= 0].tolist()}

    def _layers_of(self, id_hash: int) -> list[tuple[Layer, int]]:
        """Those that have the id, newest first, each with its code there."""
        if id_hash != self._last_sought[0] or id_hash == NOBODY:
            found = []
            for layer, keys in zip(self._ids, self._id_keys, strict=True):
                if (code := _place(keys, id_hash)) < len(keys) and keys[code] == id_hash:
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

    def _logged(self, records: np.ndarray) -> Iterator[Row]:
        layout = self.layout
        if layout.trained_until is not None:
            records = records[~layout.is_in_training_data(records["time"], records["version"])]
        columns = {name: records[name] for name in records.dtype.names or ()}
        return as_rows(self.layout, columns, [*layout.hashes.values(), *layout.numbers.values()])

    def _earlier_ties(self, event: Event, row: Row) -> list[Event]:
        """The rows of the same time that arrived earlier, and may share a key."""
        keys, names = list(event.hashes.values()), stored.value_names(self.layout)

        def choose(columns: stored.Columns) -> np.ndarray:
            places = np.flatnonzero(columns["time"] == event.time)
            hashes = (columns[name][places] for name in names[: len(keys)])
            shares = np.logical_or.reduce([np.isin(own, keys) for own in hashes])
            return places[shares & (columns["serial"][places] < row.serial)]

        held = (own for rows in self._rows.values() for own in rows.values())
        ties = {own.serial: own.event for own in held if own.event.time == event.time}
        covering = [s.layers[IDS] for s in self.segments if s.times[0] <= event.time <= s.times[1]]
        found = stored.rows_where(covering, choose) if covering else {"serial": np.zeros(0, int)}
        for place, serial in enumerate(found["serial"].tolist()):
            own = {name: values.item(place) for name, values in found.items()}
            ties[serial] = as_row(self.layout, NOBODY, own, names).event
        return [ties[serial] for serial in sorted(ties) if serial < row.serial]


def _place(hashes: Sequence[int], wanted: int) -> int:
    """`bisect_left`. Hashes are spread evenly, so two guesses spare most reads of a large file."""
    if (size := len(hashes)) > _NEAR**2:
        guess = wanted * size >> 63
        guess += (wanted - hashes[guess]) * size >> 63
        low, high = guess - _NEAR, guess + _NEAR
        if low >= 0 and high < size and hashes[low] < wanted <= hashes[high]:
            return bisect_left(hashes, wanted, low, high)
    return bisect_left(hashes, wanted)


def _position(row: Row) -> int:
    return row.position
