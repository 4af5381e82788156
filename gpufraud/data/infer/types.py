"""Whether each column is a number or a category, and how its numbers are written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.amounts import amount_columns
from gpufraud.data.infer.names import is_identifier
from gpufraud.data.infer.questions import Questions
from gpufraud.data.io.raw import Raw
from gpufraud.data.schema import ColumnSpec, Schema
from gpufraud.data.values import COUNTRY_CODE, is_missing, parse_number
from gpufraud.errors import InputError

_EXACT_IN_FLOAT32 = 2**24
_LONG_CODE = 10**11  # whole numbers this long are accounts and cards, not quantities
_SHORTEST_CARD = 4 * 10**12
_TELLING_VALUES = 1000
_CODE_LIKE = re.compile(r"0\d+|\+\d{9,}|\d{12,}(\.0+)?")


def key_columns(config: Config) -> set[str]:
    """Those that the config asks to read as categories."""
    keys = {parts[0] for parts in config.entities.values() if len(parts) == 1}
    return keys.difference(config.keep).union(config.categories)


def infer_columns(
    owners: Mapping[str, Raw], config: Config, questions: Questions
) -> dict[str, ColumnSpec]:
    """`owners` has the source of each column."""
    specs, marks, keys, amounts = {}, {}, key_columns(config), amount_columns(config)
    for name, raw in owners.items():
        column = raw.table[name]
        is_amount = name == config.amount or (name in amounts and columns.is_numeric(column))
        if not is_amount and (name in keys or (is_identifier(name) and name not in config.keep)):
            specs[name] = ColumnSpec("category", na_is_code=_has_namibia(column))
        elif columns.is_numeric(column):
            # Training's float32 amounts have lost digits, so a request's must lose the same.
            is_exact = is_amount and not pa.types.is_float32(column.type)
            specs[name] = ColumnSpec("float64" if is_exact else _narrowest(column))
        else:
            marks[name] = decimal_marks(column, config.decimal or ".,", is_amount)
            specs[name] = ColumnSpec("category", na_is_code=_has_namibia(column))
    # A column of values like 1.234 is read as the file's other columns are.
    settled = {found for found in marks.values() if len(found) == 1}
    for name, found in marks.items():
        if not found:
            continue
        with questions.noted():
            raw = owners[name]
            mark = found if len(found) == 1 else _unsettled_mark(raw, name, settled)
            specs[name] = _number_spec(raw, name, mark, name in amounts)
    return specs


def with_own_marks(schema: Schema, raws: Sequence[Raw]) -> Schema:
    """Training's decimal mark holds, unless a column can only be read with the other one."""
    specs = dict(schema.columns)
    for name, spec in schema.columns.items():
        raw = next((raw for raw in raws if raw.find(name)), None)
        if raw and spec.kind != "category" and not columns.is_numeric(raw.column(name)):
            marks = decimal_marks(raw.column(name), ".,", must_be_numbers=True)
            specs[name] = spec if spec.decimal in marks else replace(spec, decimal=marks)
    return replace(schema, columns=specs)


def decimal_marks(column: pa.ChunkedArray, marks: str, must_be_numbers: bool) -> str:
    """The decimal marks with which the text is best read as numbers; none for a category."""
    values = [] if pa.types.is_nested(column.type) else _values(column, _TELLING_VALUES)
    if not must_be_numbers and any(_CODE_LIKE.fullmatch(str(v).strip()) for v in values):
        return ""
    is_wordy = all(np.isnan(_numbers_or_nan(values[:60], m)).sum() > 50 for m in marks)
    if is_wordy and not must_be_numbers:  # the other values cannot make up for these
        return ""
    share = {m: np.isfinite(_numbers_or_nan(values, m)).mean() if values else 1.0 for m in marks}
    best = max(share.values())
    # A few words among many numbers are mistakes, which reading reports by row.
    if not must_be_numbers and best < 1 and (best < 0.95 or len(values) < 50):
        return ""
    return "".join(mark for mark in marks if share[mark] == best)


def _unsettled_mark(raw: Raw, name: str, settled: set[str]) -> str:
    if len(settled) == 1:
        return min(settled)
    values = _values(raw.table[name], _TELLING_VALUES)
    differ = np.nan_to_num(_numbers_or_nan(values, ",") - _numbers_or_nan(values, ".")) != 0
    if differ.any() and ("," in str(odd := values[int(differ.argmax())]) or raw.semicolons):
        raise InputError(
            f"{raw.origin}, column {name!r}: {odd!r} may have a decimal mark or a thousands "
            "separator; say which mark is the decimal one with --set decimal=. or decimal=,"
        )
    return "."


def _number_spec(raw: Raw, name: str, mark: str, is_amount: bool) -> ColumnSpec:
    if is_amount:
        return ColumnSpec("float64", mark)
    try:
        numbers = columns.read_numbers(raw, name, "float64", mark)
    except InputError as error:
        if all(str(v).isalnum() for v in _values(raw.table[name], _TELLING_VALUES)):
            return ColumnSpec("category")  # codes, such as postcodes, of which some have letters
        raise InputError(f"{error}; correct it, or list the column under `categories`") from None
    return ColumnSpec(_narrowest(pa.chunked_array([numbers])), mark)


def _has_namibia(column: pa.ChunkedArray) -> bool:
    """Whether the column holds codes of two letters, one of which may be NA."""
    texts = columns.first_texts(column, 20)
    return len(texts) > 1 and all(COUNTRY_CODE.fullmatch(text.upper()) for text in texts)


def _values(column: pa.ChunkedArray, most: int | None = None) -> list[Any]:
    return [v for v in columns.distinct(column)[1][:most].to_pylist() if not is_missing(v)]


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
    if not _EXACT_IN_FLOAT32 < max(low, high) < 1e20:
        return "float32"
    if pa.types.is_floating(column.type) and pc.max(pc.subtract(column, pc.floor(column))).as_py():
        return "float32"
    return "category" if min(low, high) >= _LONG_CODE or high >= _SHORTEST_CARD else "float64"
