"""Exports with a row for each item of an order. An order is paid once, so it is one transaction."""

import re
from dataclasses import replace

import numpy as np

from gpufraud.config import Config
from gpufraud.data.hashing import combine
from gpufraud.data.infer.names import is_identifier, words
from gpufraud.data.rows.repeats import compared_columns
from gpufraud.data.table import ID, LABEL, TIME, AnyTable, Table
from gpufraud.durations import DAY
from gpufraud.errors import InputError

OF_AN_ITEM = "differs among the items of an order"
COMMON = 0.02  # of the rows; fewer are slips, and count as transactions of their own
FEWEST_ORDERS = 5
_ORDER_WORDS = re.compile(r"\b(order|invoice|basket|cart|receipt|booking|transaction|payment)")
_SETTING = "--set item_rows=true to merge each order's rows, or item_rows=false to keep them apart"


def first_items(table: Table, rows: np.ndarray) -> np.ndarray:
    """For each of these rows, the first with its id and time."""
    orders = combine([table.on_host(ID, rows), table.on_host(TIME, rows) << 1])
    _, first, order = np.unique(orders, return_index=True, return_inverse=True)
    return rows[first[order]]


def as_orders(table: AnyTable, rows: np.ndarray) -> AnyTable:
    """The table with a schema that merges items: without their columns, and knowing whether the
    amount is an item's or already the order's."""
    schema = table.schema
    if schema.amount and schema.amount not in schema.columns:
        raise InputError("item_rows needs an amount that is a column, not one that is derived")
    varied = _varied(table, rows, first_items(table, rows), list(schema.columns))
    of_items = {name: OF_AN_ITEM for name in varied if name != schema.amount}
    schema = schema.restricted(set(schema.columns).difference(of_items))
    schema = replace(
        schema,
        items="sum" if schema.amount in varied else "total",
        left_out={**schema.left_out, **of_items},
    )
    levels = {name: own for name, own in table.levels.items() if name in schema.columns}
    frame = table.frame.drop(columns=[name for name in table.frame.columns if name in of_items])
    return replace(table, frame=frame, levels=levels, schema=schema)


def with_order_totals(table: AnyTable, first: np.ndarray) -> AnyTable:
    """`first` has each row's order, as a row. That row gets the sum of the items' amounts."""
    name = table.schema.given_amount
    if table.schema.items != "sum" or not name:
        return table
    amount = table.on_host(name)
    totals = np.bincount(first, np.nan_to_num(amount), len(first)).round(6)
    has_amount = np.bincount(first, ~np.isnan(amount), len(first)) > 0
    return table.with_columns({name: np.where(has_amount, totals, np.nan)})


def check_not_items(table: Table, rows: np.ndarray, config: Config) -> None:
    """Stop if many of these distinct rows share their id, time and payer."""
    first = first_items(table, rows)
    if (first != rows).sum() < max(FEWEST_ORDERS, COMMON * len(table)):
        return
    varied = _varied(table, rows, first, compared_columns(table, rows))
    keys = {*filter(is_identifier, varied), *(key[0] for key in config.entities.values())}
    if keys.intersection(_varied(table, rows, first, varied, share=0.9)):
        return  # other people's transactions, under a counter that each terminal keeps
    raise InputError(
        f"{int((first != rows).sum()):,} rows have an earlier row's {table.schema.id!r} and time, "
        f"but another {', '.join(varied[:5])}, as the items of an order do; use {_SETTING}. If "
        "they are copies, list what differs under `ignore`"
    )


def check_no_order_column(table: Table) -> None:
    """Stop if a table without ids has a column that names orders: its values recur, always at one
    time and with one label, on rows that differ otherwise."""
    if not table.has(LABEL):
        return
    frauds = np.flatnonzero(table.on_host(LABEL) == 1)
    times = table.on_host(TIME, frauds)
    if _recurring(times) < max(FEWEST_ORDERS, 5 * COMMON * len(frauds)):
        return
    # With dates alone, a session or a rare customer looks the same, so the name must say it too.
    by_day = not (times % DAY).any()
    for name in table.schema.columns:
        is_named = bool(_ORDER_WORDS.search(words(name)))
        if (is_named or not by_day) and _names_orders(table, name, frauds):
            raise InputError(
                f"rows with the same {name!r} have the same time and label, as the items of an "
                f"order do, so a fraud would count once for each; use --id {name} with {_SETTING}"
            )


def _names_orders(table: Table, name: str, frauds: np.ndarray) -> bool:
    own = table.on_host(name, frauds)
    if name == table.schema.amount or (own % 1 != 0).any() or (own < 0).any():
        return False
    if not max(FEWEST_ORDERS, 5 * COMMON * len(own)) <= _recurring(own) < 0.95 * len(own):
        return False
    _, first, order = np.unique(table.on_host(name), return_index=True, return_inverse=True)
    rows, first = np.arange(len(table)), first[order]
    differs = _varied(table, rows, first, [TIME, *table.schema.columns])
    label = table.on_host(LABEL)
    is_mixed = ((label == 0) & np.isin(first, first[frauds])).sum() > 0.1 * _recurring(own)
    return bool(differs) and TIME not in differs and not is_mixed


def _recurring(values: np.ndarray) -> int:
    return len(values) - len(np.unique(values))


def _varied(
    table: Table, rows: np.ndarray, first: np.ndarray, names: list[str], share: float = COMMON
) -> list[str]:
    """The columns in which more than this share of the later rows differ from their first."""
    later, first = rows[first != rows], first[first != rows]

    def varies(name: str) -> bool:
        own, other = table.on_host(name, later), table.on_host(name, first)
        return bool(((own != other) & ((own == own) | (other == other))).sum() > share * len(own))

    return list(filter(varies, names))
