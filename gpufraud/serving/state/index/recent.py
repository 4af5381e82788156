"""The rows that a worker holds beyond the segments: new ones, and those that have changed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpufraud.serving.state.index.decoding import Answer, Row, Rows
from gpufraud.serving.throttle import throttled


class RecentRows:
    """Few of a large call's rows are ever asked for again, so each stays packed in the call's
    columns until then. A packed row is the only one of its id, and has no label."""

    def __init__(self) -> None:
        self._rows: dict[int, dict[int, Row]] = {}  # by id and serial
        self._packed: dict[int, tuple[int, int, int]] = {}  # by id: its call, place and serial
        self._calls: list[Rows] = []
        self._answers: dict[int, tuple[Any, ...]] = {}  # of packed rows: position, amount, answer

    def among(self, id_hashes: list[int]) -> set[int]:
        return (self._rows.keys() & id_hashes) | (self._packed.keys() & id_hashes)

    def of(self, id_hash: int) -> dict[int, Row]:
        """By serial."""
        if id_hash in self._packed:
            call, place, serial = self._packed.pop(id_hash)
            row = self._calls[call][place]
            row.serial, self._rows[id_hash] = serial, {serial: row}
            if known := self._answers.pop(id_hash, None):
                row.answered, row.amount, row.answer = *known[:2], Answer(*known[2:])
        return self._rows.get(id_hash, {})

    def where(self, choose: Callable[[Any], Any]) -> list[Row]:
        """`choose` is given an `Event` or many `Events`, and says whether each is wanted."""
        for rows in self._calls:
            for place in np.flatnonzero(np.broadcast_to(choose(rows.events), len(rows))).tolist():
                self.of(rows.id_hashes[place])
        return [row for rows in self._rows.values() for row in rows.values() if choose(row.event)]

    def times(self) -> Iterator[int]:
        yield from (row.event.time for rows in self._rows.values() for row in rows.values())
        yield from (self._calls[call].times[place] for call, place, _ in self._packed.values())

    def kept(self, row: Row) -> Row:
        """The one copy of a row that changes are made to."""
        return self._rows.setdefault(row.id_hash, self.of(row.id_hash)).setdefault(row.serial, row)

    def pack(self, rows: Rows, serials: dict[int, int]) -> None:
        """Rows with new ids, by place."""
        if serials:
            call, ids = len(self._calls), rows.id_hashes
            self._packed.update({ids[at]: (call, at, serial) for at, serial in serials.items()})
            self._calls.append(rows)

    def answer_packed(self, id_hash: int, time: int, known: tuple[Any, ...]) -> bool:
        """False, unless this is the first answer of a packed row."""
        if not (packed := self._packed.get(id_hash)) or id_hash in self._answers:
            return False
        if self._calls[packed[0]].times[packed[1]] != time:
            return False
        self._answers[id_hash] = known
        return True

    def release(self) -> None:
        """Free the memory piecemeal. Freeing it at once would hold up every thread."""
        for held in self._rows, self._packed, self._answers:
            for _ in throttled(range(len(held))):
                held.popitem()
        while self._calls:
            self._calls.pop()
