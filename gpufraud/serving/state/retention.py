"""Keeping the log quick to load and bounded in size."""

import time

import numpy as np

from gpufraud.durations import DAY, SECOND
from gpufraud.model.bundle import Bundle
from gpufraud.serving.state.live_log import LiveLog
from gpufraud.serving.state.records import Records, encode, joined
from gpufraud.serving.state.stores import Block, Store
from gpufraud.serving.throttle import throttled

BLOCKS_MERGED = 500
EXPIRY_STEP = 30 * DAY
_LARGE_BLOCK = 1 << 15
_CLOCK_ROWS = 1000


def compact(store: Store, after: int) -> int:
    """Merge the blocks of single requests. Returns the position to go on from next time."""
    run: list[Block] = []
    for block in store.read(after):
        is_large = len(block.data) > _LARGE_BLOCK
        if not is_large:
            run.append(block)
        if is_large or len(run) == BLOCKS_MERGED:
            if len(run) > 1:
                merged = encode(Records.decode(throttled(run)).tables)
                store.merge([each.position for each in run], merged)
            run, after = [], block.position
    return after


def due_horizon(live: LiveLog, bundle: Bundle, retention: int) -> int | None:
    """The time before which stored rows should now expire, if enough of them are that old."""
    now = int(live.log.time[-_CLOCK_ROWS:][0])  # a few rows with wrong times cannot move it
    if bundle.schema.clock.calendar:
        now = min(now, int(time.time() * SECOND))
    featurizer = bundle.featurizer
    longest = max((feature.window or 0 for feature in featurizer.history_features), default=0)
    horizon = now - max(retention, longest + featurizer.delay)
    return horizon if live.oldest < horizon - EXPIRY_STEP else None


def remove_expired(store: Store, horizon: int, bundle: Bundle) -> None:
    """Free the space of rows that readers already leave out. Labels on the bundle's rows stay."""
    blocks = store.read(0)
    rows = Records.decode(blocks).layouts("rows")
    expired = np.unique(joined(rows, "id", np.int64)[joined(rows, "time", np.int64) < horizon])
    # Each ends with a spare, for ids beyond the last.
    ids, label_ids = (
        np.append(x, 2**63 - 1) for x in (expired, np.setdiff1d(expired, bundle.log.id))
    )

    def keep(kind: str, records: np.ndarray) -> np.ndarray:
        if "id" not in (records.dtype.names or ()):
            return np.ones(len(records), bool)
        gone = label_ids if kind == "labels" else ids
        return gone[np.searchsorted(gone, records["id"])] != records["id"]

    # Newest first, so that an interruption leaves no answer or label without its row.
    for block in reversed(blocks):
        data = encode(Records.decode([block]).where(keep).tables)
        if len(data) < len(block.data):
            store.merge([block.position], data)
