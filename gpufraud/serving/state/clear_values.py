"""The values that are kept in clear with each answer: those of its version's `clear_columns`.

A record has them as one text, in the columns' order. A blank is a value that is not known.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data.columns import Coded
from gpufraud.data.infer.clear_columns import PERSONAL_VALUE
from gpufraud.data.io.raw import loose
from gpufraud.data.values import canonical
from gpufraud.serving.state.records import Records, Tables, heading, table, transaction_keys
from gpufraud.serving.versions import Served

KIND = "clear"
_SEPARATOR, _LONGEST = "\t", 40


def clear_table(served: Served, rows: Iterable[tuple[Sequence[int], Mapping[str, Any]]]) -> Tables:
    """Each row is how records name a transaction, and its fields."""
    if not (names := served.bundle.card.clear_columns):
        return {}
    records = [(*name, served.number, _joined(names, fields)) for name, fields in rows]
    return table(heading(KIND, max((len(own[-1]) for own in records), default=0)), records)


def read_clear(served: Served, records: Records, answers: np.ndarray) -> dict[str, Coded]:
    """Each column's values for these answers. A later record fills in what an earlier one lacks."""
    kept, keys = records.of(KIND), transaction_keys(answers)
    kept = kept[(kept["version"] == served.number) & np.isin(transaction_keys(kept), keys)][::-1]
    order = np.argsort(keys)
    places = order[np.searchsorted(keys, transaction_keys(kept), sorter=order)]
    texts = pc.split_pattern(pa.array(kept["values"].tolist(), pa.string()), _SEPARATOR)
    columns = {}
    for place, name in enumerate(served.bundle.card.clear_columns):
        values = pc.list_element(texts, place)
        is_known = pc.not_equal(values, "").to_numpy(zero_copy_only=False)
        coded, codes = values.filter(is_known).dictionary_encode(), np.full(len(answers), -1)
        codes[places[is_known]] = coded.indices.to_numpy()
        columns[name] = Coded(codes, coded.dictionary.to_numpy(zero_copy_only=False))
    return columns


def _joined(names: Sequence[str], fields: Mapping[str, Any]) -> bytes:
    if not all(map(fields.__contains__, names)):
        fields = {loose(name): own for name, own in fields.items() if len(name) < 200}
        names = list(map(loose, names))
    values = (own if isinstance(own, str | int | float) else None for own in map(fields.get, names))
    texts = (_text(own[: 4 * _LONGEST] if isinstance(own, str) else own) for own in values)
    return _SEPARATOR.join(texts).encode()


@lru_cache(maxsize=1 << 14)
def _text(value: str | float | None) -> str:
    """A value that looks personal is not kept, whatever field a caller puts it in."""
    try:
        level = canonical(value)
    except ValueError:
        return ""
    text = "" if level is None else str(level)
    return text[:_LONGEST] if text.isprintable() and not PERSONAL_VALUE.search(text) else ""
