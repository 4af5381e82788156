"""Scoring transactions without a data frame. The service and the parity check both go through
here."""

from collections.abc import Sequence

import numpy as np

from gpufraud.features.history.log import EventLog
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import Transaction, TransactionParser
from gpufraud.model.policy import DECISIONS, DecisionInput


class RowScorer:
    """Not thread-safe: one caller at a time."""

    def __init__(self, bundle: Bundle, log: EventLog) -> None:
        self.bundle, self.parser = bundle, TransactionParser(bundle)
        self.parse = self.parser.parse
        self.history = bundle.featurizer.live_history(log)
        self.history_places = np.array(bundle.featurizer.history_places, np.intp)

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
