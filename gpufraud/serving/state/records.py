"""What the store's blocks hold: tables of fixed-width records, which load without a Python loop.

A table's heading is its kind and its fields, so blocks with different columns can be read, merged
and thinned without knowing the model that wrote them.
"""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gpufraud.errors import InputError
from gpufraud.serving.state.stores import Block

FORMAT = 1
_SIZES = struct.Struct("<II")
_LONG_COPY = 1 << 20

# Every record starts with the position of the block that first held it. Ids are hashed.
FIELDS = {
    # A transaction as history needs it; its logged columns follow. Later records add columns.
    "rows": "id:<i8 time:<i8 declined:? version:<i4",
    # The first answer. `checksum` is of its history features and `given_id` is JSON.
    "answers": "id:<i8 version:<i4 score:<f8 decision:i1 review_above:<f8 decline_above:<f8 "
    "amount:<f4 answered_at:<i8 horizon:<i8 checksum:<u4 given_id:S{}",
    # For some answers, the history features, and every feature's bin in training's distribution.
    "samples": "id:<i8 version:<i4 history:S{} bins:S{}",
    "shadows": "id:<i8 version:<i4 score:<f8 decision:i1",
    "labels": "id:<i8 time:<i8 verdict:i1",
    "recipes": "document:S{}",
    "expiries": "horizon:<i8",  # rows older than this are gone
}
LEGIT_VERDICT, FRAUD_VERDICT, DECLINED_VERDICT = range(3)  # a label's verdict


@lru_cache(maxsize=256)
def _dtype(heading: str) -> np.dtype:
    return np.dtype([("position", "<i8"), *(tuple(f.split(":")) for f in heading.split()[1:])])


def heading(kind: str, *widths: int, extra: str = "") -> str:
    """`widths` are the least sizes of the kind's byte strings."""
    return f"{kind} {FIELDS[kind].format(*(width // 8 * 8 + 8 for width in widths))} {extra}"


def table(title: str, records: Sequence[tuple[Any, ...]] | int) -> dict[str, np.ndarray]:
    """A table of these records, or of this many blank ones, under its heading."""
    if isinstance(records, int):
        return {title: np.zeros(records, _dtype(title))}
    return {title: np.array(records, _dtype(title))} if records else {}


def encode(tables: Mapping[str, np.ndarray]) -> bytes:
    parts = [bytes([FORMAT])]
    for title, records in tables.items():
        if len(records):
            parts += _SIZES.pack(len(title), records.nbytes), title.encode(), records.tobytes()
    return b"".join(parts)


def _end_to_end(parts: list[memoryview]) -> Any:
    if sum(map(len, parts)) < _LONG_COPY:
        return b"".join(parts)
    return np.concatenate(parts)  # slower to start, but other threads can run meanwhile


@dataclass(frozen=True)
class Records:
    tables: dict[str, np.ndarray]  # by heading
    position: int  # how far the log was read

    @classmethod
    def decode(cls, blocks: Iterable[Block], after: int = 0) -> "Records":
        pieces: dict[bytes, list[memoryview]] = {}
        position = after
        for block in blocks:
            position, data = block
            if data[0] > FORMAT:
                raise InputError(
                    f"the live state has format {data[0]} and this gpufraud reads up to {FORMAT}; "
                    "upgrade gpufraud"
                )
            at, view = 1, memoryview(data)
            while at < len(data):
                title_size, size = _SIZES.unpack_from(data, at)
                start = at + _SIZES.size + title_size
                at = start + size
                pieces.setdefault(data[start - title_size : start], []).append(view[start:at])
        tables = {
            title.decode(): np.frombuffer(_end_to_end(parts), _dtype(title.decode()))
            for title, parts in pieces.items()
        }
        records = cls(tables, position)
        # A merged block may begin before `after`.
        if after and any(found["position"][0] <= after for found in tables.values()):
            return records.between(after, records.position)
        return records

    def between(self, after: int, last: int) -> "Records":
        kept = self.where(
            lambda _, found: (found["position"] > after) & (found["position"] <= last)
        )
        return Records(kept.tables, last)

    def where(self, keep: Callable[[str, np.ndarray], np.ndarray]) -> "Records":
        """`keep` is given each table's kind and records."""
        kept = {t: found[keep(t.partition(" ")[0], found)] for t, found in self.tables.items()}
        return Records({title: found for title, found in kept.items() if len(found)}, self.position)

    def layouts(self, kind: str) -> list[np.ndarray]:
        return [found for title, found in self.tables.items() if title.startswith(f"{kind} ")]

    def of(self, kind: str) -> np.ndarray:
        """The records of a kind whose fields are fixed, in the order written."""
        layouts = self.layouts(kind) or [*table(heading(kind, 0, 0), 0).values()]
        if len(layouts) == 1:
            return layouts[0]
        joined = np.concatenate(layouts)
        return joined[np.argsort(joined["position"], kind="stable")]


def joined(layouts: Iterable[np.ndarray], field: str, dtype: Any) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *(found[field] for found in layouts)])
