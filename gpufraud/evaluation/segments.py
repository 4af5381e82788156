"""Cutting rows into periods, or by a column's values, for `--by`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gpufraud.data.columns import Coded, read_categories
from gpufraud.data.infer.names import is_identifier
from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Reading, among
from gpufraud.data.schema import ColumnSpec, Schema
from gpufraud.data.table import Table
from gpufraud.data.times import Clock
from gpufraud.durations import DAY
from gpufraud.engine import to_host
from gpufraud.errors import InputError
from gpufraud.evaluation.baselines.reading import in_table_order
from gpufraud.evaluation.outcomes import Outcomes

PERIOD_DAYS = {"day": 1, "week": 7, "month": 30}
MOST_VALUES = 20
BANDS = 5
MISSING, OTHERS = "(missing)", "(all others)"

Segments = dict[str, np.ndarray]  # the places of each segment's rows, by its name


class Segmenter:
    """Reads the columns to cut by, which the model itself may not use."""

    def __init__(self, names: Sequence[str], transactions: Any, schema: Schema) -> None:
        self._names = names
        wanted = [name for name in names if name not in PERIOD_DAYS]
        reading = Reading(schema.encoding, [*wanted, *schema.time], as_text=among(wanted))
        raw = read_source(transactions, reading) if wanted else None
        self._read = {name: read_categories(raw, name) for name in wanted if raw and raw.find(name)}
        joined = [name for name in wanted if name not in self._read and name not in schema.columns]
        if joined and not schema.sides:
            raise InputError(f"--by {joined[0]} is no column, and not day, week or month")
        more = dict.fromkeys(joined, ColumnSpec("category"))
        self.schema = replace(schema, columns={**schema.columns, **more})  # to read the table by

    def segments(self, table: Table, rows: np.ndarray, outcomes: Outcomes) -> dict[str, Segments]:
        """Of these rows of the table, whose outcomes are given."""
        return {
            name: by_period(name, outcomes.time, table.schema.clock)
            if name in PERIOD_DAYS
            else by_column(name, self._column(name, table, rows), outcomes.label)
            for name in self._names
        }

    def _column(self, name: str, table: Table, rows: np.ndarray) -> Coded:
        if coded := self._read.get(name):
            return Coded(in_table_order(coded.codes, table)[rows], coded.levels)
        values = to_host(table.array(name))[rows]
        if name in table.levels:
            return Coded(values, table.levels[name])
        levels, codes = np.unique(values, return_inverse=True)
        return Coded(np.where(np.isnan(values), -1, codes), levels[~np.isnan(levels)])


def by_period(kind: str, time: np.ndarray, clock: Clock) -> Segments:
    """Calendar months, or weeks from Monday, named by their start."""
    day, length = time // DAY, PERIOD_DAYS[kind]
    if kind == "month" and clock.calendar:
        month = day.astype("datetime64[D]").astype("datetime64[M]")
        return {str(each): np.flatnonzero(month == each) for each in np.unique(month)}
    first = day - (day + 3 * clock.calendar) % length  # 1 January 1970 was a Thursday
    return {clock.describe(int(d) * DAY): np.flatnonzero(first == d) for d in np.unique(first)}


def by_column(name: str, column: Coded, label: np.ndarray) -> Segments:
    """The values with the most frauds, or bands of a quantity."""
    codes, levels = column.codes, column.levels
    if (numbers := _quantities(name, levels)) is not None and (codes >= 0).any():
        values = np.append(numbers, np.nan)[codes]
        edges = np.unique(np.nanquantile(values, np.linspace(0, 1, BANDS + 1)))
        codes = np.where(codes < 0, -1, np.searchsorted(edges[1:-1], values))
        names = [f"{low:,.6g} to {high:,.6g}" for low, high in pairwise(edges)] or [f"{edges[0]:g}"]
        return {[*names, MISSING][code]: np.flatnonzero(codes == code) for code in np.unique(codes)}
    present, place, rows = np.unique(codes, return_inverse=True, return_counts=True)
    shown = present[np.lexsort([-rows, -np.bincount(place, label)])[:MOST_VALUES]]
    segments = {
        MISSING if code < 0 else _text(levels[code]): np.flatnonzero(codes == code)
        for code in shown
    }
    others = np.flatnonzero(~np.isin(codes, shown))
    return segments | ({OTHERS: others} if len(others) else {})


def _quantities(name: str, levels: np.ndarray) -> np.ndarray | None:
    """The values as numbers, unless they are few, or codes: whole and far apart, like BINs."""
    if len(levels) <= MOST_VALUES or is_identifier(name):
        return None
    try:
        numbers = levels.astype(float)
    except ValueError:
        return None
    return numbers if (numbers % 1).any() or np.median(np.diff(np.sort(numbers))) <= 2 else None


def _text(level: object) -> str:
    return f"{level:.15g}" if isinstance(level, float | np.floating) else str(level)
