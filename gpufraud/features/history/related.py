"""The part of a history that some rows' features can depend on: the rows that share a key."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.features.feature import Feature
from gpufraud.features.history.batch import entity_key
from gpufraud.features.history.keyed_lists import distinct

_COMPARED_ONE_BY_ONE = 4
_LARGEST_SIEVE = 2**22


def related_rows(
    known: Mapping[str, np.ndarray], asking: Mapping[str, np.ndarray], features: Sequence[Feature]
) -> np.ndarray:
    """Places in the `known` hashes, in order. It reads each key's first column once, and sorts
    none of it."""
    found, by_first = np.zeros(max(map(len, known.values()), default=0), bool), {}
    for asked, filed in dict.fromkeys(feature.keying for feature in features):
        if (firsts := (asked[0], filed[0])) not in by_first:
            by_first[firsts] = among(known[filed[0]], asking[asked[0]])
        rows = by_first[firsts]
        if len(filed) > 1:
            keys = entity_key({name: known[name][rows] for name in filed}, filed, None)
            rows = rows[among(keys, entity_key(asking, asked, None))]
        found[rows] = True
    return np.flatnonzero(found)


def among(hashes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The places of the hashes that are wanted."""
    wanted = distinct(np.sort(wanted[wanted != NOBODY]))
    if len(wanted) <= _COMPARED_ONE_BY_ONE:
        return np.concatenate([wanted[:0], *(np.flatnonzero(hashes == own) for own in wanted)])
    mask = min(2 ** (256 * len(wanted)).bit_length(), _LARGEST_SIEVE) - 1  # small, for the cache
    sieve = np.zeros(mask + 1, bool)
    sieve[wanted & mask] = True
    rows = np.flatnonzero(sieve.take(hashes & mask))
    sieved = hashes[rows]
    return rows[wanted[np.searchsorted(wanted, sieved, "right") - 1] == sieved]
