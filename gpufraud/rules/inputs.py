"""The columns that conditions read: one payment's, or a table's.

A value that cannot be read or derived is missing, since a rule must not fail a request or a file.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpufraud.data.columns import Coded
from gpufraud.data.hashing import NOBODY
from gpufraud.data.table import Table
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.data.values import Level
from gpufraud.engine import Array
from gpufraud.errors import InputError
from gpufraud.features.expressions import Step
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.inputs import Inputs, RowInputs, TableInputs
from gpufraud.model.parsing import CallInputs
from gpufraud.rules.lists import ValueList, folded

_MISSING = np.float64(math.nan)


def _or_else(function: Callable[[Level], Any], otherwise: Any) -> Callable[[Level], Any]:
    def lenient(level: Level) -> Any:
        try:
            return function(level)
        except InputError:
            return otherwise

    return lenient


class RuleInputs(Inputs):
    is_table: bool
    lists: Mapping[str, ValueList]
    now: float  # in seconds since 1970; values in lists may expire

    def provide(self, name: str, column: Any) -> None:
        """The score, or a statistic."""
        self._columns[name] = column

    def map_levels(self, function: Callable[[Level], Level], column: Any) -> Any:
        return super().map_levels(_or_else(function, None), column)  # type: ignore[safe-super]

    def as_times(self, column: Any, clock: Clock, parse: Callable[[Level], int]) -> Array:
        return super().as_times(column, clock, _or_else(parse, NO_TIME))  # type: ignore[safe-super]

    def shared(self, key: str, step: Step) -> Array:
        """A part of a condition, worked out once for all rules. `key` is its source."""
        if (value := self._columns.get(key)) is None:
            value = self._columns[key] = step(self)
        return value

    def is_listed(self, key: str, column: Step, name: str, wanted: bool) -> Array:
        """`key` names the column, which is worked out once for all rules."""
        if (hashes := self._hashes.get(f"<folded {key}>")) is None:
            hashes = self._hashes[f"<folded {key}>"] = self._folded_hashes(key, column)
        if (is_held := self._columns.get(found := f"<{key} in {name}>")) is None:
            is_held = self._columns[found] = self.lists[name].holds(hashes, self.now)
        return is_held if wanted else np.logical_not(is_held) & (hashes != NOBODY)

    def _folded_hashes(self, key: str, column: Step) -> Array:
        raise NotImplementedError


class PaymentInputs(RuleInputs, RowInputs):
    is_table = False

    def __init__(self, fields: dict[str, Any], time: int, featurizer: Featurizer) -> None:
        super().__init__(fields, time, featurizer.expressions, featurizer.hasher)
        self._levels: dict[str, Level] = {}

    def numbers(self, name: str) -> Array:
        column: Any = self._columns.get(name)
        return column if type(column) is np.float64 else self.as_numbers(self[name])

    def is_among(self, key: str, column: Step, levels: set[Level], wanted: bool) -> bool:
        level = self._levels[key] if key in self._levels else self._folded(key, column)
        return level is not None and (level in levels) == wanted

    def _folded(self, key: str, column: Step) -> Level:
        self._levels[key] = level = folded(self.level(column(self)))
        return level

    def _folded_hashes(self, key: str, column: Step) -> int:
        return self._hasher.level(self._folded(key, column))

    def _raw(self, name: str) -> Any:
        return _MISSING  # a field that cannot be read, or a statistic that is not indexed yet


class ColumnInputs(RuleInputs, TableInputs):
    """Of a table on the host."""

    is_table = True

    def map_levels(self, function: Callable[[Level], Level], column: Any) -> Any:
        try:  # as the model does first, so that the two share the work
            return TableInputs.map_levels(self, function, column)
        except InputError:
            return super().map_levels(function, column)

    def is_among(self, key: str, column: Step, levels: set[Level], wanted: bool) -> Array:
        def test(level: Level) -> bool:
            return level is not None and (folded(level) in levels) == wanted

        return self.as_numbers(column(self), test) > 0

    def _folded_hashes(self, key: str, column: Step) -> Array:
        coded = self.coded(column(self))
        if coded.levels.dtype == object:
            coded = Coded(coded.codes, np.array([*map(folded, coded.levels.tolist())], object))
        return self.as_hashes(coded)


class PaymentsInputs(ColumnInputs, CallInputs):
    """Of a call's payments."""


@dataclass(frozen=True)
class RuleFeaturizer(Featurizer):
    """A version's featurizer, with the statistics that only rules use after its own features."""

    rule_columns: tuple[str, ...] = ()  # those that history keeps for rules alone

    def inputs(self, table: Table, rows: Array | None = None) -> ColumnInputs:
        return ColumnInputs(table, self.expressions, self.hasher, rows)
