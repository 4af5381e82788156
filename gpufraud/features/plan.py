"""From a config and a table's columns to the list of features to build."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Literal

from gpufraud.config import Config, HistorySpec
from gpufraud.data.infer.names import no_such_column
from gpufraud.data.table import Table
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression
from gpufraud.features.feature import LABEL_ROLE, Feature
from gpufraud.features.history.statistics import STATISTICS
from gpufraud.features.inputs import SECONDS

MOST_CODES = 250  # a category with more values is described by its frequency alone
AMOUNT_ROLE = "amount"

STANDARD_HISTORY = [HistorySpec(of=[LABEL_ROLE], stats=["mean"])]
BUILT_IN_FEATURES = ("hour", "weekday", "amount_cents")
BUILT_IN_COLUMNS = (
    *BUILT_IN_FEATURES,
    "day",
    "minute",
    "month",
    "weekend",
    "workday",
    "night",
    AMOUNT_ROLE,
)


def _built_in(table: Table) -> tuple[dict[str, str], dict[str, str]]:
    """Derived columns that every model has: those that are features, and helpers."""
    seconds = f"col({SECONDS!r})"
    day = f"({seconds} // 86400)"
    features = {
        "hour": f"{seconds} // 3600 % 24",
        "weekday": f"({day} + 3) % 7",  # 0 is Monday
    }
    helpers = {
        "day": day,
        "minute": f"{seconds} // 60 % 60",
        "month": f"calendar_month({day})" if table.schema.clock.calendar else f"{day} // 30",
        "weekend": f"({day} + 3) % 7 >= 5",
        "workday": f"({day} + 3) % 7 < 5",
        "night": f"{seconds} // 3600 % 24 <= 6",
    }
    schema = table.schema
    if schema.amount and schema.currencies and schema.currencies.conversion:
        features[schema.amount] = schema.currencies.conversion
    if schema.given_amount:
        amount = f"col({schema.given_amount!r})"
        features["amount_cents"] = f"round(abs({amount}) * 1000) % 1000 / 10"
        helpers[AMOUNT_ROLE] = amount
    return features, helpers


class Plan:
    """Checks the config's declarations against the table, and expands them into features."""

    def __init__(self, config: Config, table: Table) -> None:
        self._config, self._table, self._columns = config, table, table.schema.columns
        self.skipped: dict[str, str] = {}
        self._added: set[str] = set()
        self.spans_delays = table.span >= 2 * config.delay
        shown, hidden = _built_in(table)
        declared = {**config.helpers, **config.derived}
        for name in set(declared).intersection(self._columns):
            raise InputError(f"derived: the data has a column {name!r} already; use another name")
        self._expressions: dict[str, Expression] = {}
        self._add_derived({**hidden, **shown, **declared})
        self._shown = [n for n in {**shown, **config.derived} if n in self._expressions]
        self.entities = {
            name: tuple(parts)
            for name, parts in config.entities.items()
            if self._available(parts, f"entity {name}")
        }

    @property
    def derived(self) -> dict[str, str]:
        return {name: expression.source for name, expression in self._expressions.items()}

    @property
    def expressions(self) -> Mapping[str, Expression]:
        return self._expressions

    @property
    def amount(self) -> str | None:
        return self._table.schema.amount or self._table.schema.given_amount

    def derived_for(self, names: Iterable[str]) -> dict[str, str]:
        """The derived columns, without the added helpers that these names do not need."""
        needed = set(names)
        for name in reversed(self._expressions):  # each comes after those that it uses
            needed |= self._expressions[name].inputs if name in needed else set()
        spare = self._added - needed
        return {name: source for name, source in self.derived.items() if name not in spare}

    def add_helper(self, name: str, source: str) -> bool:
        """False if the name means something else already."""
        if not self._has(name):
            self._add_derived({name: source})
            self._added.add(name)
        return name in self._expressions and self._expressions[name].source == source

    def is_category(self, name: str) -> bool:
        if name in self._expressions:
            return self._expressions[name].is_text
        return self._columns[name].kind == "category"

    def column_features(self) -> list[Feature]:
        """Row features, and the encodings of categories."""
        config, features = self._config, []
        # A key only names someone; as a feature it would teach the model who they were.
        keys = {parts[0] for parts in self.entities.values() if len(parts) == 1}
        keys = keys.difference(config.keep, config.categories)
        for name in [*self._columns, *self._shown]:
            if name in keys or name in self._table.schema.left_out:
                continue
            if not self.is_category(name):
                features.append(Feature("row", of=(name,)))
            else:
                few = len(self._table.levels.get(name, ())) <= MOST_CODES
                features.append(Feature("fitted", "code" if few else "frequency", by=(name,)))
        return features

    def fitted_features(self) -> list[Feature]:
        return [feature for group in self.fitted_groups().values() for feature in group]

    def fitted_groups(self) -> dict[str, list[Feature]]:
        """By group: the frequencies, and each entry of `aggregates`."""
        groups: dict[str, list[Feature]] = {"frequency": []}
        for parts in self._config.frequencies:
            entity, by = self._key(parts[0]) if len(parts) == 1 else ("", tuple(parts))
            groups["frequency"].append(Feature("fitted", "frequency", by=by, entity=entity))
        for number, spec in enumerate(self._config.aggregates, 1):
            groups[f"aggregate {number}"] = [
                self.in_one_currency(Feature("fitted", stat, (self._column(of),), by, entity))
                for of, (entity, by), stat in product(spec.of, map(self._key, spec.by), spec.stats)
            ]
        return {
            name: [feature for feature in group if self._available(feature.columns, feature.name)]
            for name, group in groups.items()
        }

    def history_features(self, entities: Mapping[str, tuple[str, ...]]) -> list[Feature]:
        declared = self._config.history
        specs = [*(STANDARD_HISTORY if declared is None else declared), *self._config.extra_history]
        return self._history(specs, entities)

    def computable(self, features: Iterable[Feature]) -> list[Feature]:
        """Without fraud history, if the data is too short for a model to learn from it."""
        return [feature for feature in features if feature.kind != "label" or self.spans_delays]

    def _history(
        self, specs: list[HistorySpec], entities: Mapping[str, tuple[str, ...]]
    ) -> list[Feature]:
        features = []
        for spec in specs:
            keys = [self._key(name) for name in spec.by] or list(entities.items())
            features += [f for f in self._expand(spec, keys) if self._available(f.columns, f.name)]
        compared: dict[str, tuple[str, ...]] = {}
        for feature in features:
            if (
                feature.kind == "label"
                and compared.setdefault(feature.name, feature.of) != feature.of
            ):
                raise InputError(f"history: {feature.name} is declared with two lists of columns")
        return list(dict.fromkeys(features))

    def _expand(
        self, spec: HistorySpec, keys: list[tuple[str, tuple[str, ...]]]
    ) -> Iterator[Feature]:
        of_labels = spec.of == [LABEL_ROLE]
        if spec.where and self._has(spec.where) and self.is_category(spec.where):
            raise InputError(
                f"history: where needs numbers, but {spec.where!r} is a category; declare a "
                f"helper such as {spec.where} == 'yes', and name that"
            )
        kind: Literal["label", "history"] = "label" if of_labels else "history"
        known = STATISTICS[kind]
        seen_as = self._key(spec.seen_as)[1] if spec.seen_as else ()
        besides = self._one_column(spec.besides) if spec.besides else None
        for (entity, by), stat, over in product(keys, spec.stats, spec.over):
            if stat not in known:
                raise InputError(f"history: {stat!r} is not one of {', '.join(known)}")
            if spec.besides and not known[stat].allows_besides:
                raise InputError("history: besides needs of: label, with sum, count, mean or rate")
            if seen_as and len(seen_as) != len(by):
                raise InputError(f"history: seen_as needs a key of as many columns as {list(by)}")
            if bool(spec.comparing) != (known[stat].takes == "columns"):
                raise InputError(
                    "history: `comparing` lists the columns for fraud_mismatch, legit_mismatch and "
                    "fraud_likeness; those need it, and no other statistic takes it"
                )
            for of in self._subjects(stat, known[stat].takes, spec.comparing or spec.of):
                feature = Feature(kind, stat, of, by, entity, over, spec.where, seen_as, besides)
                yield self.in_one_currency(feature)

    def _one_column(self, name: str) -> str:
        columns = self._key(name)[1]
        if len(columns) > 1:
            raise InputError(f"history: besides needs one column, but {name!r} has several")
        return columns[0]

    def _subjects(self, stat: str, takes: str, of: list[str]) -> list[tuple[str, ...]]:
        names = tuple(map(self._column, of))
        if takes == "nothing":
            return [()]
        if takes == "columns":
            present = [n for n in dict.fromkeys(names) if self._available([n], f"comparing {n}")]
            return [tuple(present)] if present else []
        if takes == "coordinates":
            if len(names) != 2:
                raise InputError(f"history: {stat} needs of: [latitude, longitude]")
            return [names]
        if not names:
            raise InputError(f"history: {stat} needs `of`, the column to measure")
        for name in names if takes == "number" else ():
            if self._has(name) and self.is_category(name):
                raise InputError(f"history: {stat} needs numbers, but {name!r} is a category")
        return [(name,) for name in names]

    def _column(self, name: str) -> str:
        schema = self._table.schema
        is_amount = name in (AMOUNT_ROLE, schema.given_amount)
        return (is_amount and (schema.amount or schema.given_amount)) or name

    def in_one_currency(self, feature: Feature) -> Feature:
        """A statistic of the amount is of the converted one, or else for each currency apart."""
        currencies = self._table.schema.currencies
        if not currencies or not feature.by or currencies.amount not in feature.of:
            return feature
        if feature.kind == "label":  # amounts are only compared
            return feature
        if currencies.conversion:
            return replace(feature, of=tuple(map(self._column, feature.of)))
        if not (column := currencies.column) or column in feature.by:
            return feature
        seen_as = feature.seen_as and (*feature.seen_as, column)
        return replace(feature, by=(*feature.by, column), seen_as=seen_as)

    def _key(self, name: str) -> tuple[str, tuple[str, ...]]:
        entities = self._config.entities
        if name in entities:
            return name, tuple(entities[name])
        return "", (name,) if self._has(name) else tuple(name.split("+"))

    def _has(self, name: str) -> bool:
        return name in self._columns or name in self._expressions or name == SECONDS

    def _available(self, names: Iterable[str], wanted_for: str) -> bool:
        absent = sorted(name for name in names if not self._has(name))
        if absent and not self._config.skip_absent:
            raise no_such_column(absent[0], [*self._columns, *self._expressions], wanted_for)
        if absent:
            self.skipped[wanted_for] = f"no column {absent[0]}"
        return not absent

    def _add_derived(self, sources: Mapping[str, str]) -> None:
        # The user's own column wins over a built-in one of its name.
        parsed = {n: Expression(s) for n, s in sources.items() if n not in self._columns}
        needs = {name: sorted(expression.inputs) for name, expression in parsed.items()}
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise InputError(f"derived: {' feeds '.join(error.args[1])}, in a circle") from None
        for name in order:
            if name in parsed and self._available(needs[name], name):
                self._expressions[name] = parsed[name]


def unique(features: Iterable[Feature]) -> list[Feature]:
    """The first feature of each name."""
    by_name: dict[str, Feature] = {}
    for feature in features:
        by_name.setdefault(feature.name, feature)
    return list(by_name.values())
