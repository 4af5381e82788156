"""Rules in a worker: what they add to a transaction's history, and to its answer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gpufraud.features.history.live import FEWEST_BY_COLUMN
from gpufraud.model.parsing import Transaction, by_row
from gpufraud.rules.rule_set import Hits, RuleSet
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.versions import Served


class LiveRules:
    """For one index. Not thread-safe, but for `complete`."""

    def __init__(self, served: Served, layout: Layout) -> None:
        self._served, self._layout = served, layout
        self._rules: RuleSet | None = None
        self._places: dict[str, int] = {}

    def complete(self, transaction: Transaction) -> None:
        """Give its event the columns that history keeps for rules."""
        event, layout, rules = transaction.event, self._layout, self._served.indexed_rules
        if not rules or len(event.hashes) + len(event.numbers) == len(layout.columns):
            return
        transaction.for_rules = rules, (inputs := rules.inputs_of(transaction))
        hashes, numbers = dict(event.hashes), dict(event.numbers)
        for name in [*layout.hashes][len(hashes) :]:
            hashes[name] = inputs.hashes(name)
        for name in [*layout.numbers][len(numbers) :]:
            numbers[name] = float(inputs.numbers(name))
        event.hashes, event.numbers = hashes, numbers

    def complete_all(self, transactions: Sequence[Transaction]) -> None:
        """`complete` for many at once. It leaves them as they are if one has an odd value."""
        layout, rules, size = self._layout, self._served.indexed_rules, len(transactions)
        if not rules or not layout.rule_columns or size < FEWEST_BY_COLUMN:
            return
        with suppress(Exception):
            inputs, added = rules.inputs_of_many(transactions), []
            own = rules.bundle.featurizer.logged
            kinds = (layout.hashes, own[0], inputs.hashes), (layout.numbers, own[1], inputs.numbers)
            for names, had, read in kinds:
                added.append(by_row(more := [*names][len(had) :], map(read, more), size))
            for transaction, hashes, numbers in zip(transactions, *added, strict=True):
                event = transaction.event
                event.hashes, event.numbers = (
                    {**event.hashes, **hashes},
                    {**event.numbers, **numbers},
                )

    def hits(
        self,
        documents: Mapping[str, Any],
        transactions: Sequence[Transaction],
        scores: Sequence[float],
    ) -> dict[int, Hits]:
        """By place, of transactions whose history features have just been computed."""
        if not self._served.rules or not (rules := self._served.rules.at(documents)):
            return {}
        if rules is not self._rules:
            self._rules, self._places = rules, rules.places_among(self._layout.features)
        if len(transactions) >= FEWEST_BY_COLUMN:
            with suppress(Exception):  # one at a time, an odd value spoils no other's answer
                return self._hits_by_column(rules, transactions, scores)
        found = map(partial(self._hits, rules), transactions, scores)
        return {place: hits for place, hits in enumerate(found) if hits}

    def _hits_by_column(
        self, rules: RuleSet, transactions: Sequence[Transaction], scores: Sequence[float]
    ) -> dict[int, Hits]:
        inputs, found = rules.inputs_of_many(transactions), dict[int, Hits]()
        history = np.array([own.history for own in transactions], np.float64)
        for name, place in self._places.items():
            inputs.provide(name, history[:, place])
        for rule, fires in rules.hits(inputs, np.array(scores)):
            for place in np.flatnonzero(np.broadcast_to(fires, len(scores))).tolist():
                found.setdefault(place, []).append((rule, True))
        return found

    def _hits(self, rules: RuleSet, transaction: Transaction, score: float) -> Hits:
        read_by, inputs = transaction.for_rules or (None, None)
        transaction.for_rules = None  # they remember results, and a row may be scored again
        if inputs is None or read_by is not rules:
            inputs = rules.inputs_of(transaction)
        for name, place in self._places.items():
            inputs.provide(name, np.float64(transaction.history[place]))
        return rules.hits(inputs, np.float64(score))

    def evidence(
        self, number: int, transaction: Transaction
    ) -> tuple[str | None, dict[str, float]]:
        """Of the rule that has just decided: its expression, and the values of its statistics."""
        for rule, condition in self._rules.conditions if self._rules and number else ():
            if rule.number == number:
                places = ((f, self._places.get(name)) for name, f in condition.statistics.items())
                values = {f.name: transaction.history[at] for f, at in places if at is not None}
                return rule.expression, values
        return None, {}
