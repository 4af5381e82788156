"""Keeping the log compact, and removing old answers from it.

Each step replaces blocks in one transaction, so a process may be killed at any moment. Both jobs
go a page at a time, and return the position to go on from.
"""

import numpy as np

from gpufraud.serving.state.reading import calls_in
from gpufraud.serving.state.records import Records, blank, encode, heading
from gpufraud.serving.state.stores import Block, Cursor, Origin, Store
from gpufraud.serving.throttle import throttled

COMPACTED, EXPIRED = "compacted", "expired"  # the documents that say how far each job has come
BLOCKS_MERGED = 500
_BYTES_MERGED = 1 << 19
_EXPIRING = ("answers", "samples", "shadows", "hits", "explanations", "clear")


def compact(store: Store, after: int, until: int, pauses: bool = True) -> int:
    """Merge the blocks of single calls, and give those of format 1 the current format."""
    run: list[Block] = []
    size = 0
    for block in store.read(Cursor(after), 2 * _BYTES_MERGED, files=False):
        if block.position > until:
            break
        is_done = block.is_current and block.origin != Origin.CALL
        if not is_done:
            run, size = [*run, block], size + len(block.data)
        if is_done or len(run) == BLOCKS_MERGED or size > _BYTES_MERGED:
            _merge(store, run, pauses)
            run, size, after = [], 0, block.position
    if any(not block.is_current for block in run):
        _merge(store, run, pauses)
        return run[-1].position
    return after


def _merge(store: Store, run: list[Block], pauses: bool) -> None:
    if run:
        marks = blank(heading("marks"), len(run))
        marks["position"] = [block.position for block in run]
        marks["mark"] = np.frombuffer(b"".join(block.cursor.mark for block in run), ">i8")
        records = Records.decode(throttled(run) if pauses else run)
        tables = records.tables | {heading("marks"): marks}
        store.replace(run, encode(tables, Origin.COMPACTION, run[-1].cursor.mark))


def expire(store: Store, after: int, before: int) -> tuple[int, bool]:
    """Remove the answers that were given before a moment on the server's clock. History's rows and
    labels stay, so no score changes, and no time in a request has a say. Also returns whether
    there were any."""
    has_removed = False
    for block in throttled(store.read(Cursor(after), files=False)):
        records = calls_in([block])
        answered_at = records.of("answers")["answered_at"]
        if (answered_at >= before).any():
            break
        if any(map(records.layouts, _EXPIRING)):
            kept = records.where(lambda kind, own: np.full(len(own), kind not in _EXPIRING))
            store.replace([block], encode(kept.tables, block.origin, block.cursor.mark))
            has_removed = True
        after = block.position
    return after, has_removed
