"""All that the service asks of a store."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from gpufraud.errors import InputError

PATIENCE_SECONDS = 10


class StoreError(InputError):
    """The store cannot be used, so nothing can be scored. Over HTTP this is a 503."""


class StateLost(StoreError):
    def __init__(self, store: object) -> None:
        super().__init__(
            f"{store} holds less than was written to it; restore it or ingest the gap, and "
            "restart the service"
        )


class Block(NamedTuple):
    position: int  # counted from 1; a merged block has the position of its last part
    data: bytes


class Store(Protocol):
    """Safe to share between threads and processes. Every failure is a `StoreError`."""

    def read(self, after: int) -> list[Block]:
        """The later blocks, in order. Fails if the log has become shorter than `after`."""

    def write_lock(self) -> AbstractContextManager[None]:
        """Keep other writers waiting."""

    def append(self, after: int, blocks: Sequence[bytes]) -> None:
        """Once in a turn: add all blocks or none, durably. Fails unless the log ends at `after`."""

    def merge(self, positions: Sequence[int], data: bytes) -> bool:
        """Put one block in place of these neighbours, unless another writer has merged them."""

    def flush(self) -> None:
        """Housekeeping that requests should not wait for."""


def wait_for(attempt: Callable[[], bool], store: object) -> None:
    """Turns last a fraction of a millisecond, so poll faster than the stores' own back-off."""
    started = time.monotonic()
    while not attempt():
        waited = time.monotonic() - started
        if waited > PATIENCE_SECONDS:
            raise StoreError(f"{store} has been locked by another writer for {waited:.0f} s")
        time.sleep(min(5e-5 + waited / 20, 0.01))
