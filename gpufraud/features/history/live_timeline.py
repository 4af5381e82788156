"""One key's timeline in the service: a slice of the shared index, then its own recent events.

A change inside the slice first moves the events from there on into the recent part.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpufraud.engine import CPU, Engine
from gpufraud.features.history import batch
from gpufraud.features.history.terms import Term

_HALF, _WHOLE = 2**63, 2**64
_UNCHANGED: Any = ()  # most lines are only read, and need no arrays of their own


def _wrapped(total: int) -> int:
    return (total + _HALF) % _WHOLE - _HALF


class _HashSorter(Engine):
    def factorize(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Codes in the order of the hashes, in half the time of pandas and without its import."""
        # Sorting is far quicker than `argsort`, so each row's number takes a hash's last bits.
        last_bits = 2 ** len(values).bit_length() - 1
        order = values & ~last_bits
        order |= np.arange(len(values))
        order.sort()
        order &= last_bits
        ordered = values.take(order)
        if (ordered[1:] < ordered[:-1]).any():  # hashes that differ only in those bits
            mended = np.argsort(ordered, kind="stable")
            order, ordered = order[mended], ordered[mended]
        is_first, codes = np.ones(len(values), bool), np.empty_like(order)
        is_first[1:] = ordered[1:] != ordered[:-1]
        codes[order] = is_first.cumsum() - 1
        return codes, ordered[is_first]


INDEXING = _HashSorter(**vars(CPU))


class KeyCodes:
    """The codes of keys that `INDEXING` numbered, which an entity's streams share."""

    def __init__(self, keys: batch.Keys) -> None:
        hashes = np.append(keys.hashes, _HALF - 1)
        self._hashes, self._unknown = hashes.data, len(keys.hashes)
        # Hashes are evenly spread, so their first bits narrow a search to a cache line or two.
        bits = (len(hashes) // 8).bit_length()
        self._shift = 63 - bits
        self._starts = np.searchsorted(hashes >> self._shift, np.arange(2**bits + 1)).data

    def of(self, key: int) -> int:
        """An unknown key gets the code after the last."""
        hashes, first_bits = self._hashes, key >> self._shift
        place = bisect_left(hashes, key, self._starts[first_bits], self._starts[first_bits + 1])
        return place if hashes[place] == key else self._unknown


class LiveStream:
    def __init__(self, stream: batch.Stream, codes: KeyCodes) -> None:
        self.source, self.codes = stream.source, codes
        self.terms = {term: place for place, term in enumerate(sorted(stream.terms))}
        self.times = memoryview(stream.times)
        self.totals = [memoryview(stream.running_total(term)) for term in self.terms]
        self.rows = (stream.events & batch.RANK_MASK).astype(np.uint32)
        self.run_values = stream.history.log.hashes.get(self.source.runs_of or "", self.rows[:0])
        # By code, where a key's events start; nothing, if the index has no event.
        self.offsets: Sequence[int] = ()
        if len(stream.events):
            self.offsets = np.append(stream.offsets, len(stream.events)).astype(np.uint32).data
        self.changed: dict[int, Line] = {}


class Line:
    """One key's `Timeline`. Positions below `stop` are in the index, later ones in `times`."""

    __slots__ = ("_indexed_stop", "end", "now", "start", "stop", "stream", "times", "totals")
    now: int  # the asking row's time
    end: int

    def __init__(self, stream: LiveStream, start: int, stop: int) -> None:
        self.stream, self.start = stream, start
        self.stop = self._indexed_stop = stop
        # `totals` has one row of running totals more than there are recent events, flattened.
        self.times = self.totals = _UNCHANGED

    def ties_before(self, logged_row: int) -> np.ndarray:
        times, start, stop = self.stream.times, self.start, self._indexed_stop
        ties = slice(*(edge(times, self.now, start, stop) for edge in (bisect_left, bisect_right)))
        return self.stream.rows[ties][self.stream.rows[ties] < logged_row]

    def since(self, window: int | None) -> int:
        return self.start if window is None else self.after(self.now - window)

    def after(self, time: int) -> int:
        if self.times and self.times[0] <= time:
            return self.stop + bisect_right(self.times, time)
        return bisect_right(self.stream.times, time, self.start, self.stop)

    def time(self, position: int) -> int:
        if position < self.stop or not self.times:
            return self.stream.times[position]
        return self.times[min(position - self.stop, len(self.times) - 1)]

    def total(self, term: Term, start: int, end: int) -> int:
        place, stop = self.stream.terms[term], self.stop
        index, width = self.stream.totals[place], len(self.stream.totals)
        low = index[start] if start <= stop else self.totals[(start - stop) * width + place]
        high = index[end] if end <= stop else self.totals[(end - stop) * width + place]
        return high - low if -_HALF <= high - low < _HALF else _wrapped(high - low)

    def extreme(self, term: Term, start: int, end: int, largest: bool) -> int:
        if start >= end:
            return 0
        place, stop = self.stream.terms[term], self.stop
        running = np.asarray(self.stream.totals[place][start : min(end, stop) + 1])
        if end > stop:
            recent = np.frombuffer(self.totals, np.int64)[place :: len(self.stream.totals)]
            running = np.concatenate([running, recent[max(start - stop, 1) : end - stop + 1]])
        terms = running[1:] - running[:-1]
        return int(terms.max() if largest else terms.min())

    def _own_from(self, position: int) -> int:
        """Make the events from `position` on changeable; returns its place among them."""
        if self.times is _UNCHANGED:
            self.times = array("q")
            if self.stream.totals:
                self.totals = array("q", [total[self.stop] for total in self.stream.totals])
        if position < self.stop:
            moved = slice(position, self.stop)
            self.times = array("q", self.stream.times[moved].tobytes()) + self.times
            if self.totals:
                rows = np.stack([np.asarray(total[moved]) for total in self.stream.totals], axis=1)
                self.totals = array("q", rows.tobytes()) + self.totals
            self.stop = position
        return position - self.stop

    def _add_from(self, place: int, terms: Sequence[int] | np.ndarray) -> None:
        width = len(terms)
        np.frombuffer(self.totals, np.int64)[place * width :].reshape(-1, width)[:] += terms

    def insert(self, time: int, terms: Sequence[int]) -> None:
        if not terms and self.times and self.times[-1] <= time:
            self.times.append(time)
            return
        place, width = self._own_from(self.after(time)), len(terms)
        self.times.insert(place, time)
        if width and place == len(self.times) - 1:
            self.totals.extend(map(_wrapped, map(int.__add__, self.totals[-width:], terms)))
        elif width:
            row = place * width
            self.totals[row:row] = self.totals[row : row + width]
            self._add_from(place + 1, terms)

    def remove(self, time: int) -> None:
        """Remove the last event at this time."""
        place, width = self._own_from(self.after(time) - 1), len(self.stream.totals)
        del self.times[place]
        if width:
            before, after = np.array(self.totals[place * width :][: 2 * width]).reshape(2, -1)
            del self.totals[(place + 1) * width : (place + 2) * width]
            self._add_from(place + 1, before - after)


class NoEvents:
    """The timeline of most keys in most streams, such as that of frauds."""

    start = end = 0

    def since(self, _: int | None) -> int:
        return 0

    after = time = since

    def total(self, term: Term, start: int, end: int) -> int:
        return 0

    def extreme(self, term: Term, start: int, end: int, largest: bool) -> int:
        return 0
