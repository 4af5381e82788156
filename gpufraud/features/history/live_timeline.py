"""One key's timeline in the service: a chain of pieces, from the newest back to the oldest.

The older pieces lie in the index's layers, which workers share. The newest is the worker's own, if
the key has changed since the index was written. A change further back first copies the events
from there on into that piece.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import add
from typing import Any

import numpy as np

from gpufraud.features.history.keyed_lists import Layer
from gpufraud.features.history.past import Source
from gpufraud.features.history.terms import Term

_HALF, _WHOLE = 2**63, 2**64
_SPAN = 4096  # the extremes of whole spans of this many stored events are remembered


def _wrapped(total: int) -> int:
    return (total + _HALF) % _WHOLE - _HALF


def _sums(totals: Sequence[int], terms: Sequence[int]) -> "array[int]":
    sums = list(map(add, totals, terms))
    try:
        return array("q", sums)
    except OverflowError:
        return array("q", map(_wrapped, sums))


def _items(values: np.ndarray) -> Any:
    """Indexing a memoryview gives plain numbers, several times faster than NumPy does."""
    return values.reshape(-1).data


class LiveKeys:
    """One kind of key in every layer, oldest first."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers, self._keys = layers, [_items(layer.keys) for layer in layers]
        self._last_key = -1
        self._last_codes: Any = ()
        self._expected: dict[int, tuple[int, ...]] = {}

    def expect(self, keys: np.ndarray) -> None:
        """Search for many keys at once, in place of those expected before. It only saves time, and
        any thread may call it."""
        keys = np.sort(keys)  # neighbours share most of their search's memory reads
        codes = zip(*(layer.codes(keys).tolist() for layer in self.layers), strict=True)
        self._expected = dict(zip(keys.tolist(), codes, strict=False))

    def find(self, key: int, below: int) -> tuple[int, int]:
        """The newest layer under `below` that has the key, or -1; and the key's code in it."""
        if key != self._last_key:  # each of an entity's streams asks for the same key in turn
            self._last_key = key
            self._last_codes = self._expected.get(key) or [None] * len(self._keys)
        codes = self._last_codes
        while below:
            below -= 1
            if (code := codes[below]) is None:
                keys = self._keys[below]
                code = bisect_left(keys, key)
                code = codes[below] = code if code < len(keys) and keys[code] == key else -1
            if code >= 0:
                return below, code
        return -1, 0


class LiveStream:
    def __init__(self, source: Source, terms: Sequence[Term], keys: LiveKeys, name: str) -> None:
        self.source, self.keys, self.name, self.depth = source, keys, name, len(keys.layers)
        self.terms, self.width = {term: place for place, term in enumerate(terms)}, len(terms)
        stored = [layer.lists[name] for layer in keys.layers]
        self.stored: list[tuple[Any, ...]] = [
            (
                *map(_items, (own.offsets, own.inherited, own.columns["times"])),
                _items(own.columns["totals"]) if terms else None,
            )
            for own in stored
        ]
        self.has_stored = any(len(own.columns["times"]) for own in stored)
        self.changed: dict[int, Line] = {}
        self.extremes: dict[tuple[Any, ...], int] = {}
        self._last_key = -1  # a row reads its key's stored events, and then follows them
        self._last_line: Line | None = None

    def line(self, key: int) -> "Line | None":
        """None, if the key has no event."""
        line = self.changed.get(key)
        if line or not self.has_stored:
            return line
        if key != self._last_key:
            self._last_key, self._last_line = key, self.stored_line(key, self.depth)
        return self._last_line

    def stored_line(self, key: int, below: int) -> "Line | None":
        """From the newest layer under `below` that holds any of the key's events."""
        size = _HALF
        while size:
            below, code = self.keys.find(key, below)
            if below < 0:
                break
            offsets, inherited, times, totals = self.stored[below]
            low, high, base = offsets[code], offsets[code + 1], inherited[code]
            if base < size:
                if low < high:
                    high = high if high - low <= size - base else low + size - base
                    return Line(self, key, below, base, times, totals, low, high)
                size = base
        return None

    def release(self) -> None:
        """Its lines refer back to it, and would keep the layers mapped."""
        self._last_key, self._last_line = -1, None
        while self.changed:
            self.changed.popitem()


class Line:
    """One key's `Timeline`. It holds the events from position `base` on, at the places from `low`
    up to `high` in `times`, and `totals` has each one's running totals."""

    __slots__ = (
        "base",
        "depth",
        "end",
        "high",
        "key",
        "low",
        "now",
        "older",
        "stream",
        "times",
        "totals",
    )
    start = 0
    now: int  # the asking row's time
    end: int

    def __init__(
        self,
        stream: LiveStream,
        key: int,
        depth: int,
        base: int,
        times: Any,
        totals: Any,
        low: int,
        high: int,
    ) -> None:
        self.stream, self.key, self.depth, self.base = stream, key, depth, base
        self.times, self.totals, self.low, self.high = times, totals, low, high
        self.older: Line | None = None

    @classmethod
    def following(cls, stream: LiveStream, stored: "Line | None") -> "Line":
        """A changeable timeline that begins with the stored events."""
        size, totals = stored.size if stored else 0, array("q") if stream.width else None
        line = cls(stream, 0, -1, size, array("q"), totals, 0, 0)
        line.older = stored
        return line

    def copy(self) -> "Line":
        """Of a changeable timeline."""
        totals = None if self.totals is None else self.totals[:]
        line = Line(self.stream, 0, -1, self.base, self.times[:], totals, 0, self.high)
        line.older = self.older
        return line

    @property
    def size(self) -> int:
        return self.base + self.high - self.low

    def _find_older(self) -> "Line":
        found = self.stream.stored_line(self.key, self.depth)
        assert found, "a piece that inherits events has an older one"
        self.older = found
        return found

    def since(self, window: int | None) -> int:
        return 0 if window is None else self.after(self.now - window)

    def after(self, time: int) -> int:
        line, most = self, _HALF  # an older piece may go on with events that were replaced
        while line.base and (line.low == line.high or time < line.times[line.low]):
            most = line.base if line.base < most else most
            line = line.older or line._find_older()
        position = bisect_right(line.times, time, line.low, line.high) - line.low + line.base
        return position if position < most else most

    def time(self, position: int) -> int:
        if not 0 <= position < self.size:
            return 0
        line = self
        while position < line.base:
            line = line.older or line._find_older()
        return line.times[position - line.base + line.low]

    def total(self, term: Term, start: int, end: int) -> int:
        if start >= end:
            return 0
        line, place, width = self, self.stream.terms[term], self.stream.width
        while end <= line.base:
            line = line.older or line._find_older()
        total = line.totals[(end - 1 - line.base + line.low) * width + place]
        if not start:
            return total
        while start <= line.base:
            line = line.older or line._find_older()
        total -= line.totals[(start - 1 - line.base + line.low) * width + place]
        return total if -_HALF <= total < _HALF else _wrapped(total)

    def extreme(self, term: Term, start: int, end: int, largest: bool) -> int:
        place, found = self.stream.terms[term], []
        for line, first, low, high in self._pieces(start, end):
            found.append(self.total(term, first, first + 1))  # it needs the piece before
            found += line._extremes(place, low + 1, high, largest)
        return (max if largest else min)(found, default=0)

    def _extremes(self, place: int, low: int, high: int, largest: bool) -> Iterator[int]:
        """Of each span of the terms between two places."""
        width, known = self.stream.width, self.stream.extremes
        while low < high:
            stop = min(high, (low // _SPAN + 1) * _SPAN)
            span = self.depth, place, low, largest
            if (best := known.get(span) if stop - low == _SPAN else None) is None:
                totals = np.frombuffer(self.totals, np.int64)[place::width][low - 1 : stop]
                terms = totals[1:] - totals[:-1]
                best = int(terms.max() if largest else terms.min())
                if stop - low == _SPAN and self.depth >= 0:
                    known[span] = best
            yield best
            low = stop

    def _pieces(self, start: int, end: int) -> Iterator[tuple["Line", int, int, int]]:
        """Newest first: a piece, its first position in the range, and the places of its part."""
        line = self
        while start < end:
            if end > line.base:
                first, shift = max(start, line.base), line.low - line.base
                yield line, first, first + shift, end + shift
                end = first
            if start < end:
                line = line.older or line._find_older()

    def _totals_at(self, position: int) -> Sequence[int]:
        line, width = self, self.stream.width
        if not position:
            return [0] * width
        while position <= line.base:
            line = line.older or line._find_older()
        stop = (position - line.base + line.low) * width
        return line.totals[stop - width : stop]

    def _own_from(self, position: int) -> int:
        """Make the events from `position` on changeable; returns its place among them."""
        if position < self.base:
            width = self.stream.width
            for line, _, low, high in list(self._pieces(position, self.base)):
                self.times[:0] = array("q", line.times[low:high].tobytes())
                if width:
                    self.totals[:0] = array("q", line.totals[low * width : high * width].tobytes())
            self.base, self.high = position, len(self.times)
        return position - self.base

    def insert(self, time: int, terms: Sequence[int]) -> None:
        # As in all but late rows.
        if self.times[-1] <= time if self.high else self.after(time) == self.base:
            if terms:
                self.totals += _sums(self._totals_at(self.base + self.high), terms)
            self.times.append(time)
            self.high += 1
            return
        position = self.after(time)
        place, width = self._own_from(position), len(terms)
        if width:
            self.totals[place * width : place * width] = _sums(self._totals_at(position), terms)
            if place < self.high:
                later = np.frombuffer(self.totals, np.int64).reshape(-1, width)[place + 1 :]
                later += terms
        self.times.insert(place, time)
        self.high += 1

    def cut(self, position: int) -> None:
        """Drop the events from this position on."""
        self.base = min(self.base, position)
        self.high = position - self.base
        del self.times[self.high :]
        if self.totals:
            del self.totals[self.high * self.stream.width :]

    def remove(self, time: int) -> None:
        """Remove an event at this time, if there is one. Only events without terms are removed."""
        position = self.after(time) - 1
        if position >= 0 and self.time(position) == time:
            place = self._own_from(position)
            del self.times[place]
            self.high -= 1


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
