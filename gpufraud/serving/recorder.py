"""Scoring transactions and writing them to the log. Nothing is answered before it is written.

Workers share no lock. A worker appends a call's rows, which gives them their place in the log;
applies what others wrote before that place; scores the rows; and appends the answers. If two
workers answer one transaction, the first answer in the log stands for both. Calls that wait while
the store is busy share the next two appends. A single row on a quiet log needs only one: it is
scored first, and written with its answer on condition that nobody has written meanwhile.
"""

import time
from collections import deque
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gpufraud.model.transactions import Transactions
from gpufraud.serving.answers import (
    Scored,
    Written,
    answer_tables,
    decided,
    rehearse,
    row_tables,
    turns,
    with_known,
)
from gpufraud.serving.state.follower import Follower
from gpufraud.serving.state.index.decoding import Answer, Row, Rows
from gpufraud.serving.state.index.tail import Added, Index
from gpufraud.serving.state.stores import StoreError
from gpufraud.serving.versions import Served

# The answer, whether it is a repeat, and the features if they were asked for.
Outcome = tuple[Answer, bool, np.ndarray | None]


class Part(NamedTuple):
    """Some distinct transactions of one call, in time order."""

    served: Served  # the version that read them
    transactions: Transactions
    explain: bool


class Recorder:
    """Not thread-safe: one caller at a time."""

    def __init__(self, follower: Follower) -> None:
        self.follower, self._is_remote = follower, follower.store.is_remote
        self.written: deque[Written] = deque(maxlen=10_000)
        self.last_exchange, self._answered, self.keeps_transactions = 0.0, 0, False

    @property
    def index(self) -> Index:
        return self.follower.index

    def answer(self, parts: list[Part], wait: bool) -> list[list[Outcome]]:
        """A part that another version has read gets no outcomes."""
        if not self._is_remote:
            self.follower.catch_up(wait)
        served = self.index.served
        current = [part.transactions for part in parts if part.served is served]
        outcomes, explain = [], any(part.explain for part in parts)
        if len(current) == 1:
            outcomes = self._answer_in_order(current[0], explain, wait)
        elif current:
            order = (asked := Transactions.joined(current)).time_order()
            outcomes = self._answer_in_order(asked.take(order), explain, wait)
            outcomes = [outcomes[at] for at in sorted(range(len(order)), key=order.__getitem__)]
        self.last_exchange = time.monotonic()
        sizes = (len(part.transactions) if part.served is served else 0 for part in parts)
        return [outcomes[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]

    def _answer_in_order(self, asked: Transactions, explain: bool, wait: bool) -> list[Outcome]:
        asked = self.index.rules.completed(asked)
        if len(asked) == 1 and (outcome := self._answer_alone(asked, wait)):
            return [outcome]
        found = self.index.find_all(self.index.rows_for(asked))
        if len(groups := turns(asked.times, found)) == 1:
            return self._answer_together(asked, found, explain, wait)
        outcomes = list[Outcome]()
        for own in map(asked.take, groups):
            found = self.index.find_all(self.index.rows_for(own))
            outcomes += self._answer_together(own, found, explain, wait or bool(outcomes))
        return outcomes

    def _answer_alone(self, asked: Transactions, wait: bool) -> Outcome | None:
        """In one append, if the transaction is new and nobody else writes."""
        index, follower = self.index, self.follower
        row = index.rows_for(asked)[0]
        if (self._is_remote and follower.is_contended) or index.find(row):
            return None
        index.place(row)
        view = index.history.view(row.event)
        scored = decided(index, asked, [row], np.array([index.history.features(view)], np.float64))
        answers = answer_tables(index, scored, index.cursor.position + 1, self._answered)
        if not (block := follower.append_next(row_tables(index, asked) | answers, wait)):
            return None
        index.add(row, block.position, view)
        index.set_answer(row, scored.answers[0], block.position, row.amount)
        index.passed(block, row.event.time)
        self._note(index.served, block.position, scored)
        return scored.answers[0], False, scored.features[0]

    def _answer_together(
        self, asked: Transactions, found: dict[int, Row], explain: bool, wait: bool
    ) -> list[Outcome]:
        follower, block, new = self.follower, None, _to_log(asked, found)
        if new:
            block = follower.append(logged := row_tables(self.index, new), wait)
        elif self._is_remote:
            follower.catch_up()
        index, own = self.index, self.index.rows_for(asked)
        position = block.position if block else index.cursor.position
        own.positions = [position] * len(own)
        added = index.add_all(own, features=True)
        if block:
            index.passed(block, max(new.times))
        outcomes: list[Outcome | None] = [None] * len(asked)
        if places := _unanswered(added):
            scored = _scored(index, asked, added, places)
            for at in self._write_answers(scored, position, wait or bool(new)):
                features = scored.features[at] if explain else None
                outcomes[places[at]] = scored.answers[at], False, features
        if new and self.index.logged_columns.heading not in logged:  # it has just learnt of more
            follower.write(row_tables(self.index, new))
        return [
            outcome or self._repeated(asked, place, added.rows.get(place), explain)
            for place, outcome in enumerate(outcomes)
        ]

    def _write_answers(self, scored: Scored, seen: int, wait: bool) -> list[int]:
        """Returns the places of those that no other worker has answered first."""
        index = self.index
        block = self.follower.append(answer_tables(index, scored, seen, self._answered), wait)
        asked = index.rows_for(scored.transactions)
        if block and self.index is index:
            first = index.set_answers(asked, scored.rows, scored.answers, block.position)
            index.passed(block)
        else:
            self.follower.catch_up()
            standing = (self._answered_row(own).answer for own in asked)
            first = [at for at, own in enumerate(standing) if own == scored.answers[at]]
        if first:
            self._note(index.served, seen, scored.take(first))
        return first

    def _note(self, served: Served, position: int, scored: Scored) -> None:
        kept = scored if self.keeps_transactions else None
        self.written.append(Written(served, position, scored.answers, scored.features, kept))
        self._answered += len(scored)

    def _answered_row(self, asked: Row) -> Row:
        if not (row := self.index.find(asked)) or not row.answer:
            raise StoreError(f"{self.follower.store} has lost an answer that it took; try again")
        return row

    def _repeated(self, asked: Transactions, at: int, row: Row | None, explain: bool) -> Outcome:
        index = self.index
        if explain or not row or not row.answer:
            row = self._answered_row(index.rows_for(asked.take([at]))[0])
        assert row.answer
        if not explain or row.answer.version != index.served.number:
            return row.answer, True, None
        [history] = index.history_in_place([asked.events[at]], [row])
        return row.answer, True, index.scorer.with_history(asked.own_features[at], history)

    def rehearse(self, part: Part, rehearsed: list[Rows], wait: bool) -> list[Outcome]:
        self.follower.catch_up(wait)
        if part.served is not self.index.served:
            return []
        scored = rehearse(self.index, part.transactions, rehearsed)
        firsts = (row.answer if row else None for row in scored.rows)
        each = zip(firsts, scored.answers, scored.features, strict=True)
        return [(first or answer, bool(first), features) for first, answer, features in each]


def _to_log(asked: Transactions, found: dict[int, Row]) -> Transactions:
    """A training row is logged too, for the versions that were not trained on it. It has the time
    that history has, so that a retry is measured from that in every index."""
    if not found:
        return asked
    rows = list(map(found.get, range(len(asked))))
    times = [row.event.time if row else own for row, own in zip(rows, asked.times, strict=True)]
    places = [at for at, row in enumerate(rows) if not row or not (row.position or row.answer)]
    return replace(asked, times=times).take(places)


def _unanswered(added: Added) -> list[int]:
    """Their places; of two callers with one transaction, the first's."""
    firsts = {row.serial: at for at, row in reversed(added.rows.items()) if not row.answer}
    return sorted({*added.new, *firsts.values()}) if firsts else added.new


def _scored(index: Index, asked: Transactions, added: Added, places: list[int]) -> Scored:
    new, rows, asked = set(added.new), list(map(added.rows.get, places)), asked.take(places)
    known = {at: row for at, row in enumerate(rows) if row and places[at] not in new}
    return decided(index, asked, rows, with_known(index, asked, known, added.history))
