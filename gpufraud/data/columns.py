"""Raw Arrow columns to typed arrays. Text is parsed once for each distinct value."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.io.raw import Raw
from gpufraud.data.times import ISO, NO_TIME, Clock
from gpufraud.data.values import (
    ALREADY_CANONICAL,
    LARGEST,
    Level,
    canonical,
    is_missing,
    na_as_code,
    parse_number,
)
from gpufraud.durations import UNITS
from gpufraud.engine import Array
from gpufraud.errors import InputError

_MIDNIGHT = r"[ T]00:00:00(\.0+)?$"  # of a date that is stored as a time


@dataclass(frozen=True)
class Coded:
    """A category column: a code for each row (-1 where missing) and the distinct values."""

    codes: Array
    levels: np.ndarray  # int64, or objects; always on the host


def is_numeric(column: pa.ChunkedArray) -> bool:
    kind = column.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_moment(column: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Codes (-1 where null) and the values that they stand for."""
    if pa.types.is_null(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    encoded = pc.dictionary_encode(column).combine_chunks()
    return encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy(), encoded.dictionary


def first_texts(column: pa.ChunkedArray, most: int) -> list[str]:
    """Some of the column's distinct values."""
    if pa.types.is_nested(column.type):
        return []
    if column.null_count:  # a chargeback's columns are filled on few rows
        column = column.drop_null()
    values = distinct(column[: 50 * most])[1][:most].to_pylist()
    return [str(value).strip() for value in values if not is_missing(value)]


def whole_if_possible(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow would write the float 12345678901 with an exponent."""
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.int64()) if pa.types.is_floating(column.type) else column
    return column


def shown(value: Any) -> str:
    """For a message, which may be logged: short, and without a full card number."""
    masked = re.sub(r"(?<![\d.])(\d[ -]?){9,}(?=\d{4})", "****", repr(value)[:60])
    return "a blank" if value is None else masked


def refuse(raw: Raw, name: str, row: int, problem: str) -> NoReturn:
    value = raw.column(name)[row].as_py()
    raise InputError(f"{raw.place(row)}, column {name!r}: {shown(value)} {problem}")


def _distinct_of(raw: Raw, name: str) -> tuple[np.ndarray, pa.Array]:
    if pa.types.is_nested(raw.column(name).type):
        raise InputError(f"{raw.origin}: the column {name!r} holds lists, not single values")
    return distinct(raw.column(name))


def parse_each(raw: Raw, name: str, parse: Callable[[Any], Any], dtype: Any) -> np.ndarray:
    codes, values = _distinct_of(raw, name)
    return _parse_distinct(raw, name, codes, values, parse, dtype)[codes]


def _parse_distinct(
    raw: Raw, name: str, codes: np.ndarray, values: pa.Array, parse: Callable[..., Any], dtype: Any
) -> np.ndarray:
    """Each value's result, then that of a null."""
    parsed = np.empty(len(values) + 1, dtype)
    parsed[-1] = parse(None)
    for code, value in enumerate(values.to_pylist()):
        try:
            parsed[code] = parse(value)
        except ValueError as error:
            if (codes == code).any():  # a frame's categories may be unused
                refuse(raw, name, int(np.argmax(codes == code)), str(error))
    return parsed


def read_numbers(raw: Raw, name: str, dtype: str, decimal: str = ".") -> np.ndarray:
    column = raw.column(name)
    if not is_numeric(column):
        numbers = parse_each(raw, name, partial(parse_number, decimal=decimal), np.float64)
        return numbers.astype(dtype, copy=False)
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.float64(), safe=False)
    numbers = column.to_numpy()
    if len(numbers) and max(np.fmax.reduce(numbers), -np.fmin.reduce(numbers)) > LARGEST:
        row = int(np.argmax(np.abs(numbers) > LARGEST))
        refuse(raw, name, row, "is too large to be a real value")
    return numbers.astype(dtype, copy=False)


def _as_whole_numbers(values: Any) -> np.ndarray | None:
    """The values as int64, if that is what every one of them canonically is."""
    try:
        values[:1].cast(pa.int64())  # a cast that fails does so slowly
        whole = values.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if whole.null_count or not (is_numeric(values) or whole.cast(values.type).equals(values)):
        return None
    rounded = pa.types.is_floating(values.type) and (pc.max(whole).as_py() or 0) >= 2**53
    return None if rounded or is_moment(values) else whole.to_numpy()


def read_categories(raw: Raw, name: str, na_is_code: bool = False) -> Coded:
    codes, values = _distinct_of(raw, name)
    levels = _as_whole_numbers(values)
    if levels is not None:
        return Coded(codes, levels)
    import pandas as pd  # a request needs none

    levels, odd = np.full(len(values), None), np.ones(len(values), bool)
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        is_plain = pc.match_substring_regex(values, ALREADY_CANONICAL).fill_null(False)
        levels, odd = values.to_numpy(False), ~is_plain.to_numpy(False)
        if not odd.any():
            return Coded(codes, levels)
    others = values.filter(odd)
    places = np.append(np.where(odd, odd.cumsum() - 1, -1), -1)[codes]
    levels[odd] = _parse_distinct(raw, name, places, others, _exact_level, object)[:-1]
    if na_is_code:
        levels[odd] = [
            na_as_code(v) or own for v, own in zip(others.to_pylist(), levels[odd], strict=True)
        ]
    merged, levels = pd.factorize(levels)
    return Coded(np.append(merged, -1).astype(np.int32)[codes], levels)


def _exact_level(value: Any) -> Level:
    if isinstance(value, float) and abs(value) >= 2**53:
        raise ValueError("has lost digits, as floats this long do; store it as text")
    return canonical(value)


def read_hashes(raw: Raw, name: str, hasher: Hasher) -> np.ndarray:
    column = raw.column(name)
    whole = _as_whole_numbers(column) if is_numeric(column) else None
    if whole is not None:
        return hasher.integers(whole)
    coded = read_categories(raw, name)
    return np.append(hasher.levels(coded.levels), NOBODY)[coded.codes]


def joined_time(raw: Raw, names: Sequence[str]) -> tuple[Raw, str]:
    """One column for a time whose date and clock stand apart."""
    if len(names) == 1:
        return raw, names[0]
    day, *rest = (whole_if_possible(raw.column(name)).cast(pa.string()) for name in names)
    day, name = pc.replace_substring_regex(day, _MIDNIGHT, ""), " ".join(names)
    return replace(raw, table=pa.table({name: pc.binary_join_element_wise(day, *rest, " ")})), name


def join_time_fields(values: Sequence[Any]) -> Any:
    """`joined_time` for one row."""
    if len(values) == 1:
        return values[0]
    if any(map(is_missing, values)):
        return None
    day, *rest = (re.sub(r"^(\d+)\.0$", r"\1", str(value).strip()) for value in values)
    return " ".join([re.sub(_MIDNIGHT, "", day), *rest])


def read_times(raw: Raw, name: str, clock: Clock) -> np.ndarray:
    column = raw.column(name)
    if clock.format == ISO and not clock.unit and not is_moment(column) and not is_numeric(column):
        column = _as_moments(column)
    if is_moment(column):
        moments = column.cast(pa.timestamp("us"), safe=False)
        return moments.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    counts = _as_whole_numbers(column) if is_numeric(column) else None
    if clock.unit and counts is not None and len(counts) and not clock.origin:
        with suppress(ValueError):  # else the row is found below
            clock.parse(int(counts.min())), clock.parse(int(counts.max()))
            return counts * UNITS[clock.unit]
    if clock.unit or clock.format == ISO or is_numeric(column):
        return parse_each(raw, name, clock.parse, np.int64)
    return _formatted_times(raw, name, clock)


def _formatted_times(raw: Raw, name: str, clock: Clock) -> np.ndarray:
    """pandas reads the values in the column's own format, and `clock` the odd ones."""
    import pandas as pd

    codes, values = _distinct_of(raw, name)
    texts = values.cast(pa.string())
    texts = pc.if_else(pc.match_substring_regex(texts, r"\d"), texts, None)  # not "now"
    try:
        moments = pd.to_datetime(texts.to_pandas(), format=clock.format, errors="coerce", utc=True)
    except (ValueError, re.error):  # a format that is none; `clock` names the row
        return parse_each(raw, name, clock.parse, np.int64)
    read = pa.array(moments.dt.as_unit("us")).cast(pa.int64())
    times = np.append(read.fill_null(NO_TIME).to_numpy(), NO_TIME)
    if read.null_count:
        odd = pc.if_else(read.is_null(), values, None)
        rest = _parse_distinct(raw, name, codes, odd, clock.parse, np.int64)
        times = np.where(times == NO_TIME, rest, times)
    return times[codes]


def _as_moments(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow reads uniform ISO text many times faster than Python."""
    for zone in None, "UTC":
        with suppress(pa.ArrowException):
            texts = pc.replace_substring(column.cast(pa.string()), " UTC", "")
            texts[:1].cast(pa.timestamp("us", zone))  # a cast that fails does so slowly
            return texts.cast(pa.timestamp("us", zone))
    return column
