"""The log in a SQLite file, shared by the workers of one host."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpufraud.serving.state.stores.interface import Block, StateLost, StoreError, wait_for

LONGEST_JOURNAL = 32 << 20
_SETUP = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",  # a commit survives the process; `flush` syncs it to disk
    "PRAGMA wal_autocheckpoint = 0",
    "CREATE TABLE IF NOT EXISTS log (position INTEGER PRIMARY KEY, data BLOB NOT NULL)",
)
_READ = "SELECT position, iif(position > ?1, data, '') FROM log WHERE position >= ?1 ORDER BY 1"
_APPEND = "INSERT INTO log SELECT ?1 + 1, ?2 WHERE ?1 = ifnull((SELECT max(position) FROM log), 0)"


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._thread = threading.local()
        self._opened = False

    def __str__(self) -> str:
        return f"the state file {self._path}"

    def read(self, after: int) -> list[Block]:
        rows = self._run(_READ, after)
        if after and not rows:
            raise StateLost(self)
        return [Block(*row) for row in rows if row[0] > after]

    @contextmanager
    def write_lock(self) -> Iterator[None]:
        self._run("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            if self._thread.connection.in_transaction:
                self._run("ROLLBACK")

    def append(self, after: int, blocks: Sequence[bytes]) -> None:
        for previous, data in enumerate(blocks, after):
            self._run(_APPEND, previous, data)
            if not self._thread.changed:
                raise StoreError(f"{self} does not end where this writer last read it")
        self._run("COMMIT")

    def merge(self, positions: Sequence[int], data: bytes) -> bool:
        with self.write_lock():
            self._run("DELETE FROM log WHERE position BETWEEN ? AND ?", positions[0], positions[-1])
            if self._thread.changed != len(positions):
                return False
            self._run("INSERT INTO log VALUES (?, ?)", positions[-1], data)
            self._run("COMMIT")
        return True

    def flush(self) -> None:
        """Sync the journal. Checkpoints are rare, since the write after one waits for the disk."""
        self._run("PRAGMA user_version")  # opens the journal
        try:
            # Closing a file drops the process's locks on it, but SQLite keeps none on this one.
            with Path(f"{self._path}-wal").open("r+b") as journal:
                os.fsync(journal.fileno())
                size = os.fstat(journal.fileno()).st_size
            self._path.stat()
        except FileNotFoundError:  # SQLite would go on writing to the deleted file
            raise StateLost(self) from None
        except OSError as error:
            raise StoreError(f"{self} cannot be used: {error}") from None
        if size > LONGEST_JOURNAL:
            with suppress(StoreError):  # it holds nothing up, and the next flush tries again
                self._restart_journal()

    def _restart_journal(self) -> None:
        [(_, pages, copied)] = self._run("PRAGMA wal_checkpoint(PASSIVE)")
        if copied == pages:  # or a long read, such as a backup, still needs the journal
            # It starts over at the first write after a checkpoint that no write overtook.
            wait_for(lambda: not self._run("PRAGMA wal_checkpoint(FULL)")[0][0], self)
            self._run("PRAGMA user_version = 0")

    def _run(self, statement: str, *values: Any) -> list[Any]:
        rows: list[Any] = []

        def attempt() -> bool:
            try:
                cursor = self._connection().execute(statement, values)
                rows.extend(cursor)
            except (sqlite3.Error, OSError) as error:
                if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    return False
                raise StoreError(f"{self} cannot be used: {error}") from None
            self._thread.changed = cursor.rowcount
            return True

        wait_for(attempt, self)
        return rows

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._thread, "connection"):
            if not self._opened:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A second thread must not put an empty file in place of a deleted one.
            address = f"{self._path.as_uri()}?mode={'rw' if self._opened else 'rwc'}"
            connection = sqlite3.connect(address, timeout=0, isolation_level=None, uri=True)
            for statement in *_SETUP, f"PRAGMA journal_size_limit = {LONGEST_JOURNAL}":
                connection.execute(statement)
            self._thread.connection, self._opened = connection, True
        return self._thread.connection
