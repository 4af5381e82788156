"""One worker's view of the log for one version: built in bulk, then extended row by row."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpufraud.features.history.live import Event
from gpufraud.model.parsing import Transaction
from gpufraud.model.policy import DECISIONS
from gpufraud.model.row import RowScorer
from gpufraud.serving.state.live_log import is_in_training_data, live_log, read_records
from gpufraud.serving.state.logged_columns import LoggedColumns
from gpufraud.serving.state.records import DECLINED_VERDICT, FRAUD_VERDICT, Records
from gpufraud.serving.state.stores import Store
from gpufraud.serving.versions import Served

Answer = tuple[int, float, int]  # version, score, decision
_ROWS_AN_EXTENSION_COSTS = 200  # one row added alone takes as long as this many in bulk
_ALWAYS_EXTENDED = 2000
logger = logging.getLogger("bentoml.gpufraud")


class Index:
    """Not thread-safe: one caller at a time."""

    def __init__(self, served: Served, store: Store) -> None:
        records, bundle = read_records(store), served.bundle
        self.served, self.position = served, records.position
        self.logged_columns = LoggedColumns(bundle)
        self.logged_columns.learn(records)
        self.live = live = live_log(bundle, served.number, records)
        self.scorer = RowScorer(bundle, live.log)
        self.is_outdated = False  # rows have expired since
        self.rehearsed = 0  # rows of dry runs, whose keys stay in memory too
        self._events: dict[int, Event] = {}  # of later rows, and of indexed ones labelled since
        self._answers: dict[int, Answer] = {}
        answers = records.of("answers")
        self._indexed_answers = [answers[name].copy() for name in ("version", "score", "decision")]
        self._answer_of_row = np.full(len(live.log) + 1, -1, np.int32)
        self._answer_of_row[live.places.of(answers["id"])] = np.arange(len(answers))
        self._answer_of_row[-1] = -1  # the place of unknown ids
        # Unpack the trees now, and not in the first request.
        served.explainer.reasons(np.zeros(len(bundle.featurizer.features), np.float32))
        if live.unlogged:
            logger.warning(
                f"{served.ref} needs {', '.join(live.unlogged)}, which {live.lacking.sum():,} live "
                f"rows lack; its history is incomplete until `gpufraud ingest {served.ref}`"
            )

    @property
    def extensions(self) -> int:
        return len(self._events) + len(self._answers) // 10 + self.rehearsed

    def knows(self, id_hash: int) -> bool:
        return id_hash in self._events or self.live.places.one(id_hash) >= 0

    def first_answer(self, id_hash: int) -> Answer | None:
        if id_hash in self._answers:
            return self._answers[id_hash]
        place = self._answer_of_row[self.live.places.one(id_hash)]
        if place < 0:
            return None
        version, score, decision = (values[place].item() for values in self._indexed_answers)
        return version, score, decision

    def was_ingested(self, id_hash: int) -> bool:
        """For an indexed row without an answer: whether it is in the store, not only the bundle."""
        row = self.live.places.one(id_hash)
        return row >= 0 and bool(self.live.arrived[row])

    def awaits_indexing(self, id_hash: int) -> bool:
        """Whether this is an ingested row. Its place among tied rows is known only in bulk."""
        unanswered = id_hash in self._events and id_hash not in self._answers
        return unanswered and self.live.places.one(id_hash) < 0

    def features(self, transactions: Sequence[Transaction]) -> Iterator[np.ndarray]:
        """For distinct rows in time order. Call it in a rehearsal, since new rows are recorded."""
        for transaction in transactions:
            row = self.live.places.one(transaction.id_hash)
            if row < 0 and transaction.id_hash in self._events:
                row = len(self.live.log)
            yield self.scorer.features(transaction, row < 0, None if row < 0 else row)

    def decide(self, transaction: Transaction, features: np.ndarray) -> Answer:
        score, decision = self.scorer.decide(transaction, features)
        return self.served.number, score, DECISIONS.index(decision)

    def answered(self, transaction: Transaction, answer: Answer) -> None:
        """After `features`, once the row is stored."""
        if not self.knows(transaction.id_hash):
            self._events[transaction.id_hash] = transaction.event
        self._answers[transaction.id_hash] = answer

    def extend(self, records: Records) -> bool:
        """Take in later records. Does nothing, and returns False, if a new index is due."""
        if records.position == self.position:
            return True
        layouts, labels = records.layouts("rows"), records.layouts("labels")
        most = max(_ALWAYS_EXTENDED, len(self.live.log) // _ROWS_AN_EXTENSION_COSTS)
        if any(map(self._changes_what_is_lacking, layouts)):
            return False
        if sum(map(len, layouts)) > most:  # an ingest; it may only add other versions' columns
            layouts = [layout[self.live.places.of(layout["id"]) < 0] for layout in layouts]
        if sum(map(len, layouts + labels)) > most:
            return False
        self.logged_columns.learn(records)
        rows = [row for layout in layouts for row in self._rows(layout)]
        for _, id_hash, event in sorted(rows, key=lambda row: row[0]):
            if not self.knows(id_hash):
                self._events[id_hash] = event
                self.scorer.history.record(event, self.scorer.history.view(event))
        for layout in records.layouts("answers"):
            for _, id_hash, version, score, decision, *_ in layout.tolist():
                self._answers[id_hash] = version, score, decision
        for _, id_hash, time, verdict in labels[0].tolist() if labels else ():
            if self.knows(id_hash):
                judged = None if verdict == DECLINED_VERDICT else (time, verdict == FRAUD_VERDICT)
                self.scorer.history.rejudge(
                    self._event(id_hash), judged, verdict == DECLINED_VERDICT
                )
        self.is_outdated |= bool(records.layouts("expiries"))
        self.position = records.position
        return True

    def rebuilt(self, store: Store) -> "Index":
        """A new index, to use in place of this one."""
        new = Index(self.served, store)
        self.release()
        return new

    def release(self) -> None:
        """Free the memory piecemeal. The collector would hold up every thread to do it."""
        entities = self.scorer.history.entities
        lines = [stream.changed for entity in entities for stream in entity.streams.values()]
        tables: list[dict[int, Any]] = [*lines, self._events, self._answers]
        for held in tables:
            while held:
                held.popitem()

    def _changes_what_is_lacking(self, layout: np.ndarray) -> bool:
        is_whole = {column.field for column in self.logged_columns.own}.issubset(
            layout.dtype.names or ()
        )
        if is_whole and not self.live.unlogged:
            return False
        rows = self.live.places.of(layout["id"])
        return bool(self.live.lacking[rows[rows >= 0]].any() or (not is_whole and (rows < 0).any()))

    def _rows(self, layout: np.ndarray) -> Iterator[tuple[int, int, Event]]:
        served, fields = self.served, layout.dtype.names or ()
        for values in layout.tolist():
            position, id_hash, time, declined, version = values[:5]
            if served.bundle.schema.id or not is_in_training_data(
                served.bundle, served.number, time, version
            ):
                given = dict(zip(fields, values, strict=True))
                hashes, numbers = (
                    {
                        c.name: given.get(c.field, c.blank)
                        for c in self.logged_columns.own
                        if c.hashed is hashed
                    }
                    for hashed in (True, False)
                )
                yield position, id_hash, Event(time, hashes, numbers, declined)

    def _event(self, id_hash: int) -> Event:
        if id_hash not in self._events:
            log, row = self.live.log, self.live.places.one(id_hash)
            own = np.flatnonzero(log.verdicts.row == row)
            self._events[id_hash] = Event(
                int(log.time[row]),
                {name: int(values[row]) for name, values in log.hashes.items()},
                {name: float(values[row]) for name, values in log.numbers.items()},
                bool(log.declined[row]),
                [(int(log.verdicts.time[at]), bool(log.verdicts.fraud[at])) for at in own],
            )
        return self._events[id_hash]
