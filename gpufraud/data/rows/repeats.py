"""Rows of one table that repeat a transaction: retries, and exports that overlap."""

from collections.abc import Collection, Iterable

import numpy as np

from gpufraud.data.infer.names import is_identifier
from gpufraud.data.rows.identity import RETRY_WINDOW, content
from gpufraud.data.table import DECLINED, ID, INPUT_ROW, LABEL, LABEL_TIME, TIME, AnyTable, Table
from gpufraud.durations import DAY
from gpufraud.engine import to_host

STAGES_WINDOW = 7 * DAY


def sharing_an_id(table: Table) -> np.ndarray:
    """The rows whose id is on another row too."""
    xp, ids = table.engine.xp, table.array(ID)
    ordered = xp.sort(ids)  # several times quicker than a hash table, and mostly all that is needed
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    return to_host(xp.flatnonzero(xp.isin(ids, shared))) if len(shared) else np.zeros(0, np.int64)


def first_copies(
    table: Table, rows: np.ndarray, compared: Collection[str] | None = None
) -> np.ndarray:
    """For each of these rows, the earliest row of its transaction.

    This is the rule of `identity`, for rows that have every column in common. A trained model has
    the columns `compared` that the service would compare; in training those are not known yet.
    """
    time = table.on_host(TIME, rows)
    names = [n for n in compared_columns(table, rows) if compared is None or n in compared]
    amounts = [name for name in names if name == table.schema.given_amount]
    contents = _contents(
        table, rows, table.on_host(ID, rows), [n for n in names if n not in amounts]
    )
    # The service tells amounts apart only as far as float32 does.
    contents = content([contents], (table.on_host(name, rows) for name in amounts), np)
    return _first_within(RETRY_WINDOW, rows, contents, time)


def later_stages(table: Table, rows: np.ndarray) -> int:
    """How many of these distinct rows have the id, amount and parties of one a few days before,
    as a payment's settlement has those of its authorisation."""
    schema = table.schema
    if schema.given_amount not in schema.columns:
        return 0
    names = [name for name in schema.columns if name == schema.given_amount or is_identifier(name)]
    contents, time = (
        _contents(table, rows, table.on_host(ID, rows), names),
        table.on_host(TIME, rows),
    )
    return int((_first_within(STAGES_WINDOW, rows, contents, time) != rows).sum())


def first_identical(table: Table) -> np.ndarray:
    """For each row of a table without ids, the first that has all its values, its label too."""
    rows = np.arange(len(table))
    names = [name for name in (*table.schema.columns, LABEL, DECLINED) if table.has(name)]
    contents = _contents(table, rows, np.ones(len(rows), np.int64), names)
    return _first_within(0, rows, contents, table.on_host(TIME))


def compared_columns(table: Table, rows: np.ndarray) -> list[str]:
    """The model's inputs. A line number differs between copies, and says nothing of them."""
    schema = table.schema

    def numbers_the_lines(name: str) -> bool:
        if name in table.levels or name == schema.given_amount:
            return False
        offsets = table.on_host(name, rows) - table.on_host(INPUT_ROW, rows)
        if (offsets % 1 != 0).any():
            return False
        return bool((np.diff(table.on_host(name)) == 1).mean() > 0.9) and len(table) > 20

    return [n for n in schema.columns if n not in schema.left_out and not numbers_the_lines(n)]


def with_one_outcome(table: AnyTable, first: np.ndarray) -> AnyTable:
    """`first` has each row's transaction, as a row. That row gets the outcome of them all: a
    fraud if any is, since a later export knows more, and declined only if all are."""
    later, merged = np.flatnonzero(first != np.arange(len(first))), {}
    for name, merge in (LABEL, np.fmax), (LABEL_TIME, np.maximum), (DECLINED, np.minimum):
        if len(later) and table.has(name):
            merged[name] = values = table.on_host(name).copy()
            merge.at(values, first[later], values[later])
    return table.with_columns(merged)


def _contents(table: Table, rows: np.ndarray, ids: np.ndarray, names: Iterable[str]) -> np.ndarray:
    for name in names:
        values = table.on_host(name, rows).astype(np.float64)
        # Two float32 parts hold a long whole number, such as an account's, exactly.
        ids = content([ids], [values, values - values.astype(np.float32)], np)
    return ids


def _first_within(
    window: int, rows: np.ndarray, contents: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """The window is measured from the first copy, which is the only one that the service keeps."""
    order = np.lexsort((time, contents))
    time = time[order]
    repeats = (np.diff(contents[order]) == 0) & (np.diff(time) <= window)
    begins = np.append(True, ~repeats)[: len(rows)]
    starts = np.flatnonzero(begins)
    ends = np.append(starts, len(rows))[1:]
    is_long = time[ends - 1] - time[starts] > window
    for at, end in zip(starts[is_long], ends[is_long], strict=True):
        while (at := at + time[at:end].searchsorted(time[at] + window, "right")) < end:
            begins[at] = True
    first = np.empty_like(rows)
    first[order] = rows[order[begins]][begins.cumsum() - 1]
    return first
