"""The SQLite file of names, version numbers, aliases and history."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gpufraud.errors import InputError
from gpufraud.registry.location import private_file, private_folder

FORMAT = 1
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS names (
    name TEXT PRIMARY KEY, hash_key TEXT NOT NULL, last_number INTEGER NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS versions (
    name TEXT, number INTEGER, folder TEXT NOT NULL, created TEXT NOT NULL,
    PRIMARY KEY (name, number));
CREATE TABLE IF NOT EXISTS aliases (
    name TEXT, alias TEXT, number INTEGER NOT NULL, PRIMARY KEY (name, alias));
CREATE TABLE IF NOT EXISTS events (
    name TEXT, number INTEGER, action TEXT, alias TEXT, time TEXT, user TEXT, reason TEXT,
    detail TEXT, forced INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@contextmanager
def reading(file: Path) -> Iterator[sqlite3.Connection]:
    """An absent ledger reads as an empty one, and is not created."""
    with _opened(file if file.exists() else ":memory:") as ledger:
        yield ledger


@contextmanager
def writing(file: Path) -> Iterator[sqlite3.Connection]:
    """One transaction, which shuts out other writers but not readers."""
    try:
        private_folder(file.parent)
        with _opened(private_file(file)) as ledger, ledger:
            ledger.execute("BEGIN IMMEDIATE")
            yield ledger
    except OSError as error:
        raise _unusable(file, error.strerror or error) from None


@contextmanager
def _opened(file: Path | str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(file, timeout=120, isolation_level=None)) as ledger:
            if (found := ledger.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise InputError(f"{file} has format {found}, from a later gpufraud; upgrade")
            if not found:
                ledger.executescript(_TABLES)
            yield ledger
    except sqlite3.DatabaseError as error:
        raise _unusable(file, error) from None


def _unusable(file: Path | str, cause: object) -> InputError:
    return InputError(
        f"the registry {file} cannot be used: {cause}; check the free space and the permissions "
        "under BENTOML_HOME"
    )
