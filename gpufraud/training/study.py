"""Finished trials on disk, so that a search goes on where it stopped.

Only finished trials are written, each in one transaction: a killed run leaves none running.
"""

import json
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from gpufraud.errors import InputError
from gpufraud.training.trials import Trial

FORMAT = 1


class Study:
    """The trials of one search problem. Without a file, nothing is kept."""

    def __init__(self, file: Path | None, problem: str) -> None:
        self._file, self._problem = file, problem

    def _connect(self, file: Path) -> sqlite3.Connection:
        file.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(file, timeout=60)
        if (found := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise InputError(f"{file} has format {found}, from a later gpufraud; upgrade")
        if not found:
            connection.execute("CREATE TABLE IF NOT EXISTS trials (problem TEXT, trial TEXT)")
            connection.execute(f"PRAGMA user_version = {FORMAT}")
        return connection

    def trials(self) -> list[Trial]:
        if not self._file:
            return []
        query = "SELECT trial FROM trials WHERE problem = ? ORDER BY rowid"
        with closing(self._connect(self._file)) as connection:
            found = [json.loads(text) for (text,) in connection.execute(query, [self._problem])]
        # Two runs at once try the same settings; they count once.
        return [Trial(**t) for t in {json.dumps(t["settings"]): t for t in found}.values()]

    def add(self, trial: Trial) -> None:
        if self._file:
            row = self._problem, json.dumps(asdict(trial))
            with closing(self._connect(self._file)) as connection, connection:
                connection.execute("INSERT INTO trials VALUES (?, ?)", row)
