"""Answering `/score` and `/label`. Nothing is answered before it is written.

Workers share no lock. A worker appends a call's rows, which gives them their place in the log;
applies what others wrote before that place; scores the rows; and appends the answers. If two
workers answer one transaction, the first answer in the log stands for both. Calls that wait while
the store is busy share the next two appends. A single row on a quiet log needs only one: it is
scored first, and written with its answer on condition that nobody has written meanwhile.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpufraud.features.history.live import Rehearsed
from gpufraud.model.parsing import Transaction
from gpufraud.model.policy import DECISIONS
from gpufraud.serving.answers import (
    Scored,
    Written,
    answer_tables,
    decided,
    label_records,
    rehearse,
    row_tables,
)
from gpufraud.serving.calls import Label, read_labels, read_transactions
from gpufraud.serving.rules.stored import StoredRules, rule_name
from gpufraud.serving.state.follower import Follower
from gpufraud.serving.state.index.folder import IndexFolder
from gpufraud.serving.state.index.tail import Answer, Index, Row
from gpufraud.serving.state.logged_columns import own_columns
from gpufraud.serving.state.records import Tables
from gpufraud.serving.state.stores import Store, StoreError, WouldWait, remember
from gpufraud.serving.turns import Turns, slices
from gpufraud.serving.versions import Served

__all__ = ["LiveScorer", "WouldWait"]

_MOST_ROWS_TOGETHER = 64
Result = TypeVar("Result")


class _Outcome(NamedTuple):
    answer: Answer
    is_repeat: bool
    features: np.ndarray | None  # if they were asked for, or known anyway


class _Part(NamedTuple):
    """Some distinct transactions of one call, in time order."""

    served: Served  # the version that read them
    transactions: list[Transaction]
    explain: bool


class LiveScorer:
    """Safe to share between threads. A call with `wait=False` raises `WouldWait` rather than wait
    for another thread or for the store."""

    def __init__(self, served: Served, store: Store) -> None:
        store.check(probe=True)
        StoredRules(store).inherit(time.time())
        self.store, self.is_remote, self.follower = store, store.is_remote, Follower(served, store)
        self.outage: str | None = None  # while set, requests fail at once
        self.written: deque[Written] = deque(maxlen=10_000)
        self._turns, self._answered = Turns(), 0
        self._parts: deque[tuple[_Part, Future[list[_Outcome]]]] = deque()
        self._last_exchange = 0.0
        self.announce(self.served)
        remember(store)

    @property
    def index(self) -> Index:
        return self.follower.index

    @property
    def served(self) -> Served:
        return self.follower.index.served

    def score(
        self,
        transactions: list[Any],
        explain: bool = False,
        dry_run: bool = False,
        wait: bool = True,
    ) -> dict[str, Any]:
        index = self.index
        parsed = read_transactions(transactions, index.scorer)
        order, first = _distinct_in_time_order(parsed, index)
        served, outcomes, rehearsed = index.served, dict[int, _Outcome](), Rehearsed()
        for places in map(order.__getitem__, slices(len(order), whole=not wait)):
            while True:
                part = _Part(served, [parsed[place] for place in places], explain)
                if answered := self._run(part, rehearsed if dry_run else None, wait):
                    break
                index, earlier, rehearsed = self.index, parsed, Rehearsed()
                served, parsed = index.served, read_transactions(transactions, index.scorer)
                for own, old in zip(parsed, earlier, strict=True):  # they may have been generated
                    own.id, own.id_hash = old.id, old.id_hash
            outcomes.update(zip(places, answered, strict=True))
        if not order and self.outage:
            raise StoreError(self.outage)
        return self._results(served, parsed, first, outcomes, explain)

    def score_soon(self, transactions: list[Any], explain: bool = False) -> Future[dict[str, Any]]:
        """`score` for a small call on an event loop, with no thread of its own to wait in. It
        ends in `WouldWait` if another version has taken over meanwhile."""
        index, answer = self.index, Future[dict[str, Any]]()
        parsed = read_transactions(transactions, index.scorer)
        order, first = _distinct_in_time_order(parsed, index)
        if not order:
            raise WouldWait

        def finish(done: Future[list[_Outcome]]) -> None:
            try:
                if not (outcomes := dict(zip(order, done.result(), strict=False))):
                    raise WouldWait
                answer.set_result(self._results(index.served, parsed, first, outcomes, explain))
            except Exception as error:
                answer.set_exception(error)

        answer.set_running_or_notify_cancel()  # a caller that hangs up does not undo the write
        part = _Part(index.served, [parsed[place] for place in order], explain)
        self._queued(part).add_done_callback(finish)
        return answer

    def label(self, labels: list[Any], wait: bool = True) -> dict[str, Any]:
        parsed, unknown = read_labels(labels, self.served.bundle), []
        for part in slices(len(parsed), whole=not wait):
            unknown += self._in_turn(partial(self._label, parsed[part], wait), wait)
        return {"accepted": len(parsed) - len(unknown), "unknown": unknown}

    def refresh(self, unless_within: float = 0) -> None:
        """Catch up between requests, unless those have just done so. Works during an outage."""
        if time.monotonic() - self._last_exchange >= unless_within:
            self._turns.take(self.follower.catch_up)

    def read_index(self, read: Callable[[Index], Result]) -> Result:
        """Of the whole log. Requests wait meanwhile."""

        def caught_up() -> Result:
            self.follower.catch_up()
            return read(self.index)

        return self._in_turn(caught_up, wait=True)

    def announce(self, served: Served) -> None:
        """Have every worker log this version's columns from now on."""
        self.write(self.index.logged_columns.unannounced(own_columns(served.indexed)))

    def write(self, tables: Tables) -> None:
        self._turns.take(partial(self.follower.write, tables))

    def switch(self, index: Index, folder: IndexFolder) -> None:
        """Answer from a newer index, of any version. Requests wait only for its last few rows."""

        def replace() -> None:
            self.follower.catch_up()  # the old index knows what a failover has lost
            self.follower.replace(index, folder)
            self.follower.catch_up()

        self._turns.take(replace)

    def _in_turn(self, work: Callable[[], Result], wait: bool) -> Result:
        if self.outage:
            raise StoreError(self.outage)
        if self.is_remote and not wait:
            raise WouldWait
        return self._turns.take(partial(self._guarded, work), wait)

    def _guarded(self, work: Callable[[], Result]) -> Result:
        if self.outage:
            raise StoreError(self.outage)
        try:
            return work()
        except StoreError as error:
            self.outage = str(error)
            raise

    def _results(
        self,
        served: Served,
        parsed: list[Transaction],
        first: list[int],
        outcomes: dict[int, _Outcome],
        explain: bool,
    ) -> dict[str, Any]:
        results = []
        for place, transaction in enumerate(parsed):
            (version, score, decision, rule), is_repeat, features = outcomes[first[place]]
            result: dict[str, Any] = {"id": transaction.id, "score": score}
            result |= {
                "decision": DECISIONS[decision],
                "rule": rule_name(self.index.summary.documents, rule) if rule else None,
                "repeat": is_repeat or first[place] != place,
                "reasons": [],
            }
            if version != served.number:
                result["model"] = f"{served.name}:{version}"
            elif explain and features is not None:
                result["reasons"] = served.explainer.reasons(features, transaction.given)
            results.append(result)
        return {"model": served.ref, "results": results}

    def _run(self, part: _Part, rehearsed: Rehearsed | None, wait: bool) -> list[_Outcome]:
        """No outcomes, if another version has taken over."""
        if rehearsed is not None:
            return self._in_turn(partial(self._rehearse, part, rehearsed, wait), wait)
        if wait:
            return self._queued(part).result()
        return self._in_turn(partial(self._answer, [part], wait), wait)[0]

    def _queued(self, part: _Part) -> Future[list[_Outcome]]:
        if self.outage:
            raise StoreError(self.outage)
        self._parts.append((part, done := Future[list[_Outcome]]()))
        self._turns.queue(self._answer_queued)
        return done

    def _answer_queued(self) -> None:
        """Those that came while the store was busy go together, so most turns find none left."""
        parts, futures, rows = [], [], 0
        while self._parts and rows < _MOST_ROWS_TOGETHER:
            part, done = self._parts.popleft()
            parts.append(part)
            futures.append(done)
            rows += len(part.transactions)
        try:
            answered = self._guarded(partial(self._answer, parts, True)) if parts else []
        except Exception as error:
            for done in futures:
                done.set_exception(error)
            return
        for done, outcomes in zip(futures, answered, strict=True):
            done.set_result(outcomes)

    def _answer(self, parts: list[_Part], wait: bool) -> list[list[_Outcome]]:
        follower = self.follower
        if not self.is_remote:
            follower.catch_up(wait)
        current = [part for part in parts if part.served is self.served]
        asked = sorted((t for part in current for t in part.transactions), key=_time)
        outcomes = self._answer_alone(asked[0], wait) if len(asked) == 1 else None
        outcomes = outcomes or self._answer_together(asked, wait)
        self._last_exchange = time.monotonic()
        answered = []
        for part in parts:
            own = [outcomes[id(t)] for t in part.transactions] if part.served is self.served else []
            answered.append(
                [*map(self._explained, part.transactions, own)] if part.explain else own
            )
        return answered

    def _answer_alone(self, transaction: Transaction, wait: bool) -> dict[int, _Outcome] | None:
        """In one append, if the transaction is new and nobody else writes."""
        index, follower = self.index, self.follower
        row = index.row_for(transaction)
        if (self.is_remote and follower.is_contended) or index.find(row):
            return None
        index.place(row)
        view = index.history.view(row.event)
        features = index.scorer.with_history(transaction, index.history.features(view))
        [scored] = decided(index, [(transaction, row, features)])
        answers = answer_tables(index, [scored], index.cursor.position + 1, self._answered)
        if not (block := follower.append_next(row_tables(index, [transaction]) | answers, wait)):
            return None
        index.add(row, block.position, view)
        index.set_answer(row, scored.answer, block.position, transaction.amount)
        index.passed(block, row.event.time)
        self._answered += 1
        self.written.append(Written(index.served, block.position, [scored]))
        return {id(transaction): _Outcome(scored.answer, False, features)}

    def _answer_together(self, asked: list[Transaction], wait: bool) -> dict[int, _Outcome]:
        follower, index, block = self.follower, self.index, None
        # A training row is logged too, for the versions that were not trained on it.
        found = (index.find(index.row_for(transaction)) for transaction in asked)
        new = [
            t
            for t, row in zip(asked, found, strict=True)
            if not row or not (row.position or row.answer)
        ]
        if new:
            block = follower.append(logged := row_tables(index, new), wait)
        elif self.is_remote:
            follower.catch_up()
        index = self.index
        position = block.position if block else index.cursor.position
        outcomes, rows, unanswered = dict[int, _Outcome](), [], {}
        for transaction in asked:
            if not (row := index.find(own := index.row_for(transaction))):
                view, row = index.history.view(own.event), own
                features = index.scorer.with_history(transaction, index.history.features(view))
                unanswered[index.add(row, position, view).serial] = transaction, row, features
            elif not row.answer and row.serial not in unanswered:
                unanswered[row.serial] = transaction, row, index.features_in_place(transaction, row)
            rows.append(row)
        if block:
            index.passed(block, new[-1].event.time)
        scored = self._write_answers(list(unanswered.values()), position, wait or bool(new))
        if new and self.index.logged_columns.heading not in logged:  # it has just learnt of more
            follower.write(row_tables(self.index, new))
        for transaction, row in zip(asked, rows, strict=True):
            first = scored.get(row.serial)
            if first and first.transaction is transaction:
                outcomes[id(transaction)] = _Outcome(first.answer, False, first.features)
            else:
                answer = first.answer if first else row.answer or self._standing(transaction)
                outcomes[id(transaction)] = _Outcome(answer, True, None)
        return outcomes

    def _write_answers(
        self, rows: list[tuple[Transaction, Row, np.ndarray]], seen: int, wait: bool
    ) -> dict[int, Scored]:
        """By serial, those that no other worker has answered first."""
        if not rows:
            return {}
        index, scored = self.index, decided(self.index, rows)
        block = self.follower.append(answer_tables(index, scored, seen, self._answered), wait)
        if block and self.index is index:
            for own in scored:
                index.set_answer(own.row, own.answer, block.position, own.transaction.amount)
            index.passed(block)
            first = [own for own in scored if index.kept(own.row).answered == block.position]
        else:
            self.follower.catch_up()
            first = [own for own in scored if self._standing(own.transaction) == own.answer]
        self._answered += len(first)
        self.written.extend([Written(index.served, seen, first)] if first else [])
        return {own.row.serial: own for own in first}

    def _standing(self, transaction: Transaction) -> Answer:
        row = self.index.find(self.index.row_for(transaction))
        if not row or not row.answer:
            raise StoreError(f"{self.store} has lost an answer that it took; try again")
        return row.answer

    def _explained(self, transaction: Transaction, outcome: _Outcome) -> _Outcome:
        index = self.index
        if outcome.features is not None or outcome.answer.version != index.served.number:
            return outcome
        row = index.find(index.row_for(transaction))
        return outcome._replace(features=index.features_in_place(transaction, row) if row else None)

    def _rehearse(self, part: _Part, rehearsed: Rehearsed, wait: bool) -> list[_Outcome]:
        self.follower.catch_up(wait)
        index, outcomes = self.index, []
        if part.served is index.served:
            for own in rehearse(index, part.transactions, rehearsed):
                first = own.row.answer
                outcomes.append(_Outcome(first or own.answer, bool(first), own.features))
        return outcomes

    def _label(self, labels: list[Label], wait: bool) -> list[Any]:
        self.follower.catch_up(wait)
        records, unknown = label_records(self.index, labels)
        self.follower.write(records, wait)
        return unknown


def _time(transaction: Transaction) -> int:
    return transaction.event.time


def _distinct_in_time_order(parsed: list[Transaction], index: Index) -> tuple[list[int], list[int]]:
    """As a file of these rows would be read: the places of the distinct ones, and for each row the
    place of its first copy."""
    if len(parsed) == 1:
        return [0], [0]
    order, first, by_id = [], list(range(len(parsed))), dict[int, list[tuple[int, Row]]]()
    for place in sorted(first, key=lambda place: parsed[place].event.time):
        row, earlier = index.row_for(parsed[place]), by_id.setdefault(parsed[place].id_hash, [])
        copies = (at for at, own in earlier if own.is_repeated_by(row, index.layout.rule_columns))
        first[place] = next(copies, place)
        if first[place] == place:
            order.append(place)
            earlier.append((place, row))
    return order, first
