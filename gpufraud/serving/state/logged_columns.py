"""The columns that live rows are logged with: those of every version that has used the state.

That is what lets a rollback find the history that it would have had. A version leaves its recipe
in the log, so the others need neither its files nor the registry.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

import orjson
from pydantic import TypeAdapter

from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.schema import ColumnSpec
from gpufraud.data.spelling import Spellings
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression
from gpufraud.features.history.live import FEWEST_BY_COLUMN, Event, Events
from gpufraud.features.inputs import Inputs, RowInputs
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import CallInputs, FieldReader, definitions
from gpufraud.model.transactions import Fields, Transactions
from gpufraud.serving.state.records import Tables, document, heading, table, table_of

_KEY_MARK = "key mark"
_MOST_SPELT = 500  # values in mixed case, in a recipe; every segment repeats the recipes


@dataclass(frozen=True)
class Column:
    """A logged column with all that its values depend on."""

    name: str
    hashed: bool
    sources: dict[str, ColumnSpec]
    derived: dict[str, str]
    hasher: int  # tells hash keys apart without giving them away
    spellings: Spellings | None = None  # of its sources, where they are short

    @cached_property
    def document(self) -> bytes:
        """A setting that is newer than format 1 is left out while unset, so that `field` stays."""
        described = {name: own for name, own in asdict(self).items() if own is not None}
        for name, spec in described["sources"].items():
            described["sources"][name] = {n: v for n, v in spec.items() if v or n == "required"}
        return orjson.dumps(described, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS)

    @cached_property
    def field(self) -> str:
        """Its name in records. Versions share a column only if they define it alike. Spellings
        have no say, since a name's versions hand them on."""
        return hashlib.blake2b(replace(self, spellings=None).document, digest_size=5).hexdigest()

    @property
    def blank(self) -> float:
        return NOBODY if self.hashed else math.nan

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        return {name: Expression(source) for name, source in self.derived.items()}

    @cached_property
    def _reader(self) -> FieldReader:
        return FieldReader(self.sources, cases=self.spellings)

    def values(self, transactions: Transactions, hasher: Hasher) -> Any:
        """For a version that does not use this column, and so must not refuse a row over it."""
        given, times = [*map(self._reader.in_own_spelling, transactions.given)], transactions.times
        if len(given) >= FEWEST_BY_COLUMN:
            with suppress(Exception):  # row by row, only the odd value is left blank
                columns = self._reader.read_columns(given)
                return self.of(CallInputs(columns, times, self.expressions, hasher))
        return list(map(self._value, given, times, repeat(hasher)))

    def _value(self, given: Fields, time: int, hasher: Hasher) -> float:
        try:
            return self.of(RowInputs(self._reader.read(given), time, self.expressions, hasher))
        except Exception:  # whatever another version's expression makes of the value
            return self.blank

    def of(self, inputs: Inputs) -> Any:
        return inputs.hashes(self.name) if self.hashed else inputs.numbers(self.name)


def own_columns(bundle: Bundle) -> list[Column]:
    """The hashes, then the numbers, that this bundle's history keeps."""
    featurizer, specs = bundle.featurizer, bundle.schema.columns
    short = {n: s for n, s in bundle.schema.spellings.items() if len(s.capitals) <= _MOST_SPELT}

    def column(name: str, hashed: bool) -> Column:
        sources = {n: replace(specs[n], required=False) for n in featurizer.sources([name])}
        cases = {n: own for n, own in short.items() if n in sources} or None
        derived = definitions(featurizer, [name])
        return Column(name, hashed, sources, derived, _key_mark(bundle), cases)

    hashes, numbers = featurizer.logged
    return [*(column(name, True) for name in hashes), *(column(name, False) for name in numbers)]


def rows_heading(columns: list[Column]) -> str:
    return heading(
        "rows", extra=" ".join(f"{c.field}:<{'i8' if c.hashed else 'f8'}" for c in columns)
    )


class LoggedColumns:
    """The columns in the log, as one version writes them."""

    def __init__(self, bundle: Bundle, own: list[Column] | None = None) -> None:
        """`own` are the bundle's `own_columns`, whose names take milliseconds to work out."""
        self._bundle, self.own = bundle, own or own_columns(bundle)
        self._stored: dict[str, Column] = {}
        self._has_key_mark = False
        self._arrange()

    def learn(self, recipes: Iterable[str], documents: Mapping[str, Any]) -> None:
        """Refuses the state of another model of this name."""
        columns, own = list(map(_parsed, recipes)), _key_mark(self._bundle)
        self._has_key_mark = _KEY_MARK in documents
        if {documents.get(_KEY_MARK, own), *(column.hasher for column in columns)} != {own}:
            raise InputError(
                "the live state belongs to another model of this name, whose keys are hashed "
                "differently; move it away, or set GPUFRAUD_STATE to a new place"
            )
        self._stored = {column.field: column for column in columns}
        self._arrange()

    def unannounced(self, columns: list[Column]) -> Tables:
        """What makes every version log these columns, if they do not yet."""
        new = [column.document for column in columns if column.field not in self._stored]
        tables = table(heading("recipes", max(map(len, new), default=0)), [(own,) for own in new])
        return (
            tables if self._has_key_mark else tables | document(_KEY_MARK, _key_mark(self._bundle))
        )

    def table(self, transactions: Transactions, version: int) -> Tables:
        """Their `rows` records."""
        events, hasher = transactions.events, self._bundle.featurizer.hasher
        columns: Iterable[Any]
        if isinstance(events, Events):
            columns = _logged(events)
        else:
            columns = zip(*map(_logged, events), strict=True)
        declined, *own = columns
        first = transactions.id_hashes, transactions.times, declined, version, transactions.amounts
        others = (column.values(transactions, hasher) for column in self.others)
        return table_of(self.heading, (*first, *own, *others))

    def _arrange(self) -> None:
        own = {column.field for column in self.own}
        self.others = [
            replace(column, spellings={**self._bundle.schema.spellings, **(column.spellings or {})})
            for field, column in self._stored.items()
            if field not in own
        ]
        self.heading = rows_heading(self.own + self.others)


def _logged(event: Event | Events) -> tuple[Any, ...]:
    return event.declined, *event.hashes.values(), *event.numbers.values()


@lru_cache(maxsize=1024)
def _parsed(recipe: str) -> Column:
    """Every new index reads the recipes again."""
    return _COLUMN.validate_json(recipe)


def _key_mark(bundle: Bundle) -> int:
    return bundle.featurizer.hasher.level("<key mark>")


_COLUMN = TypeAdapter(Column)
