"""What the store's blocks hold: tables of fixed-width records, which load without a Python loop.

A table's heading is its kind and its fields. So blocks with different columns can be read and
merged without knowing who wrote them, and a new kind or field needs no new format: a reader skips
what it does not know, and older records get a field's default.
"""

import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from gpufraud.data.times import NO_TIME
from gpufraud.serving.state.stores import Block, Origin
from gpufraud.serving.state.stores.blocks import sealed

_SIZES = struct.Struct("<II")
_LONG_COPY, _FEW_RECORDS = 1 << 20, 8

# Every record starts with the position of the block that first held it. Ids are hashed. An id may
# be used again, so a transaction is named by its id, its time, and how many came before with both.
_TRANSACTION = "id:<i8 time:<i8 nth:<i4"
FIELDS = {
    # A transaction as history needs it; its logged columns follow. Later records add columns.
    "rows": "id:<i8 time:<i8 declined:? version:<i4 amount:<f4",
    # The first of a transaction's stands. It was computed from the log up to the position `seen`.
    # `checksum` is of its history features and `given_id` is JSON.
    "answers": f"{_TRANSACTION} version:<i4 score:<f8 decision:i1 rule:<i4 review_above:<f8 "
    "decline_above:<f8 amount:<f4 answered_at:<i8 seen:<i8 checksum:<u4 given_id:S{}",
    # For some answers, the history features, and every feature's bin in training's distribution.
    "samples": f"{_TRANSACTION} version:<i4 history:S{{}} bins:S{{}}",
    "shadows": f"{_TRANSACTION} version:<i4 score:<f8 decision:i1 rule:<i4",
    "explanations": f"{_TRANSACTION} document:S{{}}",  # of reviews and declines; see `lookup`
    "clear": f"{_TRANSACTION} version:<i4 values:S{{}}",  # see `clear_values`
    # The number of each rule that fired, whether or not it decided, and the model's own decision.
    "hits": f"{_TRANSACTION} rule:<i4 by_model:i1",
    "listed": "hash:<i8 until:<f8",  # a part of the list whose document names its block
    # `stamped` says that `time` is when the label arrived. `row_time` is its transaction's, if
    # that was known, and `source` tells the files apart; it is 0 for a call.
    "labels": "id:<i8 time:<i8 verdict:i1 stamped:? row_time:<i8 source:<i8",
    "recipes": "document:S{}",
    "documents": "name:S{} document:S{}",  # JSON that every worker holds; a name's latest counts
    "losses": "found_at:<i8 blocks:<i8 restored:<i8",  # by a failover
    "marks": "mark:<i8",  # in a compacted block, those of its parts
    "expiries": "horizon:<i8",  # of format 1, which removed the rows older than this
}
_DEFAULTS = {"time": NO_TIME, "row_time": NO_TIME}
LEGIT_VERDICT, FRAUD_VERDICT, DECLINED_VERDICT, ACCEPTED_VERDICT = range(4)  # a label's verdict
Tables = dict[str, np.ndarray]  # by heading


@lru_cache(maxsize=256)
def _dtype(heading: str) -> np.dtype:
    return np.dtype([("position", "<i8"), *(tuple(f.split(":")) for f in heading.split()[1:])])


@lru_cache(maxsize=256)
def heading(kind: str, *widths: int, extra: str = "") -> str:
    """`widths` are the least sizes of the kind's byte strings."""
    sizes = (width // 8 * 8 + 8 for width in (*widths, *[0] * FIELDS[kind].count("{}")))
    return f"{kind} {FIELDS[kind].format(*sizes)} {extra}"


def table(title: str, records: Sequence[tuple[Any, ...]]) -> Tables:
    """These records, given without their position, under their heading."""
    return {title: np.array([(0, *own) for own in records], _dtype(title))} if records else {}


def table_of(title: str, columns: Sequence[Any]) -> Tables:
    """`table` by column. Any but the first may be one number for all the records."""
    if (size := len(columns[0])) < _FEW_RECORDS:
        lists = ([own] * size if isinstance(own, int | float) else own for own in columns)
        return table(title, list(zip(*lists, strict=True)))
    records = np.zeros(size, _dtype(title))
    for name, values in zip((records.dtype.names or ())[1:], columns, strict=True):
        records[name] = values
    return {title: records}


def blank(title: str, size: int) -> np.ndarray:
    records = np.zeros(size, _dtype(title))
    for name in _DEFAULTS.keys() & set(records.dtype.names or ()):
        records[name] = _DEFAULTS[name]
    return records


def document(name: str, value: Any) -> Tables:
    text = orjson.dumps(value)
    return table(heading("documents", len(name), len(text)), [(name, text)])


def encode(tables: Mapping[str, np.ndarray], origin: int = Origin.CALL, mark: bytes = b"") -> bytes:
    parts: list[bytes] = []
    for title, records in tables.items():
        if len(records):
            parts += _SIZES.pack(len(title), records.nbytes), title.encode(), records.tobytes()
    return sealed(b"".join(parts), origin, mark)


@dataclass(frozen=True)
class Records:
    tables: Tables
    position: int  # how far the log was read

    @classmethod
    def decode(
        cls, blocks: Iterable[Block], after: int = 0, kinds: Collection[str] = ()
    ) -> "Records":
        """All of their records, or those of some kinds."""
        pieces: dict[str, list[tuple[int, memoryview]]] = {}
        position = after
        for block in blocks:
            position, contents, at = block.position, block.contents(), 0
            try:
                while at < len(contents):
                    title_size, size = _SIZES.unpack_from(contents, at)
                    start = at + _SIZES.size + title_size
                    title, at = str(contents[start - title_size : start], "ascii"), start + size
                    if at > len(contents) or size % _dtype(title).itemsize:
                        raise block.damaged()
                    if not kinds or title.partition(" ")[0] in kinds:
                        pieces.setdefault(title, []).append((position, contents[start:at]))
            except (struct.error, TypeError, ValueError):  # format 1 has no checksum
                raise block.damaged() from None
        records = cls({title: _joined(title, parts) for title, parts in pieces.items()}, position)
        # A compacted block may begin before `after`.
        if after and any(found["position"][0] <= after for found in records.tables.values()):
            return records.where(lambda _, found: found["position"] > after)
        return records

    def where(self, keep: Callable[[str, np.ndarray], np.ndarray]) -> "Records":
        """`keep` is given each table's kind and records."""
        kept = {t: found[keep(t.partition(" ")[0], found)] for t, found in self.tables.items()}
        return Records({title: found for title, found in kept.items() if len(found)}, self.position)

    def layouts(self, kind: str) -> list[np.ndarray]:
        return [found for title, found in self.tables.items() if title.startswith(f"{kind} ")]

    def of(self, kind: str) -> np.ndarray:
        """The records of a kind in the order written, with the fields that it has today."""
        layouts, fields = self.layouts(kind), _dtype(heading(kind))
        if len(layouts) == 1 and layouts[0].dtype.names == fields.names:
            return layouts[0]
        widths = (
            max([own[name].itemsize - 1 for own in layouts if name in _names(own)], default=0)
            for name in fields.names or ()
            if fields[name].kind == "S"
        )
        joined, start = blank(heading(kind, *widths), sum(map(len, layouts))), 0
        for own in layouts:
            for name in _names(own) & _names(joined):
                joined[name][start : start + len(own)] = own[name]
            start += len(own)
        return joined[np.argsort(joined["position"], kind="stable")]

    def first_answers(self) -> np.ndarray:
        """Two workers may answer one transaction at once. Both callers got the first answer."""
        answers = self.of("answers")
        return answers[np.sort(np.unique(transaction_keys(answers), return_index=True)[1])]


def transaction_keys(records: np.ndarray) -> np.ndarray:
    """One number for the transaction of each answer, sample or shadow score."""
    return records["id"] + (records["time"] << 12) + records["nth"]


def _names(records: np.ndarray) -> set[str]:
    return set(records.dtype.names or ())


def _joined(title: str, parts: list[tuple[int, memoryview]]) -> np.ndarray:
    """A writer cannot know its block's position, so it leaves the field 0."""
    positions, views = zip(*parts, strict=True)
    sizes, dtype = list(map(len, views)), _dtype(title)
    # NumPy is slower to start, but other threads can run meanwhile.
    joined = bytearray().join(views) if sum(sizes) < _LONG_COPY else np.concatenate(views)
    records = np.frombuffer(joined, dtype)
    own = np.repeat(positions, [size // dtype.itemsize for size in sizes])
    np.copyto(records["position"], own, where=records["position"] == 0)
    return records
