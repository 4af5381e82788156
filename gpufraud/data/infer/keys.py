"""Which column of another file refers to which column of the transactions, by their values."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data import columns
from gpufraud.data.infer.dates import holds_dates

_SHORT_NUMBER = r"^-?\d{1,6}$"


@dataclass(frozen=True)
class Overlap:
    """How the distinct values of two columns meet."""

    shared: int
    similarity: float  # the shared values, as a share of all
    containment: float  # as a share of those of the column that has fewer
    by_chance: bool  # short whole numbers meet in any two columns that count from 1


def may_be_key(column: pa.ChunkedArray) -> bool:
    kind = column.type
    if pa.types.is_floating(kind):
        return pa.types.is_integer(columns.whole_if_possible(column[:1000]).type)
    return not (pa.types.is_nested(kind) or pa.types.is_boolean(kind) or holds_dates(column))


def key_texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Close enough to the canonical values to find a key by, and far quicker to make."""
    texts = columns.whole_if_possible(column).cast(pa.string())
    return texts if columns.is_numeric(column) else pc.utf8_lower(pc.utf8_trim_whitespace(texts))


def distinct_keys(column: pa.ChunkedArray) -> pa.Array:
    return pc.unique(key_texts(column)).drop_null()


def overlap(one: pa.Array, other: pa.Array) -> Overlap:
    """Of two results of `distinct_keys`."""
    fewer, more = sorted((one, other), key=len)
    shared = more.filter(pc.is_in(more, fewer))
    return Overlap(
        shared=len(shared),
        similarity=len(shared) / max(1, len(one) + len(other) - len(shared)),
        containment=len(shared) / max(1, len(fewer)),
        by_chance=bool(pc.all(pc.match_substring_regex(shared, _SHORT_NUMBER)).as_py()),
    )
