"""Scoring transactions without a data frame. The service and the parity check both go through
here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpufraud.features.history.live import LiveHistory
from gpufraud.features.history.log import EventLog
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import TransactionParser
from gpufraud.model.policy import DECISIONS, DecisionInput
from gpufraud.model.transactions import Transaction


class RowScorer:
    """Not thread-safe: one caller at a time."""

    def __init__(self, bundle: Bundle, history: EventLog | LiveHistory) -> None:
        self.bundle, self.parser = bundle, TransactionParser(bundle)
        self.parse = self.parser.parse
        if isinstance(history, EventLog):
            history = bundle.featurizer.live_history(history)
        self.history = history
        self.history_places = np.array(bundle.featurizer.history_places, np.intp)

    def features(self, transaction: Transaction, record: bool) -> np.ndarray:
        """Of a transaction that history does not have yet."""
        view = self.history.view(transaction.event)
        features = self.with_history(transaction.own_features, self.history.features(view))
        if record:
            self.history.record(view)
        return features

    def with_history(self, own_features: np.ndarray, history: Any) -> np.ndarray:
        """Of one transaction, or with a row for each. Rules' statistics may follow in `history`."""
        features, places = own_features.copy(), self.history_places
        features[..., places] = np.asarray(history)[..., : len(places)]
        return features

    def decide(self, transaction: Transaction, features: np.ndarray) -> tuple[float, str]:
        [score], [decision] = self.decide_many(features[None], [transaction.amount])
        return score, DECISIONS[decision]

    def decide_many(
        self, features: np.ndarray, amounts: Sequence[float]
    ) -> tuple[list[float], list[int]]:
        """Their scores, and their decisions as places in `DECISIONS`."""
        policy, trees = self.bundle.policy, self.bundle.trees
        if len(amounts) == 1:
            score = float(policy.score(trees.margin(features[0])))
            return [score], [int(policy.decision(DecisionInput(score, amounts[0])))]
        scores = policy.score(trees.margins_of_rows(features))
        return scores.tolist(), policy.decision(DecisionInput(scores, np.array(amounts))).tolist()
