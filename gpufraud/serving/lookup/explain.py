"""What was known when a payment was decided."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpufraud.errors import InputError
from gpufraud.serving.answers import checksum
from gpufraud.serving.lookup.payments import PaymentReader, iso, shortest
from gpufraud.serving.lookup.pseudonyms import hash_of_id
from gpufraud.serving.lookup.results import (
    ExplainedPayment,
    Explanation,
    Payment,
    Reason,
    Thresholds,
)
from gpufraud.serving.lookup.source import Source
from gpufraud.serving.lookup.stored import StoredExplanation
from gpufraud.serving.state.index.decoding import Row
from gpufraud.serving.state.index.rows import Columns
from gpufraud.serving.state.index.tail import Index

MOST_PAYMENTS = 20  # under one id


class _Found(NamedTuple):
    reader: PaymentReader
    rows: list[Row]  # latest first
    columns: Columns
    rebuilt: list[np.ndarray]  # each row's history features


def explain(source: Source, given_id: Any) -> Explanation:
    found = source.read_index(partial(_find, source, given_id))
    if not found.rows:
        raise InputError(f"history of {found.reader.served.name!r} has no payment with this id")
    payments = found.reader.payments(found.columns)
    latest, *earlier = map(partial(_explained, found.reader), payments, found.rows, found.rebuilt)
    return Explanation(**latest, earlier=earlier)


def _find(source: Source, given_id: Any, index: Index) -> _Found:
    reader, id_hash = PaymentReader(index, source.store), hash_of_id(index.served.bundle, given_id)
    times = np.sort(index.times_of(id_hash))[-MOST_PAYMENTS:]
    rows = index.rows_of(id_hash, times[0])[::-1][:MOST_PAYMENTS] if len(times) else []
    rebuilt = [_history_features(index, row) for row in rows]
    return _Found(reader, rows, reader.labelled(*reader.as_columns(rows)), rebuilt)


def _history_features(index: Index, row: Row) -> np.ndarray:
    own = index.history_in_place([row.event], [row])[0]
    return own[: len(index.scorer.history_places)].astype(np.float32)


def _explained(
    reader: PaymentReader, payment: Payment, row: Row, rebuilt: np.ndarray
) -> ExplainedPayment:
    served, name = reader.served, (row.answered, row.id_hash, row.event.time, row.nth)
    answer, record = reader.stored("answers", *name), reader.stored("explanations", *name)
    # Of two payments that one call gave the same id, only the other may have been explained.
    is_stored = record is not None and all(record[own] == answer[own] for own in ("time", "nth"))
    if is_stored:
        known = StoredExplanation.unpacked(record["document"])
    else:
        names = [feature.name for feature in served.bundle.featurizer.history_features]
        known = StoredExplanation(
            [],
            dict(zip(names, map(shortest, rebuilt.tolist()), strict=True)),
            reader.rule_expression(row.answer.rule if row.answer else 0),
            served.bundle.policy.review_by_expected_loss if payment.model == served.ref else None,
        )
    return ExplainedPayment(
        **payment,
        decided_at=None if answer is None else f"{iso(int(answer['answered_at']))}Z",
        thresholds=_thresholds(answer, known.review_by_expected_loss),
        rule_expression=known.rule_expression,
        reasons=[Reason(**reason) for reason in known.reasons],
        features=known.features,
        stored=is_stored,
        note=None if is_stored else _note(payment, served.ref, answer, rebuilt),
    )


def _thresholds(answer: Any, by_expected_loss: bool | None) -> Thresholds | None:
    if answer is None:
        return None
    review, decline = float(answer["review_above"]), float(answer["decline_above"])
    return Thresholds(
        review_above=review,
        decline_above=None if math.isnan(decline) else decline,
        review_by_expected_loss=by_expected_loss,
    )


def _note(payment: Payment, served: str, answer: Any, rebuilt: np.ndarray) -> str:
    if not payment.decision:
        cause = f"This {payment.source} row was never decided by the service"
    elif payment.decision == "approve":
        cause = "Reasons are not stored for an approval"
    else:
        cause = "Its reasons have expired, or it was decided before reasons were stored"
    note = f"{cause}. The features are the history features of {served}, rebuilt from history"
    if payment.model and payment.model != served:
        return f"{note}; ask {payment.model}, which decided, for its own."
    if answer is None:
        return f"{note}."
    if answer["checksum"] == checksum(rebuilt):
        return f"{note}, and equal those that it was scored with."
    return f"{note}; rows or labels that arrived late have changed them since it was scored."
