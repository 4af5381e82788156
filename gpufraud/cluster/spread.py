"""Rows that live in pieces on the workers, and the driver's map of where each one is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufraud.cluster.connection import Client, Future, result


@dataclass(frozen=True)
class Spread:
    client: Client
    pieces: Sequence[Future]
    piece: np.ndarray  # for each row, which piece holds it
    place: np.ndarray  # and where in that piece

    def run(self, work: Callable[..., Any], *arguments: Any) -> Future:
        return self.client.submit(work, *arguments, pure=False)

    def rows(self, rows: Any) -> "Spread":
        return replace(self, piece=self.piece[rows], place=self.place[rows])

    def by_piece(self) -> Iterator[tuple[Future, np.ndarray]]:
        """Every piece, with the rows that it holds."""
        ends = np.bincount(self.piece, minlength=len(self.pieces)).cumsum()
        order = np.argsort(self.piece, kind="stable")
        return zip(self.pieces, np.split(order, ends[:-1]), strict=True)

    def gather(self, take: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """Join the results of `take(piece, places, *arguments)`, whose last axis is the rows."""
        asked = [
            (rows, self.run(take, piece, self.place[rows], *arguments))
            for number, (piece, rows) in enumerate(self.by_piece())
            if len(rows) or not number
        ]
        first = result(asked[0][1])
        joined = np.empty((*first.shape[:-1], len(self.piece)), first.dtype)
        while asked:
            rows, future = asked.pop()
            joined[..., rows] = result(future)
        return joined
