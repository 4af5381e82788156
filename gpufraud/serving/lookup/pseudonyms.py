"""From what a user types to the hashes that history keeps, and from those to pseudonyms.

A pseudonym spells the keyed hash out, so it is the same in every version and can be looked up.
"""

import base64
import re
from collections.abc import Mapping
from typing import Any

from gpufraud.data.hashing import NOBODY
from gpufraud.data.io.raw import loose
from gpufraud.data.rows.identity import key_columns
from gpufraud.data.values import canonical
from gpufraud.engine import Scalars
from gpufraud.errors import InputError
from gpufraud.features.inputs import RowInputs
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import FieldReader, read_field

_PREFIX = "anon-"
_PSEUDONYM = re.compile(f"{_PREFIX}([a-p][a-z2-7]{{12}})")
_FRACTION = re.compile(r"-?\d+\.\d+")


def pseudonym(hashed: int) -> str:
    return _PREFIX + base64.b32encode(hashed.to_bytes(8)).decode().rstrip("=").lower()


def hash_of_id(bundle: Bundle, given: Any) -> int:
    level = read_field("id", given, canonical)
    return _present("id", _of_pseudonym(level) or bundle.featurizer.hasher.level(level))


def hashes_of_entity(bundle: Bundle, entity: Mapping[str, Any]) -> dict[str, int]:
    """By logged column. A column may also be called by the name of its entity."""
    if not entity:
        raise InputError("give a column and a value to look up")
    logged, features = key_columns(bundle.featurizer.logged[0]), bundle.featurizer.history_features
    columns = {loose(own.entity): own.by[0] for own in features if own.entity and len(own.by) == 1}
    columns |= {loose(name): name for name in logged}
    hashes = {}
    for name, value in entity.items():
        if not (column := name if name in logged else columns.get(loose(name))):
            raise InputError(
                f"history is not kept by {name[:60]!r}, but by {', '.join(logged) or 'no column'}; "
                "a rule with a statistic by a column makes the service keep it"
            )
        hashes[column] = _present(column, _of_pseudonym(value) or _hash(bundle, column, value))
    return hashes


def _of_pseudonym(value: Any) -> int:
    match = _PSEUDONYM.fullmatch(value.strip()) if isinstance(value, str) else None
    return int.from_bytes(base64.b32decode(f"{match[1]}===", casefold=True)) if match else NOBODY


def _hash(bundle: Bundle, column: str, value: Any) -> int:
    """As a request's field is read. For a derived column, the value is the expression's result."""
    schema, hasher = bundle.schema, bundle.featurizer.hasher
    if column in bundle.featurizer.derived:
        level = read_field(column, value, canonical)
        is_fraction = _FRACTION.fullmatch(str(level))
        return hasher.numbers(float(level), Scalars) if is_fraction else hasher.level(level)
    reader = FieldReader({column: schema.columns[column]}, cases=schema.spellings)
    return RowInputs(reader.read({column: value}), 0, {}, hasher).hashes(column)


def _present(name: str, hashed: int) -> int:
    if hashed == NOBODY:
        raise InputError(f"the field {name!r} is empty; give a value to look up")
    return hashed
