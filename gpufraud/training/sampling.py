"""Which legitimate rows each of the averaged models learns from.

Most legitimate rows are obviously so, and teach nothing. A small model says which look like fraud.
Those are drawn more often and weigh less, so a sample teaches as much as all rows would.
"""

from dataclasses import dataclass

import numpy as np

from gpufraud.training.periods import Labelled

FLATTENING = 0.75  # the power of a row's score that its chance follows
LEAST_CHANCE = 1 / 3  # of the mean chance, so that no row weighs too much


@dataclass(frozen=True)
class Sample(Labelled):
    weight: np.ndarray  # how many rows each stands for
    member: int  # which of the averaged models it is for


@dataclass(frozen=True)
class Sampler:
    pool: np.ndarray  # the rows whose features are at hand: every fraud, and a share of the rest
    pool_share: float
    chance: np.ndarray  # of each of them, if it is legitimate
    seed: int

    def draw(self, known: Labelled, number: int) -> Sample:
        """The `number`th model's rows among the `known` ones."""
        known = known.take(np.minimum(known.rows.searchsorted(self.pool), len(known) - 1))
        drawn = np.random.default_rng([self.seed, number]).random(len(self.pool)) < self.chance
        fraud = known.label == 1
        taken = (known.rows == self.pool) & (fraud | drawn)
        weight = 1 / np.where(fraud, 1, self.pool_share * self.chance)[taken]
        return Sample(known.rows[taken], known.label[taken], weight.astype(np.float32), number)


def chances(margin: np.ndarray, is_legitimate: np.ndarray, share: float) -> np.ndarray:
    """For each row, from a small model's margin, such that `share` of the legitimate are drawn."""
    interest = np.exp(-FLATTENING * np.logaddexp(0, -margin))
    some = interest[is_legitimate][:: is_legitimate.sum() // 50_000 + 1]
    scales = np.geomspace(1e-2, 1e4, 100)
    drawn = [np.clip(scale * some, LEAST_CHANCE * share, 1).mean() for scale in scales]
    return np.clip(np.interp(share, drawn, scales) * interest, LEAST_CHANCE * share, 1)
