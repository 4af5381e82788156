"""Lists of values, such as stolen cards. A list holds keyed hashes, and never the values."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpufraud.data.columns import read_categories, shown
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Reading
from gpufraud.data.values import Level, canonical, na_as_code
from gpufraud.engine import Array
from gpufraud.errors import InputError

MOST_VALUES = 1_000_000
FOREVER, REMOVED = np.inf, 0.0


@dataclass(frozen=True)
class ValueList:
    hashes: np.ndarray  # sorted
    until: np.ndarray  # when each expires, in seconds since 1970

    @classmethod
    def empty(cls) -> "ValueList":
        return cls(np.zeros(0, np.int64), np.zeros(0))

    def holds(self, hashes: Array, now: float) -> Array:
        """For one hash, or for an array of them."""
        if not len(self.hashes):
            return hashes < 0
        place = self.hashes.searchsorted(hashes, "right") - 1
        return (self.hashes[place] == hashes) & (self.until[place] > now)

    def updated(self, newer: "ValueList") -> "ValueList":
        """Where both have a value, the newer one's expiry counts."""
        if not len(newer.hashes):
            return self
        hashes = np.concatenate([self.hashes, newer.hashes])
        order = np.argsort(hashes, kind="stable")
        order = order[np.diff(hashes[order], append=NOBODY) != 0]
        return ValueList(hashes[order], np.concatenate([self.until, newer.until])[order])

    def in_force(self, now: float) -> "ValueList":
        return ValueList(self.hashes[self.until > now], self.until[self.until > now])


def folded(level: Level) -> Level:
    """Rules and lists ignore letter case, since versions may spell a column differently."""
    return level.lower() if type(level) is str else level


def hashed(values: Iterable[Any], hasher: Hasher) -> np.ndarray:
    """The distinct values' hashes, sorted."""

    def level(value: Any) -> Level:
        try:
            value = value.item() if isinstance(value, np.generic) else value
            own = canonical(value)
        except ValueError as error:
            raise InputError(f"the value {shown(value)} {error}") from None
        return folded(na_as_code(value) if own is None else own)

    hashes = np.fromiter(map(hasher.level, map(level, values)), np.int64)
    hashes = np.sort(hashes[hashes != NOBODY])
    return hashes[np.diff(hashes, prepend=NOBODY) != 0]


def read_values(file: Path, column: str | None) -> list[Any]:
    """A table's column or, without one, the lines of a text file."""
    if column or file.suffix == ".parquet":
        raw = read_source(file, Reading(only=[column] if column else None, as_text=lambda _: True))
        if not column and len(raw.names) != 1:
            raise InputError(f"{file} has several columns; choose one with --column")
        return list(read_categories(raw, column or raw.names[0], na_is_code=True).levels.tolist())
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{file} cannot be read as UTF-8 text: {error}") from None
    if file.suffix in (".csv", ".tsv") and lines and set(lines[0]) & set(",;\t"):
        raise InputError(f"{file} has several columns; choose one with --column")
    return [line.strip('"') for line in lines]
