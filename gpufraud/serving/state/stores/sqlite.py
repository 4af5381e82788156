"""The log in a SQLite file, shared by the workers of one host."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from gpufraud.serving.state.stores.blocks import HEADER_BYTES, Block, Cursor, Origin, StoreError
from gpufraud.serving.state.stores.interface import PAGE_BYTES, Diverged, StateLost, WouldWait

LONGEST_JOURNAL, _FEW_PAGES = 32 << 20, 100
_PATIENCE_SECONDS, _BRIEF_SECONDS = 10, 0.003
_SETUP = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",  # a commit survives the process; `check` syncs it to disk
    "PRAGMA wal_autocheckpoint = 0",
    "CREATE TABLE IF NOT EXISTS log (position INTEGER PRIMARY KEY, data BLOB NOT NULL)",
)
# A large block is opened apart, since its header may be all that is wanted.
_READ = "SELECT position, iif(length(data) < 32768, data, NULL) FROM log WHERE position >= ?"
_HEAD = f"SELECT substr(data, 1, {HEADER_BYTES}) FROM log WHERE position = ?"
_LAST = "ifnull((SELECT max(position) FROM log), 0)"
_APPEND = f"INSERT INTO log SELECT NULL, ?2 WHERE {_LAST} BETWEEN ?1 AND ?3"
Result = TypeVar("Result")


class SqliteStore:
    is_remote = False

    def __init__(self, folder: Path, name: str) -> None:
        folder = folder.resolve()
        self.name, self.place, self._path = name, str(folder), folder / f"{name}.sqlite"
        self.index_folder = folder / f"{name}.index"
        self._thread = threading.local()
        self._inode: int | None = None

    def __str__(self) -> str:
        return f"the state file {self._path}"

    def exists(self) -> bool:
        return self._path.is_file()

    def read(self, after: Cursor, most_bytes: int = PAGE_BYTES, files: bool = True) -> list[Block]:
        def read_page(connection: sqlite3.Connection) -> list[Block]:
            blocks, size, is_joined = [], 0, not after.mark
            rows = connection.execute(_READ, (after.position,))
            for position, data in rows:
                is_new = position > after.position
                if data is None:
                    with connection.blobopen("log", "data", position, readonly=True) as blob:
                        head = Block(position, blob.read(HEADER_BYTES))
                        is_wanted = is_new and (files or head.origin != Origin.FILE)
                        data = head.data + (
                            blob.read() if is_wanted or not head.is_current else b""
                        )
                if is_new:
                    blocks.append(Block(position, data))
                    size += len(data)
                else:
                    is_joined = is_joined or Block(position, data).cursor == after
                if size > most_bytes or not is_joined:
                    break
            rows.close()
            if not is_joined:
                raise Diverged(self)
            return blocks

        return self._patiently(read_page)

    def append(
        self, after: Cursor, data: bytes, only_next: bool = False, wait: bool = True
    ) -> tuple[int, list[Block]]:
        values = after.position, data, after.position if only_next else 2**62
        done = self._patiently(lambda connection: connection.execute(_APPEND, values), wait)
        position = done.lastrowid or 0 if done.rowcount else 0
        if position == after.position + 1 or (position and not after.mark):
            return position, []
        others = self.read(after, files=False) if not position else []
        if position:
            with suppress(Diverged):  # the block is in, and the next read says so again
                others = [own for own in self.read(after, files=False) if own.position < position]
        return position, others

    def append_all(self, blocks: Sequence[tuple[Cursor, bytes]]) -> None:
        for after, data in blocks:
            with suppress(Diverged):
                if after.mark:
                    self.read(after, 1)  # it checks the mark
                self.append(after, data, only_next=bool(after.mark))

    def replace(self, blocks: Sequence[Block], data: bytes) -> bool:
        first, last = blocks[0].position, blocks[-1].position

        def swap(connection: sqlite3.Connection) -> bool:
            connection.execute("BEGIN IMMEDIATE")
            try:
                # A merged block has its last part's position, so the count alone would miss it.
                head = blocks[-1].data[:HEADER_BYTES]
                if connection.execute(_HEAD, (last,)).fetchall() != [(head,)]:
                    return False
                query = "DELETE FROM log WHERE position BETWEEN ? AND ?"
                if connection.execute(query, (first, last)).rowcount != len(blocks):
                    return False
                connection.execute("INSERT INTO log VALUES (?, ?)", (last, data))
                connection.commit()
                return True
            finally:
                connection.rollback()

        return self._patiently(swap)

    def check(self, probe: bool = False) -> None:
        """Sync the journal. Checkpoints are rare, since the write after one waits for the disk."""
        self._run("PRAGMA user_version")  # opens the journal
        try:
            # Closing a file drops the process's locks on it, but SQLite keeps none on this one.
            with Path(f"{self._path}-wal").open("r+b") as journal:
                getattr(os, "fdatasync", os.fsync)(journal.fileno())
                size = os.fstat(journal.fileno()).st_size
            inode = self._path.stat().st_ino
        except FileNotFoundError:
            raise StateLost(self) from None
        except OSError as error:
            raise StoreError(f"{self} cannot be used: {error}") from None
        if inode != self._inode:  # SQLite would go on writing to the deleted file
            raise StateLost(self)
        if size > LONGEST_JOURNAL:
            with suppress(StoreError):  # it holds nothing up, and the next check tries again
                self._restart_journal(is_urgent=size > 8 * LONGEST_JOURNAL)
        if probe:
            self._run("PRAGMA user_version = 0")

    def offload(self) -> None:
        """All is on disk already."""

    def memory_used(self) -> None:
        return None

    def risks(self) -> list[str]:
        return []

    def _restart_journal(self, is_urgent: bool) -> None:
        [(_, earlier, _)] = self._run("PRAGMA wal_checkpoint(PASSIVE)")
        [(is_busy, pages, copied)] = self._run("PRAGMA wal_checkpoint(PASSIVE)")  # what came since
        # Writers wait for the last step, so it must have little to copy: not in mid-ingest. Nor
        # while a long read, such as a backup, still needs the journal.
        if not is_busy and copied == pages and (is_urgent or pages - earlier <= _FEW_PAGES):
            # It starts over at the first write after a checkpoint that no write overtook.
            for _ in range(100):
                if not self._run("PRAGMA wal_checkpoint(FULL)")[0][0]:
                    self._run("PRAGMA user_version = 0")
                    return
                time.sleep(0.001)

    def _run(self, statement: str) -> list[Any]:
        return self._patiently(lambda connection: connection.execute(statement).fetchall())

    def _patiently(self, work: Callable[[sqlite3.Connection], Result], wait: bool = True) -> Result:
        """Writes take a fraction of a millisecond, so poll faster than SQLite's own back-off."""
        started = time.monotonic()
        while True:
            try:
                return work(self._connection())
            except (sqlite3.Error, OSError) as error:
                if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    raise StoreError(f"{self} cannot be used: {error}") from None
            waited = time.monotonic() - started
            if waited > _BRIEF_SECONDS and not wait:
                raise WouldWait
            if waited > _PATIENCE_SECONDS:
                raise StoreError(f"{self} has been locked by another writer for {waited:.0f} s")
            time.sleep(min(5e-5 + waited / 20, 0.01))

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._thread, "connection"):
            if self._inode is None:  # a second thread must not replace a deleted file
                self._create()
            address = f"{self._path.as_uri()}?mode=rw"
            connection = sqlite3.connect(address, timeout=0, isolation_level=None, uri=True)
            for statement in *_SETUP, f"PRAGMA journal_size_limit = {LONGEST_JOURNAL}":
                connection.execute(statement)
            self._thread.connection = connection
        return self._thread.connection

    def _create(self) -> None:
        """For the owner only. SQLite gives its journals the mode of the file."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        for path in self._path.parent.glob(f"{self._path.name}*"):
            with suppress(OSError):
                if path.stat().st_mode & 0o007:
                    path.chmod(0o600)
        self._inode = self._path.stat().st_ino
