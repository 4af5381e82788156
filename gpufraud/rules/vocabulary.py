"""The names that a rule may use with one version: fields, derived columns and statistics."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from gpufraud.config import Config, HistorySpec
from gpufraud.data.io.raw import loose
from gpufraud.data.schema import ColumnSpec
from gpufraud.data.table import TIME, Table
from gpufraud.data.values import LARGEST
from gpufraud.engine import CPU
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression
from gpufraud.features.feature import LABEL_ROLE, Feature
from gpufraud.features.history.statistics import STATISTICS
from gpufraud.features.inputs import SECONDS
from gpufraud.features.plan import AMOUNT_ROLE, Plan
from gpufraud.model.bundle import Bundle
from gpufraud.rules.rule import Rule

SCORE = "<score>"
_KEYS = ("by", "seen_as", "besides")
_OF_UNKNOWN_KIND = ColumnSpec("category")  # its values still serve as numbers, if they are such


class Vocabulary:
    def __init__(self, bundle: Bundle, rules: Iterable[Rule]) -> None:
        self._bundle, self._schema = bundle, bundle.schema
        self._specs = {**bundle.schema.unused, **bundle.schema.columns}
        self.entities: dict[str, list[str]] = {}
        self.derived: dict[str, str] = {}
        for rule in rules:
            self.entities |= rule.entities
            self.derived |= {n: own for n, own in rule.derived.items() if n not in self._specs}
        self.entities |= bundle.card.config.get("entities") or {}
        self.derived |= bundle.featurizer.derived

    def known_fields(self) -> list[str]:
        """Those of training's files, whether or not the model uses them."""
        schema, card = self._schema, self._bundle.card
        names = [*self._specs, *schema.left_out, *schema.time, *filter(None, [schema.id])]
        if not schema.unused:  # older versions kept only the names, among those of features
            names += [*card.dropped, *card.config.get("ignore", ())]
        return [name for name in dict.fromkeys(names) if name not in self.derived]

    def spec(self, field: str) -> ColumnSpec:
        return self._specs.get(field, _OF_UNKNOWN_KIND)

    def as_read(self, name: str, number: float) -> float:
        """A number as this column would hold it. In float32, 19.99 is a little less than 19.99."""
        is_narrow = name not in self.derived and self.spec(name).kind == "float32"
        return float(np.float32(number)) if is_narrow and abs(number) <= LARGEST else number

    def definitions(self, names: Iterable[str]) -> dict[str, str]:
        """The derived columns among and behind these."""
        found: dict[str, str] = {}
        for name in self.derived.keys() & set(names):
            found |= self.definitions(Expression(self.derived[name]).inputs)
            found[name] = self.derived[name]
        return found

    def fields(self, names: Iterable[str]) -> set[str]:
        """The fields among and behind these columns. None may hold the label."""
        found = set(names)
        found.update(*(Expression(own).inputs for own in self.definitions(found).values()))
        found -= {*self.derived, SECONDS}
        outcomes = {loose(n) for n in (self._schema.label, self._schema.label_time) if n}
        if leaks := [name for name in found if loose(name) in outcomes]:
            raise InputError(
                f"{leaks[0]!r} is not known when a payment is decided; for earlier payments' "
                "labels, write sum(of=label, by=COLUMN)"
            )
        return found

    def helper(self, source: str) -> str:
        """A derived column, named by its own expression."""
        self.derived[name := f"({source})"] = Expression(source).source
        return name

    def statistic(self, stat: str, arguments: dict[str, Any]) -> Feature:
        """The feature that an entry of the config's `history` with these words would give."""
        of = arguments.get("of", [])
        if of in ([LABEL_ROLE], [self._schema.label]):
            of = [LABEL_ROLE]
        elif stat in STATISTICS["history"]:
            takes = STATISTICS["history"][stat].takes
            of = of if takes == "category" else [*map(self._as_number, of)]
            if len(of) > {"nothing": 0, "coordinates": 2}.get(takes, 1):
                raise InputError(f"{stat} is given too many columns in `of`")
        keys = {word: self._key(own) for word, own in arguments.items() if word in _KEYS}
        where = [*map(self._as_number, arguments.get("where", ()))]
        # The plan is given each key as an entity, named for its word.
        words = {word: word for word in keys} | {"where": where[0] if where else None}
        over = arguments.get("over", ["all"])
        spec = HistorySpec.model_validate({"stats": stat, "of": of, "over": over, **words})
        names = [*chain(*keys.values()), *where, *(of if of != [LABEL_ROLE] else ())]
        columns = {**self._schema.columns, **{n: self.spec(n) for n in self.fields(names)}}
        config = Config(entities=keys, helpers=self.definitions(names), history=[spec])
        one_row, schema = np.zeros(1, np.int64), replace(self._schema, columns=columns)
        table = Table({TIME: one_row}, {}, schema, CPU, None, one_row)
        try:
            features = Plan(config, table).history_features({})
        except InputError as error:
            raise InputError(str(error).removeprefix("history: ")) from None
        if len(features) != 1:
            raise InputError(f"{stat} cannot be computed from these columns")
        return replace(features[0], entity="")

    def _key(self, names: list[str]) -> list[str]:
        return [column for name in names for column in self.entities.get(name, [name])]

    def _as_number(self, name: str) -> str:
        is_known = name in self._specs or name in self.derived or name == AMOUNT_ROLE
        return name if is_known else self.helper(f"number(col({name!r}))")
