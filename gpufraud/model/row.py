"""Scoring transactions without a data frame. The service and the parity check both go through
here."""

from collections.abc import Sequence

import numpy as np

from gpufraud.features.history.live import LiveHistory
from gpufraud.features.history.log import EventLog
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import Transaction, TransactionParser
from gpufraud.model.policy import DECISIONS, DecisionInput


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
        features = self.with_history(transaction, self.history.features(view))
        if record:
            self.history.record(transaction.event, view)
        return features

    def with_history(self, transaction: Transaction, history: Sequence[float]) -> np.ndarray:
        features = transaction.own_features.copy()
        features[self.history_places] = history[: len(self.history_places)]
        transaction.history = history
        return features

    def decide(self, transaction: Transaction, features: np.ndarray) -> tuple[float, str]:
        policy = self.bundle.policy
        score = float(policy.score(self.bundle.trees.margin(features)))
        return score, DECISIONS[policy.decision(DecisionInput(score, transaction.amount))]

    def decide_many(
        self, transactions: Sequence[Transaction], features: Sequence[np.ndarray]
    ) -> list[tuple[float, str]]:
        """`decide` for each of a call's transactions."""
        if len(transactions) < 3:
            return list(map(self.decide, transactions, features))
        policy = self.bundle.policy
        scores = policy.score(self.bundle.trees.margins_of_rows(np.asarray(features)))
        amounts = np.array([transaction.amount for transaction in transactions])
        decisions = policy.decision(DecisionInput(scores, amounts)).tolist()
        return list(zip(scores.tolist(), map(DECISIONS.__getitem__, decisions), strict=True))
