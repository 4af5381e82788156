"""A table with the features built so far, for the rows that training needs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpufraud.data.table import Table
from gpufraud.durations import DAY
from gpufraud.engine import Array, to_host
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer, with_reports
from gpufraud.features.history.log import EventLog
from gpufraud.features.inputs import TableInputs
from gpufraud.features.plan import Plan, unique
from gpufraud.model.findings import FeatureSearch
from gpufraud.training.boosting import Examples
from gpufraud.training.periods import Labelled, Periods


@dataclass(frozen=True)
class FeatureTable:
    table: Table
    periods: Periods
    plan: Plan
    featurizer: Featurizer
    log: EventLog
    rows: np.ndarray  # the sample, the holdout and the last few
    features: list[Array]  # each over `rows`
    entities: dict[str, tuple[str, ...]]
    dropped: dict[str, str] = field(default_factory=dict)
    bursts: np.ndarray | None = None
    seconds_per_cell: float = 0.0
    hurried: bool = False  # whether the budget cut discovery or selection short
    found: FeatureSearch | None = None

    def inputs(self, rows: Array) -> TableInputs:
        """The columns of these rows, with any helper that the plan gains later."""
        return TableInputs(self.table, self.plan.expressions, self.featurizer.hasher, rows)

    def examples(self, rows: np.ndarray) -> Examples:
        periods, engine = self.periods, self.table.engine
        places = np.searchsorted(self.rows, rows)
        assert np.array_equal(self.rows[places], rows), "these rows' features are not held"
        on_device = engine.xp.asarray(places)
        matrix = engine.xp.empty((len(self.features), len(rows)), dtype="float32")
        for place, values in enumerate(self.features):
            matrix[place] = values[on_device]
        bursts = None if self.bursts is None else self.bursts[places]
        label, time = periods.label[rows], periods.time[rows]
        return Examples(matrix, label, periods.weight(rows), time, engine, bursts, self.categories)

    @property
    def categories(self) -> np.ndarray:
        def is_short(feature: Feature) -> bool:
            return feature.is_category and len(self.featurizer.lookups[feature.by].keys) <= 256

        return np.array([*map(is_short, self.featurizer.features)], bool)

    def union(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of two lists of rows. `np.union1d` takes seconds on millions."""
        is_listed = np.zeros(len(self.table), bool)
        is_listed[first] = is_listed[second] = True
        return np.flatnonzero(is_listed)

    def covering(self, rows: np.ndarray) -> "FeatureTable":
        """With the features of these rows too."""
        rows = self.union(self.rows, rows)
        if len(rows) == len(self.rows):
            return self
        asked = self.table.engine.xp.asarray(rows)
        matrix = self.table.feature_matrix(self.featurizer, asked, self.log)
        larger = replace(self, rows=rows, features=list(matrix))
        return larger if self.bursts is None else larger.with_bursts()

    def to_train_on(self, known: Labelled) -> Examples:
        return replace(self.examples(known.rows), label=known.label)

    def development(self) -> Examples:
        return self.examples(self.periods.development)

    def without(self, reasons: Mapping[str, str]) -> "FeatureTable":
        features = self.featurizer.features
        kept = [place for place, feature in enumerate(features) if feature.name not in reasons]
        return replace(
            self,
            featurizer=self.featurizer.with_features([features[place] for place in kept]),
            features=[self.features[place] for place in kept],
            dropped={**self.dropped, **reasons},
        )

    def plus(self, features: Sequence[Feature], learnt_from: int = 0) -> "FeatureTable":
        """With these features built too. Tables are learnt from that many first rows, by default
        from all before the holdout."""
        table, old = self.table, self.featurizer
        taken = {*old.names, *self.dropped}
        new = [feature for feature in unique(features) if feature.name not in taken]
        derived = self._derived_for([*old.features, *new])
        both = replace(old, features=(*old.features, *new), derived=derived)
        both = both.fitted(table, learnt_from or self.periods.holdout_start)
        added, rows = both.with_features(new), table.engine.xp.asarray(self.rows)
        log = with_reports(both.log(table), table)
        matrix = table.feature_matrix(added, rows, log)
        return replace(self, featurizer=both, log=log, features=[*self.features, *matrix])

    def _derived_for(self, features: Sequence[Feature]) -> dict[str, str]:
        keys = [*self.entities.values(), *(feature.columns for feature in features)]
        return self.plan.derived_for(name for key in keys for name in key)

    def without_spare_helpers(self) -> "FeatureTable":
        derived = self._derived_for(self.featurizer.features)
        return replace(self, featurizer=replace(self.featurizer, derived=derived))

    @property
    def card(self) -> str:
        """The column that the most entities begin with."""
        return Counter(key[0] for key in self.entities.values()).most_common(1)[0][0]

    def with_bursts(self) -> "FeatureTable":
        """Number each week of each card."""
        if not self.entities:
            return self
        inputs = self.featurizer.inputs(self.table, self.table.engine.xp.asarray(self.rows))
        who = to_host(inputs.hashes(self.card))
        week = self.periods.time[self.rows] // (7 * DAY)
        return replace(self, bursts=np.where(who != 0, who ^ (week << 1), -self.rows - 2**62))
