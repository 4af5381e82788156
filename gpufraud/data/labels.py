"""Reading labels: a column of the transaction file, or a separate chargeback file."""

import re
from functools import partial
from typing import Any

import numpy as np

from gpufraud.data import columns
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.infer.roles import PAYMENT, holds_dates, words
from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Raw, Reading, among, loose
from gpufraud.data.schema import Schema
from gpufraud.data.table import Reports
from gpufraud.data.times import NO_TIME
from gpufraud.data.values import canonical, is_missing, parse_label
from gpufraud.errors import InputError

_TIME_WORDS = re.compile(r"\b(time|date|datetime|timestamp|at|on|dt|reported|created|datum)\b")
_LATER_WORDS = re.compile(r"\b(due|deadline|respond|reply|expir\w+|closed|resolved)\b")
_PAYMENT_ID = re.compile(rf"(orig(inal)? )?{PAYMENT} ?(id|ref|reference|number|no)")
_VERDICT_WORDS = re.compile(r"(is )?fraud|verdict|label|outcome|betrug")
_DECLINED_WORDS = re.compile(r"declined?|rejected|blocked|refused|denied|t|yes|y|1")


def read_labels(raw: Raw, name: str, schema: Schema) -> np.ndarray:
    parse = partial(
        parse_label, fraud_values=schema.fraud_values, unknown_values=schema.unknown_values
    )
    try:
        found = columns.parse_each(raw, name, parse, np.float32)
    except InputError as error:
        values = sorted(map(columns.shown, columns.read_categories(raw, name).levels[:8].tolist()))
        raise InputError(
            f"{error}. The column holds {', '.join(values)}; say which mean "
            "fraud with --set fraud_values=[...] and which are unknown with unknown_values"
        ) from None
    if schema.blank_is_legitimate:
        found[columns.parse_each(raw, name, is_missing, bool)] = 0
    return found


def is_declined(value: Any) -> bool:
    return bool(_DECLINED_WORDS.fullmatch(str(canonical(value)).lower()))


def open_reports(source: Any, schema: Schema) -> Raw:
    if not schema.id:
        raise InputError(
            "a chargeback file refers to transactions by id; name the column with --id"
        )
    return read_source(source, Reading(schema.encoding, as_text=among([schema.id])))


def report_time_column(raw: Raw, schema: Schema) -> str | None:
    if schema.label_time and raw.find(schema.label_time):
        return schema.label_time
    # A copy of the transaction's own time would make every fraud known at once.
    own = {loose(name) for name in (_id_column(raw, schema), *schema.time)}
    names = [
        n for n in raw.names if loose(n) not in own and not re.match(PAYMENT + r"\b", words(n))
    ]
    found = [n for n in names if holds_dates(raw.table[n]) or _TIME_WORDS.search(words(n))]
    found = [name for name in found if not _LATER_WORDS.search(words(name))]
    if len(found) > 1:
        raise InputError(
            f"{raw.origin}: the report time could be {' or '.join(map(repr, found))}; "
            "say which with --set label_time=COLUMN"
        )
    return found[0] if found else None


def _id_column(raw: Raw, schema: Schema) -> str:
    """In a processor's dispute export, `id` is the dispute's own and `charge_id` is wanted."""
    own = raw.find(schema.id or "")
    named = [name for name in raw.names if _PAYMENT_ID.fullmatch(words(name))]
    if own and (words(own) != "id" or not named):
        return own
    found = named or [name for name in raw.names if words(name) == "id" or not raw.names[1:]]
    if len(found) != 1:
        raise InputError(f"{raw.origin} needs the transactions' ids, in one column {schema.id!r}")
    return found[0]


def read_reports(raw: Raw, schema: Schema, hasher: Hasher) -> Reports:
    ids = columns.read_hashes(raw, _id_column(raw, schema), hasher)
    time_column = report_time_column(raw, schema)
    times = np.full(len(ids), NO_TIME)
    if time_column and schema.label_clock:
        times = columns.read_times(raw, time_column, schema.label_clock)
    verdicts = [
        n
        for n in raw.names
        if n == raw.find(schema.label or "") or _VERDICT_WORDS.fullmatch(words(n))
    ]
    fraud = read_labels(raw, verdicts[0], schema) if verdicts else np.ones(len(ids), np.float32)
    usable = ~np.isnan(fraud) & (ids != NOBODY)
    return Reports(ids[usable], times[usable], fraud[usable] == 1)
