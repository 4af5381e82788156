"""A second version that scores the same rows after they were answered, and decides nothing."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gpufraud.model.transactions import Fields, Transactions
from gpufraud.serving.answers import Scored, Written, rehearse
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
            scores += self._rescored(request.scored) if request.scored else []
        follower.catch_up()
        return scores

    def _rescored(self, scored: Scored) -> list[tuple[Any, ...]]:
        places, transactions = self._reread(scored.transactions.given)
        if not places:
            return []
        names = scored.take(places).names
        transactions.id_hashes = names[0]
        answers = rehearse(self.follower.index, transactions).answers
        return [(*name, *answer) for *name, answer in zip(*names, answers, strict=True)]

    def _reread(self, given: list[Fields]) -> tuple[list[int], Transactions]:
        """Those that this version can read. The monitor shows how many that are."""
        parser, read = self.follower.index.scorer.parser, {}
        with suppress(Exception):
            return list(range(len(given))), parser.parse_many(given)
        for place, fields in enumerate(given):
            with suppress(Exception):
                read[place] = parser.parse(fields)
        return list(read), Transactions.of([*read.values()])
