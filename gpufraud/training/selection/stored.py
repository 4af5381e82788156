"""What cleaning, discovery and selection chose, so that a second run builds only that."""

import math
from dataclasses import dataclass, replace

from gpufraud.features.feature import Feature
from gpufraud.model.findings import FeatureSearch
from gpufraud.training.feature_table import FeatureTable


@dataclass(frozen=True)
class StoredSelection:
    features: tuple[Feature, ...]
    derived: dict[str, str]
    entities: dict[str, tuple[str, ...]]
    dropped: dict[str, str]
    skipped: dict[str, str]
    notes: list[str]
    seconds_per_cell: float
    hurried_by: float | None  # the budget that cut the choice short; a larger one looks again
    found: FeatureSearch | None = None

    @classmethod
    def of(cls, feature_table: FeatureTable, notes: list[str], budget: float) -> "StoredSelection":
        return cls(
            feature_table.featurizer.features,
            dict(feature_table.featurizer.derived),
            feature_table.entities,
            feature_table.dropped,
            feature_table.plan.skipped,
            notes,
            feature_table.seconds_per_cell,
            budget if feature_table.hurried else None,
            feature_table.found,
        )

    def suits(self, budget: float) -> bool:
        return budget <= (self.hurried_by or math.inf)

    def built_on(self, blank: FeatureTable) -> FeatureTable:
        for name, source in self.derived.items():
            blank.plan.add_helper(name, source)
        blank.plan.skipped.update(self.skipped)
        return replace(
            replace(blank, entities=self.entities).plus(self.features),
            dropped=self.dropped,
            seconds_per_cell=self.seconds_per_cell,
            found=self.found,
        )
