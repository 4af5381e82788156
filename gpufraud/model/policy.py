"""From the trees' margin to a probability and a decision."""

from dataclasses import dataclass

import numpy as np

from gpufraud.engine import Array

DECISIONS = ("approve", "review", "decline")


@dataclass(frozen=True)
class Policy:
    slope: float  # positive, so that calibration keeps the ranking
    intercept: float
    review_above: float = 1.0
    decline_above: float | None = None
    review_by_expected_loss: bool = False  # then `review_above` applies to score times amount

    def score(self, margin: Array) -> Array:
        return 1 / (1 + np.exp(-(self.slope * margin + self.intercept)))

    def decision(self, score: Array, amount: Array) -> Array:
        """A place in `DECISIONS`."""
        stake = score * amount if self.review_by_expected_loss else score
        declined = self.decline_above is not None and score > self.decline_above
        return np.maximum(stake > self.review_above, 2 * declined)
