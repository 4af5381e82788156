"""A table whose columns stay on the workers. The driver holds times, ids and labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpufraud.cluster.connection import result
from gpufraud.cluster.read_ahead import ReadAhead
from gpufraud.cluster.shuffle import feature_blocks, gathered
from gpufraud.cluster.spread import Spread
from gpufraud.data.columns import Coded
from gpufraud.data.table import Table
from gpufraud.engine import Array, Result
from gpufraud.features.featurizer import Featurizer, with_reports


@dataclass(frozen=True, kw_only=True)
class PartitionedTable(Table):
    """It stands in for a `Table` anywhere, by fetching the rows of a column when asked."""

    parts: Spread  # each piece is the `Table` of one file, in the file's order
    # For each category: where each part's levels begin in the list of all parts' levels, and the
    # code in `levels` of every entry of that list.
    recodes: Mapping[str, tuple[np.ndarray, np.ndarray]]
    device: str  # the workers'
    driver_rows: int

    def has(self, name: str) -> bool:
        return super().has(name) or name in self.schema.columns

    def array(self, name: str) -> Array:
        return self._fetch(name, slice(None))

    def column(self, name: str, rows: Array | None = None) -> Any:
        values = self._fetch(name, slice(None) if rows is None else rows)
        return Coded(values, self.levels[name]) if name in self.levels else values

    @property
    def row_limit(self) -> int:
        return self.driver_rows

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), parts=self.parts.rows(rows))

    def with_columns(self, columns: Mapping[str, np.ndarray]) -> Self:
        if not columns:
            return self
        parts, held = self.parts, {n: v for n, v in columns.items() if n in self.frame.columns}
        pieces = [
            parts.run(_updated, part, parts.place[rows], {n: v[rows] for n, v in columns.items()})
            for part, rows in parts.by_piece()
        ]
        return replace(super().with_columns(held), parts=replace(parts, pieces=pieces))

    def map_parts(self, work: Callable[..., Result], *arguments: Any) -> list[Result]:
        parts = self.parts
        asked = [
            parts.run(work, part, parts.place[rows], rows, *arguments)
            for part, rows in parts.by_piece()
        ]
        return [result(future) for future in asked]

    def feature_matrix(self, featurizer: Any, rows: Array, log: Any) -> Array:
        return gathered(feature_blocks(featurizer, self.parts, log.verdicts, rows, self.device))

    def feature_blocks(self, featurizer: Featurizer, rows: np.ndarray) -> Spread:
        """The features of these rows, left on the workers."""
        verdicts = with_reports(featurizer.with_features([]).log(self), self).verdicts
        return feature_blocks(featurizer, self.parts, verdicts, rows, self.device)

    @cached_property
    def _read_ahead(self) -> ReadAhead:
        return ReadAhead(list(self.schema.columns))

    def _fetch(self, name: str, rows: Any) -> np.ndarray:
        if super().has(name):
            return super().array(name)[rows]
        parts = self.parts.rows(rows)
        values = self._read_ahead.values(parts, name)
        if name not in self.recodes:
            return values
        starts, codes = self.recodes[name]
        return np.append(codes, np.int32(-1))[
            np.where(values < 0, -1, starts[parts.piece] + values)
        ]


def _updated(part: Table, places: np.ndarray, columns: Mapping[str, np.ndarray]) -> Table:
    whole = {name: part.array(name).copy() for name in columns}
    for name, values in columns.items():
        whole[name][places] = values
    return part.with_columns(whole)
