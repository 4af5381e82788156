"""The values that are kept in clear with each answer: those of its version's `clear_columns`.

A record has them as one text, in the columns' order. A blank is a value that is not known.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data.columns import Coded
from gpufraud.data.infer.clear_columns import PERSONAL_VALUE
from gpufraud.data.io.raw import loose
from gpufraud.data.values import canonical
from gpufraud.model.transactions import Fields
from gpufraud.serving.state.records import Records, Tables, heading, table_of, transaction_keys
from gpufraud.serving.versions import Served

CLEAR = "clear"
_SEPARATOR, _BLANK, _LONGEST = "\t", r"(^|\t)(\t|$)", 40


def clear_table(served: Served, names: Sequence[Sequence[int]], given: Sequence[Fields]) -> Tables:
    """`names` are the columns by which records name these transactions."""
    if not (columns := served.bundle.card.clear_columns):
        return {}
    try:  # a large call has few distinct values
        keys: Sequence[object] = list(map(itemgetter(*columns), given))
        distinct = dict(zip(keys, given, strict=True))
    except (KeyError, TypeError):
        keys, distinct = range(len(given)), dict(enumerate(given))
    texts = {key: _joined(_texts(columns, fields)) for key, fields in distinct.items()}
    return _table(served, names, list(map(texts.__getitem__, keys)))


def completed_clear(
    served: Served,
    records: Records,
    transactions: np.ndarray,
    fields_of: Callable[[np.ndarray], Sequence[Fields]],
) -> Tables:
    """Records that fill in the blanks of these transactions. `fields_of` is given places among
    them, and is called only if there are blanks."""
    places, had = _latest(served, records, transactions)
    has_blank = pc.match_substring_regex(had, _BLANK).to_numpy(zero_copy_only=False)
    if not has_blank.any():
        return {}
    places, columns = places[has_blank], served.bundle.card.clear_columns
    rows: dict[tuple[int, ...], bytes] = {}
    names = transactions[["id", "time", "nth"]][places].tolist()
    for name, text, fields in zip(
        names, had.filter(has_blank).to_pylist(), fields_of(places), strict=True
    ):
        old = text.split(_SEPARATOR)
        new = [own or given for own, given in zip(old, _texts(columns, fields), strict=True)]
        rows |= {name: _joined(new)} if new != old else {}
    return _table(served, [*zip(*rows, strict=True)], [*rows.values()]) if rows else {}


def read_clear(served: Served, records: Records, answers: np.ndarray) -> dict[str, Coded]:
    """Each column's values for these answers."""
    places, texts = _latest(served, records, answers)
    split, columns = pc.split_pattern(texts, _SEPARATOR), {}
    for place, name in enumerate(served.bundle.card.clear_columns):
        values = pc.list_element(split, place)
        coded = pc.if_else(pc.equal(values, ""), None, values).dictionary_encode()
        codes = np.full(len(answers), -1, np.int32)
        codes[places] = coded.indices.fill_null(-1).to_numpy()
        columns[name] = Coded(codes, coded.dictionary.to_numpy(zero_copy_only=False))
    return columns


def _latest(served: Served, records: Records, wanted: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """The places of the wanted transactions that have records, and each one's latest text."""
    kept = records.of(CLEAR)
    kept = kept[kept["version"] == served.number][::-1]
    keys = transaction_keys(wanted), transaction_keys(kept)
    _, places, own = np.intersect1d(*keys, return_indices=True)
    return places, pa.array(kept["values"][own].tolist(), pa.string())


def _table(served: Served, names: Sequence[Sequence[int]], values: list[bytes]) -> Tables:
    return table_of(heading(CLEAR, max(map(len, values))), (*names, served.number, values))


def _joined(texts: list[str]) -> bytes:
    return _SEPARATOR.join(texts).encode()


def _texts(names: Sequence[str], fields: Fields) -> list[str]:
    if not all(map(fields.__contains__, names)):
        fields = {loose(name): own for name, own in fields.items() if len(name) < 200}
        names = list(map(loose, names))
    values = (own if isinstance(own, str | int | float) else None for own in map(fields.get, names))
    return [_text(own[: 4 * _LONGEST] if isinstance(own, str) else own) for own in values]


@lru_cache(maxsize=1 << 14)
def _text(value: str | float | None) -> str:
    """A value that looks personal is not kept, whatever field a caller puts it in."""
    try:
        level = canonical(value)
    except ValueError:
        return ""
    text = "" if level is None else str(level)
    return text[:_LONGEST] if text.isprintable() and not PERSONAL_VALUE.search(text) else ""
