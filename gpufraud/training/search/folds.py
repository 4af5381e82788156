"""Validation schemes. A fold is a pair of row lists; the latest fold comes first."""

from dataclasses import dataclass

import numpy as np

from gpufraud.config import Search
from gpufraud.durations import DAY

FEWEST_GROUPS = 3
FORWARD_SHARE = 0.25
DELAYED_SHARE = 0.2


@dataclass(frozen=True)
class Fold:
    train: np.ndarray
    valid: np.ndarray


def make_folds(
    time: np.ndarray, label: np.ndarray, calendar: bool, delay: int, search: Search
) -> tuple[str, list[Fold]]:
    """The scheme that the data allows, and its folds. Each side of each has both classes."""
    scheme: str = search.validation
    if scheme == "forward":
        folds = [forward_fold(time)]
    elif scheme == "stratified":
        folds = _stratified(label, search)
    else:
        unit, group = _groups(time, calendar, label)
        if scheme == "prequential":
            folds = [_prequential(time, group == g, delay) for g in np.unique(group)[:0:-1]]
        else:
            scheme = f"{unit}-group-kfold"
            # Neighbouring groups share a fold where there are more groups than folds.
            count = min(search.folds, group.max() + 1)
            fold_of = group * count // (group.max() + 1)
            folds = [_fold(fold_of == number) for number in reversed(range(count))]
    usable = [fold for fold in folds if has_both_classes(fold, label)][: search.folds]
    if usable:
        return scheme, usable
    return "stratified", [f for f in _stratified(label, search) if has_both_classes(f, label)]


def forward_fold(time: np.ndarray, share: float = FORWARD_SHARE) -> Fold:
    return _fold(time >= time[int(len(time) * (1 - share))])


def delayed_fold(time: np.ndarray, delay: int) -> Fold:
    """The last rows, a label delay after the training rows, as in use; less where data is short."""
    is_valid = time >= time[int(len(time) * (1 - DELAYED_SHARE))]
    gap = min(delay, DELAYED_SHARE * (time[-1] - time[0]))
    return Fold(np.flatnonzero(time < time[is_valid.argmax()] - gap), np.flatnonzero(is_valid))


def has_both_classes(fold: Fold, label: np.ndarray) -> bool:
    return all(0 < label[rows].sum() < len(rows) for rows in (fold.train, fold.valid))


def _fold(is_valid: np.ndarray) -> Fold:
    return Fold(np.flatnonzero(~is_valid), np.flatnonzero(is_valid))


def _prequential(time: np.ndarray, is_valid: np.ndarray, delay: int) -> Fold:
    """Train on the past, less the label delay where as much again is left."""
    begins = time[is_valid.argmax()]
    gap = delay if begins - time[0] >= 2 * delay else 0
    return Fold(np.flatnonzero(time < begins - gap), np.flatnonzero(is_valid))


def _stratified(label: np.ndarray, search: Search) -> list[Fold]:
    order = np.lexsort((np.random.default_rng(search.seed).random(len(label)), label))
    fold_of = np.argsort(order) % search.folds
    return [_fold(fold_of == number) for number in range(search.folds)]


def _groups(time: np.ndarray, calendar: bool, label: np.ndarray) -> tuple[str, np.ndarray]:
    """The longest unit of which there are enough, and each row's group, numbered from 0."""
    day = time // DAY - time[0] // DAY
    months = time.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
    units = {"month": months if calendar else day // 30, "week": day // 7, "day": day}
    for unit, number in units.items():
        _, group, sizes = np.unique(number, return_inverse=True, return_counts=True)
        # A stub of a period at either end joins its neighbour.
        first, last = (int(size < np.median(sizes) / 4) for size in sizes[[0, -1]])
        if len(sizes) - first - last >= FEWEST_GROUPS:
            return unit, np.clip(group - first, 0, len(sizes) - first - last - 1)
    edges = time[np.arange(1, 5) * len(label) // 5]
    return "block", np.unique(np.searchsorted(edges, time, side="right"), return_inverse=True)[1]
