"""Side tables: more columns for each transaction, joined by a key."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.data import columns
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.inputs import Inputs
from gpufraud.data.io.raw import Raw
from gpufraud.data.table import locate
from gpufraud.engine import Engine, to_host
from gpufraud.errors import InputError


@dataclass(frozen=True)
class Joined:
    """Where each transaction's values are: in its own row, or in a row of a side table."""

    inputs: Inputs
    places: list[np.ndarray]  # for each side table, each transaction's row in it, or -1

    def owner(self, name: str) -> tuple[Raw, np.ndarray | None]:
        """The source that has the column and, for a side table, each transaction's row in it."""
        main, sides = self.inputs.main, self.inputs.sides
        if main.find(name):
            return main, None
        for side, places in zip(sides, self.places, strict=True):
            if side.find(name):
                return side, places
        hint = "; give the side files too" if len(sides) < len(self.inputs.schema.side_keys) else ""
        raise InputError(f"{main.origin} has no column {name!r}, which the model uses{hint}")

    def as_requests(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """These input rows with their side tables' values merged in, as the service takes them."""
        requests = self.inputs.main.table.take(rows).to_pylist()
        for side, places in zip(self.inputs.sides, self.places, strict=True):
            joined = side.table.take(pa.array(places[rows], mask=places[rows] < 0)).to_pylist()
            requests = [extra | row for extra, row in zip(joined, requests, strict=True)]
        return requests


def join_sides(inputs: Inputs, times: np.ndarray, engine: Engine, hasher: Hasher) -> Joined:
    """`times` are the transactions', in the input's order."""
    pairs = zip(inputs.sides, inputs.schema.side_keys, strict=False)
    return Joined(inputs, [_join(inputs.main, side, key, engine, hasher) for side, key in pairs])


def _join(main: Raw, side: Raw, key: str, engine: Engine, hasher: Hasher) -> np.ndarray:
    """For each transaction, its row in the side file, or -1."""
    keys = columns.read_hashes(side, key, hasher)
    usable = np.flatnonzero(keys != NOBODY)
    repeated = to_host(engine.array(engine.frame({"key": keys[usable]}).duplicated()))
    if repeated.any():
        # A line exported twice is harmless; two different lines for one key are not.
        twice = usable[np.isin(keys[usable], keys[usable[repeated]])]
        first: dict[int, str] = {}
        for row, content in zip(twice, side.table.take(twice).to_pylist(), strict=True):
            if first.setdefault(keys[row], repr(content)) != repr(content):
                columns.refuse(side, key, int(row), "appears twice with different values")
        usable = usable[~repeated]
    places = to_host(locate(engine, columns.read_hashes(main, key, hasher), keys[usable]))
    return np.append(usable, -1)[places]
