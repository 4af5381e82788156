"""Reading labels: a column of the transaction file, or a separate chargeback file."""

import re
from functools import partial
from typing import Any

import numpy as np

from gpufraud.data import columns
from gpufraud.data.files import Raw, Reading, read_source
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.roles import words
from gpufraud.data.schema import Schema
from gpufraud.data.table import Reports
from gpufraud.data.times import NO_TIME
from gpufraud.data.values import canonical, parse_label
from gpufraud.errors import InputError

_TIME_WORDS = re.compile(r"\b(time|date|datetime|timestamp|at|on|dt|reported)\b")
_VERDICT_WORDS = re.compile(r"(is )?fraud|verdict|label|outcome")
_DECLINED_WORDS = {"declined", "decline", "rejected", "blocked", "refused", "t", "yes", "y", "1"}


def read_labels(raw: Raw, name: str, schema: Schema) -> np.ndarray:
    parse = partial(
        parse_label, fraud_values=schema.fraud_values, unknown_values=schema.unknown_values
    )
    try:
        return columns.parse_each(raw, name, parse, np.float32)
    except InputError as error:
        values = columns.read_categories(raw, name).levels[:8]
        raise InputError(
            f"{error}. The column holds {', '.join(sorted(map(str, values)))}; say which mean "
            "fraud with --set fraud_values=[...] and which are unknown with unknown_values"
        ) from None


def is_declined(value: Any) -> bool:
    return str(canonical(value)).lower() in _DECLINED_WORDS


def open_reports(source: Any, schema: Schema) -> Raw:
    if not schema.id:
        raise InputError(
            "a chargeback file refers to transactions by id; name the column with --id"
        )
    return read_source(source, Reading(schema.encoding, as_text=[schema.id]))


def report_time_column(raw: Raw, schema: Schema) -> str | None:
    if schema.label_time and raw.find(schema.label_time):
        return schema.label_time
    # A copy of the transaction's own time would make every fraud known at once.
    names = [name for name in raw.names if name not in (schema.id, *schema.time)]
    found = [n for n in names if columns.is_moment(raw.table[n]) or _TIME_WORDS.search(words(n))]
    if len(found) > 1:
        raise InputError(
            f"{raw.origin}: the report time could be {' or '.join(map(repr, found))}; "
            "say which with --set label_time=COLUMN"
        )
    return found[0] if found else None


def read_reports(raw: Raw, schema: Schema, hasher: Hasher) -> Reports:
    own_id = raw.find(schema.id or "") or raw.find("id")
    if own_id is None:
        raise InputError(f"{raw.origin} needs the transactions' ids, in a column {schema.id!r}")
    ids = columns.read_hashes(raw, own_id, hasher)
    time_column = report_time_column(raw, schema)
    times = np.full(len(ids), NO_TIME)
    if time_column and schema.label_clock:
        times = columns.read_times(raw, time_column, schema.label_clock)
    verdicts = [n for n in raw.names if n == schema.label or _VERDICT_WORDS.fullmatch(words(n))]
    fraud = read_labels(raw, verdicts[0], schema) if verdicts else np.ones(len(ids), np.float32)
    usable = ~np.isnan(fraud) & (ids != NOBODY)
    return Reports(ids[usable], times[usable], fraud[usable] == 1)
