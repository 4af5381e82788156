"""From a request's fields to a `Transaction`: all that can be known of it without history."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import iadd, itemgetter
from typing import Any

import numpy as np

from gpufraud.data.columns import Coded, join_time_fields
from gpufraud.data.hashing import Hasher
from gpufraud.data.io.raw import loose
from gpufraud.data.rows.identity import COMPARED
from gpufraud.data.schema import ColumnSpec, Schema
from gpufraud.data.spelling import Spelling
from gpufraud.data.times import NO_TIME
from gpufraud.data.values import LARGEST, Level, canonical, na_as_code, parse_number
from gpufraud.durations import SECOND
from gpufraud.engine import CPU, Array, Engine
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.history.live import FEWEST_BY_COLUMN, Events
from gpufraud.features.inputs import SECONDS, Category, Inputs, RowInputs, TableInputs
from gpufraud.model.bundle import Bundle
from gpufraud.model.transactions import Fields, Transaction, Transactions

LONGEST_FIELD = 1024  # characters; a pattern's time and a cache's size grow with them
_EXACT_IN_FLOAT64 = 2.0**53
_CACHED_ROWS = 100  # whose values stay in the processor's cache from one pass to the next
_PLAIN_NUMBERS = {float, int, type(None)}
_HASHABLE = {str, bool, *_PLAIN_NUMBERS}


class FieldReader:
    """Reads a request's fields as training read its columns.

    `strict` also refuses what a file may hold but a request may not: see `read_field`.
    """

    def __init__(
        self,
        specs: Mapping[str, ColumnSpec],
        roles: Iterable[str] = (),
        strict: bool = True,
        cases: Mapping[str, Spelling] | None = None,
    ) -> None:
        self._specs, self._known = specs, {*specs, *roles}
        self.field = read_field if strict else _read_any_field
        self._categories = [name for name, spec in specs.items() if spec.kind == "category"]
        self._cases = cases or {}
        self._numbers = [name for name, spec in specs.items() if spec.kind == "float32"]
        self._narrow = len(self._numbers)
        self._numbers += [name for name, spec in specs.items() if spec.kind == "float64"]
        self._spellings = {loose(name): name for name in self._known}
        self._respelt: dict[str, str | None] = {}

    def has_all(self, given: Fields) -> bool:
        return given.keys() >= self._known

    def in_own_spelling(self, given: Fields) -> Fields:
        if self.has_all(given):
            return given
        if len(self._respelt) > 10_000:  # callers choose the names, so the memo must be bounded
            self._respelt.clear()
        renamed = {}
        for name in given.keys() - self._known:
            own = self._respelt.get(name, "")
            if own == "" and len(name) < 200:
                own = self._respelt[name] = self._spellings.get(loose(name))
            if own:
                renamed[own] = given[name]
        return {**renamed, **given} if renamed else given

    def read(self, given: Fields) -> dict[str, Any]:
        """One row's columns, for `RowInputs`."""
        fields = dict(zip(self._numbers, self._read_numbers([given])[0], strict=True))
        for name in self._categories:
            fields[name] = Category(self._level(name, given.get(name)))
        return fields

    def read_columns(self, rows: Sequence[Fields]) -> dict[str, Any]:
        """Many rows' columns, as a `Table` has them."""
        blocks = (rows[at : at + _CACHED_ROWS] for at in range(0, len(rows), _CACHED_ROWS))
        numbers = np.concatenate([*map(self._read_numbers, blocks)])
        columns = dict(zip(self._numbers, numbers.T.copy(), strict=True))
        return columns | {name: self._read_category(name, rows) for name in self._categories}

    def column(self, name: str, values: list[Any], parse: Callable[[Any], Any]) -> list[Any]:
        """`field` of each value."""
        kinds = set(map(type, values))
        if kinds == {int} or (kinds == {str} and max(map(len, values)) <= LONGEST_FIELD):
            return _read_any_field(name, map(parse, values), list)
        return [self.field(name, value, parse) for value in values]

    def _level(self, name: str, value: Any) -> Level:
        level, respelt = self.field(name, value, canonical), self._cases.get(name)
        if level is None and self._specs[name].na_is_code:
            level = na_as_code(value)
        return respelt(level) if respelt else level

    def _read_numbers(self, rows: Sequence[Fields]) -> np.ndarray:
        names, values = self._numbers, _values(rows, self._numbers)
        if (numbers := _plain_numbers(values)) is None:
            for place, value in enumerate(values):
                is_plain = type(value) in (float, int) and -LARGEST <= value <= LARGEST
                if not is_plain and value is not None:
                    name = names[place % len(names)]
                    values[place] = self.field(name, value, parse_number, self._specs[name].decimal)
            numbers = np.array(values, np.float64)
        numbers = numbers.reshape(len(rows), len(names))
        numbers[:, : self._narrow] = numbers[:, : self._narrow].astype(np.float32)
        return numbers

    def _read_category(self, name: str, rows: Sequence[Fields]) -> Coded:
        values = [given.get(name) for given in rows]
        kinds = set(map(type, values))
        if kinds <= _PLAIN_NUMBERS and (whole := _whole_numbers(values)):
            return whole
        if not kinds <= _HASHABLE or {int, float} <= kinds:  # 1e20 must not hide behind 10**20
            values = [self._level(name, value) for value in values]
            distinct = {level: level for level in values}
        else:
            distinct = {value: self._level(name, value) for value in set(values)}
        levels: dict[Level, int] = {None: -1}
        codes = {v: levels.setdefault(level, len(levels) - 1) for v, level in distinct.items()}
        coded = np.fromiter(map(codes.__getitem__, values), np.int32, len(values))
        return Coded(coded, _as_array([*levels][1:]))


class TransactionParser:
    """Safe to share between threads."""

    def __init__(self, bundle: Bundle, strict: bool = True) -> None:
        self._schema, self._featurizer = schema, featurizer = bundle.schema, bundle.featurizer
        self._mandatory, self._time_name = mandatory_fields(schema), " ".join(schema.time)
        used = (name for feature in featurizer.features for name in feature.columns)
        self._derived = list(definitions(featurizer, used))
        self._currency_checks = schema.sole_currency.checks if schema.sole_currency else {}
        roles = filter(None, [*self._mandatory, *self._currency_checks, schema.declined])
        self._reader = FieldReader(schema.columns, roles, strict, schema.spellings)

    def parse(self, given: Fields) -> Transaction:
        featurizer, given = self._featurizer, self._complete(given)
        fields, ([time], [own_id], [declined]) = self._reader.read(given), self._roles([given])
        inputs = RowInputs(fields, time, featurizer.expressions, featurizer.hasher)
        inputs.derive(self._derived)
        event, features = featurizer.event(inputs, time), np.empty(len(featurizer.features), "f4")
        featurizer.fill_row(inputs, features)
        event.declined = declined
        amount = inputs.numbers(self._schema.amount) if self._schema.amount else math.nan
        id_hash = featurizer.hasher.level(own_id)
        return Transaction(given, own_id, id_hash, amount, event, features, fields)

    def parse_many(self, rows: Sequence[Any]) -> Transactions:
        """A call's transactions. An error names the first bad one's place."""
        if len(rows) >= FEWEST_BY_COLUMN and set(map(type, rows)) == {dict}:
            try:
                return self._parse_by_column(rows)
            except InputError:
                pass  # row by row finds the place
        return Transactions.of(read_each(rows, "transactions", self.parse))

    def _parse_by_column(self, rows: Sequence[Fields]) -> Transactions:
        featurizer, rows, size = self._featurizer, self._completed(rows), len(rows)
        columns, (times, ids, declined) = self._reader.read_columns(rows), self._roles(rows)
        inputs = CallInputs(columns, times, featurizer.expressions, featurizer.hasher)
        features = np.empty((len(featurizer.features), size), np.float32)
        featurizer.fill_rows(inputs, features)
        hashes = {name: inputs.hashes(name) for name in featurizer.logged[0]}
        numbers = {name: inputs.numbers(name) for name in featurizer.logged[1]}
        events = Events(np.array(times, np.int64), hashes, numbers, np.array(declined, bool))
        amount = self._schema.amount
        amounts = inputs.numbers(amount).tolist() if amount else [math.nan] * size
        id_hashes, own = featurizer.hasher.levels(_as_array(ids)).tolist(), features.T.copy()
        return Transactions(rows, ids, id_hashes, times, amounts, events, own, [None] * size)

    def _completed(self, rows: Sequence[Fields]) -> list[Fields]:
        """A call's rows mostly have the same fields in the same order, and need one check."""
        names = list(rows[0])
        is_alike = not self._currency_checks and all(map(names.__eq__, map(list, rows)))
        if is_alike and self._complete(rows[0]) is rows[0]:
            return list(rows)
        return list(map(self._complete, rows))

    def _complete(self, given: Fields) -> Fields:
        if not self._reader.has_all(given):
            given = self._reader.in_own_spelling(given)
            if not given.keys() >= self._mandatory:
                absent = min(self._mandatory - given.keys())
                raise InputError(f"the field {absent!r} is absent; send null if it has no value")
        for name, check in self._currency_checks.items():
            self._reader.field(name, given.get(name), check)
        return given

    def _roles(self, rows: Sequence[Fields]) -> tuple[list[int], list[Level], list[bool]]:
        """The rows' times, their ids, and whether they were declined."""
        schema, column, name = self._schema, self._reader.column, self._time_name
        if len(schema.time) == 1:
            written = [given[name] for given in rows]
        else:
            written = [join_time_fields([given[n] for n in schema.time]) for given in rows]
        if NO_TIME in (times := column(name, written, schema.clock.parse)):
            raise InputError(f"the field {name!r} is empty; every transaction needs a time")
        ids: list[Level] = [None] * len(rows)
        if schema.id and None in (
            ids := column(schema.id, [own[schema.id] for own in rows], canonical)
        ):
            raise InputError(f"the field {schema.id!r} is empty; every transaction needs an id")
        if not schema.declined:
            return times, ids, [False] * len(rows)
        statuses = [given.get(schema.declined) for given in rows]
        return times, ids, column(schema.declined, statuses, schema.is_declined)


class CallInputs(TableInputs):
    """The batch code's inputs, from columns that are in no table."""

    def __init__(
        self,
        columns: Mapping[str, Any],
        times: list[int],
        derived: Mapping[str, Expression],
        hasher: Hasher,
    ) -> None:
        Inputs.__init__(self, derived, hasher)
        self.engine, self.xp = _WITHOUT_FRAMES, np
        self._given = {**columns, SECONDS: np.array(times) / SECOND}

    def _raw(self, name: str) -> Any:
        return self._given[name]


class _EngineWithoutFrames(Engine):
    """Importing pandas would hold up the first large call, for no gain at this size."""

    def factorize(self, values: Array) -> tuple[Array, Array]:
        distinct, codes = np.unique(values, return_inverse=True)
        return codes, distinct


_WITHOUT_FRAMES = _EngineWithoutFrames(CPU.device, np, CPU.frame_library)


def _values(rows: Sequence[Fields], names: list[str]) -> list[Any]:
    """These fields of one row after another."""
    if len(rows) > 1 and len(names) > 1:
        own = dict(zip(rows[0], rows[0], strict=True))  # a call's rows share these very strings
        with suppress(KeyError):
            return reduce(iadd, map(itemgetter(*map(own.__getitem__, names)), rows), [])
    return reduce(iadd, (map(given.get, names) for given in rows), [])


def _plain_numbers(values: list[Any]) -> np.ndarray | None:
    """The values at once, if all are numbers in range or null."""
    try:
        sum(filter(None, values))  # the quickest way to refuse text, which NumPy would read
        numbers = np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        return None
    return None if np.count_nonzero(abs(numbers) > LARGEST) else numbers


def _whole_numbers(values: list[Any]) -> Coded | None:
    """JSON numbers and nulls as a category, if they are whole and a float64 holds each exactly."""
    try:
        numbers = np.fromiter(values, np.float64, len(values))
    except OverflowError:
        return None
    distinct, codes = np.unique(numbers, return_inverse=True)  # one NaN comes last
    levels = distinct[distinct == distinct]
    if not ((abs(levels) < _EXACT_IN_FLOAT64) & (levels == np.floor(levels))).all():
        return None
    return Coded(np.where(codes < len(levels), codes, -1).astype(np.int32), levels.astype(np.int64))


def _as_array(levels: Sequence[Level]) -> np.ndarray:
    """Of int64 where that holds them all, since those are hashed at once."""
    numbers: Any = levels
    is_whole = {int}.issuperset(map(type, levels)) and max(map(abs, numbers), default=0) < 2**63
    return np.array(levels, np.int64 if is_whole else object)


def definitions(featurizer: Featurizer, names: Iterable[str]) -> dict[str, str]:
    """The derived columns among and behind these, each after those that it uses."""
    found: dict[str, str] = {}
    for name in (name.removesuffix(COMPARED) for name in names):
        if name in featurizer.derived and name not in found:
            found |= definitions(featurizer, featurizer.expressions[name].inputs)
            found[name] = featurizer.derived[name]
    return found


def mandatory_fields(schema: Schema) -> set[str]:
    """The fields that every transaction must have, if only as null."""
    required = (name for name, spec in schema.columns.items() if spec.required)
    return {*required, *filter(None, (schema.id, *schema.time))}


def read_each(items: Sequence[Any], name: str, read: Callable[[Fields], Any]) -> list[Any]:
    """Read the objects of the list `name`. An error names the bad one's place."""
    results = []
    for place, item in enumerate(items):
        try:
            if not isinstance(item, dict):
                raise InputError("must be an object")
            results.append(read(item))
        except InputError as error:
            raise InputError(f"{name}[{place}]: {error}") from None
    return results


def read_field(name: str, value: Any, parse: Callable[..., Any], *arguments: Any) -> Any:
    """`parse(value, *arguments)`, unless the value is too long, or is a key that lost digits."""
    if isinstance(value, str):
        if len(value) > LONGEST_FIELD:
            raise InputError(f"the field {name!r} is longer than {LONGEST_FIELD:,} characters")
    elif parse is canonical and type(value) is float and abs(value) >= _EXACT_IN_FLOAT64:
        raise InputError(
            f"the field {name!r} has more digits than a number with a point or an exponent "
            "keeps; send it as text, or as digits alone"
        )
    return _read_any_field(name, value, parse, *arguments)


def _read_any_field(name: str, value: Any, parse: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return parse(value, *arguments)
    except (ValueError, OverflowError) as error:
        raise InputError(f"the field {name!r} {error}") from None
