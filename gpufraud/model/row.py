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
            self.history.record(view)
        return features

    def with_history(self, transaction: Transaction, history: Sequence[float]) -> np.ndarray:
        features = transaction.own_features.copy()
        features[self.history_places] = history[: len(self.history_places)]
        transaction.history = history
        return features

    def with_histories(
        self, transactions: Sequence[Transaction], history: np.ndarray
    ) -> np.ndarray:
        """`with_history` for each, with a row of `history` and of the result for each."""
        features = np.array([own.own_features for own in transactions])
        features[:, self.history_places] = history[:, : len(self.history_places)]
        for transaction, own in zip(transactions, history, strict=True):
            transaction.history = own
        return features

    def decide(self, transaction: Transaction, features: np.ndarray) -> tuple[float, str]:
        [score], [decision] = self.decide_many([transaction], features[None])
        return score, DECISIONS[decision]

    def decide_many(
        self, transactions: Sequence[Transaction], features: np.ndarray
    ) -> tuple[list[float], list[int]]:
        """Their scores, and their decisions as places in `DECISIONS`."""
        policy, trees = self.bundle.policy, self.bundle.trees
        if len(transactions) == 1:
            score = float(policy.score(trees.margin(features[0])))
            return [score], [int(policy.decision(DecisionInput(score, transactions[0].amount)))]
        scores = policy.score(trees.margins_of_rows(features))
        amounts = np.array([transaction.amount for transaction in transactions])
        return scores.tolist(), policy.decision(DecisionInput(scores, amounts)).tolist()
