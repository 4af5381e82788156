"""A source's columns before they are typed, and what is known of them before it is opened."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import pyarrow as pa

from gpufraud.data.io.limits import MOST_COLUMNS
from gpufraud.data.values import tidy
from gpufraud.errors import InputError


@dataclass(frozen=True)
class Raw:
    """Columns as their source holds them, with the source's name for messages."""

    origin: str
    table: pa.Table
    place_of: Callable[[int], str] | None = None
    semicolons: bool = False  # between its fields: a sign that 1.234 may be a thousand
    remarks: tuple[str, ...] = ()  # choices made in reading it, for the user
    encoding: str | None = None  # of a text file that is not in Unicode

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    @cached_property
    def _spellings(self) -> dict[str, str]:
        names = self.names
        return {loose(name): name for name in reversed(names)} | {name: name for name in names}

    def find(self, name: str) -> str | None:
        """This source's spelling of a column: `id-08` is `id_08`."""
        return self._spellings.get(name) or self._spellings.get(loose(name))

    def column(self, name: str) -> pa.ChunkedArray:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.origin} has no column {name!r}")
        return self.table[found]

    def place(self, row: int) -> str:
        return self.place_of(row) if self.place_of else f"{self.origin}, row {row + 1}"


@lru_cache(maxsize=1 << 15)
def loose(name: str) -> str:
    return re.sub(r"[-_\s]+", "_", tidy(name).lower())


def among(names: Iterable[str]) -> Callable[[str], bool]:
    spellings = set(map(loose, names))
    return lambda name: loose(name) in spellings


def numbered(header: Sequence[str]) -> list[str]:
    """A second `Account` is `Account.1`, as in pandas."""
    seen: Counter[str] = Counter()
    names = []
    for name in header:
        names.append(f"{name}.{seen[name]}" if name and seen[name] else name)
        seen[name] += 1
    return names


@dataclass(frozen=True)
class Reading:
    encoding: str = "utf-8"
    only: Collection[str] | None = None
    as_text: Callable[[str], bool] = lambda name: False
    as_precise: Callable[[str], bool] = lambda name: True  # else float32 is enough
    decimal: str | None = None
    keeps_na: bool = False  # as text, even if no column looks like country codes

    def wanted(self, names: Sequence[str], origin: str) -> list[str]:
        if len(names) > MOST_COLUMNS:
            raise InputError(
                f"{origin} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}; "
                "export fewer"
            )
        only = None if self.only is None else set(map(loose, self.only))
        # Unnamed columns are the row numbers that pandas and R write.
        named = [n for n in names if n.strip() and not re.match(r"Unnamed: \d|__index_level", n)]
        wanted = [name for name in named if only is None or loose(name) in only]
        for name, count in Counter(map(str.strip, wanted)).items():
            if count > 1:
                raise InputError(
                    f"{origin} has two columns named {name[:60]!r}; rename or remove one, or add "
                    "the header if it is missing"
                )
        return wanted
