"""From rows as the file has them to transactions: each once, in time order, with its currency."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gpufraud.config import Config
from gpufraud.data.columns import shown
from gpufraud.data.currency import with_currency
from gpufraud.data.rows import items, repeats
from gpufraud.data.rows.ties import time_order
from gpufraud.data.table import ID, INPUT_ROW, TIME, AnyTable, Table
from gpufraud.data.times import NO_TIME
from gpufraud.durations import DAY
from gpufraud.errors import InputError

_MOST_DAYS = 20_000  # runs of one day in a file that is in order


def arranged(
    table: AnyTable, config: Config | None = None, compared: Collection[str] | None = None
) -> AnyTable:
    """`config` is training's, which settles what a repeated id means and what currency amounts
    are in; scoring follows the schema. For `compared`, see `first_copies`. The table's `remarks`
    say what was done.
    """
    every, remarks = np.arange(len(table)), []
    first = every.copy()  # for each row, the first row of its transaction
    if table.schema.id:
        shared = repeats.sharing_an_id(table)
        if config and config.item_rows:
            table = items.as_orders(table, shared)
        if len(shared):
            if table.schema.items:
                first[shared] = items.first_items(table, shared)
            else:
                first[shared] = repeats.first_copies(table, shared, compared)
            table = items.with_order_totals(repeats.with_one_outcome(table, first), first)
            remarks += _of_shared_ids(table, shared, first, config)
    elif config:
        if config.item_rows:
            raise InputError("item_rows merges the rows of an order by its id; name it with --id")
        if config.item_rows is None:
            items.check_no_order_column(table)
        if config.drop_identical_rows:
            first = repeats.first_identical(table)
    if merged := int((first != every).sum()):
        what = "are further items of an order" if table.schema.items else "repeat an earlier one"
        remarks.insert(0, f"{merged:,} rows {what} and count once.")
    if table.schema.clock.calendar:
        _check_days_not_swapped(table)
    rows, remark = time_order(table, every[first == every])
    table = replace(table, remarks=tuple(filter(None, [*remarks, remark])))
    table = with_currency(table, config) if config else table
    if np.array_equal(rows, every):
        return table
    ordered = table.take(rows)
    # A copy shares its transaction's row; an identical row without an id is gone.
    return (
        replace(ordered, row_of_input=ordered.row_of_input[first]) if table.schema.id else ordered
    )


def _of_shared_ids(
    table: Table, shared: np.ndarray, first: np.ndarray, config: Config | None
) -> list[str]:
    distinct, remarks = shared[first[shared] == shared], []
    ids, counts = np.unique(table.on_host(ID, distinct), return_counts=True)
    if reused := int((counts - 1).sum()):
        if config and config.item_rows is None:
            items.check_not_items(table, distinct, config)
            _check_not_stages(table, distinct)
        _check_reports(table, distinct, ids[counts > 1])
        remarks.append(
            f"{reused:,} rows use an id again for another transaction, and count on their own. A "
            "report on such an id belongs to the last transaction before it."
        )
    return remarks


def _check_days_not_swapped(table: Table) -> None:
    """A spreadsheet of another locale turns 3 April into 4 March, and leaves 13 April alone. Such
    rows are out of order, and in order once they are turned back."""
    days = table.on_host(TIME) // DAY
    days = days[np.append(True, days[1:] != days[:-1])[: len(days)]]
    if not 14 <= len(days) <= _MOST_DAYS or _in_order(days):
        return
    dates = days.astype("datetime64[D]")
    years, months = dates.astype("datetime64[Y]"), dates.astype("datetime64[M]")
    day, month = (dates - months).astype(int), (months - years).astype(int)  # both from 0
    turned = (years.astype("datetime64[M]") + day).astype("datetime64[D]") + month
    meant = np.where(day < 12, turned, dates)
    if _in_order(meant.astype(np.int64)):
        first = int((meant != dates).argmax())
        raise InputError(
            f"column {table.schema.time[0]!r}: the order of the rows shows that {dates[first]} "
            f"stands for {meant[first]}. A spreadsheet has swapped day and month wherever both are "
            "12 or less; export the file again without opening it in one"
        )


def _in_order(values: np.ndarray) -> bool:
    return len(np.unique(np.sign(np.diff(values)))) == 1


def _check_not_stages(table: Table, rows: np.ndarray) -> None:
    if (later := repeats.later_stages(table, rows)) >= max(20, 0.1 * len(table)):
        raise InputError(
            f"{later:,} rows have the {table.schema.id!r} and amount of a row shortly before, as "
            "in an export with a row for each stage of a payment, whose frauds would count twice; "
            "export each payment's first row only, or use --set item_rows=false to keep them apart"
        )


def _check_reports(table: Table, rows: np.ndarray, reused: np.ndarray) -> None:
    """Without its time, a report on a reused id could be about any of those transactions."""
    if table.reports is None:
        return
    undated = table.reports.id[table.reports.time == NO_TIME]
    unclear = rows[np.isin(table.on_host(ID, rows), np.intersect1d(undated, reused))]
    if len(unclear):
        line, ids = int(table.on_host(INPUT_ROW, unclear[:1])[0]), table.input_ids
        named = (
            f"the id of row {line + 1:,}" if ids is None else f"the id {shown(ids[line].as_py())}"
        )
        raise InputError(
            f"the labels name {named}, which several transactions have; give each report's time, "
            "or an --id that tells the transactions apart"
        )
