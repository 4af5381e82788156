"""A digest of the rows' values in time order, whatever file, format or name they came with."""

import hashlib
import json

import numpy as np

from gpufraud.data.hashing import Hasher
from gpufraud.data.table import ID, INPUT_ROW, Table
from gpufraud.engine import Array

_PLAIN_HASHER = Hasher("fingerprint")


def fingerprint_of(table: Table) -> str:
    held = dict.fromkeys([*table.frame.columns, *table.schema.columns])
    names = [name for name in held if name not in (ID, INPUT_ROW)]
    sums = np.sum(table.map_parts(_sums, names), axis=0).tolist()
    return hashlib.sha256(json.dumps([names, sums]).encode()).hexdigest()[:32]


def _sums(table: Table, places: Array, rows: Array, names: list[str]) -> list[int]:
    """For each column, over some `places`, which are these `rows` of the whole data."""
    xp, salt = table.engine.xp, 2 * rows * 0x1E3779B97F4A7C15 + 1

    def digest(name: str) -> int:
        values = table.array(name)[places]
        if name in table.levels:
            levels = xp.asarray(np.append(_PLAIN_HASHER.levels(table.levels[name]), 0))
            values = levels[values]
        elif values.dtype.kind == "f":
            values = xp.where(xp.isnan(values), np.inf, values).view(
                f"int{8 * values.dtype.itemsize}"
            )
        return int((values * salt).sum())

    return table.engine.map(digest, names)
