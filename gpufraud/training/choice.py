"""What cleaning, discovery and selection chose, so that a second run builds only that."""

import math
from dataclasses import dataclass, replace

from gpufraud.features.feature import Feature
from gpufraud.training.prepared import Prepared


@dataclass(frozen=True)
class Choice:
    features: tuple[Feature, ...]
    derived: dict[str, str]
    entities: dict[str, tuple[str, ...]]
    dropped: dict[str, str]
    skipped: dict[str, str]
    notes: list[str]
    seconds_per_cell: float
    hurried_by: float | None  # the budget that cut the choice short; a larger one looks again

    @classmethod
    def of(cls, prepared: Prepared, notes: list[str], budget: float) -> "Choice":
        return cls(
            prepared.featurizer.features,
            prepared.plan.derived,
            prepared.entities,
            prepared.dropped,
            prepared.plan.skipped,
            notes,
            prepared.seconds_per_cell,
            budget if prepared.hurried else None,
        )

    def suits(self, budget: float) -> bool:
        return budget <= (self.hurried_by or math.inf)

    def built_on(self, blank: Prepared) -> Prepared:
        for name, source in self.derived.items():
            blank.plan.add_helper(name, source)
        blank.plan.skipped.update(self.skipped)
        return replace(
            blank.plus(self.features),
            entities=self.entities,
            dropped=self.dropped,
            seconds_per_cell=self.seconds_per_cell,
        )
