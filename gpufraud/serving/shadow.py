"""A second version that scores the same rows after they were answered, and decides nothing."""

from collections.abc import Sequence
from typing import Any

from gpufraud.errors import InputError
from gpufraud.model.parsing import Transaction
from gpufraud.serving.scorer import Written
from gpufraud.serving.state.index import Index
from gpufraud.serving.state.live_log import read_records
from gpufraud.serving.state.stores import Store
from gpufraud.serving.versions import Served


class Shadow:
    def __init__(self, served: Served, store: Store) -> None:
        self._store, self.index = store, Index(served, store)

    def score(self, requests: Sequence[Written], until: int) -> list[tuple[Any, ...]]:
        """Replay the log, scoring each request where it stood. Returns `shadows` records."""
        records, scores = read_records(self._store, self.index.position), []

        def advance(position: int) -> None:
            part = records.between(self.index.position, position)
            if position > self.index.position and not self.index.extend(part):
                self.index = self.index.rebuilt(self._store)

        for request in requests:
            advance(request.position - 1)
            parsed = [own for row in request.rows if (own := self._reread(row.transaction))]
            with self.index.scorer.history.rehearsal():
                for transaction, features in zip(parsed, self.index.features(parsed), strict=True):
                    scores.append((transaction.id_hash, *self.index.decide(transaction, features)))
        advance(until)
        return scores

    def _reread(self, answered: Transaction) -> Transaction | None:
        try:
            transaction = self.index.scorer.parse(answered.given)
        except InputError:  # the monitor shows how many rows the shadow could score
            return None
        transaction.id_hash = answered.id_hash
        return transaction
