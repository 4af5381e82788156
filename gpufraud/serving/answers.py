"""Scoring transactions on a worker's index, and the records that it writes for calls."""

import math
import time
import zlib
from collections.abc import Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
import orjson

from gpufraud.data.times import NO_TIME
from gpufraud.durations import SECOND
from gpufraud.model.drift import bins
from gpufraud.model.parsing import Transaction
from gpufraud.rules.rule_set import overruled
from gpufraud.serving.calls import Label
from gpufraud.serving.lookup.stored import explanation_tables
from gpufraud.serving.state.clear_values import clear_table
from gpufraud.serving.state.index.decoding import Answer, Row
from gpufraud.serving.state.index.tail import Index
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
    return _checksums(history_features[None])[0]


def _checksums(rows: np.ndarray) -> list[int]:
    # NaN and zero each have several bit patterns.
    return list(map(zlib.crc32, np.ascontiguousarray(np.fmin(rows, np.inf) + 0)))


def is_drawn(id_hash: Any) -> Any:
    """Whether an answer is in the even sample of all traffic. A hash's lowest bit is fixed."""
    return (id_hash >> 1) % _SAMPLED_ONE_IN == 0


def decided(
    index: Index, transactions: Sequence[Transaction], rows: Sequence[Row], features: np.ndarray
) -> list[Scored]:
    """`features` has a row for each transaction."""
    scores, by_model = index.scorer.decide_many(transactions, features)
    answers = list(map(Answer, repeat(index.served.number), scores, by_model))
    scored = list(map(Scored, transactions, rows, features, answers))
    for place, hits in index.rules.hits(index.summary.documents, transactions, scores).items():
        decision, rule = map(int, overruled(by_model[place], hits))
        scored[place] = scored[place]._replace(
            answer=answers[place]._replace(decision=decision, rule=rule),
            hits=[(own.number, by_model[place]) for own, _ in hits],
        )
    return scored


def features_of(
    index: Index,
    transactions: Sequence[Transaction],
    rows: Sequence[Row],
    is_new: Sequence[bool],
    history: np.ndarray,
) -> np.ndarray:
    """A row for each transaction. `history` has the history features of the new ones."""
    if known := [place for place, own in enumerate(is_new) if not own]:
        new, history = history, np.empty((len(rows), history.shape[1]))
        history[np.array(is_new)] = new
        history[known] = index.history_in_place(
            [transactions[at] for at in known], [rows[at] for at in known]
        )
    return index.scorer.with_histories(transactions, history)


def rehearse(
    index: Index, transactions: Sequence[Transaction], rehearsed: list[Row] | None = None
) -> list[Scored]:
    """Score distinct transactions in time order as if they were recorded, and record nothing. To
    go on with a rehearsal later, give the same `rehearsed` again."""
    if not transactions:
        return []
    own = index.rows_for(transactions)
    found = index.find_all(own)
    rows = [first or row for first, row in zip(found, own, strict=True)]
    is_new, rehearsed = [first is None for first in found], [] if rehearsed is None else rehearsed
    new = list(compress(own, is_new))
    with index.history.rehearsal():
        history = index.rehearse(rehearsed, new)
        features = features_of(index, transactions, rows, is_new, history)
    rehearsed += new
    return decided(index, transactions, rows, features)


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
    features, names = np.array([own.features for own in scored]), [own.name for own in scored]
    history = features.take(index.scorer.history_places, axis=1)
    ids = [orjson.dumps(own.transaction.id) for own in scored]
    answers = [
        (*name, *own.answer, *limits, own.transaction.amount, now, seen, digest, given_id)
        for name, own, digest, given_id in zip(names, scored, _checksums(history), ids, strict=True)
    ]
    tables = table(heading("answers", max(map(len, ids))), answers)
    first = _SAMPLED_AT_FIRST - earlier
    if drawn := [at for at, name in enumerate(names) if at < first or is_drawn(name[0])]:
        binned = features[drawn, :0] if edges is None else bins(features[drawn].T, edges).T
        samples = [
            (*names[at], index.served.number, history[at].tobytes(), own.tobytes())
            for at, own in zip(drawn, binned, strict=True)
        ]
        tables |= table(heading("samples", history[0].nbytes, features.shape[1]), samples)
    hits = table(heading("hits"), [(*own.name, *hit) for own in scored for hit in own.hits])
    clear = clear_table(index.served, ((own.name, own.transaction.given) for own in scored))
    return tables | hits | explanation_tables(index, scored) | clear
