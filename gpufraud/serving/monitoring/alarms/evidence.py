"""Whether one share is clearly above another, allowing for runs."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpufraud.data.infer.clear_columns import FEW_VALUES
from gpufraud.data.times import Clock
from gpufraud.evaluation.intervals import dispersion
from gpufraud.model.bundle import Bundle
from gpufraud.serving.monitoring.alarms.answered import Answered

LONGEST_RUN = 20  # one device's hundreds of frauds are more than one piece of bad luck

# For each payment, whether it is a hit, and how much of a chance of one it had.
Measure = Callable[[Answered], tuple[np.ndarray, np.ndarray]]


class Share(NamedTuple):
    """Numbers, or arrays of them."""

    hits: Any
    trials: Any

    @classmethod
    def of(cls, answered: Answered, measure: Measure) -> "Share":
        hits, trials = measure(answered)
        return cls(int(hits.sum()), float(trials.sum()))

    @property
    def value(self) -> Any:
        return self.hits / np.maximum(self.trials, 1e-9)


def missed_per_payment(answered: Answered) -> tuple[np.ndarray, np.ndarray]:
    return answered.missed, answered.reported


def missed_per_fraud(answered: Answered) -> tuple[np.ndarray, np.ndarray]:
    return answered.missed, answered.fraud


def standard_errors(ours: Share, theirs: Share, run_length: float, binary: bool = False) -> Any:
    """How far our share is above theirs: the signed root of the likelihood ratio, which unlike a
    difference over its spread holds for small counts. `binary` is for shares that may near 1."""
    deviance = _deviance(ours, theirs)
    if binary:
        deviance += _deviance(*(Share(own.trials - own.hits, own.trials) for own in (ours, theirs)))
    return np.sign(ours.value - theirs.value) * np.sqrt(np.maximum(deviance, 0) / run_length)


def _deviance(ours: Share, theirs: Share) -> Any:
    pooled = Share(ours.hits + theirs.hits, ours.trials + theirs.trials).value + 1e-12
    return 2 * sum(own.hits * np.log(own.value / pooled + 1e-12) for own in (ours, theirs))


class Baseline:
    """What a version did on its holdout, which live answers are set against."""

    def __init__(
        self, answered: Answered, clock: Clock, delay: int, clear_columns: Collection[str]
    ) -> None:
        self.answered, self.clock, self.delay = answered, clock, delay
        self._usual_missed = self.share(missed_per_payment).value
        self._run_lengths: dict[Measure, float] = {}
        # Frauds on one card or device are one run. Those on one BIN or merchant are an attack.
        self._run_keys = [
            name
            for name, hashes in self.answered.outcomes.keys.items()
            if name not in clear_columns and len(np.unique(hashes)) > FEW_VALUES
        ]

    @classmethod
    def of(cls, bundle: Bundle) -> "Baseline":
        clock, delay = bundle.schema.clock, bundle.featurizer.delay
        return cls(Answered.held_out(bundle), clock, delay, bundle.card.clear_columns)

    def share(self, measure: Measure) -> Share:
        return Share.of(self.answered, measure)

    def expected(self, live: Answered) -> float:
        """The missed frauds that would have been reported by now, at the holdout's rate."""
        return float(self._usual_missed * live.reported.sum())

    def run_length(self, live: Answered, measure: Measure) -> float:
        """The longer of the holdout's runs and of the live answers'."""
        if measure not in self._run_lengths:
            self._run_lengths[measure] = dispersion(self.answered.outcomes, *measure(self.answered))
        keys = {name: live.outcomes.keys[name] for name in self._run_keys}
        own = dispersion(replace(live.outcomes, keys=keys), *measure(live))
        return max(self._run_lengths[measure], min(own, LONGEST_RUN))

    def excess(self, live: Answered, measure: Measure, binary: bool = False) -> float:
        """By how many standard errors the live share is above the holdout's."""
        shares = Share.of(live, measure), self.share(measure)
        return float(standard_errors(*shares, self.run_length(live, measure), binary))
