"""Scoring transactions on a worker's index, and the records that it writes for calls."""

import math
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import orjson

from gpufraud.data.times import NO_TIME
from gpufraud.durations import SECOND
from gpufraud.model.drift import bins
from gpufraud.model.transactions import ByColumn, Transactions
from gpufraud.rules.rule_set import overruled
from gpufraud.serving.calls import Label
from gpufraud.serving.lookup.stored import explanation_tables
from gpufraud.serving.state.clear_values import clear_table
from gpufraud.serving.state.index.decoding import Answer, Row, Rows
from gpufraud.serving.state.index.tail import Index
from gpufraud.serving.state.records import DECLINED_VERDICT, Tables, heading, table, table_of
from gpufraud.serving.state.report_times import follows, not_before_others
from gpufraud.serving.versions import Served

_SAMPLED_AT_FIRST, _SAMPLED_ONE_IN = 1000, 16


@dataclass(slots=True)
class Scored(ByColumn):
    answers: list[Answer]
    transactions: Transactions
    rows: list[Row | None]  # in history; None for a new id's that has no `Row`
    features: np.ndarray
    history: np.ndarray  # the history features, then rules' statistics
    hits: list[Sequence[tuple[int, int]]]  # each rule that fired, with the model's own decision

    @property
    def names(self) -> tuple[list[int], list[int], list[int]]:
        """How records name the transactions: by id, time and `nth`."""
        rows, own = self.rows, self.transactions
        if not any(rows):
            return own.id_hashes, own.times, [0] * len(rows)
        times = [row.event.time if row else time for row, time in zip(rows, own.times, strict=True)]
        return own.id_hashes, times, [row.nth if row else 0 for row in rows]


class Written(NamedTuple):
    """Some first answers, for the metrics and the shadow."""

    served: Served
    position: int  # of their rows
    answers: list[Answer]
    features: np.ndarray
    scored: Scored | None  # for the shadow


def checksum(history_features: np.ndarray) -> int:
    return _checksums(history_features[None])[0]


def _checksums(rows: np.ndarray) -> list[int]:
    # NaN and zero each have several bit patterns.
    return list(map(zlib.crc32, np.ascontiguousarray(np.fmin(rows, np.inf) + 0)))


def is_drawn(id_hash: Any) -> Any:
    """Whether an answer is in the even sample of all traffic. A hash's lowest bit is fixed."""
    return (id_hash >> 1) % _SAMPLED_ONE_IN == 0


def decided(
    index: Index, transactions: Transactions, rows: list[Row | None], history: np.ndarray
) -> Scored:
    """`history` has a row of the index's features for each transaction."""
    features = index.scorer.with_history(transactions.own_features, history)
    scores, by_model = index.scorer.decide_many(features, transactions.amounts)
    answers = list(map(Answer, repeat(index.served.number), scores, by_model))
    scored = Scored(answers, transactions, rows, features, history, [()] * len(rows))
    fired = index.rules.hits(index.summary.documents, transactions, history, scores)
    for place, hits in fired.items():
        decision, rule = map(int, overruled(by_model[place], hits))
        answers[place] = answers[place]._replace(decision=decision, rule=rule)
        scored.hits[place] = [(own.number, by_model[place]) for own, _ in hits]
    return scored


def with_known(
    index: Index, transactions: Transactions, known: Mapping[int, Row], of_new: np.ndarray
) -> np.ndarray:
    """The index's features of all the transactions, given those of the new ones. `known` has the
    others' rows by place, in order."""
    if not known:
        return of_new
    places, history = list(known), np.empty((len(transactions), of_new.shape[1]))
    history[np.isin(np.arange(len(history)), places, invert=True)] = of_new
    history[places] = index.history_in_place(transactions.take(places).events, [*known.values()])
    return history


def turns(times: Sequence[int], found: Mapping[int, Row]) -> list[list[int]]:
    """The places of transactions in time order, in groups that can be scored together. A row that
    is sent again with an earlier time than its own must not see the new rows that follow it."""
    ends = [
        place + 1
        for place, row in found.items()
        if place + 1 < len(times) and times[place + 1] < row.event.time and not row.answer
    ]
    return [list(range(*span)) for span in pairwise([0, *ends, len(times)])]


def rehearse(index: Index, asked: Transactions, rehearsed: list[Rows] | None = None) -> Scored:
    """Score distinct transactions in time order as if they were recorded, and record nothing. To
    go on with a rehearsal later, give the same `rehearsed` again."""
    transactions, rehearsed = index.rules.completed(asked), [] if rehearsed is None else rehearsed
    own = index.rows_for(transactions)
    found, parts, done = index.find_all(own), [], 0
    with index.history.rehearsal():
        for places in turns(own.times, found):
            rehearsed.append(own.take([at for at in places if at not in found]))
            of_new, done = index.rehearse(rehearsed, done), len(rehearsed)
            known = {at - places[0]: found[at] for at in places if at in found}
            parts.append(with_known(index, transactions.take(places), known, of_new))
    return decided(index, transactions, [*map(found.get, range(len(own)))], np.concatenate(parts))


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


def row_tables(index: Index, transactions: Transactions) -> Tables:
    return index.logged_columns.table(transactions, index.served.number)


def answer_tables(index: Index, scored: Scored, seen: int, earlier: int) -> Tables:
    """`seen` is the last position that the index had. The worker has given `earlier` answers."""
    bundle, now = index.served.bundle, int(time.time() * SECOND)
    policy, edges = bundle.policy, bundle.distributions.get("edges")
    limits = policy.review_above, math.nan if policy.decline_above is None else policy.decline_above
    seen = min(seen, index.skipped - 1) if index.skipped else seen
    features, names, own = scored.features, scored.names, scored.transactions
    history = features.take(index.scorer.history_places, axis=1)
    ids, answers = list(map(orjson.dumps, own.ids)), zip(*scored.answers, strict=True)
    details = *limits, own.amounts, now, seen, _checksums(history), ids
    tables = table_of(heading("answers", max(map(len, ids))), (*names, *answers, *details))
    first, hashes, times, nth = _SAMPLED_AT_FIRST - earlier, *names
    if drawn := [at for at, id_hash in enumerate(hashes) if at < first or is_drawn(id_hash)]:
        binned = features[drawn, :0] if edges is None else bins(features[drawn].T, edges).T
        samples = [
            (
                hashes[at],
                times[at],
                nth[at],
                index.served.number,
                history[at].tobytes(),
                b.tobytes(),
            )
            for at, b in zip(drawn, binned, strict=True)
        ]
        tables |= table(heading("samples", history[0].nbytes, features.shape[1]), samples)
    if any(scored.hits):
        each = zip(*names, scored.hits, strict=True)
        tables |= table(heading("hits"), [(*name, *hit) for *name, hits in each for hit in hits])
    return tables | explanation_tables(index, scored) | clear_table(index.served, names, own.given)
