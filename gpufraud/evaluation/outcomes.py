"""The labelled rows that scores are measured on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpufraud.data.rows.identity import key_columns
from gpufraud.engine import to_host
from gpufraud.features.history.log import EventLog


@dataclass(frozen=True)
class Outcomes:
    """What became of some payments, and what ties them together. Arrays are on the host."""

    label: np.ndarray  # NaN where the outcome is not known
    time: np.ndarray
    amount: np.ndarray  # in the user's currency; NaN where it is unknown
    # Hashes of whatever a run of frauds may share, such as the card or the terminal; 0 for nobody.
    keys: Mapping[str, np.ndarray] = field(default_factory=dict)
    weight: np.ndarray | None = None  # how many rows each stands for, in a sample
    currency: str | None = None

    @classmethod
    def of(
        cls,
        log: EventLog,
        rows: Any,
        label: np.ndarray,
        amount: np.ndarray | None = None,
        currency: str | None = None,
    ) -> "Outcomes":
        """Of these rows of a log, which `label` and `amount` follow."""
        keys = {name: to_host(log.hashes[name])[rows] for name in key_columns(log.hashes)}
        amount = np.full(len(label), np.nan) if amount is None else amount
        return cls(label, to_host(log.time)[rows], amount, keys, currency=currency)

    def __len__(self) -> int:
        return len(self.label)

    @property
    def frauds(self) -> int:
        return int((self.label == 1).sum())

    @property
    def has_both_classes(self) -> bool:
        return bool((self.label == 0).any() and (self.label == 1).any())

    @property
    def has_money(self) -> bool:
        return not np.isnan(self.amount).all()

    def take(self, rows: Any) -> "Outcomes":
        keys = {name: hashes[rows] for name, hashes in self.keys.items()}
        weight = None if self.weight is None else self.weight[rows]
        label, time, amount = self.label[rows], self.time[rows], self.amount[rows]
        return Outcomes(label, time, amount, keys, weight, self.currency)
