"""Keeping a worker's index level with the log, and writing to the log in step with it."""

from collections import deque
from collections.abc import Sequence

from gpufraud.serving.state.failover import RecentBlocks
from gpufraud.serving.state.index.folder import IndexFolder
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.tail import Behind, Index
from gpufraud.serving.state.reading import pages
from gpufraud.serving.state.records import Tables, encode
from gpufraud.serving.state.stores import (
    Block,
    Diverged,
    Store,
    WouldWait,
)
from gpufraud.serving.state.stores.interface import PAGE_BYTES
from gpufraud.serving.versions import Served

INGESTED = "ingested"  # the document in which an ingest says how far it has indexed
MOST_APPLIED = 2000  # rows; for more, writing a segment is quicker
_MOST_APPLIED_AT_ONCE = 100  # by a call that must not wait
_MOST_APPLIED_INSTEAD, _ATTEMPTS = 50_000, 5


def folder_of(served: Served, store: Store) -> IndexFolder:
    return IndexFolder(store, Layout.of(served.indexed, served.number), served.indexed.log)


def opened(served: Served, folder: IndexFolder, most: int = MOST_APPLIED // 4) -> Index:
    """An index of the whole log, from the folder's segments and at most so many rows after them."""
    for _ in range(_ATTEMPTS):
        if segments := folder.segments():
            index = Index(served, folder.layout, segments)
            try:
                for blocks in pages(folder.store, index.cursor, files=False):
                    index.apply(blocks, most - index.size)
                return index
            except (Behind, Diverged):
                pass
        # An ingest may index for minutes. Applying a long tail is quicker than waiting for that.
        is_updated = folder.update(wait=not segments or most >= _MOST_APPLIED_INSTEAD)
        most = 2 * most if is_updated else max(most, _MOST_APPLIED_INSTEAD)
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
        self._recent = RecentBlocks(store, self.index.cursor)

    def catch_up(self, wait: bool = True) -> None:
        try:
            for blocks in pages(self.store, self.index.cursor, files=False):
                self._apply(blocks, MOST_APPLIED if wait else _MOST_APPLIED_AT_ONCE)
        except (Behind, Diverged) as cause:
            if not wait:
                raise WouldWait from None
            if isinstance(cause, Diverged) and self._restores and self._restore():
                self.catch_up()
            else:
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
        self._recent.add([block])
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
        self._recent.add([block := Block(position, data)])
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
        self._recent.add(blocks)
        # An ingest on this host has written its segments by the time that it says so.
        ingested = index.summary.documents.get(INGESTED, 0)
        if 0 < index.skipped <= ingested and ingested != self._noticed:
            if self.folder.indexed() >= index.skipped:
                raise Behind
            self._noticed = ingested

    def _restore(self) -> bool:
        """Whether the index is still one of the log."""
        index, rules = self.index, self.index.served.rules
        stored = rules.stored if rules else None
        return self._recent.restore(index.cursor, stored, index.summary.documents)
