"""Columns that were exported later than the transactions, and know a key's future.

A customer table with `lifetime_disputes` is the usual case. No single row gives it away: the value
is the same on all of a customer's rows, most of them legitimate. A true attribute, such as a risky
country, also marks keys that go on to have frauds, but it goes on predicting them afterwards. A
snapshot does not: once a marked key's fraud has come, its mark is explained.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from gpufraud.data.infer.names import is_identifier
from gpufraud.data.table import Table
from gpufraud.durations import DAY
from gpufraud.training.periods import Periods

MOST_ROWS = 1_000_000
MOST_KEYS = 8
FEWEST_VICTIMS = 12
MOST_COMPARED = 300  # victims, to see whether a column is constant
SEPARATION = 0.7  # the share of victims that are marked, less that of keys without fraud
LIKE_A_COUNT = 0.9  # a rank correlation
_NEVER = 2**62


@dataclass(frozen=True)
class _Keys:
    """Of one column, each value whose rows span more than a day."""

    first_row: np.ndarray
    last_row: np.ndarray
    last_time: np.ndarray
    first_fraud: np.ndarray  # a time; `_NEVER` without one
    last_fraud: np.ndarray
    frauds: np.ndarray
    rows: np.ndarray
    is_victim: np.ndarray  # it had a legitimate row a day or more before its first fraud


def snapshots(
    table: Table, periods: Periods, named: Collection[str], names: list[str]
) -> Iterator[tuple[str, str]]:
    """Those of these columns that are snapshots, each with its key. `named` are known keys."""
    rows = np.arange(min(periods.holdout_start, MOST_ROWS))
    time, fraud = periods.time[rows], periods.label[rows] == 1
    every = {key: _keys(table.on_host(key, rows), time, fraud) for key in key_names(table, named)}
    every = {key: keys for key, keys in every.items() if keys.is_victim.sum() >= FEWEST_VICTIMS}
    if not every:
        return
    # A few victims' first and last rows, of every key at once: each column is fetched only once.
    ends = []
    for keys in every.values():
        some = np.flatnonzero(keys.is_victim)[:MOST_COMPARED]
        ends.append([keys.first_row[some], keys.last_row[some]])
    asked, bounds = np.concatenate(ends, axis=1), np.cumsum([len(pair[0]) for pair in ends])
    for name in names:
        first, last = _values(table, name, asked.ravel()).reshape(2, -1)
        for (key, keys), same in zip(every.items(), np.split(first == last, bounds), strict=False):
            if name not in every and same.mean() >= 0.95:
                values = _values(table, name, keys.first_row)
                if _knows_the_future(values, keys, is_number=name not in table.levels):
                    yield name, key
                    break


def key_names(table: Table, named: Collection[str]) -> list[str]:
    """Columns that may name someone: known keys, then others by their number of values."""

    def values(name: str) -> int:
        if name in table.levels:
            return len(table.levels[name])
        some = table.on_host(name, np.arange(min(len(table), 2000)))
        return 0 if (some % 1 != 0).any() else len(np.unique(some))

    counts = {name: values(name) for name in table.schema.columns}
    names = [name for name, count in counts.items() if 50 <= count < 0.9 * len(table)]
    names.sort(key=lambda name: (name not in named, not is_identifier(name), -counts[name]))
    return names[:MOST_KEYS]


def _values(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(table.on_host(name, rows).astype(np.float64), nan=-1e300)


def _keys(values: np.ndarray, time: np.ndarray, fraud: np.ndarray) -> _Keys:
    rows = np.flatnonzero(values >= 0)  # a missing key is nobody
    key = values[rows]
    key = key if key.dtype.kind == "i" else np.unique(key, return_inverse=True)[1]
    size, is_fraud = int(key.max(initial=0)) + 1, fraud[rows]

    def extreme(which: np.ufunc, start: int, keys: np.ndarray, of: np.ndarray) -> np.ndarray:
        found = np.full(size, start)
        which.at(found, keys, of)
        return found

    first = extreme(np.minimum, len(time) - 1, key, rows)
    last = extreme(np.maximum, 0, key, rows)
    first_fraud = extreme(np.minimum, _NEVER, key[is_fraud], time[rows[is_fraud]])
    last_fraud = extreme(np.maximum, -_NEVER, key[is_fraud], time[rows[is_fraud]])
    counts = np.bincount(key[is_fraud], minlength=size), np.bincount(key, minlength=size)
    is_victim = (first_fraud < _NEVER) & (first_fraud >= time[first] + DAY)
    fields = first, last, time[last], first_fraud, last_fraud, *counts, is_victim
    return _Keys(*(field[time[last] >= time[first] + DAY] for field in fields))


def _knows_the_future(values: np.ndarray, keys: _Keys, is_number: bool) -> bool:
    if is_number and _counts_frauds(values, keys):
        return True
    clean, victims = keys.frauds == 0, np.sort(keys.first_fraud[keys.is_victim])
    if clean.sum() < FEWEST_VICTIMS:
        return False
    # The snapshot may have been taken before the data ends, so earlier moments are tried too.
    for count in {len(victims) // 2, len(victims) // 4, len(victims) // 8}:
        if count >= FEWEST_VICTIMS // 2:
            moment = int(victims[count])
            early = keys.is_victim & (keys.first_fraud < moment)
            marked = _mark(values, early, clean, is_number)
            separates = marked[early].mean() - marked[clean].mean() >= SEPARATION
            if separates and _is_explained_away(marked, keys, moment):
                return True
    return False


def _mark(values: np.ndarray, early: np.ndarray, clean: np.ndarray, is_number: bool) -> np.ndarray:
    """The keys whose value is unusual, or on one side of a threshold: whichever fits best."""
    distinct, counts = np.unique(values[clean], return_counts=True)
    marks = [values != distinct[counts.argmax()]]
    if is_number:
        low, high = np.quantile(values[early], [[0, 0.1], [1, 0.9]], method="nearest")
        marks += [*(values >= end for end in low), *(values <= end for end in high)]
    return max(marks, key=lambda mark: mark[early].mean() - mark[clean].mean())


def _is_explained_away(marked: np.ndarray, keys: _Keys, moment: int) -> bool:
    """Whether marked keys that had no fraud by this moment have clearly more after it than those
    that had. Only keys that stay in use count, and the rest of a run of frauds does not."""
    active, had = marked & (keys.last_time >= moment + DAY), keys.first_fraud < moment
    again = keys.last_fraud >= np.where(
        had, np.maximum(moment, keys.first_fraud + 14 * DAY), moment
    )
    old, new = again[active & had], again[active & ~had]
    if not len(old) or not len(new):
        return False
    rate = again[active].mean()
    error = np.sqrt(rate * (1 - rate) * (1 / len(old) + 1 / len(new)))
    return bool(new.mean() > 1.3 * old.mean() and new.mean() - old.mean() > 2.3 * error)


def _counts_frauds(values: np.ndarray, keys: _Keys) -> bool:
    """Whether the value follows a key's own count or share of frauds, beyond what its number of
    rows explains. This finds the snapshots of busy keys, of which nearly all have frauds."""
    hit = keys.frauds > 0
    if hit.sum() < 30 or len(np.unique(values[hit])) < 8:
        return False
    compared = values, keys.frauds, keys.frauds / keys.rows, keys.rows
    with np.errstate(all="ignore"):
        like = np.nan_to_num(abs(np.corrcoef([_ranks(own[hit]) for own in compared])[0]))
    return bool(max(like[1], like[2]) >= max(LIKE_A_COUNT, like[3] + 0.01))


def _ranks(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
