"""A segment: the layers that one stretch of the log adds to an index, in memory or in a file.

A file is never changed. Workers map it, so its pages are held once however many they are, and
opening one costs the same whatever its size.
"""

import mmap
import os
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from gpufraud.data.times import NO_TIME
from gpufraud.features.history.keyed_lists import Layer, Lists, merged
from gpufraud.features.history.layers import new_segment
from gpufraud.features.history.log import EventLog
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.rows import IDS, Change, as_log, change, first_change
from gpufraud.serving.state.records import Records
from gpufraud.serving.state.report_times import TrafficClock
from gpufraud.serving.state.stores import Cursor

_FOOTER = struct.Struct("<QI")  # the size and checksum of the description before it
_PART_BITS = 25  # a merge holds about this many bytes at a time, as a power of two


class Damaged(Exception):
    """A segment's file is not as it was written."""


@dataclass(frozen=True)
class Summary:
    """Of the whole log up to a segment's end."""

    position: int = 0
    mark: str = ""
    rows: int = 0  # those of training included
    lacking: list[int] = field(default_factory=list)  # by column, the rows without it
    completed: int = 0  # the last position that added a column to an earlier row
    recipes: list[str] = field(default_factory=list)
    documents: dict[str, Any] = field(default_factory=dict)
    clock: list[int] = field(default_factory=list)  # see `TrafficClock`

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.position, bytes.fromhex(self.mark))

    def knowing(self, records: Records) -> "Summary":
        """With the records' recipes and documents."""
        if not (records.layouts("recipes") or records.layouts("documents")):
            return self
        recipes = map(bytes.decode, records.of("recipes")["document"].tolist())
        named = {
            name.decode(): orjson.loads(own) for _, name, own in records.of("documents").tolist()
        }
        known = list(dict.fromkeys([*self.recipes, *recipes]))
        return replace(self, recipes=known, documents=self.documents | named)


@dataclass(frozen=True)
class Segment:
    layers: Mapping[str, Layer]
    follows: Cursor | None  # None for the one that begins with the training rows
    summary: Summary
    times: tuple[int, int]  # of its earliest and its latest row
    path: Path | None = None
    checksums: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        return sum(values.nbytes for values in arrays(self.layers).values())

    def verify(self) -> None:
        for name, values in arrays(self.layers).items():
            if zlib.crc32(values.reshape(-1).data) != self.checksums[name]:
                raise Damaged(self.path)


def first_segment(layout: Layout, trained_on: EventLog, timelines: bool = True) -> Segment:
    own = first_change(layout, trained_on)
    summary = Summary(rows=own.rows, lacking=own.lacking, clock=[int(trained_on.time[-1])])
    return _segment([], layout, own, summary, timelines)


def next_segment(
    older: Sequence[Segment], layout: Layout, records: Records, mark: bytes, timelines: bool = True
) -> Segment:
    """`mark` is the last block's. Batch needs only the rows, and no `timelines`."""
    last = older[-1].summary
    own = change([segment.layers[IDS] for segment in older], layout, records, last.rows)
    summary = replace(
        last.knowing(records),
        position=records.position,
        mark=mark.hex(),
        rows=last.rows + own.rows,
        lacking=list(map(int.__add__, last.lacking, own.lacking)),
        completed=max(last.completed, own.completed),
        clock=TrafficClock(last.clock).follow(records).times,
    )
    return _segment(older, layout, own, summary, timelines)


def _segment(
    older: Sequence[Segment], layout: Layout, own: Change, summary: Summary, timelines: bool
) -> Segment:
    layers = {IDS: own.layer}
    if timelines:
        before, after = (
            layout.history(as_log(layout, *side)[0]) for side in (own.before, own.after)
        )
        layers |= new_segment([each.layers for each in older], layout.filings, before, after)
    times = own.layer.lists["rows"].columns["time"]
    span = int(times.min(initial=-NO_TIME)), int(times.max(initial=NO_TIME))
    return Segment(layers, older[-1].summary.cursor if older else None, summary, span)


def write(path: Path, neighbours: Sequence[Segment]) -> None:
    """One file in place of these segments, a part at a time. It appears whole or not at all."""
    first, last = neighbours[0], neighbours[-1]
    sizes = [{n: own.nbytes for n, own in arrays(each.layers).items()} for each in neighbours]
    room = {name: sum(own[name] for own in sizes) for name in sizes[0]}
    draft = path.with_suffix(".draft")
    descriptor = os.open(draft, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600)
    try:
        writer = _Writer(descriptor, room)
        for name in first.layers:
            size = sum(own for array, own in room.items() if array.startswith(f"{name}/"))
            layers = [each.layers[name] for each in neighbours]
            bits = max(size.bit_length() - _PART_BITS, 0)
            writer.add(name, merged(layers, bits) if len(layers) > 1 else layers)
        follows = first.follows and (first.follows.position, first.follows.mark.hex())
        times = min(own.times[0] for own in neighbours), max(own.times[1] for own in neighbours)
        writer.finish({"follows": follows, "summary": asdict(last.summary), "times": times})
        draft.replace(path)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)


def read(path: Path) -> Segment:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < _FOOTER.size:
            raise Damaged(path)
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    size, checksum = _FOOTER.unpack(mapped[-_FOOTER.size :])
    text = mapped[max(len(mapped) - _FOOTER.size - min(size, 1 << 26), 0) : -_FOOTER.size]
    if zlib.crc32(text) != checksum or not text:
        raise Damaged(path)
    described, tree = orjson.loads(text), dict[str, Any]()
    for name, (start, kind, shape, _) in described["arrays"].items():
        *branches, leaf = name.split("/")
        branch = tree
        for own in branches:
            branch = branch.setdefault(own, {})
        branch[leaf] = np.ndarray(shape, kind, mapped, start)
    layers = {
        name: Layer(own.pop("keys"), {n: Lists(**lists) for n, lists in own.items()})
        for name, own in tree.items()
    }
    follows = described["follows"] and Cursor(
        described["follows"][0], bytes.fromhex(described["follows"][1])
    )
    checksums = {name: own[-1] for name, own in described["arrays"].items()}
    summary, times = Summary(**described["summary"]), tuple(described["times"])
    return Segment(layers, follows, summary, times, path, checksums)


def arrays(layers: Mapping[str, Layer]) -> dict[str, np.ndarray]:
    found = {}
    for name, layer in layers.items():
        found[f"{name}/keys"] = layer.keys
        for own, lists in layer.lists.items():
            found[f"{name}/{own}/offsets"] = lists.offsets
            found[f"{name}/{own}/inherited"] = lists.inherited
            found |= {f"{name}/{own}/columns/{n}": values for n, values in lists.columns.items()}
    return found


class _Writer:
    """Gives each array the most room that it can need. What it leaves unused takes no disk."""

    def __init__(self, descriptor: int, room: Mapping[str, int]) -> None:
        starts = np.cumsum([0, *(size // 64 * 64 + 64 for size in room.values())]).tolist()
        self._descriptor, self._end = descriptor, starts.pop()
        self._next = dict(zip(room, starts, strict=True))
        self._arrays: dict[str, list[Any]] = {}  # start, type, shape and checksum

    def add(self, name: str, parts: Iterable[Layer]) -> None:
        ends: dict[str, np.ndarray] = {}
        for part in parts:
            for array, values in arrays({name: part}).items():
                if array.endswith("/offsets"):  # each part's count from 0
                    values = values[1:] + ends[array] if array in ends else values
                    ends[array] = values[-1] if len(values) else ends[array]
                self._append(array, np.ascontiguousarray(values))

    def finish(self, description: dict[str, Any]) -> None:
        text = orjson.dumps(description | {"arrays": self._arrays})
        self._put(memoryview(text + _FOOTER.pack(len(text), zlib.crc32(text))), self._end)
        os.fsync(self._descriptor)

    def _append(self, name: str, values: np.ndarray) -> None:
        blank = [self._next[name], values.dtype.str, [0, *values.shape[1:]], 0]
        own, data = self._arrays.setdefault(name, blank), values.reshape(-1).view(np.uint8).data
        own[2][0], own[3] = own[2][0] + len(values), zlib.crc32(data, own[3])
        self._put(data, self._next[name])
        self._next[name] += len(data)

    def _put(self, data: memoryview, at: int) -> None:
        while len(data):
            written = os.pwrite(self._descriptor, data, at)
            data, at = data[written:], at + written
