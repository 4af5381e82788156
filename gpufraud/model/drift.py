"""Training's distributions, as deciles, and how far served values have moved from them."""

import numpy as np

from gpufraud.engine import Array, to_host

_DECILES = np.linspace(0.1, 0.9, 9)
_MOST_ROWS = 20_000
MISSING_BIN = len(_DECILES) + 1


def distributions(matrix: Array) -> dict[str, np.ndarray]:
    """The bins' `edges` and their `shares`, for a matrix with one feature a row."""
    sample = to_host(matrix[:, :: 1 + matrix.shape[1] // _MOST_ROWS])
    present = (~np.isnan(sample)).sum(axis=1, keepdims=True)
    edges = np.take_along_axis(np.sort(sample), (_DECILES * present).astype(np.intp), axis=1)
    return {"edges": edges, "shares": shares(bins(sample, edges))}


def bins(matrix: np.ndarray, edges: np.ndarray) -> np.ndarray:
    above = (matrix[:, :, None] > edges[:, None, :]).sum(axis=2, dtype=np.uint8)
    return np.where(np.isnan(matrix), np.uint8(MISSING_BIN), above)


def shares(binned: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(row, minlength=MISSING_BIN + 1) / len(row) for row in binned])


def stability_index(expected: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The population stability index of each row of shares. Above 0.25 is a large shift."""
    expected, seen = np.maximum(expected, 1e-3), np.maximum(seen, 1e-3)
    return ((seen - expected) * np.log(seen / expected)).sum(axis=1)
