"""Column roles, and how each column is read. Stored with the model, so that scoring files and
requests are read as training's file was."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.files import Raw
from gpufraud.data.times import Clock, clock_of_numbers, clock_of_texts
from gpufraud.data.values import is_missing, parse_number
from gpufraud.errors import InputError

_EXACT_IN_FLOAT32 = 2**24
_LONG_CODE = 10**11  # whole numbers this long are accounts and cards, not quantities
_CODE_LIKE = re.compile(r"0\d+|\d{12,}(\.0+)?")


@dataclass(frozen=True)
class ColumnSpec:
    kind: Literal["float32", "float64", "category"]
    decimal: str = "."
    required: bool = False  # never missing in training, so a request must have the field


@dataclass(frozen=True)
class Schema:
    time: tuple[str, ...]
    clock: Clock
    columns: Mapping[str, ColumnSpec]
    id: str | None = None
    amount: str | None = None
    label: str | None = None
    label_time: str | None = None
    label_clock: Clock | None = None  # set if the model was trained with label times
    declined: str | None = None
    fraud_values: list[str] = field(default_factory=list)
    unknown_values: list[str] = field(default_factory=list)
    side_keys: tuple[str, ...] = ()
    encoding: str = "utf-8"

    def restricted(self, names: Collection[str]) -> "Schema":
        return replace(self, columns={n: spec for n, spec in self.columns.items() if n in names})


def infer_clock(raw: Raw, name: str, config: Config) -> Clock:
    column = raw.column(name)
    if columns.is_moment(column):
        return Clock()
    if config.time_format:
        return Clock(format=config.time_format)
    if columns.is_numeric(column):
        typical = pc.approximate_median(column).as_py()
        if typical is not None:
            return clock_of_numbers(name, typical, config.time_unit)
    texts = [str(value) for value in _values(column)]
    if not texts:
        raise InputError(f"{raw.origin}: the time column {name!r} is empty")
    middle = texts[len(texts) // 2]
    if re.fullmatch(r"\s*-?\d+(\.\d*)?\s*", middle):
        return clock_of_numbers(name, float(middle), config.time_unit)
    return clock_of_texts(name, texts)


def infer_column(raw: Raw, name: str, config: Config, is_key: bool) -> ColumnSpec:
    column = raw.column(name)
    is_amount = name == config.amount
    if is_key and not is_amount:
        return ColumnSpec("category")
    if columns.is_numeric(column):
        return ColumnSpec("float64" if is_amount else _narrowest(column))
    values = _values(column)
    if not is_amount and any(_CODE_LIKE.fullmatch(str(value).strip()) for value in values[:1000]):
        return ColumnSpec("category")
    marks = [config.decimal] if config.decimal else [".", ","]
    read = {mark: _numbers_or_nan(values[:1000], mark) for mark in marks}
    share = {mark: np.isfinite(read[mark]).mean() if values else 1.0 for mark in marks}
    mark = max(marks, key=share.__getitem__)
    # A few words among many numbers are mistakes, which reading reports by row.
    if not is_amount and share[mark] < 1 and (share[mark] < 0.95 or len(values) < 50):
        return ColumnSpec("category")
    if share.get(",") == share.get(".") and not np.array_equal(read[","], read["."], True):
        odd = values[int(np.argmax(np.abs(np.nan_to_num(read[","] - read["."])) > 0))]
        if "," in str(odd):
            raise InputError(
                f"{raw.origin}, column {name!r}: {odd!r} may have a decimal comma or a thousands "
                "separator; say which mark is the decimal one with --set decimal=. or decimal=,"
            )
    numbers = pa.chunked_array([columns.read_numbers(raw, name, "float64", mark)])
    return ColumnSpec("float64" if is_amount else _narrowest(numbers), mark)


def _values(column: pa.ChunkedArray) -> list[Any]:
    return [value for value in columns.distinct(column)[1].to_pylist() if not is_missing(value)]


def _numbers_or_nan(values: list[Any], mark: str) -> np.ndarray:
    numbers = np.full(len(values), np.nan)
    for place, value in enumerate(values):
        try:
            numbers[place] = parse_number(value, mark)
        except ValueError:
            continue
    return numbers


def _narrowest(column: pa.ChunkedArray) -> Literal["float32", "float64", "category"]:
    """float32, which is all that XGBoost sees, unless that would merge different whole numbers."""
    if pa.types.is_boolean(column.type) or pa.types.is_float32(column.type):
        return "float32"
    low, high = (abs(end or 0) for end in pc.min_max(column).as_py().values())
    if not _EXACT_IN_FLOAT32 < max(low, high) < 2**64:
        return "float32"
    if pa.types.is_floating(column.type) and pc.max(pc.subtract(column, pc.floor(column))).as_py():
        return "float32"
    return "category" if min(low, high) >= _LONG_CODE or high >= 2**53 else "float64"
