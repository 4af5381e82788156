"""Marks on rows that may give the label away, though no single feature's ranking shows them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpufraud.data.table import INPUT_ROW, TIME, Table

MOST_VALUES = 30  # a column with more may name merchants or devices, of which some are all fraud
_TRIED_ROWS = 200
_FOLLOWED_ROWS = 100_000


@dataclass(frozen=True)
class Classes:
    """How many frauds and legitimate rows a mark is counted among."""

    frauds: int
    legitimate: int

    def tells(self, marked: int, others: int, share: float, times: float) -> bool:
        """Whether a mark is on this share of the frauds, and this many times rarer on other rows.
        By the cautious ends of both rates, so that a small set proves less."""
        least = (marked - np.sqrt(marked * (1 - marked / self.frauds)) - 1) / self.frauds
        return least >= max(share, times * (others + np.sqrt(others) + 1) / self.legitimate)

    def only_on_frauds(self, marked: int, others: int) -> bool:
        on_many = marked > 0.3 * self.frauds and others <= (self.frauds + self.legitimate) // 5000
        return on_many or (marked >= max(10, 0.05 * self.frauds) and not others)

    def shares(self, marked: int, others: int) -> str:
        rest = f"{others / self.legitimate:.2%} of other rows" if others else "on no others"
        return f"on {marked / self.frauds:.0%} of frauds and {rest}"


def values_of_frauds(
    table: Table, rows: np.ndarray, fraud: np.ndarray, names: Iterable[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each category that has few values on legitimate rows and others on frauds, such as the
    ledger account of losses or an analyst's note, with the rows that have those others."""
    for name in names:
        if name not in table.levels and not _holds_codes(table.on_host(name, rows[:_TRIED_ROWS])):
            continue
        values = table.on_host(name, rows)
        usual, counts = np.unique(values[~fraud], return_counts=True)
        # Values that were seen once tell how often a new one comes by chance.
        if len(usual) <= MOST_VALUES and (counts == 1).sum() < 0.01 * counts.sum():
            marked = ~np.isin(values, usual) & ~np.isnan(values)
            if marked.sum() >= max(10, 0.3 * fraud.sum()):
                yield name, marked


def _holds_codes(values: np.ndarray) -> bool:
    """Such as 4000 and 9910. A small count may well be high on frauds alone."""
    return bool(((values >= 100) & (values % 1 == 0)).all())


def steps_on_frauds(
    table: Table, label: np.ndarray, keys: Iterable[str], names: Sequence[str]
) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Each number that is higher on nearly every fraud than on its key's row before, as a running
    count of frauds is that includes the row itself; or lower, as a key's share of frauds is that
    leaves the row out. With what it does and, for some rows that have an earlier one, whether it
    did and whether they are frauds. `label` is that of the first rows."""
    rows = np.arange(min(len(label), _FOLLOWED_ROWS))
    for key in keys:
        who = table.on_host(key, rows)
        order = np.argsort(who, kind="stable")
        pairs = np.stack([order[:-1], order[1:]])
        pairs = pairs[:, (who[pairs[0]] == who[pairs[1]]) & (who[pairs[1]] >= 0)]
        frauds, others = (pairs[:, label[pairs[1]] == value] for value in (1, 0))
        frauds = frauds[:, :: frauds.shape[1] // _TRIED_ROWS + 1]
        for name in names if frauds.size else ():
            if name in table.levels:
                continue
            before, after = _of_pairs(table, name, frauds)
            rises = (after > before).mean() >= 0.8
            # An honest age or balance may fall on frauds too, but it is no share.
            is_share = ((before > 0) & (before < 1) & (after >= 0)).mean() >= 0.8
            if rises or (is_share and (after < before).mean() >= 0.7):
                both = np.concatenate([frauds, others], axis=1)
                before, after = _of_pairs(table, name, both)
                verb, mark = ("rises", after > before) if rises else ("falls", after < before)
                yield name, f"it {verb} from its {key}'s row before", mark, label[both[1]] == 1


def _of_pairs(table: Table, name: str, pairs: np.ndarray) -> np.ndarray:
    return np.nan_to_num(table.on_host(name, pairs.ravel())).reshape(2, -1)


def line_numbers(table: Table, rows: np.ndarray, names: Iterable[str]) -> Iterator[str]:
    """Each number that counts the file's lines among rows of the same time."""
    rows = rows[:_FOLLOWED_ROWS]
    line, time = table.on_host(INPUT_ROW, rows), table.on_host(TIME, rows)
    order = np.argsort(line)
    is_next = (np.diff(line[order]) == 1) & (np.diff(time[order]) == 0)
    pairs = rows[np.stack([order[:-1], order[1:]])[:, is_next]]
    pairs = pairs[:, :: pairs.shape[1] // _TRIED_ROWS + 1]
    for name in names if pairs.size else ():
        steps = np.diff(_of_pairs(table, name, pairs), axis=0)
        if name not in table.levels and max((steps == 1).mean(), (steps == -1).mean()) >= 0.8:
            yield name


def departures_from_amount(
    table: Table, rows: np.ndarray, fraud: np.ndarray, names: Iterable[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each number that follows from the amount on legitimate rows, such as a payout after fees,
    with the rows where it does not."""
    if not (given := table.schema.given_amount) or given not in table.schema.columns:
        return
    amount = table.on_host(given, rows).astype(np.float64)
    usual = np.flatnonzero(~fraud & np.isfinite(amount))
    tried = usual[:: len(usual) // _TRIED_ROWS + 1]
    tried = tried[np.argsort(amount[tried])]
    for name in names:
        if name == given or name in table.levels:
            continue
        some = table.on_host(name, rows[tried]).astype(np.float64)
        slope, start = _line(amount[tried], some)
        if slope and _is_off(some, slope * amount[tried] + start).mean() < 0.05:
            yield name, _is_off(table.on_host(name, rows), slope * amount + start)


def _line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The slope and intercept that most points share; `x` is sorted. Zeros if there is none."""
    half = len(x) // 2
    run, rise = (values[half : 2 * half] - values[:half] for values in (x, y))
    known = (run > 0) & np.isfinite(rise)
    if not half or known.sum() < 0.9 * half:
        return 0.0, 0.0
    slope = float(np.median(rise[known] / run[known]))
    return slope, float(np.nanmedian(y - slope * x))


def _is_off(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """By more than rounding explains."""
    return abs(values - expected) > 0.02 + 0.002 * abs(expected)
