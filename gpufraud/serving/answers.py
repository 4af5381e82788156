"""Scoring transactions on a worker's index, and the records that it writes for calls."""

import math
import time
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from gpufraud.data.times import NO_TIME
from gpufraud.durations import SECOND
from gpufraud.features.history.live import Rehearsed
from gpufraud.model.drift import bins
from gpufraud.model.parsing import Transaction
from gpufraud.model.policy import DECISIONS
from gpufraud.rules.rule_set import overruled
from gpufraud.serving.calls import Label
from gpufraud.serving.lookup.stored import explanation_tables
from gpufraud.serving.state.clear_values import clear_table
from gpufraud.serving.state.index.tail import Answer, Index, Row
from gpufraud.serving.state.records import DECLINED_VERDICT, Tables, heading, table
from gpufraud.serving.state.report_times import follows, not_before_others
from gpufraud.serving.versions import Served

_SAMPLED_AT_FIRST, _SAMPLED_ONE_IN = 1000, 16


class Scored(NamedTuple):
    transaction: Transaction
    row: Row
    features: np.ndarray
    answer: Answer
    hits: Sequence[tuple[int, int]] = ()  # each rule that fired, with the model's own decision

    @property
    def name(self) -> tuple[int, int, int]:
        """How records name the transaction."""
        return self.row.id_hash, self.row.event.time, self.row.nth


class Written(NamedTuple):
    """Some first answers, for the metrics and the shadow."""

    served: Served
    position: int  # of their rows
    rows: list[Scored]


def checksum(history_features: np.ndarray) -> int:
    # NaN and zero each have several bit patterns.
    return zlib.crc32((np.fmin(history_features, np.inf) + 0).tobytes())


def is_drawn(id_hash: Any) -> Any:
    """Whether an answer is in the even sample of all traffic. A hash's lowest bit is fixed."""
    return (id_hash >> 1) % _SAMPLED_ONE_IN == 0


def decided(index: Index, rows: Sequence[tuple[Transaction, Row, np.ndarray]]) -> list[Scored]:
    transactions, _, features = zip(*rows, strict=True)
    decisions = index.scorer.decide_many(transactions, features)
    scored, documents = [], index.summary.documents
    for row, (score, word) in zip(rows, decisions, strict=True):
        decision = by_model = DECISIONS.index(word)
        rule = 0
        if hits := index.rules.hits(documents, row[0], score):
            decision, rule = map(int, overruled(by_model, hits))
        answer = Answer(index.served.number, score, decision, rule)
        scored.append(Scored(*row, answer, [(own.number, by_model) for own, _ in hits]))
    return scored


def rehearse(
    index: Index, transactions: Sequence[Transaction], rehearsed: Rehearsed | None = None
) -> list[Scored]:
    """Score distinct transactions in time order as if they were recorded, and record nothing."""
    rows = []
    with index.history.rehearsal(rehearsed):
        for transaction in transactions:
            if row := index.find(own := index.row_for(transaction)):
                rows.append((transaction, row, index.features_in_place(transaction, row)))
            else:
                rows.append((transaction, own, index.scorer.features(transaction, record=True)))
    return decided(index, rows) if rows else []


def label_records(index: Index, labels: Sequence[Label]) -> tuple[Tables, list[Any]]:
    """Also returns the ids that history does not have. Their labels wait for them."""
    calendar, delay = index.served.bundle.schema.clock.calendar, index.layout.delay
    records, unknown = list[tuple[int, int, int, bool, int, int]](), []
    for label in labels:
        row = index.labelled_row(label.id_hash, label.time)
        row_time = row.event.time if row else NO_TIME
        had = row.labels if row else [own[:2] for own in index.waiting_labels(label.id_hash)]
        had = had + [own[1:3] for own in records if own[0] == label.id_hash]
        for verdict in label.verdicts:
            when = label.time
            is_stamp = verdict < DECLINED_VERDICT and not follows(when, row_time)
            if is_stamp:
                now = index.clock.now(row_time, calendar)
                when = not_before_others(now, verdict, had, row_time, delay)
            records.append((label.id_hash, when, verdict, is_stamp and not row, row_time, 0))
        unknown += [] if row else [label.id]
    return table(heading("labels"), records), unknown


def row_tables(index: Index, transactions: Sequence[Transaction]) -> Tables:
    columns, number = index.logged_columns, index.served.number
    rows = [
        (own.id_hash, own.event.time, own.event.declined, number, own.amount, *columns.values(own))
        for own in transactions
    ]
    return table(columns.heading, rows)


def answer_tables(index: Index, scored: Sequence[Scored], seen: int, earlier: int) -> Tables:
    """`seen` is the last position that the index had. The worker has given `earlier` answers."""
    bundle, now = index.served.bundle, int(time.time() * SECOND)
    policy, edges = bundle.policy, bundle.distributions.get("edges")
    limits = policy.review_above, math.nan if policy.decline_above is None else policy.decline_above
    seen = min(seen, index.skipped - 1) if index.skipped else seen
    answers, samples = [], []
    for count, own in enumerate(scored, earlier):
        transaction, history = own.transaction, own.features.take(index.scorer.history_places)
        audit = transaction.amount, now, seen, checksum(history), orjson.dumps(transaction.id)
        answers.append((*own.name, *own.answer, *limits, *audit))
        if count < _SAMPLED_AT_FIRST or is_drawn(transaction.id_hash):
            binned = b"" if edges is None else bins(own.features[:, None], edges).tobytes()
            samples.append((*own.name, index.served.number, history.tobytes(), binned))
    longest_id = max(len(answer[-1]) for answer in answers)
    sampled = table(heading("samples", history.nbytes, len(own.features)), samples)
    hits = table(heading("hits"), [(*own.name, *hit) for own in scored for hit in own.hits])
    clear = clear_table(index.served, [(own.name, own.transaction.given) for own in scored])
    beside = sampled | hits | explanation_tables(index, scored) | clear
    return table(heading("answers", longest_id), answers) | beside
