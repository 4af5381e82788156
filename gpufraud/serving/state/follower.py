"""Keeping a worker's index level with the log, and writing to the log in step with it."""

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence

from gpufraud.durations import SECOND
from gpufraud.serving.state.index.folder import IndexFolder, logger
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.tail import Behind, Index
from gpufraud.serving.state.reading import block_at, cursors, holds, pages
from gpufraud.serving.state.records import Tables, encode, heading, table
from gpufraud.serving.state.stores import (
    Block,
    Cursor,
    Diverged,
    Origin,
    StateLost,
    Store,
    WouldWait,
)
from gpufraud.serving.state.stores.interface import PAGE_BYTES
from gpufraud.serving.versions import Served

INGESTED = "ingested"  # the document in which an ingest says how far it has indexed
MOST_APPLIED = 2000  # rows; for more, writing a segment is quicker
_MOST_APPLIED_AT_ONCE = 100  # by a call that must not wait
_RECENT_BYTES = 16 << 20
_ATTEMPTS = 5


def folder_of(served: Served, store: Store) -> IndexFolder:
    return IndexFolder(store, Layout.of(served.indexed, served.number), served.indexed.log)


def opened(served: Served, folder: IndexFolder, most: int = MOST_APPLIED // 4) -> Index:
    """An index of the whole log, from the folder's segments and at most so many rows after them."""
    for attempt in range(_ATTEMPTS):
        if segments := folder.segments():
            index = Index(served, folder.layout, segments)
            try:
                for blocks in pages(folder.store, index.cursor, files=False):
                    index.apply(blocks, most * 2**attempt - index.size)
                return index
            except (Behind, Diverged):
                pass
        folder.update()
    raise Diverged(folder.store)


class Follower:
    """Not thread-safe: one caller at a time."""

    def __init__(self, served: Served, store: Store, restores: bool = True) -> None:
        served = served.with_rules(store)
        self.store, self.folder = store, folder_of(served, store)
        self.index = opened(served, self.folder)
        if self.index.skipped:
            self.folder.update()
            self.index = opened(served, self.folder)
        self.folder.touch()
        self.retired: deque[Index] = deque(maxlen=2)  # for maintenance to release
        self.is_contended = False  # whether others wrote between this worker's last two writes
        self._restores, self._noticed = restores, 0
        # What a failover may lose, and what shows that the log is still the same one.
        self._recent, self._recent_bytes = deque[Block](), 0
        self._before_recent, self._first = self.index.cursor, Cursor()
        self._remember([])

    def catch_up(self, wait: bool = True) -> None:
        try:
            for blocks in pages(self.store, self.index.cursor, files=False):
                self._apply(blocks, MOST_APPLIED if wait else _MOST_APPLIED_AT_ONCE)
        except (Behind, Diverged) as cause:
            if not wait:
                raise WouldWait from None
            if isinstance(cause, Diverged) and self._restores:
                self._restore()
            self.replace(opened(self.index.served, self.folder))

    def append(self, tables: Tables, wait: bool = True) -> Block | None:
        """Write a block, and apply all that came before it. The caller then applies the block and
        says so with `index.passed`; unless it gets None, when the index has the block already."""
        data = encode(tables)
        try:
            position, others = self.store.append(self.index.cursor, data, wait=wait)
        except Diverged:
            self.catch_up(wait)
            position, others = self.store.append(self.index.cursor, data, wait=wait)
        self.is_contended = position > self.index.cursor.position + 1
        block = Block(position, data)
        try:
            if others:
                self._apply(others, MOST_APPLIED)
        except Behind:
            self.replace(opened(self.index.served, self.folder))
        self._remember([block])
        if self.index.cursor.position == position - 1:
            return block
        self.catch_up()
        return None

    def append_next(self, tables: Tables, wait: bool) -> Block | None:
        """Write a block only if the index has all that came before it."""
        data = encode(tables)
        try:
            position, _ = self.store.append(self.index.cursor, data, only_next=True, wait=wait)
        except Diverged:
            return None
        if not position:
            return None
        self._remember([block := Block(position, data)])
        return block

    def write(self, tables: Tables, wait: bool = True) -> None:
        """Write a block and apply it."""
        if tables and (block := self.append(tables, wait)):
            self.index.apply([block], 2**62)

    def replace(self, index: Index, folder: IndexFolder | None = None) -> None:
        self.retired.append(self.index)
        self.index, self.folder = index, folder or self.folder

    def _apply(self, blocks: Sequence[Block], most: int) -> None:
        if sum(len(block.data) for block in blocks) > PAGE_BYTES:
            raise Behind
        index = self.index
        index.apply(blocks, most)
        self._remember(blocks)
        # An ingest on this host has written its segments by the time that it says so.
        ingested = index.summary.documents.get(INGESTED, 0)
        if 0 < index.skipped <= ingested and ingested != self._noticed:
            if self.folder.indexed() >= index.skipped:
                raise Behind
            self._noticed = ingested

    def _remember(self, blocks: Sequence[Block]) -> None:
        if not self._first.mark and (first := block_at(self.store, 1)):
            self._first = min(cursors(first))
        for block in blocks if self.store.is_remote else ():
            if not self._recent or block.position > self._recent[-1].position:
                self._recent.append(block)
                self._recent_bytes += len(block.data)
        while self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= len(self._recent[0].data)
            self._before_recent = self._recent.popleft().cursor

    def _restore(self) -> None:
        """After a failover to a stale replica, write again what this worker knows and the log has
        lost. Other workers may do the same; a record that is there twice counts once."""
        store, recent, end = self.store, list(self._recent), self.index.cursor.position
        kept = bisect_left(recent, True, key=lambda block: not holds(store, block.cursor))
        last = recent[kept - 1].cursor if kept else self._before_recent
        if not holds(store, last):
            if not holds(store, self._first):
                raise StateLost(store)
            last = Cursor(max(last.position - 1, 0))  # or further back; nobody can tell
        since = (
            block for page in pages(store, Cursor(last.position), files=False) for block in page
        )
        present = {own.mark for block in since for own in cursors(block)}
        lost = [block for block in recent[kept:] if block.origin == Origin.CALL]
        for block in lost:
            if block.cursor.mark not in present:
                store.append(Cursor(), block.data)
        loss = int(time.time() * SECOND), max(end - last.position, len(lost)), len(lost)
        position, _ = store.append(Cursor(), data := encode(table(heading("losses"), [loss])))
        logger.error(f"{store} had lost its last {loss[1]:,} writes; {loss[2]:,} are restored")
        self._recent.clear()
        self._recent_bytes, self._before_recent = 0, Block(position, data).cursor
