"""A host's segments of one index: adding the log's new blocks, and merging.

A file is named for the positions that it covers, and appears by one rename. So readers need no
lock and no manifest, and a writer may be killed at any moment. Large jobs run in a process of
their own, which keeps their memory and the interpreter lock out of the workers.
"""

import fcntl
import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import gpufraud
from gpufraud.features.history.log import EventLog
from gpufraud.serving.settings import variable
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.segments import (
    Damaged,
    Segment,
    first_segment,
    next_segment,
    read,
    write,
)
from gpufraud.serving.state.reading import holds, pages
from gpufraud.serving.state.records import Records
from gpufraud.serving.state.stores import Block, Origin, Store, StoreError

SMALL_BYTES = 16 << 20  # a worker indexes, merges or verifies this much itself
_FEW_RECORDS = 12_000  # and at most so many of a file's rows and labels
CHUNK_BYTES = 64 << 20  # of the log, for one segment
LAYOUT = "layout.json"
_GROWTH = 3  # a segment is left alone while it is this many times larger than all newer ones
_MOST_UNMERGED, _LARGEST_BYTES = 32, 64 << 30
_VERIFIED_SECONDS, _UNUSED_SECONDS = 86400, 14 * 86400
_MOST_IDLE, _IDLE_SECONDS = 3, 600
logger = logging.getLogger("bentoml.gpufraud")


class IndexFolder:
    def __init__(
        self, store: Store, layout: Layout, trained_on: EventLog | None, path: Path | None = None
    ) -> None:
        """The indexer's process has the folder's `path` in place of the training rows."""
        self.store, self.layout, self._trained_on = store, layout, trained_on
        self.path = path or store.index_folder / layout.fingerprint(trained_on)  # type: ignore[arg-type]
        self._open: dict[tuple[str, int], Segment] = {}  # by file name and inode
        self._tidying: subprocess.Popen[bytes] | None = None

    def segments(self, mend: bool = True) -> list[Segment]:
        """The fewest that cover the log from its start, oldest first. `mend` deletes those that
        are damaged, or that hold what the store has lost."""
        chain = self._chain(mend)
        while chain and not holds(self.store, chain[-1].summary.cursor):
            path = chain.pop().path
            if mend and path:
                logger.warning(f"{self.store} no longer holds all that {path} was built from")
                path.unlink(missing_ok=True)
        return chain

    def paths(self) -> list[Path | None]:
        """Of the segments, without asking the store."""
        return [segment.path for segment in self._chain(mend=True)]

    def indexed(self) -> int:
        """The position that they reach."""
        return max((own.summary.position for own in self._chain(mend=True)), default=0)

    def update(self, here: bool = False, wait: bool = True) -> bool:
        """Index the log up to its end. `here` does even a large job in this process. Without
        `wait`, returns False if another process is at it."""
        with self._locked("update", wait) as is_ours:
            is_done = not is_ours or self._extend(CHUNK_BYTES if here else SMALL_BYTES, here)
        if not is_done and (indexer := self._start("update")).wait():
            problem = indexer.communicate()[1].decode(errors="replace").strip()[-300:]
            raise StoreError(problem or f"the indexer of {self.path} was killed")
        return is_ours

    def reserved(self) -> AbstractContextManager[bool]:
        """Keeps this host's workers from indexing what the caller writes, and will index itself."""
        return self._locked("update", wait=True)

    def tidy(
        self, here: bool = False, wait: bool = False, merge: Callable[[], None] | None = None
    ) -> None:
        """Merge what is due, and daily check the large files. A large job goes on in the
        background, unless `here` or `wait` is set; `merge` may take over a small one."""
        if self._tidying and self._tidying.poll() is None:
            return
        if self._tidying and (problem := self._tidying.communicate()[1]):
            logger.error(f"merging {self.path} failed: {problem.decode(errors='replace')[-300:]}")
        self._tidying, chain = None, self._chain(mend=True)
        due = _due(chain)
        if not (here or wait) and self._is_unverified(chain):
            self._tidying = self._start("verify")
        elif due and sum(segment.size for segment in due) > SMALL_BYTES and not here:
            self._tidying = self._start("tidy")
            if wait:
                self._tidying.wait()
        elif due:
            (merge or self.merge)()

    def verify(self) -> None:
        with self._locked("merge", wait=False) as is_ours:
            if is_ours:
                self._are_sound(self._chain(mend=True))

    def touch(self) -> None:
        """Say that this index is in use."""
        with suppress(OSError):
            os.utime(self.path)

    def delete_idle_others(self) -> None:
        """A few stay for two weeks, so that a rollback is quick. Every change to the rules'
        statistics leaves one behind, so more would fill the disk."""
        with suppress(OSError):  # another worker is at it
            others = [own for own in self.path.parent.iterdir() if own != self.path]
            idle = sorted((time.time() - own.stat().st_mtime, own) for own in others)
            for place, (seconds, other) in enumerate(idle):
                if seconds > (_UNUSED_SECONDS if place < _MOST_IDLE else _IDLE_SECONDS):
                    shutil.rmtree(other, ignore_errors=True)

    def _extend(self, most_bytes: int, may_be_large: bool) -> bool:
        """False, if there is more than one page to do, and that is too much."""
        if not (chain := self.segments() or self._begin(may_be_large)):
            return False
        for blocks in pages(self.store, chain[-1].summary.cursor, most_bytes):
            if not may_be_large and sum(len(block.data) for block in blocks) > most_bytes:
                return False
            records = Records.decode(blocks, chain[-1].summary.position)
            if not may_be_large and _is_large_ingest(blocks, records):
                return False
            segment = next_segment(chain, self.layout, records, blocks[-1].cursor.mark)
            chain.append(self._saved([segment]))
            if len(chain) > _MOST_UNMERGED and may_be_large:
                self.merge()
                chain = self.segments()
        return True

    def _begin(self, may_be_large: bool) -> list[Segment]:
        """The segment of the training rows; or none, once they are left for the indexer."""
        log, left = self._trained_on, self.path / "training.npz"
        if log is None and not left.exists():
            raise StoreError(f"the first segment of {self.path} is gone; it will be built again")
        self.delete_idle_others()
        if not (self.path / LAYOUT).exists():
            _write_whole(self.path / LAYOUT, lambda file: file.write(self.layout.document))
        if log is None:
            with np.load(left, allow_pickle=False) as arrays:
                log = EventLog.of_arrays(arrays, self.layout.hashes, self.layout.numbers)
        elif not may_be_large and sum(own.nbytes for own in log.arrays().values()) > SMALL_BYTES:
            _write_whole(left, partial(np.savez, **log.arrays()))
            return []
        first = self._saved([first_segment(self.layout, log)])
        left.unlink(missing_ok=True)
        return [first]

    def merge(self) -> None:
        with self._locked("merge", wait=False) as is_ours:
            due = _due(self._chain(mend=True)) if is_ours else []
            if due and self._are_sound(due):
                self._saved(due)
                end = self._chain(mend=True)[-1].summary.position
                wanted = self.paths()
                for path in self.path.glob("*.segment"):
                    if path not in wanted and _span(path)[1] <= end:
                        path.unlink(missing_ok=True)
                for draft in self.path.glob("*.draft"):  # of writers that were killed
                    if _span(draft)[1] <= due[-1].summary.position:
                        draft.unlink(missing_ok=True)

    def _saved(self, neighbours: Sequence[Segment]) -> Segment:
        first = neighbours[0].follows.position + 1 if neighbours[0].follows else 0
        path = self.path / f"{first}-{neighbours[-1].summary.position}.segment"
        write(path, neighbours)
        return read(path)

    def _chain(self, mend: bool) -> list[Segment]:
        while True:
            spans = sorted((*_span(path), path) for path in self.path.glob("*.segment"))
            longest = {first: path for first, _, path in spans}
            chain, opened = list[Segment](), dict[tuple[str, int], Segment]()
            try:
                while path := longest.get(chain[-1].summary.position + 1 if chain else 0):
                    key = path.name, path.stat().st_ino
                    segment = opened[key] = self._open.get(key) or _checked(read(path))
                    if chain and segment.follows != chain[-1].summary.cursor:
                        raise Damaged(path)
                    chain.append(segment)
            except FileNotFoundError:  # it has just been merged
                continue
            except Damaged as error:
                if mend:
                    _discard(error)
                    continue
            self._open = opened
            return chain

    def _is_unverified(self, chain: Sequence[Segment]) -> bool:
        """Whether a check is due. Asking counts as one, so that one worker of a host starts it."""
        note = self.path / "verified"
        if all(segment.size <= SMALL_BYTES for segment in chain):  # checked when they are opened
            return False
        is_due = note.exists() and note.stat().st_mtime < time.time() - _VERIFIED_SECONDS
        if is_due or not note.exists():
            note.touch(0o600)
        return is_due

    def _are_sound(self, segments: Sequence[Segment]) -> bool:
        try:
            for segment in segments:
                segment.verify()
        except Damaged as error:
            _discard(error)
            return False
        return True

    @contextmanager
    def _locked(self, job: str, wait: bool) -> Iterator[bool]:
        """The system frees the lock of a process that dies."""
        try:
            for folder in self.path.parent, self.path:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(self.path / f"{job}.lock", os.O_CREAT, 0o600)) as lock:
                is_ours = False
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                    is_ours = True
                yield is_ours
        except OSError as error:
            raise StoreError(f"the index in {self.path} cannot be written: {error}") from None

    def _start(self, job: str) -> "subprocess.Popen[bytes]":
        return start_indexer(self.store, job, str(self.path), stderr=subprocess.PIPE)


def start_indexer(store: Store, *arguments: str, **pipes: Any) -> "subprocess.Popen[bytes]":
    """The place goes by the environment, since a URL may hold a password."""
    paths = str(Path(gpufraud.__file__).parent.parent), os.environ.get("PYTHONPATH", "")
    settings = {variable("state"): store.place}
    settings["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __package__, store.name, *arguments],
        env=os.environ | settings,
        stdin=subprocess.PIPE,  # it ends when this closes
        **pipes,
    )


def folders_in_use(store: Store) -> list[IndexFolder]:
    """The indexes that this host's workers have touched in the last hour."""
    layouts = store.index_folder.glob(f"*/{LAYOUT}")
    recent = [own for own in layouts if own.parent.stat().st_mtime > time.time() - 3600]
    begun = [own for own in recent if any(own.parent.glob("0-*.segment"))]
    return [IndexFolder(store, Layout.parse(own.read_bytes()), None, own.parent) for own in begun]


def _is_large_ingest(blocks: Sequence[Block], records: Records) -> bool:
    """A file's rows are far denser in the log than a call's, and may be late for every key."""
    changes = sum(map(len, (*records.layouts("rows"), *records.layouts("labels"))))
    return changes > _FEW_RECORDS and any(block.origin == Origin.FILE for block in blocks)


def _due(chain: Sequence[Segment]) -> Sequence[Segment]:
    """The neighbours to merge. The newest stays apart, since a failover may undo it."""
    sizes = [segment.size for segment in chain[:-1]]
    for first, size in enumerate(sizes):
        if size <= _GROWTH * sum(sizes[first + 1 :]) and sum(sizes[first:]) <= _LARGEST_BYTES:
            return chain[first:-1]
    return []


def _write_whole(path: Path, write_to: Callable[[BinaryIO], object]) -> None:
    draft = path.with_suffix(".part")
    draft.touch(0o600)
    with draft.open("wb") as file:
        write_to(file)
    draft.replace(path)


def _span(path: Path) -> tuple[int, int]:
    first, _, last = path.stem.partition("-")
    return int(first), int(last)


def _checked(segment: Segment) -> Segment:
    if segment.size <= SMALL_BYTES:
        segment.verify()
    return segment


def _discard(error: Damaged) -> None:
    logger.warning(f"{error} is damaged or outdated, and will be built again from the log")
    Path(error.args[0]).unlink(missing_ok=True)
