"""Scoring one transaction at a time, without a data frame. The service and the parity check
both go through here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpufraud.data.columns import join_time_fields
from gpufraud.data.files import loose
from gpufraud.data.hashing import NOBODY
from gpufraud.data.labels import is_declined
from gpufraud.data.times import NO_TIME
from gpufraud.data.values import LARGEST, Level, canonical, parse_number
from gpufraud.errors import InputError
from gpufraud.features.history.live import Event
from gpufraud.features.history.log import EventLog
from gpufraud.features.inputs import Category, RowInputs
from gpufraud.model.bundle import Bundle
from gpufraud.model.policy import DECISIONS


@dataclass(slots=True)
class Transaction:
    id: Level
    id_hash: int  # NOBODY if the model has no ids
    amount: float
    event: Event
    inputs: RowInputs


class RowScorer:
    """Not thread-safe: one caller at a time."""

    def __init__(self, bundle: Bundle, log: EventLog) -> None:
        self.bundle, self._schema, self._featurizer = bundle, bundle.schema, bundle.featurizer
        self.history = bundle.featurizer.live_history(log)
        self._history_places = np.array(bundle.featurizer.history_places, np.intp)
        self._by_kind: dict[str, list[str]] = {"float32": [], "float64": [], "category": []}
        for name, spec in self._schema.columns.items():
            self._by_kind[spec.kind].append(name)
        schema = self._schema
        self._mandatory = {name for name, spec in schema.columns.items() if spec.required}
        self._mandatory.update(filter(None, (schema.id, *schema.time)))
        self._known = self._mandatory.union(schema.columns, filter(None, [schema.declined]))
        self._spellings = {loose(name): name for name in self._known}
        self._respelt: dict[str, str | None] = {}

    def parse(self, given: Mapping[str, Any]) -> Transaction:
        """Read a transaction's fields as training read its columns."""
        schema, given = self._schema, self._in_own_spelling(given)
        if absent := self._mandatory.difference(given):
            raise InputError(f"the field {min(absent)!r} is absent; send null if it has no value")
        fields: dict[str, Any] = {
            name: Category(_field(name, given.get(name), canonical))
            for name in self._by_kind["category"]
        }
        for dtype in "float32", "float64":
            names = self._by_kind[dtype]
            fields.update(zip(names, self._numbers(given, names, dtype), strict=True))
        time_name = " ".join(schema.time)
        time = _field(
            time_name, join_time_fields([given[n] for n in schema.time]), schema.clock.parse
        )
        if time == NO_TIME:
            raise InputError(f"the field {time_name!r} is empty; every transaction needs a time")
        own_id = _field(schema.id, given[schema.id], canonical) if schema.id else None
        if schema.id and own_id is None:
            raise InputError(f"the field {schema.id!r} is empty; every transaction needs an id")
        inputs = RowInputs(fields, time, self._featurizer.expressions, self._featurizer.hasher)
        event = self._featurizer.event(inputs, time)
        if schema.declined:
            event.declined = _field(schema.declined, given.get(schema.declined), is_declined)
        id_hash = self._featurizer.hasher.level(own_id) if schema.id else NOBODY
        return Transaction(own_id, id_hash, fields.get(schema.amount or "", 1.0), event, inputs)

    def features(
        self, transaction: Transaction, record: bool, logged_row: int | None = None
    ) -> np.ndarray:
        """`logged_row` is the transaction's row in the log, if it is there already."""
        features = np.empty(len(self._featurizer.features), np.float32)
        self._featurizer.fill_row(transaction.inputs, features)
        view = self.history.view(transaction.event)
        features[self._history_places] = self.history.features(view, logged_row)
        if record:
            self.history.record(transaction.event, view)
        return features

    def decide(self, transaction: Transaction, features: np.ndarray) -> tuple[float, str]:
        policy = self.bundle.policy
        score = float(policy.score(self.bundle.trees.margin(features)))
        return score, DECISIONS[policy.decision(score, transaction.amount)]

    def _in_own_spelling(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._known.issubset(given):
            return given
        if len(self._respelt) > 10_000:  # callers choose the names, so the memo must be bounded
            self._respelt.clear()
        renamed = {}
        for name in given.keys() - self._known:
            if name not in self._respelt:
                self._respelt[name] = self._spellings.get(loose(name))
            if own := self._respelt[name]:
                renamed[own] = given[name]
        return {**renamed, **given} if renamed else given

    def _numbers(self, given: Mapping[str, Any], names: list[str], dtype: str) -> np.ndarray:
        values = list(map(given.get, names))
        for place, value in enumerate(values):
            is_plain = type(value) in (float, int) and -LARGEST <= value <= LARGEST
            if not is_plain and value is not None:
                name = names[place]
                values[place] = _field(
                    name, value, parse_number, self._schema.columns[name].decimal
                )
        return np.array(values, np.float64).astype(dtype).astype(np.float64)


def _field(name: str, value: Any, parse: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return parse(value, *arguments)
    except ValueError as error:
        raise InputError(f"the field {name!r} {error}") from None
