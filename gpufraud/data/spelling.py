"""Letter case. A category is read in the case that training's data gave it.

Respelling, and not folding to lower case, keeps the hashes that history already holds and the
meaning of an expression such as `country == 'US'`.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np

from gpufraud.data.columns import Coded
from gpufraud.data.values import Level

MOST_REMEMBERED = 20_000  # of a column in mixed case, the commonest values


@dataclass(frozen=True)
class Spelling:
    case: Literal["lower", "upper", "mixed"]
    # In mixed case: by a value's checksum, which letters are capitals. No value itself is stored.
    capitals: Mapping[int, str] = field(default_factory=dict)

    def __call__(self, level: Level) -> Level:
        if not isinstance(level, str):
            return level
        if self.case != "mixed":
            return level.lower() if self.case == "lower" else level.upper()
        mask = self.capitals.get(_checksum(level))
        if mask is None:
            return level
        bits = int(mask, 16)
        return "".join(c.upper() if bits >> at & 1 else c.lower() for at, c in enumerate(level))

    def of_column(self, column: Coded) -> Coded:
        """Values that differ only in case get one code."""
        if self.case != "mixed" and self(text := _all_text(column.levels)) == text:
            return column
        import pandas as pd  # a request needs none

        merged, levels = pd.factorize(np.array(list(map(self, column.levels.tolist())), object))
        return Coded(np.append(merged, -1).astype(np.int32)[column.codes], levels)


Spellings = Mapping[str, Spelling]  # by column


def learn_spelling(column: Coded, earlier: Spelling | None = None) -> Spelling | None:
    """None if the column has no letters. An `earlier` version's spelling stands wherever it has
    one, since live history is hashed in it."""
    if earlier and earlier.case != "mixed":
        return earlier
    text = _all_text(column.levels)
    is_lower, is_upper = text == text.lower(), text == text.upper()
    if (is_lower or is_upper) and not earlier:
        return None if is_lower and is_upper else Spelling("lower" if is_lower else "upper")
    counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[1:]
    capitals: dict[int, str] = {}
    for level in column.levels[np.argsort(-counts, kind="stable")[:MOST_REMEMBERED]].tolist():
        if isinstance(level, str):
            bits = "".join("01"[letter.isupper()] for letter in reversed(level))
            capitals.setdefault(_checksum(level), f"{int('0' + bits, 2):x}")
    kept = earlier.capitals if earlier else {}
    capitals = {checksum: kept.get(checksum, own) for checksum, own in capitals.items()}
    return Spelling("mixed", capitals | dict(islice(kept.items(), MOST_REMEMBERED)))


def _all_text(levels: np.ndarray) -> str:
    texts = (level for level in levels.tolist() if type(level) is str)
    return " ".join(texts) if levels.dtype == object else ""


def _checksum(text: str) -> int:
    return zlib.crc32(text.casefold().encode(errors="backslashreplace"))
