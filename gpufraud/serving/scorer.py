"""Answering `/score` and `/label`: catch up with the log, decide, write, and only then answer."""

import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import orjson

from gpufraud.durations import SECOND
from gpufraud.model.drift import bins
from gpufraud.model.parsing import Transaction
from gpufraud.model.policy import DECISIONS
from gpufraud.serving.http.requests import read_labels, read_transactions
from gpufraud.serving.state.index import Answer, Index
from gpufraud.serving.state.live_log import read_records
from gpufraud.serving.state.logged_columns import own_columns
from gpufraud.serving.state.records import encode, heading, table
from gpufraud.serving.state.stores import Store, StoreError
from gpufraud.serving.versions import Served

_SAMPLED_AT_FIRST, _SAMPLED_ONE_IN = 1000, 16


class Scored(NamedTuple):
    transaction: Transaction
    features: np.ndarray
    answer: Answer


class Written(NamedTuple):
    """One request's first answers, for the metrics and the shadow."""

    served: Served
    position: int
    rows: list[Scored]


def checksum(history_features: np.ndarray) -> int:
    # NaN and zero each have several bit patterns.
    return zlib.crc32((np.fmin(history_features, np.inf) + 0).tobytes())


def is_drawn(id_hash: Any) -> Any:
    """Whether an answer is in the even sample of all traffic. A hash's lowest bit is fixed."""
    return (id_hash >> 1) % _SAMPLED_ONE_IN == 0


def in_time_order(transactions: Sequence[Transaction]) -> list[Transaction]:
    """Each id once, as a file of these rows would be read."""
    distinct: dict[int, Transaction] = {}
    for transaction in sorted(transactions, key=lambda each: each.event.time):
        distinct.setdefault(transaction.id_hash, transaction)
    return list(distinct.values())


class LiveScorer:
    """Safe to share between threads."""

    def __init__(self, served: Served, store: Store) -> None:
        self.store, self.index = store, Index(served, store)
        self.outage: str | None = None  # while set, requests fail at once
        self.written: deque[Written] = deque(maxlen=10_000)
        self._lock, self._answered = threading.Lock(), 0
        self.announce(served)

    def score(
        self, transactions: list[Any], explain: bool = False, dry_run: bool = False
    ) -> dict[str, Any]:
        with self._available():
            parsed = read_transactions(transactions, self.index.scorer, self.index.live.horizon)
            distinct = in_time_order(parsed)
            with self._write_lock(distinct):
                answers, features = self._answer(distinct, dry_run)
            index = self.index
            results: list[dict[str, Any]] = []
            for transaction in parsed:
                version, score, decision = answers[transaction.id_hash]
                result = {"id": transaction.id, "score": score, "decision": DECISIONS[decision]}
                results.append(result | {"reasons": []})
                if version != index.served.number:
                    results[-1]["model"] = f"{index.served.name}:{version}"
                elif explain:
                    own = features.get(transaction.id_hash)
                    own = next(index.features([transaction])) if own is None else own
                    results[-1]["reasons"] = index.served.explainer.reasons(own)
            return {"model": index.served.ref, "results": results}

    def label(self, labels: list[Any]) -> dict[str, Any]:
        with self._available():
            parsed = read_labels(labels, self.index.served.bundle)
            with self._write_lock():
                index = self.index
                known = [label for label in parsed if index.knows(label.id_hash)]
                records = [(index.position + 1, k.id_hash, k.time, k.verdict) for k in known]
                self._append(table(heading("labels"), records))
            unknown = [label.id for label in parsed if not index.knows(label.id_hash)]
            self._catch_up()  # or the next transaction would wait for it
            return {"accepted": len(known), "unknown": unknown}

    def refresh(self) -> None:
        """Catch up between requests."""
        with self._lock:
            self._catch_up()

    def announce(self, served: Served) -> None:
        """Have every worker log this version's columns from now on."""
        with self._lock, self._write_lock():
            columns = own_columns(served.bundle)
            self._append(self.index.logged_columns.unannounced(columns, self.index.position + 1))
        self.refresh()

    def write(self, title: str, records: Sequence[tuple[Any, ...]]) -> None:
        """Append records that are given without their position."""
        with self._lock, self._write_lock():
            self._append(table(title, [(self.index.position + 1, *record) for record in records]))

    def switch(self, index: Index) -> None:
        """Answer from a newer index, of any version. Requests wait only for its last few rows."""
        for _ in range(3):
            index.extend(read_records(self.store, index.position))
        with self._lock:
            old, self.index = self.index, index
        old.release()

    @contextmanager
    def _available(self) -> Iterator[None]:
        if self.outage:
            raise StoreError(self.outage)
        with self._lock:
            yield

    @contextmanager
    def _write_lock(self, asked: Sequence[Transaction] = ()) -> Iterator[None]:
        """Be the only writer, with an index that has all that the others wrote."""
        while True:
            with self.store.write_lock():
                is_current = self.index.extend(read_records(self.store, self.index.position))
                if is_current and not any(self.index.awaits_indexing(t.id_hash) for t in asked):
                    yield
                    return
            self.index = self.index.rebuilt(self.store)

    def _catch_up(self) -> None:
        if not self.index.extend(read_records(self.store, self.index.position)):
            self.index = self.index.rebuilt(self.store)

    def _append(self, tables: dict[str, np.ndarray]) -> None:
        if tables:
            self.store.append(self.index.position, [encode(tables)])

    def _answer(
        self, transactions: list[Transaction], dry_run: bool
    ) -> tuple[dict[int, Answer], dict[int, np.ndarray]]:
        index, scored = self.index, []
        answers = {t.id_hash: a for t in transactions if (a := index.first_answer(t.id_hash))}
        new = [transaction for transaction in transactions if transaction.id_hash not in answers]
        with index.scorer.history.rehearsal() as keep:
            for transaction, features in zip(new, index.features(new), strict=True):
                scored.append(Scored(transaction, features, index.decide(transaction, features)))
            if scored and not dry_run:
                self._append(self._tables(scored))
                keep()
                index.position += 1
                for transaction, _, answer in scored:
                    index.answered(transaction, answer)
                self.written.append(Written(index.served, index.position, scored))
        index.rehearsed += len(scored) * dry_run
        answers.update((row.transaction.id_hash, row.answer) for row in scored)
        return answers, {row.transaction.id_hash: row.features for row in scored}

    def _tables(self, scored: list[Scored]) -> dict[str, np.ndarray]:
        index, now = self.index, int(time.time() * SECOND)
        number, bundle, position = index.served.number, index.served.bundle, index.position + 1
        policy, edges = bundle.policy, bundle.distributions.get("edges")
        limits = (
            policy.review_above,
            math.nan if policy.decline_above is None else policy.decline_above,
        )
        rows, answers, samples = [], [], []
        for transaction, features, answer in scored:
            key, event = (position, transaction.id_hash), transaction.event
            history = features.take(index.scorer.history_places)
            if not index.was_ingested(transaction.id_hash):
                logged = index.logged_columns.values(transaction)
                rows.append((*key, event.time, event.declined, number, *logged))
            audit = transaction.amount, now, index.live.horizon, checksum(history)
            answers.append((*key, *answer, *limits, *audit, orjson.dumps(transaction.id)))
            self._answered += 1
            if self._answered <= _SAMPLED_AT_FIRST or is_drawn(transaction.id_hash):
                binned = b"" if edges is None else bins(features[:, None], edges).tobytes()
                samples.append((*key, number, history.tobytes(), binned))
        return (
            table(index.logged_columns.heading, rows)
            | table(heading("answers", max(len(answer[-1]) for answer in answers)), answers)
            | table(heading("samples", history.nbytes, len(features)), samples)
        )
