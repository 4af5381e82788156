"""From the index's rows to `Payment`s, with their labels and their stored answers."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import orjson

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import key_columns
from gpufraud.data.times import NO_TIME
from gpufraud.durations import UNITS
from gpufraud.features.history.log import known_at
from gpufraud.model.policy import DECISIONS, DECLINE
from gpufraud.serving.lookup.pseudonyms import pseudonym
from gpufraud.serving.lookup.results import Payment, Time
from gpufraud.serving.rules.stored import rule_name, rulebook
from gpufraud.serving.state.index.decoding import Answer, Row
from gpufraud.serving.state.index.rows import Columns, blank_labels, blank_rows, value_names
from gpufraud.serving.state.index.tail import Index
from gpufraud.serving.state.reading import block_at
from gpufraud.serving.state.records import DECLINED_VERDICT, FRAUD_VERDICT, Records
from gpufraud.serving.state.stores import Store

UNKNOWN, LEGITIMATE, FRAUD = -1, 0, 1
_NO_ANSWER = Answer(0, 0.0, 0)


def iso(microseconds: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(microseconds=microseconds)).isoformat()


class PaymentReader:
    """Make it while holding the index. After that it needs the index no more."""

    def __init__(self, index: Index, store: Store | None) -> None:
        self.served, self.layout, self._store = index.served, index.layout, store
        self._documents, self._clock = index.summary.documents, index.served.bundle.schema.clock
        self._mature_until = index.clock.now(NO_TIME, self._clock.calendar) - self.layout.delay
        names = iter(value_names(self.layout))  # one column may be both a hash and a number
        self.hash_names = {column: next(names) for column in self.layout.hashes}
        self._number_names = {column: next(names) for column in self.layout.numbers}
        self._last_read: dict[str, tuple[range, np.ndarray]] = {}  # by kind

    def as_columns(self, rows: Sequence[Row]) -> tuple[Columns, Columns]:
        """The rows and their labels, as segments hold them."""
        columns = blank_rows(self.layout, len(rows))
        for place, row in enumerate(rows):
            event = row.event
            own: dict[str, float] = {
                "id": row.id_hash,
                "time": event.time,
                "declined": event.declined,
            }
            own |= {n: getattr(row, n) for n in ("serial", "position", "answered", "amount")}
            own |= {self.hash_names[name]: value for name, value in event.hashes.items()}
            own |= {self._number_names[name]: value for name, value in event.numbers.items()}
            for name, value in (own | (row.answer or _NO_ANSWER)._asdict()).items():
                columns[name][place] = value
        given = [(row.serial, *label) for row in rows for label in row.labels]
        labels = blank_labels(len(given))
        for name, values in zip(
            ("serial", "time", "verdict"), zip(*given, strict=True), strict=False
        ):
            labels[name][:] = values
        return columns, labels

    def labelled(self, rows: Columns, labels: Columns) -> Columns:
        """With `label` and `label_time`. The latest verdict stands. Without one, a payment that
        went through is legitimate once it is as old as the label delay, or if it was trained on."""
        time, declined = rows["time"], rows["declined"] | (rows["decision"] == DECLINE)
        place_of = {serial: place for place, serial in enumerate(rows["serial"].tolist())}
        own = np.flatnonzero(np.isin(labels["serial"], rows["serial"]))
        place = np.array([place_of[serial] for serial in labels["serial"][own].tolist()], np.int64)
        verdict, reported = labels["verdict"][own], labels["time"][own]
        is_mark = verdict >= DECLINED_VERDICT
        declined[place[is_mark]] = verdict[is_mark] == DECLINED_VERDICT
        was_trained_on = (rows["position"] == 0) & (time <= self.served.bundle.card.trained_until)
        is_mature = was_trained_on | (time <= self._mature_until)
        label = np.where(is_mature & ~declined, LEGITIMATE, UNKNOWN)
        label_time = np.full(len(time), NO_TIME)
        order = np.argsort(known_at(time[place], reported, self.layout.delay, np), kind="stable")
        order = order[~is_mark[order]]
        label[place[order]] = verdict[order] == FRAUD_VERDICT
        label_time[place[order]] = reported[order]
        return rows | {"label": label, "label_time": label_time}

    def payments(self, rows: Columns) -> list[Payment]:
        """Of `labelled` rows."""
        by_row = zip(*(values.tolist() for values in rows.values()), strict=True)
        return [self._payment(dict(zip(rows, values, strict=True))) for values in by_row]

    def time(self, microseconds: int) -> Time:
        if self._clock.calendar:
            return iso(microseconds)
        count = microseconds / UNITS[self._clock.unit or "s"]
        return int(count) if count.is_integer() else count

    def rule_expression(self, number: int) -> str | None:
        """None, once the rule has been removed or redefined."""
        rules = rulebook(self._documents).rules if number else []
        return next((rule.expression for rule in rules if rule.number == number), None)

    def stored(self, kind: str, answered: int, id_hash: int, time: int, nth: int = 0) -> Any:
        """The record of this kind that was written with a row's answer; None, if it has expired."""
        if not (answered and self._store):
            return None
        positions, records = self._last_read.get(kind, (range(0), np.zeros(0)))
        if answered not in positions:  # a compacted block holds many calls
            block = block_at(self._store, answered)
            records = Records.decode([block] if block else [], kinds=[kind]).of(kind)
            positions = range(records["position"].min(initial=answered), answered + 1)
            self._last_read[kind] = positions, records
        same_id = (records[at] for at in np.flatnonzero(records["id"] == id_hash))
        found = (own for own in same_id if own["position"] == answered)  # one call may reuse an id
        return min(
            found, key=lambda own: (abs(own["time"] - time), own["nth"] != nth), default=None
        )

    def _payment(self, row: dict[str, Any]) -> Payment:
        answer = self.stored("answers", row["answered"], row["id"], row["time"])
        hidden_id = pseudonym(row["id"]) if row["id"] != NOBODY else None
        hashes = ((name, row[self.hash_names[name]]) for name in key_columns(self.layout.hashes))
        is_served = row["version"] > 0
        return Payment(
            id=hidden_id if answer is None else orjson.loads(bytes(answer["given_id"])),
            time=self.time(row["time"]),
            amount=self._amount(row),
            source="served" if is_served else "ingested" if row["position"] else "training",
            model=f"{self.served.name}:{row['version']}" if is_served else None,
            score=row["score"] if is_served else None,
            decision=DECISIONS[row["decision"]] if is_served else None,  # type: ignore[arg-type]
            rule=rule_name(self._documents, row["rule"]) if row["rule"] else None,
            label=None if row["label"] == UNKNOWN else row["label"] == FRAUD,
            label_time=None if row["label_time"] == NO_TIME else self.time(row["label_time"]),
            entities={name: pseudonym(own) for name, own in hashes if own > NOBODY},
        )

    def _amount(self, row: dict[str, Any]) -> float | None:
        """A training row has one only if a history feature needs it."""
        amount, column = row["amount"], self.served.bundle.schema.amount
        if not math.isfinite(amount) and column in self.layout.numbers:
            amount = row[self._number_names[column]]
        return shortest(amount)


def shortest(value: float) -> float | None:
    """A float32 without the digits that widening it would add. JSON has no NaN."""
    return float(str(np.float32(value))) if math.isfinite(value) else None
