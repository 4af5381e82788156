"""Makes the refit fit the calibration and thresholds that it inherits from the holdout's model.

The refit has learnt from more frauds, so it may score all legitimate rows higher or lower, and flag
a third or thrice the share that was asked for. Its own training rows cannot show that. So each of
its members leaves out half of the holdout's legitimate rows, and is compared on that half with the
holdout's member.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gpufraud.model.trees import Trees
from gpufraud.training.periods import Periods
from gpufraud.training.sampling import Sample

FEWEST_ROWS, MOST_ROWS = 500, 30_000
LEVELS = 1 - np.geomspace(0.004, 0.025, 7)  # the quantiles around the usual threshold
# The refit knows the holdout's own frauds, so it scores the rows around them about this much lower
# than it will score later ones.
OWN_PERIOD = 0.25


class Alignment:
    def __init__(self, periods: Periods, seed: int) -> None:
        rows = periods.holdout[periods.label[periods.holdout] == 0]
        rows = np.random.default_rng(seed).permutation(rows)[:MOST_ROWS]
        self._halves = [np.sort(rows[n::2]) for n in (0, 1)] if len(rows) >= FEWEST_ROWS else []

    def sparing(self, sample: Sample) -> Sample:
        """Without the member's half. The other half stands in for it."""
        if not self._halves:
            return sample
        own, other = (self._halves[(sample.member + n) % 2] for n in (0, 1))
        kept, weight = ~np.isin(sample.rows, own), sample.weight
        weight = np.where(np.isin(sample.rows, other), 2 * weight, weight)
        return Sample(sample.rows[kept], sample.label[kept], weight[kept], sample.member)

    def shift(
        self,
        holdouts: Sequence[Trees],
        refits: Sequence[Trees],
        margins: Callable[[Trees, np.ndarray], np.ndarray],
    ) -> float:
        """What to add to the refit's margin, given both models' members."""

        def level(members: Sequence[Trees]) -> float:
            by_half = [
                np.mean([margins(member, rows) for member in members[half::2]], axis=0)
                for half, rows in enumerate(self._halves[: len(members)])
            ]
            return float(np.quantile(np.concatenate(by_half), LEVELS).mean())

        gap = level(holdouts) - level(refits) if self._halves else 0.0
        return gap - float(np.clip(gap, 0, OWN_PERIOD))
