"""Chosen features and finished trials on disk, so that a search goes on where it stopped.

Only finished work is written, each piece in one transaction: a killed run leaves none running.
That is why this is not Optuna's storage, which writes a trial when it starts.
"""

import json
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from gpufraud.errors import InputError
from gpufraud.training.search.trials import Trial
from gpufraud.training.selection.stored import StoredSelection

FORMAT = 1
_KINDS = {Trial: "Trial", StoredSelection: "Choice"}  # as the file names them


class Study:
    """The work done on one search problem. Without a file, nothing is kept."""

    def __init__(self, file: Path | None, problem: str) -> None:
        self._file, self._problem = file, problem

    def _connect(self, file: Path) -> sqlite3.Connection:
        file.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(file, timeout=60)
        if (found := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise InputError(f"{file} has format {found}, from a later gpufraud; upgrade")
        if not found:
            connection.execute("CREATE TABLE IF NOT EXISTS work (problem, kind, record)")
            connection.execute(f"PRAGMA user_version = {FORMAT}")
        return connection

    def _records(self, kind: type) -> list[dict[str, Any]]:
        if not self._file:
            return []
        query = "SELECT record FROM work WHERE problem = ? AND kind = ? ORDER BY rowid"
        with closing(self._connect(self._file)) as connection:
            found = connection.execute(query, [self._problem, _KINDS[kind]])
            return [json.loads(text) for (text,) in found]

    def trials(self) -> list[Trial]:
        # Two runs at once try the same settings; they count once.
        distinct = {json.dumps(trial["settings"]): trial for trial in self._records(Trial)}
        return [Trial(**trial) for trial in distinct.values()]

    def choice(self) -> StoredSelection | None:
        records = self._records(StoredSelection)
        return TypeAdapter(StoredSelection).validate_python(records[-1]) if records else None

    def add(self, work: Trial | StoredSelection) -> None:
        if self._file:
            row = self._problem, _KINDS[type(work)], json.dumps(asdict(work))
            with closing(self._connect(self._file)) as connection, connection:
                connection.execute("INSERT INTO work VALUES (?, ?, ?)", row)
