"""A second version that scores the same rows after they were answered, and decides nothing."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gpufraud.model.parsing import Transaction
from gpufraud.serving.answers import Written, rehearse
from gpufraud.serving.state.follower import MOST_APPLIED, Follower
from gpufraud.serving.state.index.tail import Behind
from gpufraud.serving.state.reading import pages
from gpufraud.serving.state.stores import Block, Diverged, Store
from gpufraud.serving.versions import Served


class Shadow:
    def __init__(self, served: Served, store: Store) -> None:
        self.follower = Follower(served, store, restores=False)
        self.served = self.follower.index.served

    def score(self, requests: Sequence[Written]) -> list[tuple[Any, ...]]:
        """Replay the log, scoring each request where it stood. Returns `shadows` records."""
        follower, blocks, scores = self.follower, deque[Block](), list[tuple[Any, ...]]()
        with suppress(Diverged):
            for page in pages(follower.store, follower.index.cursor, files=False):
                blocks += page
        for request in requests:
            earlier = []
            while blocks and blocks[0].position < request.position:
                earlier.append(blocks.popleft())
            try:
                if earlier:
                    follower.index.apply(earlier, MOST_APPLIED)
            except Behind:  # the rest are in the index then, and are scored in place
                follower.catch_up()
                blocks.clear()
            read = [
                (row.name, own) for row in request.rows if (own := self._reread(row.transaction))
            ]
            scored = rehearse(follower.index, [own for _, own in read])
            scores += ((*name, *own.answer) for (name, _), own in zip(read, scored, strict=True))
        follower.catch_up()
        return scores

    def _reread(self, answered: Transaction) -> Transaction | None:
        try:
            transaction = self.follower.index.scorer.parse(answered.given)
        except Exception:  # the monitor shows how many rows the shadow could score
            return None
        transaction.id_hash = answered.id_hash
        return transaction
