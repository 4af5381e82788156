"""Raw and derived columns by name, for many rows or for the one row of a request."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.data.columns import Coded, read_times
from gpufraud.data.hashing import NOBODY, Hasher, combine
from gpufraud.data.io.raw import Raw
from gpufraud.data.rows.identity import COMPARED
from gpufraud.data.table import TIME, Table
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.data.values import Level, canonical, parse_number
from gpufraud.durations import SECOND
from gpufraud.engine import Array, Scalars, to_host
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression
from gpufraud.features.level_cache import once

SECONDS = "<seconds>"  # the row's time, from which the built-in time columns are derived


def _level_as_number(level: Level) -> float:
    try:
        return parse_number(level)
    except ValueError:
        return math.nan


def _number_as_level(number: float) -> Level:
    # Seven digits undo float32's error, so that a column's 0.1 equals an expression's 0.1.
    return canonical(number if number.is_integer() else float(f"{number:.7g}"))


class Inputs(ABC):
    xp: Any

    def __init__(self, derived: Mapping[str, Expression], hasher: Hasher) -> None:
        self._derived = derived
        self._hasher = hasher
        self._columns: dict[str, Any] = {}
        self._hashes: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            if name not in self._derived:
                return self._raw(name)
            self._columns[name] = self._derive(self._derived[name])
        return self._columns[name]

    def numbers(self, name: str) -> Array:
        return self.as_numbers(self[name])

    def hashes(self, name: str) -> Array:
        if name not in self._hashes:
            is_compared = name.endswith(COMPARED)
            self._hashes[name] = self._compared(name) if is_compared else self.as_hashes(self[name])
        return self._hashes[name]

    def _compared(self, name: str) -> Array:
        """A fraction counts as float32, so that 1234.56 is one amount however it was saved."""
        column = self[name := name.removesuffix(COMPARED)]
        if isinstance(column, Coded | Category) or column.dtype == np.float32:
            return self.hashes(name)
        if type(column) is np.float64:
            return self.as_hashes(column if column.is_integer() else np.float32(column))
        is_whole = column == self.xp.floor(column)
        return self.as_hashes(self.xp.where(is_whole, column, column.astype("float32")))

    def key(self, parts: Sequence[str]) -> Array:
        return combine([self.hashes(part) for part in parts])

    def _derive(self, expression: Expression) -> Any:
        with np.errstate(all="ignore"):  # a division by zero is a missing value
            return expression(self)

    @abstractmethod
    def _raw(self, name: str) -> Any: ...

    @abstractmethod
    def as_numbers(self, column: Any, of_level: Callable[[Level], float] | None = None) -> Array:
        """The column as float64, or a function of each of its values."""

    @abstractmethod
    def as_hashes(self, column: Any) -> Array: ...

    @abstractmethod
    def as_times(self, column: Any, clock: Clock, parse: Callable[[Level], int]) -> Array:
        """Dates as microseconds, or NO_TIME. `parse` reads one, or says why it cannot."""

    @abstractmethod
    def map_levels(self, function: Callable[[Level], Level], column: Any) -> Any: ...

    @abstractmethod
    def map_distinct(self, function: Callable[[Array], Array], hashes: Array) -> Array:
        """An elementwise function, computed once for each distinct hash."""


class TableInputs(Inputs):
    def __init__(
        self,
        table: Table,
        derived: Mapping[str, Expression],
        hasher: Hasher,
        rows: Array | None = None,
    ) -> None:
        super().__init__(derived, hasher)
        self.engine, self.xp = table.engine, table.engine.xp
        self._table, self._rows = table, rows

    def _raw(self, name: str) -> Any:
        if name == SECONDS:
            return self._table.column(TIME, self._rows) / SECOND
        return self._table.column(name, self._rows)

    def _factorized(self, numbers: Array) -> tuple[Array, Array]:
        """Codes, -1 where missing, and distinct values."""
        missing = self.xp.isnan(numbers)
        codes, distinct = self.engine.factorize(self.xp.where(missing, 0, numbers))
        return self.xp.where(missing, -1, codes), distinct.astype("float64")

    def coded(self, column: Any) -> Coded:
        if isinstance(column, Coded):
            return column
        codes, distinct = self._factorized(column)
        levels = [_number_as_level(number) for number in to_host(distinct).tolist()]
        return Coded(codes, np.array(levels, object))

    def as_numbers(self, column: Any, of_level: Callable[[Level], float] | None = None) -> Array:
        if not of_level and not isinstance(column, Coded):
            return column.astype("float64", copy=False)
        coded = self.coded(column)
        values = map(of_level or _level_as_number, [*coded.levels.tolist(), None])
        return self.xp.asarray(np.fromiter(values, np.float64))[coded.codes]

    def as_hashes(self, column: Any) -> Array:
        xp = self.xp
        if xp is np and len(column.codes if isinstance(column, Coded) else column) == 1:
            return np.array([self._hash_of_one(column)], np.int64)
        if isinstance(column, Coded):
            hash_all = partial(self._hasher.levels, column.levels)
            codes, hashes = (
                column.codes,
                xp.asarray(once(column.levels, self._hasher.key, hash_all)),
            )
        else:
            codes, distinct = self._factorized(column)
            hashes = self._hasher.numbers(distinct, xp)
        return xp.concatenate([hashes, xp.full(1, NOBODY, dtype="int64")])[codes]

    def _hash_of_one(self, column: Any) -> int:
        """On plain numbers, a hash takes a tenth of the time that it does on arrays."""
        if not isinstance(column, Coded):
            return _hash_of_number(self._hasher, float(column[0]))
        code = column.codes.item()
        return self._hasher.level(column.levels.item(code)) if code >= 0 else NOBODY

    def as_times(self, column: Any, clock: Clock, parse: Callable[[Level], int]) -> Array:
        coded = self.coded(column)
        levels = coded.levels.tolist()
        texts = pa.table({"": pa.array([v if v is None else str(v) for v in levels], pa.string())})
        try:
            times = read_times(Raw("", texts), "", clock)
        except InputError:  # its message would count distinct dates as lines
            times = np.fromiter(map(parse, levels), np.int64)
        return self.xp.asarray(np.append(times, NO_TIME))[coded.codes]

    def map_levels(self, function: Callable[[Level], Level], column: Any) -> Coded:
        coded = self.coded(column)

        def mapped() -> np.ndarray:
            return np.array([*map(function, coded.levels.tolist())], object)

        return Coded(coded.codes, once(coded.levels, function, mapped))

    def map_distinct(self, function: Callable[[Array], Array], hashes: Array) -> Array:
        codes, distinct = self.engine.factorize(hashes)
        return function(distinct)[codes]


@dataclass(frozen=True, slots=True)
class Category:
    """One row's category, told apart from a number."""

    level: Level


@lru_cache(maxsize=1 << 14)
def _hash_of_number(hasher: Hasher, number: float) -> int:
    return NOBODY if number != number else hasher.numbers(number, Scalars)


class _NumPyForOneRow:
    """NumPy, whose `where` is slow on single numbers."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(np, name))
        return getattr(np, name)

    @staticmethod
    def where(condition: Array, chosen: Array, otherwise: Array) -> Array:
        if type(condition) is np.ndarray:
            return np.where(condition, chosen, otherwise)
        value = chosen if condition else otherwise
        return value if type(value) is np.float64 else np.float64(value)


class RowInputs(Inputs):
    """`fields` holds a NumPy float64 or a `Category` for each raw column."""

    xp = _NumPyForOneRow()

    def __init__(
        self, fields: dict[str, Any], time: int, derived: Mapping[str, Expression], hasher: Hasher
    ) -> None:
        super().__init__(derived, hasher)
        self._columns = {**fields, SECONDS: np.int64(time) / SECOND}

    def derive(self, names: Sequence[str]) -> None:
        """Many columns at once: silencing NumPy takes longer than most expressions do."""
        with np.errstate(all="ignore"):
            for name in names:
                if name not in self._columns:
                    self._columns[name] = self._derived[name](self)

    def _raw(self, name: str) -> Any:
        raise KeyError(name)

    @staticmethod
    def level(column: Any) -> Level:
        return column.level if isinstance(column, Category) else _number_as_level(float(column))

    def as_numbers(self, column: Any, of_level: Callable[[Level], float] | None = None) -> Array:
        if not of_level and not isinstance(column, Category):
            return column
        return np.float64((of_level or _level_as_number)(self.level(column)))

    def as_hashes(self, column: Any) -> int:
        if isinstance(column, Category):
            return self._hasher.level(column.level)
        return _hash_of_number(self._hasher, float(column))

    def as_times(self, column: Any, clock: Clock, parse: Callable[[Level], int]) -> Array:
        return np.int64(parse(self.level(column)))

    def map_levels(self, function: Callable[[Level], Level], column: Any) -> Category:
        return Category(function(self.level(column)))

    def map_distinct(self, function: Callable[[Array], Array], hashes: Array) -> Array:
        return function(hashes)
