"""Scoring one transaction at a time, without a data frame. The service and the parity check
both go through here."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpufraud.data.columns import join_time_fields
from gpufraud.data.hashing import NOBODY
from gpufraud.data.io.raw import loose
from gpufraud.data.labels import is_declined
from gpufraud.data.schema import ColumnSpec, Schema
from gpufraud.data.times import NO_TIME
from gpufraud.data.values import LARGEST, Level, canonical, parse_number
from gpufraud.errors import InputError
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.history.live import Event
from gpufraud.features.history.log import EventLog
from gpufraud.features.inputs import Category, RowInputs
from gpufraud.model.bundle import Bundle
from gpufraud.model.policy import DECISIONS, DecisionInput


@dataclass(slots=True)
class Transaction:
    given: Mapping[str, Any]
    id: Level
    id_hash: int  # NOBODY if the model has no ids
    amount: float
    event: Event
    own_features: np.ndarray  # all but those of history


class FieldReader:
    """Reads a request's fields as training read its columns."""

    def __init__(self, specs: Mapping[str, ColumnSpec], roles: Iterable[str] = ()) -> None:
        self._specs, self._known = specs, {*specs, *roles}
        self._by_kind: dict[str, list[str]] = {"float32": [], "float64": [], "category": []}
        for name, spec in specs.items():
            self._by_kind[spec.kind].append(name)
        self._spellings = {loose(name): name for name in self._known}
        self._respelt: dict[str, str | None] = {}

    def in_own_spelling(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if given.keys() >= self._known:
            return given
        if len(self._respelt) > 10_000:  # callers choose the names, so the memo must be bounded
            self._respelt.clear()
        renamed = {}
        for name in given.keys() - self._known:
            if name not in self._respelt and len(name) < 200:
                self._respelt[name] = self._spellings.get(loose(name))
            if own := self._respelt.get(name):
                renamed[own] = given[name]
        return {**renamed, **given} if renamed else given

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {
            name: Category(read_field(name, given.get(name), canonical))
            for name in self._by_kind["category"]
        }
        for dtype in "float32", "float64":
            if names := self._by_kind[dtype]:
                fields.update(zip(names, self._numbers(given, names, dtype), strict=True))
        return fields

    def _numbers(self, given: Mapping[str, Any], names: list[str], dtype: str) -> np.ndarray:
        values: list[Any] = list(map(given.get, names))
        for place, value in enumerate(values):
            is_plain = type(value) in (float, int) and -LARGEST <= value <= LARGEST
            if not is_plain and value is not None:
                name = names[place]
                values[place] = read_field(name, value, parse_number, self._specs[name].decimal)
        return np.array(values, np.float64).astype(dtype).astype(np.float64)


class RowScorer:
    """Not thread-safe: one caller at a time."""

    def __init__(self, bundle: Bundle, log: EventLog) -> None:
        self.bundle, self._schema, self._featurizer = bundle, bundle.schema, bundle.featurizer
        self.history = bundle.featurizer.live_history(log)
        self.history_places = np.array(bundle.featurizer.history_places, np.intp)
        schema = self._schema
        self._mandatory = mandatory_fields(schema)
        used = (name for feature in bundle.featurizer.features for name in feature.columns)
        self._derived = list(definitions(bundle.featurizer, used))
        self._reader = FieldReader(
            schema.columns, filter(None, [*self._mandatory, schema.declined])
        )

    def parse(self, given: Mapping[str, Any]) -> Transaction:
        """Everything about a transaction that needs no history."""
        schema, featurizer = self._schema, self._featurizer
        given = self._reader.in_own_spelling(given)
        if not given.keys() >= self._mandatory:
            absent = min(self._mandatory - given.keys())
            raise InputError(f"the field {absent!r} is absent; send null if it has no value")
        fields, time_name = self._reader.read(given), " ".join(schema.time)
        time = read_field(
            time_name, join_time_fields([given[n] for n in schema.time]), schema.clock.parse
        )
        if time == NO_TIME:
            raise InputError(f"the field {time_name!r} is empty; every transaction needs a time")
        own_id = read_field(schema.id, given[schema.id], canonical) if schema.id else None
        if schema.id and own_id is None:
            raise InputError(f"the field {schema.id!r} is empty; every transaction needs an id")
        inputs = RowInputs(fields, time, featurizer.expressions, featurizer.hasher)
        inputs.derive(self._derived)
        event, features = featurizer.event(inputs, time), np.empty(len(featurizer.features), "f4")
        featurizer.fill_row(inputs, features)
        if schema.declined:
            event.declined = read_field(schema.declined, given.get(schema.declined), is_declined)
        id_hash = featurizer.hasher.level(own_id) if schema.id else NOBODY
        amount = fields.get(schema.amount or "", 1.0)
        return Transaction(given, own_id, id_hash, amount, event, features)

    def features(
        self, transaction: Transaction, record: bool, logged_row: int | None = None
    ) -> np.ndarray:
        """`logged_row` is the transaction's row in the log, if it is there already."""
        features, view = transaction.own_features.copy(), self.history.view(transaction.event)
        features[self.history_places] = self.history.features(view, logged_row)
        if record:
            self.history.record(transaction.event, view)
        return features

    def decide(self, transaction: Transaction, features: np.ndarray) -> tuple[float, str]:
        policy = self.bundle.policy
        score = float(policy.score(self.bundle.trees.margin(features)))
        return score, DECISIONS[policy.decision(DecisionInput(score, transaction.amount))]


def definitions(featurizer: Featurizer, names: Iterable[str]) -> dict[str, str]:
    """The derived columns among and behind these, each after those that it uses."""
    found: dict[str, str] = {}
    for name in names:
        if name in featurizer.derived and name not in found:
            found |= definitions(featurizer, featurizer.expressions[name].inputs)
            found[name] = featurizer.derived[name]
    return found


def mandatory_fields(schema: Schema) -> set[str]:
    required = (name for name, spec in schema.columns.items() if spec.required)
    return {*required, *filter(None, (schema.id, *schema.time))}


def read_field(name: str, value: Any, parse: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return parse(value, *arguments)
    except (ValueError, OverflowError) as error:
        raise InputError(f"the field {name!r} {error}") from None
