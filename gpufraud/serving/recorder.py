"""Scoring transactions and writing them to the log. Nothing is answered before it is written.

Workers share no lock. A worker appends a call's rows, which gives them their place in the log;
applies what others wrote before that place; scores the rows; and appends the answers. If two
workers answer one transaction, the first answer in the log stands for both. Calls that wait while
the store is busy share the next two appends. A single row on a quiet log needs only one: it is
scored first, and written with its answer on condition that nobody has written meanwhile.
"""

import time
from collections import deque
from typing import NamedTuple

import numpy as np

from gpufraud.model.parsing import Transaction
from gpufraud.serving.answers import (
    Scored,
    Written,
    answer_tables,
    decided,
    features_of,
    rehearse,
    row_tables,
)
from gpufraud.serving.state.follower import Follower
from gpufraud.serving.state.index.decoding import Answer, Row
from gpufraud.serving.state.index.tail import Index
from gpufraud.serving.state.stores import StoreError
from gpufraud.serving.versions import Served


class Outcome(NamedTuple):
    answer: Answer
    is_repeat: bool
    features: np.ndarray | None  # if they were asked for, or known anyway


class Part(NamedTuple):
    """Some distinct transactions of one call, in time order."""

    served: Served  # the version that read them
    transactions: list[Transaction]
    explain: bool


class Recorder:
    """Not thread-safe: one caller at a time."""

    def __init__(self, follower: Follower) -> None:
        self.follower, self._is_remote = follower, follower.store.is_remote
        self.written: deque[Written] = deque(maxlen=10_000)
        self.last_exchange, self._answered = 0.0, 0

    @property
    def index(self) -> Index:
        return self.follower.index

    def answer(self, parts: list[Part], wait: bool) -> list[list[Outcome]]:
        """A part that another version has read gets no outcomes."""
        follower = self.follower
        if not self._is_remote:
            follower.catch_up(wait)
        current = [part for part in parts if part.served is self.index.served]
        asked = sorted((t for part in current for t in part.transactions), key=_time)
        outcomes = self._answer_alone(asked[0], wait) if len(asked) == 1 else None
        outcomes = outcomes or self._answer_together(asked, wait)
        self.last_exchange = time.monotonic()
        answered = []
        for served, transactions, explain in parts:
            own = [outcomes[id(t)] for t in transactions] if served is self.index.served else []
            answered.append([*map(self._explained, transactions, own)] if explain else own)
        return answered

    def _answer_alone(self, transaction: Transaction, wait: bool) -> dict[int, Outcome] | None:
        """In one append, if the transaction is new and nobody else writes."""
        index, follower = self.index, self.follower
        row = index.row_for(transaction)
        if (self._is_remote and follower.is_contended) or index.find(row):
            return None
        index.place(row)
        view = index.history.view(row.event)
        features = index.scorer.with_history(transaction, index.history.features(view))
        [scored] = decided(index, [transaction], [row], features[None])
        answers = answer_tables(index, [scored], index.cursor.position + 1, self._answered)
        if not (block := follower.append_next(row_tables(index, [transaction]) | answers, wait)):
            return None
        index.add(row, block.position, view)
        index.set_answer(row, scored.answer, block.position, transaction.amount)
        index.passed(block, row.event.time)
        self._answered += 1
        self.written.append(Written(index.served, block.position, [scored]))
        return {id(transaction): Outcome(scored.answer, False, features)}

    def _answer_together(self, asked: list[Transaction], wait: bool) -> dict[int, Outcome]:
        follower, index, block = self.follower, self.index, None
        own = index.rows_for(asked)
        # A training row is logged too, for the versions that were not trained on it.
        found = zip(asked, index.find_all(own), strict=True)
        new = [t for t, row in found if not row or not (row.position or row.answer)]
        if new:
            block = follower.append(logged := row_tables(index, new), wait)
        elif self._is_remote:
            follower.catch_up()
        if self.index is not index:
            index, own = self.index, self.index.rows_for(asked)
        position = block.position if block else index.cursor.position
        for row in own:
            row.position = position
        rows, history = index.add_all(own, features=True)
        if block:
            index.passed(block, new[-1].event.time)
        scored = self._write_answers(
            _scored(index, asked, own, rows, history), position, wait or bool(new)
        )
        if new and self.index.logged_columns.heading not in logged:  # it has just learnt of more
            follower.write(row_tables(self.index, new))
        outcomes = {}
        for transaction, row in zip(asked, rows, strict=True):
            first = scored.get(row.serial)
            if first and first.transaction is transaction:
                outcomes[id(transaction)] = Outcome(first.answer, False, first.features)
            else:
                answer = first.answer if first else row.answer or self._standing(transaction)
                outcomes[id(transaction)] = Outcome(answer, True, None)
        return outcomes

    def _write_answers(self, scored: list[Scored], seen: int, wait: bool) -> dict[int, Scored]:
        """By serial, those that no other worker has answered first."""
        if not scored:
            return {}
        index = self.index
        block = self.follower.append(answer_tables(index, scored, seen, self._answered), wait)
        if block and self.index is index:
            first = [
                own
                for own in scored
                if index.set_answer(own.row, own.answer, block.position, own.transaction.amount)
            ]
            index.passed(block)
        else:
            self.follower.catch_up()
            first = [own for own in scored if self._standing(own.transaction) == own.answer]
        self._answered += len(first)
        self.written.extend([Written(index.served, seen, first)] if first else [])
        return {own.row.serial: own for own in first}

    def _standing(self, transaction: Transaction) -> Answer:
        row = self.index.find(self.index.row_for(transaction))
        if not row or not row.answer:
            raise StoreError(f"{self.follower.store} has lost an answer that it took; try again")
        return row.answer

    def _explained(self, transaction: Transaction, outcome: Outcome) -> Outcome:
        index = self.index
        if outcome.features is not None or outcome.answer.version != index.served.number:
            return outcome
        row = index.find(index.row_for(transaction))
        return outcome._replace(features=index.features_in_place(transaction, row) if row else None)

    def rehearse(self, part: Part, rehearsed: list[Row], wait: bool) -> list[Outcome]:
        self.follower.catch_up(wait)
        index, outcomes = self.index, []
        if part.served is index.served:
            for own in rehearse(index, part.transactions, rehearsed):
                first = own.row.answer
                outcomes.append(Outcome(first or own.answer, bool(first), own.features))
        return outcomes


def _scored(
    index: Index, asked: list[Transaction], own: list[Row], rows: list[Row], history: np.ndarray
) -> list[Scored]:
    """Those without an answer; of two callers with one transaction, the first. A new one's place
    in `rows` has its `own` row, and `history` has the new ones' features."""
    firsts = {row.serial: at for at, row in reversed([*enumerate(rows)]) if not row.answer}
    if not (places := sorted(firsts.values())):
        return []
    is_new = [rows[at] is own[at] for at in places]
    asked, rows = [asked[at] for at in places], [rows[at] for at in places]
    return decided(index, asked, rows, features_of(index, asked, rows, is_new, history))


def _time(transaction: Transaction) -> int:
    return transaction.event.time
