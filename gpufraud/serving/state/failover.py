"""Writing again what a failover to a stale replica has lost, from a worker's memory.

Blocks go back to their own positions as long as nobody has taken those, and then every index of
them still holds. The rest go at the end. Other workers may do the same at the same time; a record
that is there twice counts once.
"""

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence

from gpufraud.durations import SECOND
from gpufraud.serving.rules.stored import Documents, StoredRules, lists_in_blocks_after
from gpufraud.serving.state.index.folder import logger
from gpufraud.serving.state.index.segments import Summary
from gpufraud.serving.state.reading import block_at, cursors, holds, pages
from gpufraud.serving.state.records import Records, encode, heading, table
from gpufraud.serving.state.stores import Block, Cursor, Origin, StateLost, Store
from gpufraud.serving.state.stores.blocks import sealed

_RECENT_BYTES = 16 << 20


class RecentBlocks:
    """What a failover may lose, and what shows that the log is still the same one."""

    def __init__(self, store: Store, after: Cursor) -> None:
        self._store, self._blocks, self._bytes = store, deque[Block](), 0
        self._before, self._first = after, Cursor()
        self.add([])

    def add(self, blocks: Sequence[Block]) -> None:
        if not self._first.mark and (first := block_at(self._store, 1)):
            self._first = min(cursors(first))
        for block in blocks if self._store.is_remote else ():
            if not self._blocks or block.position > self._blocks[-1].position:
                self._blocks.append(block)
                self._bytes += len(block.data)
        while self._bytes > _RECENT_BYTES:
            self._bytes -= len(self._blocks[0].data)
            self._before = self._blocks.popleft().cursor

    def restore(self, end: Cursor, rules: StoredRules | None, documents: Documents) -> bool:
        """Whether the log again begins with all up to `end`, where it had these documents."""
        store, recent = self._store, list(self._blocks)
        kept = self._count_kept(recent)
        last = recent[kept - 1].cursor if kept else self._before
        if not kept and not holds(store, last):
            if not holds(store, self._first):
                raise StateLost(store)
            last = Cursor(max(last.position - 1, 0))  # or further back; nobody can tell
        if not (lost := recent[kept:]) and holds(store, end):  # another worker has been quicker
            return True
        store.append_all(list(_in_place(last, lost)))
        is_whole, restored = holds(store, end), len(lost)
        if not is_whole:
            restored = self._append_missing(last, lost)
            for name, own in lists_in_blocks_after(documents, last.position).items():
                restored += rules.restore_list(name, own) if rules else 0
        loss = int(time.time() * SECOND), max(end.position - last.position, restored), restored
        position, _ = store.append(Cursor(), data := encode(table(heading("losses"), [loss])))
        logger.error(f"{store} had lost its last {loss[1]:,} writes; {loss[2]:,} are restored")
        if not is_whole:
            self._blocks.clear()
            self._bytes, self._before = 0, Block(position, data).cursor
        return is_whole

    def _count_kept(self, recent: list[Block]) -> int:
        """Few are lost as a rule, so the search starts from the end."""

        def is_lost(block: Block) -> bool:
            return not holds(self._store, block.cursor)

        high, step = len(recent), 16
        while high > step and is_lost(recent[high - step]):
            high, step = high - step, 4 * step
        return bisect_left(recent, True, max(high - step, 0), high, key=is_lost)

    def _append_missing(self, last: Cursor, lost: list[Block]) -> int:
        """Returns how many of the blocks the log then has."""
        since = pages(self._store, Cursor(last.position), files=False)
        present = {own.mark for page in since for block in page for own in cursors(block)}
        moved = {
            block.cursor.mark: sealed(bytes(block.contents()), mark=_moved(block.cursor.mark))
            for block in lost
            if block.origin == Origin.CALL and not _names_lost_blocks(block, last)
        }
        missing = (own for mark, own in moved.items() if present.isdisjoint((mark, _moved(mark))))
        self._store.append_all([(Cursor(), data) for data in missing])
        return len(moved)


def _in_place(last: Cursor, lost: list[Block]) -> Iterator[tuple[Cursor, bytes]]:
    """Each block with the one that it must follow, up to the first that the worker lacks."""
    for block in lost if last.mark else ():
        if block.origin != Origin.CALL or block.position != last.position + 1:
            return
        yield last, block.data
        last = block.cursor


def _moved(mark: bytes) -> bytes:
    """A block that lands on its old position after other blocks than before must not look to any
    reader as if nothing had changed."""
    return bytes((byte + 1) % 256 for byte in mark)


def _names_lost_blocks(block: Block, last: Cursor) -> bool:
    documents = Summary().knowing(Records.decode([block], kinds=["documents"])).documents
    return bool(lists_in_blocks_after(documents, last.position))
