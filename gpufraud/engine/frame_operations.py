"""Every frame operation that gpufraud uses, and the tables on which the self-check tries them.

A test fails when a run makes a call on cuDF that is not made here.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gpufraud.engine.core import Engine

Columns: TypeAlias = dict[str, np.ndarray]


def awkward_tables() -> dict[str, Columns]:
    """With nulls, ties, constant and all-null groups, and integers that no float can hold."""
    row = np.arange(48)
    group = np.minimum(row * 7 % 48 // 8 + (row == 41), 6)  # the last has one row
    keys = np.array([2**63 - 1, 2**63 - 2, -(2**63) + 1, 2**53 + 1, 2**53, 0, -1])
    number = np.select([group == 0, group == 1, row % 5 == 0], [107.95, np.nan, np.nan], row % 9)
    columns = {
        "key": keys[group],
        "time": 1_700_000_000_000_000_001 + row * 5 % 12,
        "row": row,
        "number": number,
        "single": np.where(row % 3, row % 4 - 1.5, np.nan).astype("float32"),
        "code": (row % 3 - 1).astype("int32"),
        "flag": row % 2 == 0,
    }
    sizes = {"a table with nulls and large integers": len(row), "one row": 1, "no rows": 0}
    return {name: {c: v[:size] for c, v in columns.items()} for name, size in sizes.items()}


def _arrays(engine: Engine, frame: Any) -> list[Any]:
    return [len(frame), *(engine.array(frame[name]) for name in frame.columns)]


def _building(engine: Engine, columns: Columns) -> list[Any]:
    on_device = {name: engine.xp.asarray(values) for name, values in columns.items()}
    return _arrays(engine, engine.frame(columns)) + _arrays(engine, engine.frame(on_device))


def _reducing(engine: Engine, columns: Columns) -> list[Any]:
    times = engine.frame(columns)["time"]
    return [int(times.min()), int(times.max())] if len(times) else []


def _changing(engine: Engine, columns: Columns) -> list[Any]:
    frame = engine.frame(columns)
    changed = frame.copy(deep=False)
    changed["number"] = engine.frame({"number": -columns["number"]})["number"]
    return _arrays(engine, changed.drop(columns=["flag"])) + _arrays(engine, frame)


def _taking(engine: Engine, columns: Columns) -> list[Any]:
    return _arrays(engine, engine.frame(columns).take(columns["row"][::-2]).reset_index(drop=True))


def _deduplicating(engine: Engine, columns: Columns) -> list[Any]:
    keys = engine.frame({"key": columns["key"]})
    return [engine.array(keys.duplicated()), engine.array(keys.duplicated(keep=False))]


def _joining(engine: Engine, columns: Columns) -> list[Any]:
    among = np.unique(columns["key"])[::2]
    right = engine.frame({"key": among, "place": np.arange(len(among))})
    pairs = engine.frame(columns).merge(right, on="key")
    order = engine.xp.argsort(engine.array(pairs["row"]))
    return [engine.array(pairs[name])[order] for name in ("row", "place")]


def _grouping(engine: Engine, columns: Columns) -> list[Any]:
    groups = engine.frame(columns).groupby("key", sort=True)
    sizes = groups["row"].count()
    series = [sizes, sizes.reset_index()["key"], groups["row"].min()]
    series += [groups["number"].agg(method).astype("float64") for method in ("mean", "nunique")]
    return [engine.array(each) for each in series]


def _deviations(engine: Engine, columns: Columns) -> list[Any]:
    key, number = (engine.xp.asarray(columns[name]) for name in ("key", "number"))
    return [engine.group_std(key, number)]


OPERATIONS: dict[str, Callable[[Engine, Columns], list[Any]]] = {
    "building a frame": _building,
    "reducing a column": _reducing,
    "changing columns": _changing,
    "taking rows": _taking,
    "finding duplicates": _deduplicating,
    "joining": _joining,
    "grouping": _grouping,
    "a group's standard deviation": _deviations,
}
