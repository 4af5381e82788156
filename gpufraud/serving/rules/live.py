"""Rules in a worker: what they add to a transaction's history, and to its answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gpufraud.errors import InputError
from gpufraud.features.history.live import FEWEST_BY_COLUMN, Event, Events
from gpufraud.model.transactions import Transactions
from gpufraud.rules.inputs import PaymentInputs, RuleInputs
from gpufraud.rules.rule_set import Hits, RuleSet
from gpufraud.serving.rules.failures import FAILURES
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.versions import Served

Result = TypeVar("Result")


class LiveRules:
    """For one index. Not thread-safe."""

    def __init__(self, served: Served, layout: Layout) -> None:
        self._served, self._layout = served, layout
        self._rules: RuleSet | None = None
        self._places: dict[str, int] = {}
        self._last_read: tuple[Any, RuleSet, list[PaymentInputs]] | None = None

    def completed(self, transactions: Transactions) -> Transactions:
        """With the columns that history keeps for rules."""
        rules, size = self._served.indexed_rules, len(transactions)
        if not rules or not self._layout.rule_columns:
            return transactions

        def by_column() -> Events:
            return self._extended(
                Events.of(transactions.events), rules.inputs_of_many(transactions)
            )

        if events := _by_column(by_column, size):
            return replace(transactions, events=events)
        inputs = [rules.inputs_of(transactions, place) for place in range(size)]
        each: list[Event] = list(map(self._extended, transactions.events, inputs))
        self._last_read = each, rules, inputs
        return replace(transactions, events=each)

    def _extended(self, event: Any, inputs: RuleInputs) -> Any:
        """An `Event`, or many `Events`."""
        hashes, numbers = dict(event.hashes), dict(event.numbers)
        for name in [*self._layout.hashes][len(hashes) :]:
            hashes[name] = inputs.hashes(name)
        for name in [*self._layout.numbers][len(numbers) :]:
            numbers[name] = inputs.numbers(name) if inputs.is_table else float(inputs.numbers(name))
        return type(event)(event.time, hashes, numbers, event.declined)

    def hits(
        self,
        documents: Mapping[str, Any],
        transactions: Transactions,
        history: np.ndarray,
        scores: Sequence[float],
    ) -> dict[int, Hits]:
        """By place. `history` has a row of the index's features for each transaction."""
        if not self._served.rules or not (rules := self._served.rules.at(documents)):
            return {}
        if rules is not self._rules:
            self._rules, self._places = rules, rules.places_among(self._layout.features)

        def by_column() -> Hits:
            inputs = rules.inputs_of_many(transactions)
            for name in rules.statistics.keys() - self._places.keys():  # not indexed yet
                inputs.provide(name, np.full(len(scores), np.nan))
            return rules.hits(self._provided(inputs, history.T), np.array(scores))

        found: dict[int, Hits] = {}
        if (hits := _by_column(by_column, len(scores))) is not None:
            for rule, fires in hits:
                for place in np.flatnonzero(np.broadcast_to(fires, len(scores))).tolist():
                    found.setdefault(place, []).append((rule, True))
            return found
        for place, inputs in enumerate(self._inputs_of_each(rules, transactions)):
            score = np.float64(scores[place])
            if own := rules.hits(self._provided(inputs, history[place]), score, FAILURES.add):
                found[place] = own
        return found

    def _inputs_of_each(self, rules: RuleSet, transactions: Transactions) -> list[PaymentInputs]:
        last, self._last_read = self._last_read, None  # they remember results, so they serve once
        if last and last[0] is transactions.events and last[1] is rules:
            return last[2]
        return [rules.inputs_of(transactions, place) for place in range(len(transactions))]

    def _provided(self, inputs: RuleInputs, history: np.ndarray) -> RuleInputs:
        for name, place in self._places.items():
            inputs.provide(name, history[place])
        return inputs

    def evidence(self, number: int, history: np.ndarray) -> tuple[str | None, dict[str, float]]:
        """Of the rule that has just decided: its expression, and the values of its statistics."""
        for rule, condition in self._rules.conditions if self._rules and number else ():
            if rule.number == number:
                places = ((f, self._places.get(name)) for name, f in condition.statistics.items())
                return rule.expression, {f.name: history[at] for f, at in places if at is not None}
        return None, {}


def _by_column(work: Callable[[], Result], rows: int) -> Result | None:
    """None where the rows must go one at a time, so that an odd one spoils no other's answer."""
    if rows >= FEWEST_BY_COLUMN:
        try:
            return work()
        except InputError:
            pass  # a value that cannot be read, which for one payment counts as missing
        except Exception as error:
            FAILURES.add("", error)
    return None
