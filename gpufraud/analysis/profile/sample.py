"""The rows that a profile looks at, on the host. Categories stay codes."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gpufraud.analysis.leaderboard.preprocessing import Scaler, favouring_frauds
from gpufraud.data.infer.roles import words
from gpufraud.data.load import TrainingData
from gpufraud.data.table import TIME
from gpufraud.engine import to_host
from gpufraud.model.batch import amounts
from gpufraud.training.periods import HOLDOUT_SHARE

MOST_ROWS = 30_000
MOST_NAMED_LEVELS = 60
_PERSONAL = re.compile(
    r"\b(name|first|last|surname|street|addr(ess)?\d*|zip|post(al|code)|phone|e ?mail|ip|iban|pan"
    r"|account|holder|customer|user|dob|birth|num(ber)?)\b"
)


@dataclass(frozen=True)
class Sample:
    data: TrainingData
    label: np.ndarray | None  # of every row, NaN where unknown; None without both classes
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
    def amount(self) -> np.ndarray | None:
        return amounts(self.data.table) if self.data.table.schema.amount else None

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
    def numeric(self) -> list[str]:
        """The columns of numbers that vary."""
        varies = self.even.max() > self.even.min()
        return [n for n in self.even if varies[n] and n not in self.data.table.levels]

    @cached_property
    def label_correlations(self) -> "pd.Series[float]":
        """Strongest first, with the sample weighted back to the studied rows' class balance."""
        if self.label is None or not self.numeric:
            return pd.Series(dtype=float)
        label, rate = self.label[self.by_class.index], self.label[self.studied].mean()
        weight = np.where(label == 1, rate / label.sum(), (1 - rate) / (1 - label).sum())
        values = self.by_class[self.numeric].to_numpy()
        values = Scaler.of(values).apply(values, "filled").astype(np.float64)
        values -= weight @ values
        spread = np.sqrt(weight @ values**2 * rate * (1 - rate))
        found = (weight * (label - rate)) @ values / np.maximum(spread, 1e-9)
        return pd.Series(found, self.numeric).sort_values(key=abs, ascending=False)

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

    def _frame(self, rows: np.ndarray) -> pd.DataFrame:
        table = self.data.table
        places, columns = table.engine.xp.asarray(rows), {}
        for name in table.schema.columns:
            values = to_host(table.array(name)[places]).astype(np.float32)
            columns[name] = np.where(values < 0, np.nan, values) if name in table.levels else values
        return pd.DataFrame(columns, index=rows)
