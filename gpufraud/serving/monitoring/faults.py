"""What is missing from a version's live history: traffic, writes, columns or labels."""

import time
from collections.abc import Iterator

import numpy as np

from gpufraud.data.times import Clock
from gpufraud.durations import DAY, HOUR, SECOND
from gpufraud.model.bundle import Bundle
from gpufraud.serving.monitoring.results import Health, Hole, LabelFeed, Loss
from gpufraud.serving.state.live_log import LiveLog
from gpufraud.serving.state.records import Records
from gpufraud.serving.state.scoring_history import shortest_hole

_FRAUDS_OVERDUE, _MOST_MEMORY = 20, 0.6


def label_feed(live: LiveLog, bundle: Bundle, now: int) -> LabelFeed:
    """Stalled, if the mature rows since the last reported one should hold many frauds."""
    log, card = live.log, bundle.card
    last = int(log.verdicts.row[log.verdicts.fraud].max(initial=0))
    is_mature = log.time <= now - bundle.featurizer.delay
    waiting = (is_mature & ~log.declined & (live.arrived > 0))[last + 1 :].sum()
    overdue = float(waiting * card.frauds / card.rows)
    return LabelFeed(
        last_reported=bundle.schema.clock.describe(int(log.time[last])),
        frauds_overdue=round(overdue, 1),
        stalled=overdue >= _FRAUDS_OVERDUE,
    )


def holes(live: LiveLog, bundle: Bundle, start: int, now: int) -> list[Hole]:
    """Silences after training, and after `start`, that are far longer than any in training."""
    describe, times = bundle.schema.clock.describe, live.log.time
    start = max(start, int(bundle.log.time[-1]))
    times = np.append(start, times[(times > start) & (times <= now)])
    found = np.flatnonzero(np.diff(times) > shortest_hole(bundle))
    return [
        Hole(from_=describe(start), to=describe(end), hours=(end - start) // HOUR)
        for start, end in zip(times[found].tolist(), times[found + 1].tolist(), strict=True)
    ]


def losses(records: Records) -> list[Loss]:
    """The failovers of the last week that lost writes, as each worker that noticed saw them."""
    since = time.time() * SECOND - 7 * DAY
    return [
        Loss(found=Clock().describe(found_at), writes=blocks, restored=restored)
        for _, found_at, blocks, restored in records.of("losses").tolist()
        if found_at > since
    ]


def describe_faults(health: Health) -> Iterator[str]:
    for hole in health.holes:
        yield (
            f"history has a hole of {hole.hours:,} hours, from {hole.from_} to {hole.to}; "
            "fill it with `gpufraud ingest`"
        )
    yield from dict.fromkeys(
        f"the store lost its last {loss.writes:,} writes on {loss.found}, and a worker restored "
        f"{loss.restored:,}; ingest that day's export to be sure of the rest"
        for loss in health.losses
    )
    if columns := health.unlogged_columns:
        yield f"some live rows lack {', '.join(columns)}; add it with `gpufraud ingest`"
    if (used := health.store_memory or 0) > _MOST_MEMORY:
        yield (
            f"the state server has filled {used:.0%} of its memory, and scoring stops when it is "
            "full; move old blocks to a shared folder with ?archive=FOLDER in its URL"
        )
    if different := health.batch.different:
        names = ", ".join(list(health.batch.features)[:3]) or "history features"
        yield f"{different:,} answers used other values than batch computes, of {names}"
    if (feed := health.label_feed).stalled:
        yield (
            f"the label feed has stalled: no transaction after {feed.last_reported} was "
            f"reported as fraud, where about {feed.frauds_overdue:.0f} are due"
        )
