"""A model's features with everything fitted for them: rows in, a float32 matrix out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.rows.identity import COMPARED, labelled_rows
from gpufraud.data.table import DECLINED, ID, LABEL, LABEL_TIME, TIME, Table
from gpufraud.data.times import NO_TIME
from gpufraud.engine import Array, Engine
from gpufraud.features.expressions import Expression
from gpufraud.features.feature import Feature
from gpufraud.features.fitted import Lookup, fit_lookup
from gpufraud.features.history.batch import History
from gpufraud.features.history.live import Event, LiveHistory
from gpufraud.features.history.log import EventLog, Verdicts
from gpufraud.features.history.statistics import logged_columns
from gpufraud.features.history.terms import choose_scale
from gpufraud.features.inputs import SECONDS, Inputs, RowInputs, TableInputs
from gpufraud.features.isolation import Forest, fit_forest


@dataclass(frozen=True)
class Featurizer:
    features: tuple[Feature, ...]
    derived: Mapping[str, str]
    hash_key: str
    delay: int
    lookups: Mapping[tuple[str, ...], Lookup] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)
    forest: Forest | None = None  # of the one anomaly feature

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def hasher(self) -> Hasher:
        return Hasher(self.hash_key)

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        return {name: Expression(source) for name, source in self.derived.items()}

    @cached_property
    def history_places(self) -> list[int]:
        return [place for place, feature in enumerate(self.features) if feature.uses_history]

    @cached_property
    def history_features(self) -> list[Feature]:
        return [self.features[place] for place in self.history_places]

    @cached_property
    def logged(self) -> tuple[list[str], list[str]]:
        return logged_columns(self.history_features)

    def sources(self, names: Iterable[str]) -> set[str]:
        """The raw columns behind these raw or derived ones."""
        found: set[str] = set()
        for name in (name.removesuffix(COMPARED) for name in names):
            expression = self.expressions.get(name)
            found |= self.sources(expression.inputs) if expression else {name}
        return found - {SECONDS}

    @property
    def raw_columns(self) -> set[str]:
        return self.sources(name for feature in self.features for name in feature.columns)

    def with_features(self, features: Sequence[Feature]) -> "Featurizer":
        """Other features, keeping what is fitted for them."""
        names = {feature.name for feature in features if feature.kind == "fitted"}
        lookups = {
            by: Lookup(lookup.keys, {n: v for n, v in lookup.values.items() if n in names})
            for by, lookup in self.lookups.items()
            if names.intersection(lookup.values)
        }
        return replace(self, features=tuple(features), lookups=lookups)

    def inputs(self, table: Table, rows: Array | None = None) -> TableInputs:
        return TableInputs(table, self.expressions, self.hasher, rows)

    def fitted(self, table: Table, rows: int) -> "Featurizer":
        """Learn the look-up tables and scales that it lacks, from the table's first rows. A scale
        never changes, since features that are built already were rounded by it."""
        inputs = self.inputs(table, slice(rows))
        groups = [
            group
            for by, group in self._fitted_groups.items()
            if by not in self.lookups
            or any(f.name not in self.lookups[by].values for _, f in group)
        ]
        new = table.engine.map(lambda group: fit_lookup(inputs, [f for _, f in group]), groups)
        lookups = {group[0][1].by: lookup for group, lookup in zip(groups, new, strict=True)}
        scales = {
            name: self.scales.get(name) or choose_scale(inputs.numbers(name), inputs.xp)
            for name in self.logged[1]
        }
        scored = [feature.of for feature in self.features if feature.kind == "anomaly"]
        forest = (self.forest or fit_forest(inputs, scored[0])) if scored else None
        return replace(self, lookups={**self.lookups, **lookups}, scales=scales, forest=forest)

    def log(self, table: Table) -> EventLog:
        """The table's rows as history remembers them, with the verdicts in its label column."""
        inputs, xp, size = self.inputs(table), table.engine.xp, len(table)

        def role(name: str, otherwise: Any, dtype: str) -> Array:
            return table.array(name) if table.has(name) else xp.full(size, otherwise, dtype=dtype)

        frauds = xp.flatnonzero(role(LABEL, 0, "int8") == 1)
        reported = role(LABEL_TIME, NO_TIME, "int64")[frauds]
        hashes = table.engine.map(inputs.hashes, self.logged[0], size)
        return EventLog(
            table.array(TIME),
            role(ID, NOBODY, "int64"),
            role(DECLINED, False, "bool"),
            Verdicts(frauds, reported, xp.ones(len(frauds), dtype="bool")),
            dict(zip(self.logged[0], hashes, strict=True)),
            {name: inputs.numbers(name) for name in self.logged[1]},
        )

    def history(self, log: EventLog, engine: Engine) -> History:
        return History(log, self.delay, self.scales, engine)

    def matrix(
        self, inputs: TableInputs, size: int, history: History, logged_rows: Array | None
    ) -> Array:
        """The features of `inputs`, whose rows are `logged_rows` in the history; one a row."""
        out = self.without_history(inputs, size)
        history.compute(self.history_features, logged_rows, [out[p] for p in self.history_places])
        return out

    def without_history(self, inputs: TableInputs, size: int) -> Array:
        """The `matrix`, in which the history features are still to be written."""
        out = inputs.xp.empty((len(self.features), size), dtype="float32")
        inputs.engine.map(lambda job: self._fill(inputs, out, *job), self._jobs, size)
        return out

    def transform(self, table: Table, rows: Array | None = None) -> Array:
        """The features of a table that is its own history."""
        history = self.history(with_reports(self.log(table), table), table.engine)
        size = len(table) if rows is None else len(rows)
        return self.matrix(self.inputs(table, rows), size, history, rows)

    def live_history(self, log: EventLog) -> LiveHistory:
        return LiveHistory.of_log(log, self.history_features, self.delay, self.scales)

    def event(self, inputs: RowInputs, time: int) -> Event:
        hashes = {name: inputs.hashes(name) for name in self.logged[0]}
        return Event(time, hashes, {name: float(inputs.numbers(name)) for name in self.logged[1]})

    def fill_row(self, inputs: RowInputs, out: Array) -> None:
        """Write one row's features, but for those of history, in as few array calls as can be."""
        places, names, others = self._row_jobs
        out[places] = [inputs[name] for name in names]
        for by, group in others:
            if not by:
                self._fill(inputs, out, by, group)
                continue
            lookup = self.lookups[by]
            row = lookup.row(inputs.key(by))
            for place, feature in group:
                out[place] = lookup.values[feature.name][row]

    def fill_rows(self, inputs: TableInputs, out: Array) -> None:
        """The same for many rows, with one feature in each row of `out`."""
        for job in self._jobs:
            self._fill(inputs, out, *job)

    @cached_property
    def _row_jobs(self) -> tuple[np.ndarray, list[str], list[Any]]:
        (_, plain), *others = self._jobs
        return np.array([p for p, _ in plain], np.intp), [f.of[0] for _, f in plain], others

    @cached_property
    def _fitted_groups(self) -> dict[tuple[str, ...], list[tuple[int, Feature]]]:
        groups: dict[tuple[str, ...], list[tuple[int, Feature]]] = {}
        for place, feature in enumerate(self.features):
            if feature.kind == "fitted":
                groups.setdefault(feature.by, []).append((place, feature))
        return groups

    @cached_property
    def _jobs(self) -> list[tuple[tuple[str, ...], list[tuple[int, Feature]]]]:
        plain = [(place, f) for place, f in enumerate(self.features) if f.kind == "row"]
        anomaly = [((), [(p, f)]) for p, f in enumerate(self.features) if f.kind == "anomaly"]
        return [((), plain), *anomaly, *self._fitted_groups.items()]

    def _fill(
        self, inputs: Inputs, out: Array, by: tuple[str, ...], group: list[tuple[int, Feature]]
    ) -> None:
        if self.forest and group and group[0][1].kind == "anomaly":
            out[group[0][0]] = self.forest.scores(inputs, group[0][1].of)
            return
        if not by:
            for place, feature in group:
                out[place] = inputs[feature.of[0]]
            return
        lookup = self.lookups[by]
        rows = lookup.rows(inputs, by)
        for place, feature in group:
            out[place] = inputs.xp.asarray(lookup.values[feature.name])[rows]


def with_reports(log: EventLog, table: Table) -> EventLog:
    """The log with the verdicts of the table's chargeback file, on rows that it holds."""
    if table.reports is None:
        return log
    xp, reports = table.engine.xp, table.reports
    rows = labelled_rows(xp.asarray(reports.id), xp.asarray(reports.time), log, xp)
    found = rows >= 0
    verdicts = Verdicts(
        rows[found], xp.asarray(reports.time)[found], xp.asarray(reports.fraud)[found]
    )
    return log.judged(verdicts, xp)
