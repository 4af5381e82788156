"""Fetching columns from the workers, many at a time.

Cleaning looks at the same rows of one column after another, and a fetch costs a task for each part.
"""

import hashlib
import threading
from collections.abc import Sequence

import numpy as np

from gpufraud.cluster.connection import result
from gpufraud.cluster.spread import Spread
from gpufraud.data.table import Table

MOST_VALUES = 8_000_000  # in one fetch
KEPT_FETCHES = 4


class ReadAhead:
    """The second column that is asked for on some rows brings those after it along."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._lock = list(names), threading.Lock()
        self._kept: dict[bytes, dict[str, np.ndarray]] = {}  # by the rows, latest last

    def values(self, rows: Spread, name: str) -> np.ndarray:
        room = MOST_VALUES // max(1, len(rows.piece))
        if room < 4:
            return _fetch(rows, [name])[name]
        key = hashlib.sha256(rows.piece.tobytes() + rows.place.tobytes()).digest()
        with self._lock:
            columns = self._kept.pop(key, {})
            if name not in columns:
                first = self._names.index(name)
                # Threads ask a little out of turn, so it begins a few columns back.
                ahead = self._names[max(0, first - room // 4) :][:room]
                columns = _fetch(rows, ahead if columns else [name])
            self._kept[key] = columns
            if len(self._kept) > KEPT_FETCHES:
                del self._kept[next(iter(self._kept))]
            return columns[name].copy()


def _fetch(rows: Spread, names: list[str]) -> dict[str, np.ndarray]:
    asked = [
        (own, rows.run(_values, piece, rows.place[own], names))
        for number, (piece, own) in enumerate(rows.by_piece())
        if len(own) or not number
    ]
    joined = [np.empty(len(rows.piece), values.dtype) for values in result(asked[0][1])]
    while asked:
        own, future = asked.pop()
        for column, values in zip(joined, result(future), strict=True):
            column[own] = values
    return dict(zip(names, joined, strict=True))


def _values(part: Table, places: np.ndarray, names: list[str]) -> list[np.ndarray]:
    return [part.array(name)[places] for name in names]
