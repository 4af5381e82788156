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
from gpufraud.data.infer.amounts import amount_columns
from gpufraud.data.infer.roles import is_identifier
from gpufraud.data.io.raw import Raw
from gpufraud.data.spelling import Spelling
from gpufraud.data.times import Clock, clock_of_numbers, clock_of_texts
from gpufraud.data.values import is_missing, parse_number
from gpufraud.errors import InputError

_EXACT_IN_FLOAT32 = 2**24
_LONG_CODE = 10**11  # whole numbers this long are accounts and cards, not quantities
_SHORTEST_CARD = 4 * 10**12
_TELLING_VALUES = 1000
_CODE_LIKE = re.compile(r"0\d+|\+\d{9,}|\d{12,}(\.0+)?")


@dataclass(frozen=True)
class ColumnSpec:
    kind: Literal["float32", "float64", "category"]
    decimal: str = "."
    required: bool = False  # never missing in training, so a request must have the field


@dataclass(frozen=True)
class Currencies:
    """Where the data's amounts are in several currencies."""

    amount: str  # as the data gives it
    column: str | None  # of each row's currency
    conversion: str | None = None  # the expression of `Schema.amount`; None without rates


@dataclass(frozen=True)
class Schema:
    time: tuple[str, ...]
    clock: Clock
    columns: Mapping[str, ColumnSpec]
    id: str | None = None
    amount: str | None = None  # a column, raw or derived, that is in one currency
    label: str | None = None
    label_time: str | None = None
    label_clock: Clock | None = None  # set if the model was trained with label times
    declined: str | None = None
    fraud_values: list[str] = field(default_factory=list)
    unknown_values: list[str] = field(default_factory=list)
    side_keys: tuple[str, ...] = ()
    encoding: str = "utf-8"
    blank_is_legitimate: bool = False
    # Columns that are no features, with the reasons. One that a key or expression names is read.
    left_out: Mapping[str, str] = field(default_factory=dict)
    currency: str | None = None  # that amounts are given in, where the data or the config says
    currencies: Currencies | None = None
    # Set where a row is an item of an order: whether amounts are summed, or each is the total.
    items: Literal["sum", "total"] | None = None
    spellings: Mapping[str, Spelling] = field(default_factory=dict)  # of categories with letters

    @property
    def given_amount(self) -> str | None:
        """The amount in each row's own currency."""
        return self.currencies.amount if self.currencies else self.amount

    def restricted(self, names: Collection[str]) -> "Schema":
        specs = {name: spec for name, spec in self.columns.items() if name in names}
        spellings = {name: own for name, own in self.spellings.items() if name in names}
        return replace(self, columns=specs, spellings=spellings)


def infer_clock(raw: Raw, name: str, config: Config) -> Clock:
    column = raw.column(name)
    if columns.is_moment(column) or pa.types.is_nested(column.type):
        return Clock()
    if config.time_format:
        return Clock(format=config.time_format)
    if columns.is_numeric(column):
        typical = _middle(column)
        if typical is not None:
            return clock_of_numbers(name, typical, config.time_unit)
    texts = [str(value) for value in _values(column)]
    if not texts:
        raise InputError(f"{raw.origin}: the time column {name!r} is empty")
    middle = texts[len(texts) // 2]
    if re.fullmatch(r"\s*-?\d+(\.\d*)?\s*", middle):
        return clock_of_numbers(name, float(middle), config.time_unit)
    return clock_of_texts(name, texts)


def clock_like(raw: Raw, name: str, clock: Clock, config: Config) -> Clock:
    """Of another date. The transactions' format is the natural one where two would do."""
    try:
        columns.read_times(raw, name, clock)
    except InputError:
        return infer_clock(raw, name, config.updated({"time_format": None}))
    return clock


def _middle(column: pa.ChunkedArray) -> float | None:
    present = column.drop_null().to_numpy()
    present = np.sort(present[:: len(present) // 1000 + 1].astype(float))
    return float(present[len(present) // 2]) if len(present) else None


def infer_columns(
    owners: Mapping[str, Raw], config: Config, keys: Collection[str]
) -> dict[str, ColumnSpec]:
    """`owners` has the source of each column."""
    specs, marks, amounts = {}, {}, amount_columns(config)
    for name, raw in owners.items():
        column = raw.table[name]
        is_amount = name == config.amount or (name in amounts and columns.is_numeric(column))
        if not is_amount and (name in keys or (is_identifier(name) and name not in config.keep)):
            specs[name] = ColumnSpec("category")
        elif columns.is_numeric(column):
            specs[name] = ColumnSpec("float64" if is_amount else _narrowest(column))
        else:
            marks[name] = decimal_marks(column, config.decimal or ".,", is_amount)
            specs[name] = ColumnSpec("category")
    # A column of values like 1.234 is read as the file's other columns are.
    settled = {found for found in marks.values() if len(found) == 1}
    for name, found in marks.items():
        if found:
            raw = owners[name]
            mark = found if len(found) == 1 else _unsettled_mark(raw, name, settled)
            specs[name] = _number_spec(raw, name, mark, name in amounts)
    return specs


def decimal_marks(column: pa.ChunkedArray, marks: str, must_be_numbers: bool) -> str:
    """The decimal marks with which the text is best read as numbers; none for a category."""
    values = [] if pa.types.is_nested(column.type) else _values(column, _TELLING_VALUES)
    if not must_be_numbers and any(_CODE_LIKE.fullmatch(str(v).strip()) for v in values):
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
