"""Payments with a version's decision on each, and what is known of them so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpufraud.data.columns import Coded
from gpufraud.evaluation.labels import FINAL, mature_labels
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.features.history.log import EventLog
from gpufraud.model.bundle import Bundle
from gpufraud.model.policy import APPROVE, DecisionInput
from gpufraud.serving.monitoring.alarms.report_delays import share_reported


@dataclass(frozen=True)
class Answered:
    outcomes: Outcomes  # a payment without a report is legitimate, and a declined one NaN
    decision: np.ndarray
    reported: np.ndarray  # the chance that a fraud would have been reported by now; 0 if declined
    clear: Mapping[str, Coded] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        bundle: Bundle,
        log: EventLog,
        now: int,
        rows: np.ndarray,
        decision: np.ndarray,
        amount: np.ndarray,
        clear: Mapping[str, Coded],
    ) -> "Answered":
        """Of these rows of a log. Every verdict in it counts, whatever its date."""
        label = mature_labels(log, bundle.featurizer.delay, bundle.schema.clock, FINAL).label[rows]
        reported = share_reported(log, int(bundle.log.time[-1]), now, log.time[rows])
        outcomes = Outcomes.of(log, rows, label, amount)
        return cls(outcomes, decision, reported * ~np.isnan(label), clear)

    @classmethod
    def held_out(cls, bundle: Bundle) -> "Answered":
        rows, label, score, amount = map(bundle.holdout.__getitem__, _HOLDOUT)
        decision = bundle.policy.decision(DecisionInput(score, amount))
        return cls(Outcomes.of(bundle.log, rows, label, amount), decision, np.ones(len(rows)))

    def __len__(self) -> int:
        return len(self.decision)

    @property
    def start(self) -> int:
        return int(self.outcomes.time.min())

    @property
    def flagged(self) -> np.ndarray:
        return self.decision != APPROVE

    @property
    def fraud(self) -> np.ndarray:
        return self.outcomes.label == 1

    @property
    def missed(self) -> np.ndarray:
        return self.fraud & ~self.flagged

    def take(self, rows: Any) -> "Answered":
        clear = {name: Coded(own.codes[rows], own.levels) for name, own in self.clear.items()}
        return Answered(self.outcomes.take(rows), self.decision[rows], self.reported[rows], clear)

    def last(self, span: int, now: int) -> "Answered":
        return self.take(np.flatnonzero(self.outcomes.time > now - span))


_HOLDOUT = "row", "label", "score", "amount"
