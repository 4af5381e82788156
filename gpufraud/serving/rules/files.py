"""Rules on the rows of a file, with the history that `score` has. Nothing here writes."""

import threading
from dataclasses import replace

import numpy as np

from gpufraud.model.batch import Scores
from gpufraud.model.bundle import Bundle
from gpufraud.rules.rule_set import Hits, RuleSet, overruled
from gpufraud.rules.tables import Loaded, provide_statistics
from gpufraud.serving.rules.compiled import CompiledRules, tracked
from gpufraud.serving.state.index.rows import lacks
from gpufraud.serving.state.scoring_history import ScoringHistory
from gpufraud.serving.state.stores import StoreError, existing_store


class FileRules:
    """Safe to share between threads."""

    def __init__(self, ref: str, bundle: Bundle, state: str | None, live: bool) -> None:
        self._ref, self._bundle, self._state, self._live = ref, bundle, state, live
        self._compiled: CompiledRules | None = None
        self._history: tuple[RuleSet, ScoringHistory] | None = None
        self._none, self._lock = RuleSet(bundle, [], {}), threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FileRules, (self._ref, self._bundle, self._state, self._live)

    def current(self) -> RuleSet:
        """They are kept in the live state, so there are none without it."""
        name = self._ref.partition(":")[0]
        try:
            with self._lock:
                if self._live and not self._compiled and (own := existing_store(name, self._state)):
                    self._compiled = CompiledRules(self._bundle, own)
                return self._compiled.latest() if self._compiled else self._none
        except StoreError as error:
            raise StoreError(f"{error}. With --no-live, training's history alone is used") from None

    def applied(
        self, loaded: Loaded, scores: Scores, history: np.ndarray | None = None
    ) -> tuple[Scores, list[str]]:
        """With the rules' decisions; and notes on rules that cannot fire. `history` has the
        features of `history_for`, if they are known."""
        rules = loaded.rules
        notes = [f"The rule {name} is left out: {why}" for name, why in rules.problems.items()]
        if not rules:
            return scores, notes
        for name in loaded.absent:
            users = ", ".join(rule.name for rule, own in rules.conditions if name in own.fields)
            notes.append(f"The column {name!r} is absent, so it is missing in the rules {users}.")
        decision, number = overruled(scores.decision, self.hits(loaded, scores.score, history))
        names = np.full(max(rule.number for rule, _ in rules.conditions) + 1, None)
        for rule, _ in rules.conditions:
            names[rule.number] = rule.name
        return replace(scores, decision=decision, rule=names[number.astype(int)]), notes

    def hits(self, loaded: Loaded, score: np.ndarray, history: np.ndarray | None = None) -> Hits:
        rules, table = loaded.rules, loaded.for_rules
        inputs = rules.featurizer.inputs(table)
        if rules.statistics and history is not None:
            for name, place in rules.places_among(rules.featurizer.history_features).items():
                inputs.provide(name, history[place])
        elif rules.statistics and len(table):
            known = self.history_for(rules).of(table)[0]
            hashes = {name: own * ~lacks(own) for name, own in known.hashes.items()}
            numbers = {n: np.where(lacks(own), np.nan, own) for n, own in known.numbers.items()}
            known = replace(known, hashes=hashes, numbers=numbers)
            provide_statistics(inputs, rules, known, rules.featurizer.log(table), table)
        return rules.hits(inputs, score) if len(table) else []

    def history_for(self, rules: RuleSet) -> ScoringHistory:
        if not (kept := self._history) or kept[0] is not rules:
            history = ScoringHistory(self._ref, tracked(rules), self._state, self._live)
            kept = self._history = rules, history
        return kept[1]
