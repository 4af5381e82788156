"""Raw Arrow columns to typed arrays. Text is parsed once for each distinct value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data.files import Raw
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.times import LATEST, NO_TIME, Clock
from gpufraud.data.values import LARGEST, canonical, is_missing, parse_number
from gpufraud.durations import UNITS
from gpufraud.engine import Array
from gpufraud.errors import InputError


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


def refuse(raw: Raw, name: str, row: int, problem: str) -> NoReturn:
    value = raw.column(name)[row].as_py()
    shown = "a blank" if value is None else repr(value)[:60]
    raise InputError(f"{raw.origin}, row {row + 1}, column {name!r}: {shown} {problem}")


def parse_each(raw: Raw, name: str, parse: Callable[[Any], Any], dtype: Any) -> np.ndarray:
    codes, values = distinct(raw.column(name))
    parsed = np.empty(len(values) + 1, dtype)
    parsed[-1] = parse(None)
    for code, value in enumerate(values.to_pylist()):
        try:
            parsed[code] = parse(value)
        except ValueError as error:
            if (codes == code).any():  # a frame's categories may be unused
                refuse(raw, name, int(np.argmax(codes == code)), str(error))
    return parsed[codes]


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
        whole = values.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if whole.null_count or not (is_numeric(values) or whole.cast(values.type).equals(values)):
        return None
    return None if is_moment(values) else whole.to_numpy()


def read_categories(raw: Raw, name: str) -> Coded:
    codes, values = distinct(raw.column(name))
    levels = _as_whole_numbers(values)
    if levels is not None:
        return Coded(codes, levels)
    places: dict[Any, int] = {}
    merged = [
        -1 if level is None else places.setdefault(level, len(places))
        for level in map(canonical, values.to_pylist())
    ]
    return Coded(np.array([*merged, -1], np.int32)[codes], np.array(list(places), object))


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
    pieces = [raw.column(name).cast(pa.string()) for name in names]
    name = " ".join(names)
    return Raw(raw.origin, pa.table({name: pc.binary_join_element_wise(*pieces, " ")})), name


def join_time_fields(values: Sequence[Any]) -> Any:
    """`joined_time` for one row."""
    if len(values) == 1:
        return values[0]
    return None if any(map(is_missing, values)) else " ".join(map(str, values))


def read_times(raw: Raw, name: str, clock: Clock) -> np.ndarray:
    column = raw.column(name)
    if is_moment(column):
        moments = column.cast(pa.timestamp("us"), safe=False)
        return moments.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    counts = _as_whole_numbers(column) if clock.unit and is_numeric(column) else None
    if clock.unit and counts is not None and (abs(counts) <= LATEST // UNITS[clock.unit]).all():
        return counts * UNITS[clock.unit]
    return parse_each(raw, name, clock.parse, np.int64)
