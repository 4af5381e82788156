"""Writes many changes to the live timelines at once, as a new layer of `keyed_lists`.

Batch says which events some rows had before a change, and which they have after it. Events that
are on both sides cancel. Each key's timeline is then rewritten from its earliest remaining change,
which for rows that arrive in time order is its end.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpufraud.engine import CPU, Engine, map_threads
from gpufraud.features.feature import Feature
from gpufraud.features.history import batch
from gpufraud.features.history.keyed_lists import (
    ALL,
    Layer,
    Lists,
    Stacked,
    offsets_of,
    search_ranges,
    starts_group,
)
from gpufraud.features.history.log import EventLog
from gpufraud.features.history.past import ROWS, RUN_STARTS, Source
from gpufraud.features.history.terms import Term

Segment = Mapping[str, Layer]  # one layer of each kind of key
_MIX = 0x1E3779B97F4A7C15


@dataclass(frozen=True)
class Filing:
    """The streams that are kept by one entity's key, with the terms that each one sums."""

    name: str
    by: tuple[str, ...]
    streams: Mapping[Source, list[Term]]

    def layer_name(self, same: str | None) -> str:
        return f"{self.name}.{[*dict.fromkeys(s.same for s in self.streams)].index(same)}"

    def list_name(self, source: Source) -> str:
        return f"{self.name}.{[*self.streams].index(source)}"


def filings(
    log: EventLog, features: Sequence[Feature], scales: Mapping[str, float]
) -> list[Filing]:
    """What these features need, found by computing them for no row."""
    history = batch.History(log.take(np.zeros(0, np.int64), np), 0, scales, SORTING)
    needs: dict[tuple[str, ...], dict[Source, set[Term]]] = {}
    for entity in batch.indexed_entities(history, features):
        streams = needs.setdefault(entity.by, {})
        for source, stream in entity.streams.items():
            streams.setdefault(source, set()).update(stream.terms)
            if source.runs_of:  # the live history finds tied rows in this one
                streams.setdefault(Source(ROWS, source.where), set())
    return [
        Filing(str(number), by, {s: sorted(streams[s]) for s in sorted(streams, key=repr)})
        for number, (by, streams) in enumerate(needs.items())
    ]


def pairs_of(runs: Source) -> Source:
    """The stream of one key's rows with one value, which its runs are worked out from."""
    return Source(ROWS, runs.where, same=runs.runs_of)


class _Events(NamedTuple):
    """In order of key, then of time."""

    codes: np.ndarray
    times: np.ndarray
    terms: np.ndarray  # a row for each event

    def take(self, which: np.ndarray) -> "_Events":
        return _Events(*(values[which] for values in self))

    def without(self, others: "_Events") -> "_Events":
        """Each of the others takes away the first event that equals it, if there is one."""
        if not len(others.times) or not len(self.times):
            return self
        own, gone = self._signatures(), np.sort(others._signatures())
        copies = np.searchsorted(gone, own, "right") - np.searchsorted(gone, own)
        suspects = np.flatnonzero(copies)
        suspects = suspects[np.argsort(own[suspects], kind="stable")]
        earlier = np.arange(len(suspects)) - np.searchsorted(own[suspects], own[suspects])
        stays = np.ones(len(own), bool)
        stays[suspects[earlier < copies[suspects]]] = False
        return self.take(stays)

    def _signatures(self) -> np.ndarray:
        mixed = self.codes * _MIX
        for values in self.times, *self.terms.T:
            mixed = (mixed ^ (mixed >> 29) ^ values) * _MIX
        return mixed


class _Rewrite:
    """One kind of key in the new layer, as its streams are written."""

    def __init__(
        self, older: Sequence[Layer], sides: Sequence[batch.Entity], same: str | None
    ) -> None:
        self._older, self._sides = older, sides
        own = [side.keys(same).hashes for side in sides]
        self.keys = np.union1d(*own) if len(own[0]) else own[1]
        self.codes_of_sides = [np.searchsorted(self.keys, hashes) for hashes in own]
        self._older_codes = [layer.codes(self.keys) for layer in older]
        self.lists: dict[str, Lists] = {}

    def events(self, source: Source, terms: Sequence[Term]) -> list[_Events]:
        """Those of the rows before the change, and after it."""
        found = []
        for side, codes in zip(self._sides, self.codes_of_sides, strict=True):
            stream = side.stream(source)
            values = np.empty((len(stream.events), len(terms)), np.int64)
            rows = stream.rows() if terms else None
            for place, term in enumerate(terms):
                values[:, place] = side.history.terms(term)[rows]
            found.append(
                _Events(np.repeat(codes, np.diff(stream.offsets)), stream.times[:-1], values)
            )
        return found

    def write(self, name: str, before: _Events, after: _Events, context: int) -> list[_Events]:
        """Returns the rewritten ends of the timelines, as they were and as they are. They begin
        `context` events before the first change."""
        removed, added = before.without(after), after.without(before)
        kept, carried, old = self._cut(name, removed, added, context)
        new = old.without(removed)
        if len(new.times):
            offsets = offsets_of(np.bincount(new.codes, minlength=len(self.keys)))
            bounds = offsets[added.codes], offsets[added.codes + 1]
            places = search_ranges(new.times, added.times, *bounds)
            new = _Events(*(np.insert(a, places, b, 0) for a, b in zip(new, added, strict=True)))
        else:
            new = added
        sizes, columns = np.bincount(new.codes, minlength=len(self.keys)), {"times": new.times}
        if new.terms.shape[1]:
            # Totals run from each key's first event. They may wrap, which leaves differences right.
            totals, first = np.cumsum(new.terms, axis=0), offsets_of(sizes)[:-1][sizes > 0]
            carried[sizes > 0] -= totals[first] - new.terms[first]
            totals += np.repeat(carried, sizes, axis=0)
            columns["totals"] = totals
        self.lists[name] = Lists.of(sizes, kept, columns)
        return [old, new]

    def _cut(
        self, name: str, removed: _Events, added: _Events, context: int
    ) -> tuple[np.ndarray, np.ndarray, _Events]:
        """By key, how many stored events stay and their totals; and the events after those."""
        carried = np.zeros((len(self.keys), added.terms.shape[1]), np.int64)
        if not self._older:
            return np.zeros(len(self.keys), np.int64), carried, added.take(np.zeros(0, np.int64))
        settled = np.full(len(self.keys), ALL)
        for events, margin in (added, 0), (removed, 1):
            first = np.flatnonzero(starts_group(events.codes))
            codes = events.codes[first]
            settled[codes] = np.minimum(settled[codes], events.times[first] - margin)
        stack = Stacked(self._older, name, self._older_codes)
        kept = np.maximum(stack.after("times", settled) - context * (settled < ALL), 0)
        moved, sizes = stack.between(kept, stack.sizes), stack.sizes - kept
        terms = moved.get("totals", np.zeros((len(moved["times"]), 0), np.int64))
        if "totals" in moved:
            carried[kept > 0] = stack.between(np.maximum(kept - 1, 0), kept, ["totals"])["totals"]
            previous = np.roll(terms, 1, axis=0)
            previous[offsets_of(sizes)[:-1][sizes > 0]] = carried[sizes > 0]
            terms = terms - previous
        return (
            kept,
            carried,
            _Events(np.repeat(np.arange(len(sizes)), sizes), moved["times"], terms),
        )


def new_segment(
    older: Sequence[Segment], needed: Sequence[Filing], before: batch.History, after: batch.History
) -> dict[str, Layer]:
    """`before` has the indexed rows that change. `after` has them as they become, and new rows."""
    parts = map_threads(partial(_new_layers, older, (before, after)), needed)
    return {name: layer for part in parts for name, layer in part.items()}


def _new_layers(
    older: Sequence[Segment], histories: Sequence[batch.History], filing: Filing
) -> dict[str, Layer]:
    sides = [batch.Entity(history, filing.by) for history in histories]
    rewrites = {
        same: _Rewrite([segment[filing.layer_name(same)] for segment in older], sides, same)
        for same in dict.fromkeys(source.same for source in filing.streams)
    }
    for source, terms in filing.streams.items():
        if source.runs_of:
            continue
        runs = [own for own in filing.streams if own.runs_of and pairs_of(own) == source]
        rewrite = rewrites[source.same]
        before, after = rewrite.events(source, terms)
        ends = rewrite.write(filing.list_name(source), before, after, context=bool(runs))
        if runs:
            owners, owner = rewrites[None], np.zeros(len(rewrite.keys), np.int64)
            for side, pair, own in zip(
                sides, rewrite.codes_of_sides, owners.codes_of_sides, strict=True
            ):
                owner[pair[side.keys(source.same).codes]] = own[side.keys().codes]
            for edges in runs:
                before, after = (_run_edges(events, edges, owner) for events in ends)
                owners.write(filing.list_name(edges), before, after, context=0)
    return {filing.layer_name(same): Layer(own.keys, own.lists) for same, own in rewrites.items()}


def _run_edges(pairs: _Events, source: Source, owner: np.ndarray) -> _Events:
    """The starts or ends of runs among these events, under the keys that own the pairs."""
    is_edge = starts_group(pairs.codes)
    is_edge[1:] |= batch.breaks_run(pairs.times[:-1], pairs.times[1:], source.gap)
    is_edge = is_edge if source.kind == RUN_STARTS else np.roll(is_edge, -1)
    codes, times = owner[pairs.codes[is_edge]], pairs.times[is_edge]
    return _Events(codes, times, np.zeros((len(times), 0), np.int64)).take(
        np.lexsort((times, codes))
    )


def sorting_order(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable `argsort` of hashes in a third of the time, and the sorted hashes."""
    # Sorting is far quicker than `argsort`, so each row's number takes a hash's last bits.
    last_bits = 2 ** len(hashes).bit_length() - 1
    order = hashes & ~last_bits
    order |= np.arange(len(hashes))
    order.sort()
    order &= last_bits
    ordered = hashes.take(order)
    if (ordered[1:] < ordered[:-1]).any():  # hashes that differ only in those bits
        mended = np.argsort(ordered, kind="stable")
        order, ordered = order[mended], ordered[mended]
    return order, ordered


class _HashSorter(Engine):
    def factorize(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Codes in the order of the hashes, in half the time of pandas and without its import."""
        order, ordered = sorting_order(values)
        is_first, codes = starts_group(ordered), np.empty_like(order)
        codes[order] = is_first.cumsum() - 1
        return codes, ordered[is_first]


SORTING = _HashSorter(**vars(CPU))
