"""The rows that a profile looks at, on the host. Categories stay codes."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpufraud.analysis.leaderboard.preprocessing import favouring_frauds
from gpufraud.data.infer.names import words
from gpufraud.data.load import TrainingData
from gpufraud.data.table import DECLINED, TIME
from gpufraud.durations import DAY
from gpufraud.engine import map_threads, to_host
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.plan import Plan
from gpufraud.model.money import amounts
from gpufraud.training.periods import HOLDOUT_SHARE

MOST_ROWS = 30_000
MOST_NAMED_LEVELS = 60
_PERSONAL = re.compile(
    r"\b(name|first|last|surname|street|addr(ess)?\d*|zip|post(al|code)|phone|e ?mail|ip|iban|pan"
    r"|account|holder|customer|user|dob|birth|num(ber)?)\b"
)


@dataclass(frozen=True)
class ColumnFigures:
    """Of the whole file, since a sample misses rare gaps and moves a median."""

    missing: float  # the share of the rows
    gaps: bytes  # the same for columns that are missing together
    is_constant: bool
    correlation: float  # with the label, on the studied rows; NaN for a category


@dataclass(frozen=True)
class Sample:
    data: TrainingData
    label: np.ndarray | None  # of every row, NaN if unknown or declined; None without both classes
    holdout_start: int

    @classmethod
    def of(cls, data: TrainingData, label: np.ndarray, holdout_start: int | None) -> "Sample":
        start = holdout_start or max(1, int(len(label) * (1 - HOLDOUT_SHARE)))
        both = (label[:start] == 0).any() and (label[:start] == 1).any()
        return cls(data, label if both else None, start)

    @cached_property
    def time(self) -> np.ndarray:
        return to_host(self.data.table.array(TIME))

    @cached_property
    def declined(self) -> int:
        table = self.data.table
        return int(to_host(table.array(DECLINED)).sum()) if table.has(DECLINED) else 0

    @cached_property
    def unlabelled(self) -> int:
        return 0 if self.label is None else int(np.isnan(self.label).sum()) - self.declined

    @cached_property
    def amount(self) -> np.ndarray | None:
        table, config = self.data.table, self.data.config
        featurizer = Featurizer((), Plan(config, table).derived, "", config.delay)
        return amounts(table, featurizer) if table.schema.amount else None

    @cached_property
    def even(self) -> pd.DataFrame:
        """Random rows in time order, indexed by their place in the table."""
        size = len(self.time)
        return self._frame(np.sort(np.random.default_rng(0).permutation(size)[:MOST_ROWS]))

    @cached_property
    def studied(self) -> np.ndarray:
        """The rows whose labels may be set against columns: the holdout's must guide no choice."""
        known = np.ones(len(self.time), bool) if self.label is None else ~np.isnan(self.label)
        return np.flatnonzero(known[: None if self.label is None else self.holdout_start])

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """Studied rows, with frauds favoured."""
        if self.label is None:
            return self.even
        return self._frame(self.studied[favouring_frauds(self.label[self.studied], MOST_ROWS)])

    @cached_property
    def period(self) -> slice:
        """The rows without those whose time is far from all others, such as one in 1970."""
        first, last = self.time[[len(self.time) // 100, -1 - len(self.time) // 100]]
        reach = max(last - first, 30 * DAY)
        return slice(*np.searchsorted(self.time, [first - reach, last + reach + 1]).tolist())

    @cached_property
    def columns(self) -> dict[str, ColumnFigures]:
        names = self.data.table.schema.columns
        return dict(zip(names, map_threads(self._figures, names), strict=True))

    @cached_property
    def numeric(self) -> list[str]:
        """The columns of numbers that vary."""
        varies = self.even.max() > self.even.min()
        return [n for n in self.even if varies[n] and n not in self.data.table.levels]

    @cached_property
    def label_correlations(self) -> "pd.Series[float]":
        """Strongest first."""
        found = pd.Series({name: c.correlation for name, c in self.columns.items()}, dtype=float)
        return found.dropna().sort_values(key=abs, ascending=False)

    def telling(self, most: int) -> list[str]:
        """Numeric columns: those closest to the label or, without one, the most complete."""
        if self.label is not None:
            return list(self.label_correlations.index[:most])
        return list(self.even[self.numeric].count().nlargest(most).index)

    def may_name_values(self, name: str) -> bool:
        """A page shows a category's values only where they cannot be someone's."""
        levels, keys = self.data.table.levels[name], self.data.config.entities.values()
        return (
            1 < len(levels) <= MOST_NAMED_LEVELS
            and [name] not in keys
            and not _PERSONAL.search(words(name))
            and not any(re.search(r"@|\d[\d -]{7,}|^\d+ \w+ \w", str(level)) for level in levels)
        )

    def _values(self, name: str, rows: Any = slice(None)) -> np.ndarray:
        table = self.data.table
        is_converted = name == table.schema.given_amount != table.schema.amount
        if is_converted and self.amount is not None:  # yen and dollars cannot share an axis
            return self.amount[rows]
        values = to_host(table.array(name)[rows])
        return np.where(values < 0, np.nan, values) if name in table.levels else values

    def _figures(self, name: str) -> ColumnFigures:
        values, correlation = self._values(name), np.nan
        gaps, studied = np.isnan(values), values[self.studied].astype(np.float64)
        is_constant = gaps.all() or (not gaps.any() and values.min() == values.max())
        present = studied[~np.isnan(studied)]
        is_number = name not in self.data.table.levels
        if self.label is not None and is_number and len(present) and np.ptp(present):
            if len(present) < len(studied):
                studied[np.isnan(studied)] = np.median(present)
            correlation = np.corrcoef(studied, self.label[self.studied])[0, 1]
        digest = hashlib.blake2b(np.packbits(gaps).tobytes()).digest()
        return ColumnFigures(gaps.mean(), digest, bool(is_constant), correlation)

    def _frame(self, rows: np.ndarray) -> pd.DataFrame:
        table = self.data.table
        places = table.engine.xp.asarray(rows)
        columns = {n: self._values(n, places).astype(np.float32) for n in table.schema.columns}
        return pd.DataFrame(columns, index=rows)
