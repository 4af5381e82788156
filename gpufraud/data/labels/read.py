"""Reading labels: a column of the transaction file, or a separate labels file."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gpufraud.data import columns
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.infer.keys import key_texts
from gpufraud.data.infer.names import some
from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Raw, Reading
from gpufraud.data.labels.layout import ReportFile, infer_reports
from gpufraud.data.labels.verdicts import MOST_REASONS, are_verdicts
from gpufraud.data.schema import Schema
from gpufraud.data.table import Reports
from gpufraud.data.times import NO_TIME
from gpufraud.data.values import is_missing, parse_label, plain_word
from gpufraud.errors import InputError


def read_labels(raw: Raw, name: str, schema: Schema) -> np.ndarray:
    """1 for fraud, 0 for legitimate, NaN for unknown."""
    # Beside a labels file, `fraud_values` are its reasons, and the column may hold plain verdicts.
    if schema.labels_id and _has_plain_verdicts(raw, name, schema):
        return _verdicts(raw, name, (), schema)
    return _verdicts(raw, name, schema.fraud_values, schema)


def open_reports(source: Any, schema: Schema, main: Raw | None = None) -> ReportFile:
    """A labels file or frame, for a trained model. `main` has transactions that it refers to."""
    return infer_reports(read_reports_source(source, schema.encoding), schema, main)


def read_reports_source(source: Any, encoding: str) -> Raw:
    # As text, since any column may be the id, and a reason code such as 10.10 is no number.
    reading = Reading(encoding, as_text=lambda name: True)
    return source if isinstance(source, Raw) else read_source(source, reading)


def read_reports(file: ReportFile, schema: Schema, hasher: Hasher) -> Reports:
    """Every line that gives a verdict, in the file's order."""
    ids = columns.read_hashes(file.raw, file.id, hasher)
    times, fraud = np.full(len(ids), NO_TIME), np.ones(len(ids), np.float32)
    if file.time and file.clock:
        times = columns.read_times(file.raw, file.time, file.clock)
    if file.verdict:
        fraud = _verdicts(file.raw, file.verdict, file.fraud_values, schema)
    usable = (fraud == 1 if file.gives_reasons else ~np.isnan(fraud)) & (ids != NOBODY)
    return Reports(ids[usable], times[usable], fraud[usable] == 1)


def reported_frauds(file: ReportFile, schema: Schema, main: Raw) -> np.ndarray:
    """For each transaction, whether any line calls its id a fraud."""
    ids = key_texts(file.raw.table[file.id])
    if file.verdict:
        ids = ids.filter(_verdicts(file.raw, file.verdict, file.fraud_values, schema) == 1)
    return pc.is_in(key_texts(main.column(schema.id or "")), ids.combine_chunks()).to_numpy()


def _has_plain_verdicts(raw: Raw, name: str, schema: Schema) -> bool:
    """Whether the column holds only such as true and false, and none of the `fraud_values`."""
    values = set(map(plain_word, columns.first_texts(raw.column(name), MOST_REASONS)))
    is_listed = values.intersection(map(plain_word, schema.fraud_values))
    return not is_listed and are_verdicts(values, schema)


def _verdicts(raw: Raw, name: str, fraud_values: Sequence[str], schema: Schema) -> np.ndarray:
    parse = partial(parse_label, fraud_values=fraud_values, unknown_values=schema.unknown_values)
    try:
        found = columns.parse_each(raw, name, parse, np.float32)
    except InputError as error:
        values = sorted(map(columns.shown, columns.read_categories(raw, name).levels.tolist()))
        raise InputError(
            f"{error}. The column holds {some(values, 8)}; say which mean "
            "fraud with --set fraud_values=[...] and which are unknown with unknown_values"
        ) from None
    if schema.blank_is_legitimate:
        found[columns.parse_each(raw, name, is_missing, bool)] = 0
    return found
