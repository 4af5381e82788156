"""Marks on rows that may give the label away, though no single feature's ranking shows them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gpufraud.data.table import Table

MOST_VALUES = 30  # a column with more may name merchants or devices, of which some are all fraud
FEWEST_OF_A_VALUE = 5
_TRIED_ROWS = 200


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
    """Each short category that has values which are kept for frauds, such as the ledger account
    of losses, with the rows that have them."""
    for name in names:
        if 2 < (size := len(table.levels.get(name, ()))) <= MOST_VALUES:
            codes = table.on_host(name, rows).astype(np.int64) + 1
            hits, others = (np.bincount(codes[of], minlength=size + 1) for of in (fraud, ~fraud))
            marked = ((hits >= FEWEST_OF_A_VALUE) & (others == 0))[codes]
            if marked.sum() > 0.3 * fraud.sum():
                yield name, marked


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
