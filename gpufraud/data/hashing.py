"""Keyed hashes of canonical values: the same on every device, in batch and in the service.

A hash is a positive int64 and 0 means missing. The arithmetic is modulo 2**63, so that one
function serves Python integers and NumPy or CuPy arrays.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from gpufraud.data.values import Level
from gpufraud.engine import Array, as_integers

NOBODY = 0
_MASK = 2**63 - 1
_LARGEST_WHOLE = 2.0**62


def _scramble(x: Array) -> Array:
    x = ((x ^ (x >> 30)) * 0x3F58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x14D049BB133111EB) & _MASK
    return x ^ (x >> 31)


@lru_cache(maxsize=64)
def _keyed(secret: bytes) -> "hashlib.blake2b":
    """Copying it is quicker than starting anew. A `Hasher` that held it could not be pickled."""
    return hashlib.blake2b(key=secret, digest_size=8)


class Hasher:
    def __init__(self, key: str) -> None:
        self.key = key
        self._secret = hashlib.blake2b(key.encode(), digest_size=32).digest()
        self._masks = [int.from_bytes(self._secret[i : i + 8]) & _MASK for i in (0, 8)]

    def integers(self, values: Array) -> Array:
        # One permutation could be run backwards to the card number; the sum of two cannot.
        first = _scramble((values ^ self._masks[0]) & _MASK)
        second = _scramble((values ^ self._masks[1]) & _MASK)
        return ((first + _scramble(second)) & _MASK) | 1

    def numbers(self, values: Array, xp: Any) -> Array:
        """Hash floats without NaN. A whole number gets the hash of the same integer."""
        values = xp.minimum(xp.maximum(values, -_LARGEST_WHOLE), _LARGEST_WHOLE)
        whole = xp.floor(values)
        millionths = as_integers(xp.rint((values - whole) * 1e6))
        return self.integers(as_integers(whole) ^ _scramble(millionths))

    def level(self, level: Level) -> int:
        if level is None:
            return NOBODY
        if isinstance(level, int) and -_MASK <= level <= _MASK:
            return self.integers(level)
        return (int.from_bytes(self._digests([str(level)])) & _MASK) | 1

    def levels(self, levels: np.ndarray) -> np.ndarray:
        if levels.dtype == np.int64:
            return self.integers(levels)
        values, hashes = levels.tolist(), np.empty(len(levels), np.int64)
        is_text = np.array([type(value) is str for value in values], bool)
        digests = self._digests(compress(values, is_text.tolist()))
        hashes[is_text] = (np.frombuffer(digests, ">i8") & _MASK) | 1
        hashes[~is_text] = [*map(self.level, levels[~is_text])]
        return hashes

    def _digests(self, texts: Iterable[str]) -> bytearray:
        begin, digests = _keyed(self._secret).copy, bytearray()
        for text in texts:
            state = begin()
            state.update(text.encode("utf-8", "backslashreplace"))
            digests += state.digest()
        return digests


def combine(parts: Sequence[Array]) -> Array:
    """The key of several columns. It is missing only where the first one is."""
    key = parts[0]
    if len(parts) == 1:
        return key
    for part in parts[1:]:
        # Parts are random already. Their lowest bit is fixed, so the shift loses nothing.
        key = (key * 0x1E3779B97F4A7C15 + (part >> 1)) & _MASK
    return (key | 1) * (parts[0] != NOBODY)
