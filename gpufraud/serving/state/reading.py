"""Reading the log, a page at a time."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from gpufraud.serving.state.records import Records
from gpufraud.serving.state.stores import Block, Cursor, Diverged, Origin, Store
from gpufraud.serving.state.stores.interface import PAGE_BYTES

_START = Cursor()


def block_at(store: Store, position: int) -> Block | None:
    """The block that holds a position's records, perhaps among those of its neighbours."""
    return next(iter(store.read(Cursor(position - 1), 1)), None)


def cursors(block: Block) -> list[Cursor]:
    """Of the block, and of the parts that were compacted into it."""
    is_compacted = block.origin == Origin.COMPACTION
    marks = Records.decode([block]).of("marks").tolist() if is_compacted else []
    return [block.cursor, *(Cursor(at, mark.to_bytes(8, signed=True)) for at, mark in marks)]


def holds(store: Store, cursor: Cursor) -> bool:
    """Whether the log still begins with all that was read up to the cursor."""
    if not cursor.mark:
        return True
    block = block_at(store, cursor.position)
    return block is not None and (block.cursor == cursor or cursor in cursors(block))


def next_page(
    store: Store, after: Cursor, most_bytes: int = PAGE_BYTES, files: bool = True
) -> list[Block]:
    """`Store.read`, also from the middle of a compacted block."""
    try:
        return store.read(after, most_bytes, files)
    except Diverged:
        blocks = store.read(Cursor(after.position), most_bytes, files)
        if not blocks or after not in cursors(blocks[0]):
            raise
        return blocks


def pages(
    store: Store, after: Cursor = _START, most_bytes: int = PAGE_BYTES, files: bool = True
) -> Iterator[list[Block]]:
    """Up to the end of the log, or so near it that only a few new calls are left."""
    while blocks := next_page(store, after, most_bytes, files):
        yield blocks
        is_short = sum(len(block.data) for block in blocks) < most_bytes // 2
        if is_short and all(block.origin == Origin.CALL for block in blocks):
            return
        after = blocks[-1].cursor


def read_records(
    store: Store, after: int = 0, kinds: Collection[str] = (), until: int | None = None
) -> Records:
    """The records after a position, perhaps up to another: all, or those of some kinds."""
    parts: dict[str, list[np.ndarray]] = {}
    for blocks in pages(store, Cursor(after), 32 * PAGE_BYTES):
        records = Records.decode(blocks, after, kinds)
        if until is not None and records.position > until:
            records = records.where(lambda _, found: found["position"] <= until)
        for title, found in records.tables.items():
            parts.setdefault(title, []).append(found)
        after = records.position
    return Records({title: np.concatenate(own) for title, own in parts.items()}, after)


def position_at(store: Store, moment: int, expired: int = 0) -> int:
    """A position after which lie all the answers given since a moment on the server's clock.
    There is none up to the position `expired`."""

    def answered_after(position: int) -> int:
        for blocks in pages(store, Cursor(position), 1 << 14, files=False):
            if len(answers := calls_in(blocks, position).of("answers")):
                return int(answers["answered_at"][0])
        return moment

    low, high = expired, expired + 1
    while answered_after(high) < moment:
        low, high = high, 2 * high - expired
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if answered_after(middle) < moment else (low, middle)
    return low


def calls_in(blocks: Sequence[Block], after: int = 0) -> Records:
    """The records of a page that was read without files."""
    records = Records.decode((block for block in blocks if block.origin != Origin.FILE), after)
    return Records(records.tables, blocks[-1].position if blocks else after)
