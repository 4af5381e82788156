"""Column roles, and how each column is read. Stored with the model, so that scoring files and
requests are read as training's file was."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import pyarrow as pa
from pydantic import model_validator

from gpufraud.data.currency_names import SoleCurrency
from gpufraud.data.io.raw import Raw
from gpufraud.data.spelling import Spelling
from gpufraud.data.times import Clock
from gpufraud.data.values import is_declined

Value = TypeVar("Value")


@dataclass(frozen=True)
class ColumnSpec:
    kind: Literal["float32", "float64", "category"]
    decimal: str = "."
    required: bool = False  # never missing in training, so a request must have the field
    na_is_code: bool = False  # among country codes, NA is Namibia and not a missing value


@dataclass(frozen=True)
class Side:
    """How a side table is joined."""

    key: tuple[str, ...]  # the transactions' columns, or an earlier side table's
    own_key: tuple[str, ...]  # its names for them
    # Its name for each column that it adds, by the model's. None in format 1, where they are equal.
    columns: Mapping[str, str] | None = None
    valid_from: str | None = None
    valid_until: str | None = None
    clock: Clock | None = None  # of `valid_from`
    from_end_of_day: bool = False  # where `valid_from` is a date alone

    def as_own(self, by_name: Mapping[str, Value]) -> dict[str, Value]:
        """The entries for its columns, under its own names for them."""
        names = {name: name for name in by_name} if self.columns is None else self.columns
        return {own: by_name[name] for name, own in names.items() if name in by_name}

    def values_of(self, raw: Raw) -> Raw:
        """The table's columns under the model's names."""
        if self.columns is None:
            return raw
        found = {name: raw.column(own) for name, own in self.columns.items() if raw.find(own)}
        return replace(raw, table=pa.table(found))


@dataclass(frozen=True)
class Currencies:
    """Where the data's amounts cannot be added as they are: in several currencies, or negative."""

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
    labels_id: str | None = None  # this and `verdict` are columns of the labels file
    verdict: str | None = None
    declined: str | None = None
    declined_values: list[str] = field(default_factory=list)  # by default the usual words
    fraud_values: list[str] = field(default_factory=list)
    unknown_values: list[str] = field(default_factory=list)
    sides: tuple[Side, ...] = ()  # in the order of joining
    dates: Mapping[str, Clock] = field(default_factory=dict)  # those that give an age
    encoding: str = "utf-8"
    blank_is_legitimate: bool = False
    # Columns that are no features, with the reasons. One that a key or expression names is read.
    left_out: Mapping[str, str] = field(default_factory=dict)
    currency: str | None = None  # that amounts are given in, where the data or the config says
    currencies: Currencies | None = None
    sole_currency: SoleCurrency | None = None  # where training had one, and no rates
    # Set where a row is an item of an order: whether amounts are summed, or each is the total.
    items: Literal["sum", "total"] | None = None
    spellings: Mapping[str, Spelling] = field(default_factory=dict)  # of categories with letters
    unused: Mapping[str, ColumnSpec] = field(default_factory=dict)  # by the model; rules may

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        if isinstance(stored, Mapping) and "side_keys" in stored:
            sides = [{"key": [key], "own_key": [key]} for key in stored["side_keys"]]
            return {**stored, "sides": sides}
        return stored

    def is_declined(self, value: Any) -> bool:
        return is_declined(value, self.declined_values)

    @property
    def given_amount(self) -> str | None:
        """The amount in each row's own currency."""
        return self.currencies.amount if self.currencies else self.amount

    def restricted(self, names: Collection[str]) -> "Schema":
        specs = {name: spec for name, spec in self.columns.items() if name in names}
        spellings = {name: own for name, own in self.spellings.items() if name in names}
        dates = {name: clock for name, clock in self.dates.items() if name in names}
        unused = {name: spec for name, spec in self.columns.items() if name not in names}
        return replace(self, columns=specs, spellings=spellings, dates=dates, unused=unused)
