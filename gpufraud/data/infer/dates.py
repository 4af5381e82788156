"""Which columns hold dates, and how each is read."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.names import MOMENT, mentions
from gpufraud.data.io.raw import Raw
from gpufraud.data.times import Clock, clock_of_numbers, clock_of_texts
from gpufraud.data.values import is_missing
from gpufraud.errors import InputError

DATE_WORDS = (
    rf"{MOMENT}|time|\w*date|\w*datum|fecha|created|opened|joined|registered|sign ?up"
    r"|valid|effective|as ?of|snapshot|since|until|updated|reported"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"'?((?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{4}([-/.])\d\d?\3\d\d?|\d\d?([-/.])\d\d?\4\d{4}|\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d"
    rf"|\d\d?[ -]?{_MONTH}[ -]?\d{{2,4}}"
    rf"|{_MONTH} +\d\d?(st|nd|rd|th)?,?( [\d:]{{8}}( \w+)?)? \d{{4}})([ T,:].*|')?"
    r"|\d\d?:\d\d:\d\d(\.\d+)?"
)
_COUNT = re.compile(r"\s*-?\d+([.,]\d*)?\s*")
# Epoch seconds to microseconds since 2001, 20240131, and a spreadsheet's days from 1982 to 2050.
_DATE_NUMBER = re.compile(
    r"(1\d{9}(\d{3}){0,2}|(19|20)\d\d[01]\d[0-3]\d|([34]\d|5[0-4])\d{3})([.,]\d+)?"
)


def holds_dates(column: pa.ChunkedArray) -> bool:
    if columns.is_moment(column):
        return True
    return not columns.is_numeric(column) and mostly(column, _DATE.fullmatch)


def is_date(raw: Raw, name: str) -> bool:
    """Numbers are dates only where their name says so too."""
    column = raw.table[name]
    if mentions(name, "version$"):  # such as 10.15.17
        return False
    if holds_dates(column):
        return True
    texts = columns.first_texts(column, 200) if mentions(name, DATE_WORDS) else []
    return sum(bool(_DATE_NUMBER.fullmatch(text)) for text in texts) > 0.9 * len(texts)


def mostly(column: pa.ChunkedArray, test: Callable[[str], Any]) -> bool:
    texts = columns.first_texts(column, 20)
    return 2 * sum(bool(test(text)) for text in texts) > len(texts)


def infer_clock(raw: Raw, name: str, config: Config) -> Clock:
    """Of the transactions' time."""
    return _clock(raw, name, config.time_format, config.time_unit, "time_format")


def clock_like(raw: Raw, name: str, clock: Clock, date_format: str | None = None) -> Clock:
    """Of another date. The transactions' `clock` is the natural one where two would do."""
    column = raw.column(name)
    if not clock.calendar and not holds_dates(column):
        return clock
    with suppress(InputError):
        return _clock(raw, name, None, None, "date_format")
    if date_format:
        return Clock(format=date_format)
    with suppress(InputError):  # its day and month are in the transactions' order
        return _clock(raw, name, None, None, "date_format", like=clock.format)
    with suppress(InputError):
        columns.read_times(raw, name, clock)
        return clock
    return _clock(raw, name, None, None, "date_format")


def clock_as_saved(raw: Raw, name: str, clock: Clock) -> Clock:
    """Training's clock holds, unless it fails at once and the file's own dates settle another."""
    head = replace(raw, table=pa.table({name: raw.column(name).drop_null()[:1]}))
    try:
        columns.read_times(head, name, clock)
    except InputError:
        with suppress(InputError):
            own = _clock(raw, name, None, None, "time_format")
            return own if clock.calendar and own.calendar else clock
    return clock


def _clock(
    raw: Raw, name: str, form: str | None, unit: str | None, setting: str, like: str = ""
) -> Clock:
    column = raw.column(name)
    if columns.is_moment(column) or pa.types.is_nested(column.type):
        return Clock()
    if form:
        return Clock(format=form)
    if columns.is_numeric(column) and column.null_count < len(column):
        numbers = column.drop_null().to_numpy()
        return clock_of_numbers(name, numbers[:: len(numbers) // 1000 + 1].astype(float), unit)
    texts = [str(v) for v in columns.distinct(column)[1].to_pylist() if not is_missing(v)]
    if not texts:
        raise InputError(f"{raw.origin}: the time column {name!r} is empty")
    counts = [t for t in texts[:: len(texts) // 1000 + 1] if re.fullmatch(_COUNT, t)]
    if 2 * len(counts) > len(texts[:: len(texts) // 1000 + 1]):
        return clock_of_numbers(name, np.array([float(t.replace(",", ".")) for t in counts]), unit)
    return clock_of_texts(name, texts, setting, like)
