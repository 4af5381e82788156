"""When a label that gives no time was reported: on its arrival, by the transactions' clock."""

import time
from collections.abc import Iterable, Sequence

import numpy as np

from gpufraud.data.times import LATEST, NO_TIME
from gpufraud.durations import DAY, HOUR, SECOND
from gpufraud.features.history.keyed_lists import starts_group
from gpufraud.features.history.log import known_at
from gpufraud.serving.state.records import DECLINED_VERDICT, Records

_LONGEST_LEAP, _LATEST_REPORT = 30 * DAY, 366 * DAY
_STRETCHES = 64


class TrafficClock:
    """The time that the latest calls have reached. A call with a wrong clock must not put a report
    off, so the clock remembers where it was before each jump."""

    def __init__(self, times: Sequence[int]) -> None:
        self.times = list(times)  # where each stretch of traffic without a jump ended

    def advance(self, call_time: int) -> None:
        last = self.times[-1]
        if abs(call_time - last) > DAY:
            self.times = [*self.times, call_time][-_STRETCHES:]
        elif not last - HOUR <= call_time <= last:  # callers' clocks differ a little
            self.times[-1] = call_time

    def follow(self, records: Records) -> "TrafficClock":
        """Each block of rows counts as a call at its latest time."""
        calls: list[tuple[int, int]] = []
        for rows in records.layouts("rows"):
            starts = np.flatnonzero(starts_group(rows["position"]))
            times = np.maximum.reduceat(rows["time"], starts)
            calls += zip(rows["position"][starts].tolist(), times.tolist(), strict=True)
        for _, call_time in sorted(calls):
            self.advance(call_time)
        return self

    def now(self, row_time: int, calendar: bool) -> int:
        """For a label on a row of this time: just after the latest payments, which came before it.
        A long jump ahead counts only if the row made it."""
        now, latest = self.times[0], int(time.time() * SECOND) + DAY if calendar else LATEST
        for own in self.times:
            now = own if own <= min(max(now, row_time) + _LONGEST_LEAP, latest) else now
        now = now if row_time == NO_TIME else min(now, row_time + _LATEST_REPORT)
        now = max(now, row_time) + 1
        return now + (now % DAY == 0)  # midnight would mean that whole day


def follows(reported: int, row_time: int) -> bool:
    """Whether a label's own time can be that of a report on the row."""
    return reported != NO_TIME and reported + DAY * (reported % DAY == 0) > row_time


def not_before_others(
    when: int, verdict: int, earlier: Iterable[tuple[int, int]], row_time: int, delay: int
) -> int:
    """A verdict without a time of its own overrules those that the row has had, also one that was
    to count only from a later time."""
    times = [
        when,
        *(own for own, other in earlier if other != verdict and other < DECLINED_VERDICT),
    ]
    if len(times) == 1 or row_time == NO_TIME:
        return max(times)
    return times[int(known_at(row_time, np.array(times), delay, np).argmax())]
