"""The columns that live rows are logged with: those of every version that has used the state.

That is what lets a rollback find the history that it would have had. A version leaves its recipe
in the log, so the others need neither its files nor the registry.
"""

import hashlib
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import orjson
from pydantic import TypeAdapter

from gpufraud.data.hashing import NOBODY
from gpufraud.data.schema import ColumnSpec
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression
from gpufraud.features.inputs import Inputs, RowInputs
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import FieldReader, Transaction, definitions
from gpufraud.serving.state.records import Records, heading, table


@dataclass(frozen=True)
class Column:
    """A logged column with all that its values depend on."""

    name: str
    hashed: bool
    sources: dict[str, ColumnSpec]
    derived: dict[str, str]
    hasher: int  # tells hash keys apart without giving them away

    @cached_property
    def document(self) -> bytes:
        return orjson.dumps(asdict(self), option=orjson.OPT_SORT_KEYS)

    @cached_property
    def field(self) -> str:
        """Its name in records. Versions share a column only if they define it alike."""
        return hashlib.blake2b(self.document, digest_size=5).hexdigest()

    @property
    def blank(self) -> float:
        return NOBODY if self.hashed else math.nan

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        return {name: Expression(source) for name, source in self.derived.items()}

    @cached_property
    def _reader(self) -> FieldReader:
        return FieldReader(self.sources)

    def value(self, transaction: Transaction, bundle: Bundle) -> float:
        """For a version that does not use this column, and so must not refuse a row over it."""
        try:
            fields = self._reader.read(self._reader.in_own_spelling(transaction.given))
        except InputError:
            return self.blank
        hasher = bundle.featurizer.hasher
        return self.of(RowInputs(fields, transaction.event.time, self.expressions, hasher))

    def of(self, inputs: Inputs) -> Any:
        return inputs.hashes(self.name) if self.hashed else inputs.numbers(self.name)


def own_columns(bundle: Bundle) -> list[Column]:
    """The hashes, then the numbers, that this bundle's history keeps."""
    featurizer, specs = bundle.featurizer, bundle.schema.columns

    def column(name: str, hashed: bool) -> Column:
        sources = {
            n: ColumnSpec(specs[n].kind, specs[n].decimal) for n in featurizer.sources([name])
        }
        return Column(name, hashed, sources, definitions(featurizer, [name]), _key_mark(bundle))

    hashes, numbers = featurizer.logged
    return [*(column(name, True) for name in hashes), *(column(name, False) for name in numbers)]


def rows_heading(columns: list[Column]) -> str:
    return heading(
        "rows", extra=" ".join(f"{c.field}:<{'i8' if c.hashed else 'f8'}" for c in columns)
    )


class LoggedColumns:
    """The columns in the log, as one version writes them."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self.own = bundle, own_columns(bundle)
        self._stored: dict[str, Column] = {}
        self._arrange()

    def learn(self, records: Records) -> None:
        for layout in records.layouts("recipes"):
            for document in layout["document"]:
                column = _COLUMN.validate_json(bytes(document))
                if column.hasher != _key_mark(self._bundle):
                    raise InputError(
                        "the live state belongs to another model of this name, whose keys are "
                        "hashed differently; move it away, or set GPUFRAUD_STATE to a new place"
                    )
                self._stored[column.field] = column
            self._arrange()

    def unannounced(self, columns: list[Column], position: int) -> dict[str, Any]:
        """The table that makes every version log these columns, if they do not yet."""
        new = [column.document for column in columns if column.field not in self._stored]
        title = heading("recipes", max(map(len, new), default=0))
        return table(title, [(position, document) for document in new])

    def values(self, transaction: Transaction) -> tuple[float, ...]:
        """In the order of `heading`."""
        event = transaction.event
        others = [column.value(transaction, self._bundle) for column in self.others]
        return (*event.hashes.values(), *event.numbers.values(), *others)

    def _arrange(self) -> None:
        own = {column.field for column in self.own}
        self.others = [column for field, column in self._stored.items() if field not in own]
        self.heading = rows_heading(self.own + self.others)


def _key_mark(bundle: Bundle) -> int:
    return bundle.featurizer.hasher.level("<key mark>")


_COLUMN = TypeAdapter(Column)
