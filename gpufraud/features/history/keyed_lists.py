"""Lists of records by hashed key, in immutable layers. The live index is made of them.

A layer has an entry for each key that changed in it. The entry says how many of the key's records
it inherits from older layers, and holds the rest. So appending to a list writes only the new
records, a change in its middle rewrites it from there on, and a reader looks at an older layer
only when it reaches that far back.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ALL = 2**62  # a position or a time after every other


@dataclass(frozen=True)
class Lists:
    """One list for each key of a layer, end to end."""

    offsets: np.ndarray  # by key, where its records start; and one more for the end
    inherited: np.ndarray  # by key
    columns: Mapping[str, np.ndarray]

    @classmethod
    def of(
        cls, sizes: np.ndarray, inherited: np.ndarray, columns: Mapping[str, np.ndarray]
    ) -> "Lists":
        return cls(offsets_of(sizes).astype(np.uint32), inherited.astype(np.uint32), columns)


@dataclass(frozen=True)
class Layer:
    """Each key has an entry in all of the layer's `lists`, so one search finds them all."""

    keys: np.ndarray  # sorted
    lists: Mapping[str, Lists]

    def codes(self, keys: np.ndarray) -> np.ndarray:
        """Each key's place in `keys`, or -1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, places, -1)


class _Piece(NamedTuple):
    """What one layer holds of some keys' lists: the positions from `first` up to `last`."""

    lists: Lists
    keys: np.ndarray  # places among the keys asked for
    first: np.ndarray
    last: np.ndarray
    shift: np.ndarray  # from a position to a place in the columns


class Stacked:
    """Some keys' lists of one name, read through layers that are given oldest first."""

    def __init__(self, layers: Sequence[Layer], name: str, codes: Sequence[np.ndarray]) -> None:
        """`codes` has each layer's codes of the keys. There must be a layer."""
        self._blank = {n: column[:0] for n, column in layers[0].lists[name].columns.items()}
        self._pieces: list[_Piece] = []
        self.sizes = np.zeros(len(codes[0]), np.int64)
        wanted = np.full(len(self.sizes), ALL)  # how much of each list is still to be found
        for layer, own in zip(reversed(layers), reversed(codes), strict=True):
            lists, keys = layer.lists[name], np.flatnonzero((own >= 0) & (wanted > 0))
            first = lists.inherited[own[keys]].astype(np.int64)
            shift = lists.offsets[own[keys]] - first
            last = np.minimum(lists.offsets[own[keys] + 1] - shift, wanted[keys])
            self.sizes[keys] = np.maximum(self.sizes[keys], last)
            wanted[keys] = np.minimum(wanted[keys], first)
            if (holds := last > first).any():
                self._pieces.append(_Piece(lists, *(x[holds] for x in (keys, first, last, shift))))
        self.inherited = np.where(wanted == ALL, 0, wanted)  # from layers that were not given

    def after(self, column: str, values: np.ndarray) -> np.ndarray:
        """By key, how many records are at most its value, in a column that is sorted."""
        found = np.zeros(len(self.sizes), np.int64)
        for lists, keys, first, last, shift in self._pieces:
            start = first + shift
            end = search_ranges(lists.columns[column], values[keys], start, last + shift)
            found[keys] += end - start
        return found

    def between(
        self, start: np.ndarray, stop: np.ndarray, columns: Sequence[str] = ()
    ) -> dict[str, np.ndarray]:
        """Each key's records between two positions, one key after another."""
        offsets = offsets_of(stop - start)
        found = {
            name: np.empty((offsets[-1], *self._blank[name].shape[1:]), self._blank[name].dtype)
            for name in columns or self._blank
        }
        for lists, keys, first, last, shift in self._pieces:
            first = np.maximum(first, start[keys])
            sizes = np.maximum(np.minimum(last, stop[keys]) - first, 0)
            places = ranges(first + shift, sizes)
            targets = ranges(offsets[keys] + first - start[keys], sizes)
            for name, values in found.items():
                _as_rows(values)[targets] = _as_rows(lists.columns[name]).take(places)
        return found


def merged(layers: Sequence[Layer], part_bits: int) -> Iterator[Layer]:
    """One layer in place of these neighbours, in parts by the keys' first bits, to bound memory."""
    bounds = np.arange(2**part_bits) << (63 - part_bits)
    cuts = [[*np.searchsorted(layer.keys, bounds), len(layer.keys)] for layer in layers]
    for part in range(len(bounds)):
        own = [layer.keys[c[part] : c[part + 1]] for layer, c in zip(layers, cuts, strict=True)]
        keys = distinct(np.sort(np.concatenate(own), kind="stable"))
        codes = [np.full(len(keys), -1) for _ in layers]
        for found, held, cut in zip(codes, own, cuts, strict=True):
            found[np.searchsorted(keys, held)] = np.arange(cut[part], cut[part + 1])
        lists = {}
        for name in layers[0].lists:
            stack = Stacked(layers, name, codes)
            records = stack.between(stack.inherited, stack.sizes)
            lists[name] = Lists.of(stack.sizes - stack.inherited, stack.inherited, records)
        yield Layer(keys, lists)


def _as_rows(values: np.ndarray) -> np.ndarray:
    """A matrix as one item a row, which NumPy copies several times faster."""
    if values.ndim == 1:
        return values
    return values.view(f"V{values.itemsize * values.shape[1]}")[:, 0]


def distinct(ordered: np.ndarray) -> np.ndarray:
    return ordered[starts_group(ordered)]


def starts_group(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges with these starts and sizes, end to end."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def search_ranges(
    ordered: np.ndarray, values: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """`bisect_right` for each value, in a range of its own."""
    low, high = low.copy(), high.copy()
    unsettled = np.flatnonzero(low < high)
    middle = high[unsettled] - 1  # most values come after their whole range
    while len(unsettled):
        is_after = ordered[middle] <= values[unsettled]
        low[unsettled[is_after]] = middle[is_after] + 1
        high[unsettled[~is_after]] = middle[~is_after]
        unsettled = unsettled[low[unsettled] < high[unsettled]]
        middle = (low[unsettled] + high[unsettled]) // 2
    return low
