"""Transactions in time order, typed, on the frame engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from gpufraud.data.columns import Coded
from gpufraud.data.schema import Schema
from gpufraud.engine import Array, Engine, Frame, Result, to_host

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


class Transformer(Protocol):
    """What a table needs of a `Featurizer`, which belongs to a later stage."""

    def inputs(self, table: "Table", rows: Array) -> Any: ...

    def history(self, log: Any, engine: Engine) -> Any: ...

    def matrix(self, inputs: Any, size: int, history: Any, logged_rows: Array) -> Array: ...


FEW_ROWS = 1000


@dataclass(frozen=True)
class Table:
    """Use the methods, not `frame`, for the user's columns: a cluster keeps them on its workers."""

    frame: Frame  # numbers as floats, categories as codes; without duplicates
    levels: Mapping[str, np.ndarray]
    schema: Schema
    engine: Engine
    input_ids: pa.ChunkedArray | None  # as the source had them, in its order
    row_of_input: np.ndarray  # where each source row is in the frame; duplicates share a row
    reports: Reports | None = None
    remarks: tuple[str, ...] = ()  # on repeats and ties, for the user
    # A small frame with its columns as arrays, since taking one out costs more than using it does.
    arrays_of: tuple[Frame, Mapping[str, Array]] | None = None

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def span(self) -> int:
        times = self.frame[TIME]
        return int(times.max()) - int(times.min())

    def has(self, name: str) -> bool:
        return name in self.frame.columns

    def array(self, name: str) -> Array:
        if len(self) > FEW_ROWS:
            return self.engine.array(self.frame[name])
        if name not in self._arrays:
            self._arrays[name] = self.engine.array(self.frame[name])
        return self._arrays[name]

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        frame, arrays = self.arrays_of or (None, {})
        return dict(arrays) if frame is self.frame and self.engine.xp is np else {}

    def column(self, name: str, rows: Array | None = None) -> Any:
        values = self.array(name) if rows is None else self.array(name)[rows]
        return Coded(values, self.levels[name]) if name in self.levels else values

    def on_host(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """A column's numbers or codes, for rows that are given on the host."""
        values = self.column(name, None if rows is None else self.engine.xp.asarray(rows))
        return to_host(values.codes if isinstance(values, Coded) else values)

    def with_columns(self, columns: Mapping[str, np.ndarray]) -> Self:
        """With other values in these columns of `frame`."""
        frame, new = self.frame.copy(deep=False), self.engine.frame(columns)
        for name in columns:
            frame[name] = new[name]
        return replace(self, frame=frame)

    @property
    def row_limit(self) -> int | None:
        """The most rows whose features this process should hold at once; None if all fit."""
        return None

    def take(self, rows: Array) -> Self:
        """These distinct rows, in this order. Source rows that are left out point to -1."""
        rows = to_host(rows)
        new_row = np.full(len(self) + 1, -1)
        new_row[rows] = np.arange(len(rows))
        frame = self.frame.take(rows).reset_index(drop=True)
        return replace(self, frame=frame, row_of_input=new_row[self.row_of_input])

    def map_parts(self, work: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call `work(part, places, rows, *arguments)` wherever the columns are held.

        The `places` of each part hold these `rows` of this table. In memory there is one part.
        """
        return [work(self, slice(None), self.engine.xp.arange(len(self)), *arguments)]

    def feature_matrix(self, featurizer: Transformer, rows: Array, log: Any) -> Array:
        """The features of these rows, built wherever the columns are held.

        `log` is this table's event log with its reports.
        """
        history = featurizer.history(log, self.engine)
        return featurizer.matrix(featurizer.inputs(self, rows), len(rows), history, rows)


AnyTable = TypeVar("AnyTable", bound=Table)


def locate(engine: Engine, wanted: Array, among: Array) -> Array:
    """For each wanted key, its place among distinct keys, or -1."""
    xp = engine.xp
    left = engine.frame({"key": wanted, "asker": xp.arange(len(wanted))})
    pairs = left.merge(engine.frame({"key": among, "place": xp.arange(len(among))}), on="key")
    places = xp.full(len(wanted), -1, dtype="int64")
    # cuDF returns joined rows in any order.
    places[engine.array(pairs["asker"])] = engine.array(pairs["place"])
    return places
