"""A name's rules, compiled for one version. The service, `score`, `evaluate` and `rules test`
all evaluate rules here."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpufraud.engine import Array
from gpufraud.errors import InputError
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import FieldReader
from gpufraud.model.policy import DECISIONS, DECLINE, REVIEW
from gpufraud.model.transactions import Fields, Transactions
from gpufraud.rules.inputs import PaymentInputs, PaymentsInputs, RuleFeaturizer, RuleInputs
from gpufraud.rules.language import Condition
from gpufraud.rules.lists import ValueList
from gpufraud.rules.rule import Rule
from gpufraud.rules.vocabulary import SCORE, Vocabulary

Hits = list[tuple[Rule, Array]]  # rules, each with where it fires
_WEAKEST_FIRST = ("review", "decline", "approve")
_SCALE = 1e4  # of a number that training did not sum: four decimals, up to 1.7 billion


class RuleSet:
    """A rule that makes no sense for this version is left out, and named in `problems`."""

    def __init__(
        self, bundle: Bundle, rules: Sequence[Rule], lists: Mapping[str, ValueList]
    ) -> None:
        self.bundle, self.lists, self.vocabulary = bundle, lists, Vocabulary(bundle, rules)
        self.conditions: list[tuple[Rule, Condition]] = []
        self.problems: dict[str, str] = {}
        for rule in rules:
            try:
                self.conditions.append((rule, self._compiled(rule)))
            except InputError as error:
                self.problems[rule.name] = str(error)
        self._tests = [(rule, rule.until, own.test) for rule, own in self.conditions]
        self.statistics = {n: f for _, own in self.conditions for n, f in own.statistics.items()}
        self.featurizer = self._featurizer()
        fields = sorted({name for _, own in self.conditions for name in own.fields})
        self.fields = {name: self.vocabulary.spec(name) for name in fields}
        spellings = bundle.schema.spellings
        self._reader = FieldReader(self.fields, cases=spellings)
        more = {n: own for n, own in self.fields.items() if own != bundle.schema.columns.get(n)}
        self._shared = self.fields.keys() - more.keys()  # the model has read these already
        self._more = FieldReader(more, cases=spellings) if more else None
        self._readers = [FieldReader({n: own}, cases=spellings) for n, own in self.fields.items()]

    def __bool__(self) -> bool:
        return bool(self.conditions)

    def places_among(self, features: Sequence[Feature]) -> dict[str, int]:
        """Of the statistics that these features include."""
        places = {replace(feature, entity=""): place for place, feature in enumerate(features)}
        return {name: places[own] for name, own in self.statistics.items() if own in places}

    def inputs_of(self, transactions: Transactions, place: int) -> PaymentInputs:
        given, read = transactions.given[place], transactions.read[place]
        if read is None:
            fields = self._read(self._reader, given)
        else:
            fields = {name: read[name] for name in self._shared}
            fields |= self._read(self._more, given) if self._more else {}
        return PaymentInputs(fields, transactions.times[place], self.featurizer)

    def _read(self, reader: FieldReader, given: Fields) -> dict[str, Any]:
        try:
            return reader.read(reader.in_own_spelling(given))
        except InputError:
            given, fields = self._reader.in_own_spelling(given), dict[str, Any]()
            for own in self._readers:
                with suppress(InputError):
                    fields |= own.read(given)
            return fields

    def inputs_of_many(self, transactions: Transactions) -> PaymentsInputs:
        """Unlike `inputs_of`, it refuses a field that cannot be read."""
        columns = self._reader.read_columns(
            [*map(self._reader.in_own_spelling, transactions.given)]
        )
        featurizer = self.featurizer
        return PaymentsInputs(
            columns, transactions.times, featurizer.expressions, featurizer.hasher
        )

    def hits(
        self,
        inputs: RuleInputs,
        score: Array,
        failed: Callable[[str, Exception], None] | None = None,
    ) -> Hits:
        """The rules in force that fire on the payment; for a table, all in force. With `failed`,
        a rule that raises an error is reported there, and does not fire."""
        inputs.provide(SCORE, score)
        inputs.lists, inputs.now = self.lists, (now := time.time())
        hits, is_table = [], inputs.is_table
        with np.errstate(all="ignore"):
            for rule, until, test in self._tests:
                try:
                    fires = test(inputs)
                    if (is_table or fires) and until > now:
                        hits.append((rule, fires))
                except Exception as error:
                    if not failed:
                        raise
                    failed(rule.name, error)
        return hits

    def _compiled(self, rule: Rule) -> Condition:
        condition = Condition(rule.expression, self.vocabulary)
        if unknown := sorted(condition.lists - self.lists.keys()):
            known = f"the lists are {', '.join(self.lists)}" if self.lists else "there is none yet"
            raise InputError(
                f"there is no list {unknown[0]!r}; {known}. `gpufraud lists add` makes one"
            )
        return condition

    def _featurizer(self) -> RuleFeaturizer:
        own = self.bundle.featurizer
        shared = self.places_among(own.features)
        more = [self.statistics[name] for name in sorted(self.statistics.keys() - shared.keys())]
        settings = {name: getattr(own, name) for name in Featurizer.__dataclass_fields__}
        settings |= {"features": (*own.features, *more), "derived": self.vocabulary.derived}
        hashes, numbers = (both := RuleFeaturizer(**settings)).logged
        new = set(hashes + numbers).difference(*own.logged)
        scales = {**own.scales, **{name: _SCALE for name in numbers if name not in own.scales}}
        return replace(both, scales=scales, rule_columns=tuple(sorted(new)))


def overruled(by_model: Array, hits: Iterable[tuple[Rule, Array]]) -> tuple[Array, Array]:
    """The decision, and the number of the rule that made it, or 0.

    An `approve` rule wins. Otherwise the strictest of the rules and the model does. Of equals, the
    oldest rule is named.
    """

    def strength(hit: tuple[Rule, Array]) -> tuple[int, int]:
        return _WEAKEST_FIRST.index(hit[0].action), -hit[0].number

    decision, number = by_model, np.zeros(np.shape(by_model), np.int64)
    for rule, fires in sorted((hit for hit in hits if not hit[0].shadow), key=strength):
        action = DECISIONS.index(rule.action)
        acts = fires & (by_model != DECLINE) if action == REVIEW else fires
        decision, number = np.where(acts, action, decision), np.where(acts, rule.number, number)
    return decision, number
