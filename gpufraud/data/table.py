"""Transactions in time order, typed, on the frame engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.data.columns import Coded
from gpufraud.data.schema import Schema
from gpufraud.engine import Array, Engine, Frame

# The frame's own columns, named apart from the user's.
TIME, ID, INPUT_ROW, LABEL, LABEL_TIME, DECLINED = (
    f"<{name}>" for name in ("time", "id", "input row", "label", "label time", "declined")
)


@dataclass(frozen=True)
class Reports:
    """The lines of a chargeback file."""

    id: np.ndarray
    time: np.ndarray  # NO_TIME where none is given
    fraud: np.ndarray


@dataclass(frozen=True)
class Table:
    frame: Frame  # numbers as floats, categories as codes; without duplicates
    levels: Mapping[str, np.ndarray]
    schema: Schema
    engine: Engine
    input_ids: pa.ChunkedArray | None  # as the source had them, in its order
    row_of_input: np.ndarray  # where each source row is in the frame; duplicates share a row
    reports: Reports | None = None

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def span(self) -> int:
        times = self.frame[TIME]
        return int(times.max()) - int(times.min())

    def has(self, name: str) -> bool:
        return name in self.frame.columns

    def array(self, name: str) -> Array:
        return self.engine.array(self.frame[name])

    def column(self, name: str, rows: Array | None = None) -> Any:
        values = self.array(name) if rows is None else self.array(name)[rows]
        return Coded(values, self.levels[name]) if name in self.levels else values


def locate(engine: Engine, wanted: Array, among: Array) -> Array:
    """For each wanted key, its place among distinct keys, or -1."""
    xp = engine.xp
    left = engine.frame({"key": wanted, "asker": xp.arange(len(wanted))})
    pairs = left.merge(engine.frame({"key": among, "place": xp.arange(len(among))}), on="key")
    places = xp.full(len(wanted), -1, dtype="int64")
    # cuDF returns joined rows in any order.
    places[engine.array(pairs["asker"])] = engine.array(pairs["place"])
    return places
