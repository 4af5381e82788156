"""All that the service asks of a store."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from gpufraud.serving.state.stores.blocks import Block, Cursor, StoreError

PAGE_BYTES = 1 << 20


class Diverged(StoreError):
    """The log has no block with the reader's position and mark: it was compacted, or lost."""

    def __init__(self, store: object) -> None:
        super().__init__(f"{store} no longer holds a block that was read from it; try again")


class StateLost(StoreError):
    def __init__(self, store: object) -> None:
        super().__init__(
            f"{store} holds less than was written to it; restore it or ingest the gap, and "
            "restart the service"
        )


class WouldWait(Exception):
    """A call that must not wait would have to. Nothing has changed."""


class Store(Protocol):
    """A log of numbered blocks that many processes append to, with no lock between them.

    Safe to share between threads. Every failure is a `StoreError`.
    """

    name: str  # the model's
    place: str  # a folder or a URL, which opens this store again
    is_remote: bool
    index_folder: Path  # where this host keeps its indexes of the log

    def exists(self) -> bool:
        """Whether anything was ever written. Asking creates nothing."""

    def read(self, after: Cursor, most_bytes: int = PAGE_BYTES, files: bool = True) -> list[Block]:
        """The next blocks, until they exceed `most_bytes`. Those from files may be cut to their
        headers, unless `files` is set. Raises `Diverged`."""

    def append(
        self, after: Cursor, data: bytes, only_next: bool = False, wait: bool = True
    ) -> tuple[int, list[Block]]:
        """Add a block durably. Returns its position, and a page of the blocks that others added
        since `after`. With `only_next` it is added only if there are none, and otherwise the
        position is 0. Raises `Diverged`, or `WouldWait`, before it adds anything."""

    def append_all(self, blocks: Sequence[tuple[Cursor, bytes]]) -> None:
        """Add blocks in one round trip. One whose cursor has a mark goes only right after that."""

    def replace(self, blocks: Sequence[Block], data: bytes) -> bool:
        """Put one block in place of these neighbours, unless another writer has done so."""

    def check(self, probe: bool = False) -> None:
        """Housekeeping that requests should not wait for. `probe` makes sure that writes work."""

    def offload(self) -> None:
        """Move some of the old blocks that are still in a server's memory to its archive."""

    def memory_used(self) -> float | None:
        """The share of its memory that a server has filled, if it is one and tells."""

    def risks(self) -> list[str]:
        """A sentence for each of its settings that could lose the log, or stop it growing."""
