"""The order of rows that have the same time.

A row's history includes the tied rows before it, so their order reaches the model. In a file that
was sorted by label, or had its frauds appended, that order would give the label away.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data.hashing import Hasher, combine
from gpufraud.data.rows.identity import IdsAndTimes, content, labelled_rows
from gpufraud.data.table import ID, INPUT_ROW, LABEL, TIME, Table

TELLING_Z = 4.0  # standard deviations; chance passes it once in 15,000 tests
ORDER_TELLS = "Among rows of the same time, the file's order tells the label, so they are shuffled."
MOST_STRAYS = 0.01  # the share of a sorted file's rows that may be out of order, as late ones are
MOST_TESTED_ROWS = 100_000
MOST_TESTED_KEYS = 20
_SAMPLED_IDS = 2000
_PLAIN = Hasher("")


def time_order(table: Table, rows: np.ndarray) -> tuple[np.ndarray, str | None]:
    """These rows, which are in the file's order, in time order; and what the user should know.

    Ties keep the order of arrival where the file shows it and it says nothing of the label.
    Otherwise they are shuffled, the same way in every run.
    """
    time = table.on_host(TIME)[rows]
    ascending = _strays(time)
    descending = _strays(time[::-1]) if ascending else 0
    is_sorted = min(ascending, descending) <= MOST_STRAYS * len(time)
    is_oldest_first = is_sorted and ascending <= descending
    if is_sorted and not is_oldest_first:
        rows, time = rows[::-1], time[::-1]
    if ascending:
        order = np.argsort(time, kind="stable")
        rows, time = rows[order], time[order]
    same = time[1:] == time[:-1]
    if not same.any():
        return rows, None
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    own, time = rows[tied], time[tied]
    serials = None if is_oldest_first else _serial_numbers(table, rows, own)
    if serials is not None:
        own = own[np.lexsort((serials, time))]
    shows_arrival = is_sorted or serials is not None
    tells = shows_arrival and _tells_the_label(table, own, time)
    if tells or not shows_arrival:
        own = own[np.lexsort((*_blind_keys(table, own, time), time))]
    rows = rows.copy()
    rows[tied] = own
    return rows, ORDER_TELLS if tells else None


def _strays(time: np.ndarray) -> int:
    """How many rows are out of time order: those that came late, or if fewer, those dated ahead."""
    if (time[1:] >= time[:-1]).all():
        return 0
    late = time < np.maximum.accumulate(time)
    return int(min(late.sum(), (time[::-1] > np.minimum.accumulate(time[::-1])).sum()))


def _serial_numbers(table: Table, rows: np.ndarray, tied: np.ndarray) -> np.ndarray | None:
    """The ranks of the tied rows' ids, if ids rise with time and so record the order of arrival."""
    ids = table.input_ids
    if ids is None:
        return None

    def ranks(chosen: np.ndarray) -> np.ndarray:
        texts = ids.take(table.on_host(INPUT_ROW, chosen)).cast(pa.string())
        keys = pa.table({"length": pc.utf8_length(texts), "text": texts})
        order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
        return np.argsort(order.to_numpy())

    some = rows[:: len(rows) // _SAMPLED_IDS + 1]
    time = table.on_host(TIME, some[np.argsort(ranks(some))])
    # Ids in no order would pass by chance on a handful of times.
    is_serial = (time[1:] >= time[:-1]).all() and (time[1:] > time[:-1]).sum() >= 5
    return ranks(tied) if is_serial else None


def _blind_keys(table: Table, rows: np.ndarray, time: np.ndarray) -> list[np.ndarray]:
    """The last decides first: the amount's hash, which no order of the file changes, then a lot."""
    keys, amount = [_PLAIN.integers(table.on_host(INPUT_ROW, rows))], table.schema.given_amount
    if amount and table.has(amount):
        hashed = content([_PLAIN.integers(time)], [table.on_host(amount, rows)], np)
        keys.append(_PLAIN.integers(hashed))
    return keys


def _tells_the_label(table: Table, rows: np.ndarray, time: np.ndarray) -> bool:
    """Whether frauds have a place of their own among tied rows, or among one key's tied rows."""
    fraud = _reported_frauds(table)[rows]
    if not fraud.any():
        return False
    if _rank_tells(time, fraud):
        return True
    # Each key needs a sort, so only the rows of evenly spaced times with frauds are tried.
    moments = np.unique(time[fraud])
    starts, ends = time.searchsorted(moments), time.searchsorted(moments, "right")
    step = (ends - starts).sum() // MOST_TESTED_ROWS + 1
    some = np.concatenate(list(map(np.arange, starts[::step], ends[::step])))
    hashed = _PLAIN.integers(time[some])
    for key in _keys(table, rows[some]):
        group = combine([hashed, _PLAIN.integers(key)])
        order = np.argsort(group, kind="stable")
        if _rank_tells(group[order], fraud[some[order]]):
            return True
    return False


def _reported_frauds(table: Table) -> np.ndarray:
    fraud = table.on_host(LABEL) == 1 if table.has(LABEL) else np.zeros(len(table), bool)
    if reports := table.reports:
        ids, times = reports.id[reports.fraud], reports.time[reports.fraud]
        rows = labelled_rows(ids, times, IdsAndTimes(table.on_host(ID), table.on_host(TIME)))
        fraud[rows[rows >= 0]] = True
    return fraud


def _keys(table: Table, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The columns that history may be kept by: categories, then whole numbers."""
    names = sorted(table.schema.columns, key=lambda name: -len(table.levels.get(name, ())))
    for name in names[:MOST_TESTED_KEYS]:
        values = np.nan_to_num(table.on_host(name, rows), nan=-1).clip(-(2**62), 2**62)
        if not (values % 1).any():
            yield values.astype(np.int64)


def _rank_tells(group: np.ndarray, fraud: np.ndarray) -> bool:
    """A permutation test of whether frauds lie early or late in their sorted groups, at both ends,
    or in some other steady pattern: the first three orthogonal polynomials of the rank."""
    places = np.flatnonzero(fraud)
    own = group[places]
    start = group.searchsorted(own)
    size = (group.searchsorted(own, "right") - start).astype(np.float64)
    frauds = own.searchsorted(own, "right") - own.searchsorted(own)
    rank, square = places - start - (size - 1) / 2, size**2
    shapes = [
        (rank, (square - 1) / 12),
        (rank**2 - (square - 1) / 12, (square - 1) * (square - 4) / 180),
        (rank**3 - rank * (3 * square - 7) / 20, (square - 1) * (square - 4) * (square - 9) / 2800),
    ]
    for shape, variance in shapes:
        varies = (variance > 0) & (frauds < size)
        total = (shape[varies] / np.sqrt(variance[varies])).sum()
        spread = ((size - frauds)[varies] / (size[varies] - 1)).sum()  # drawn without replacement
        if abs(total) > TELLING_Z * np.sqrt(spread):
            return True
    return False
