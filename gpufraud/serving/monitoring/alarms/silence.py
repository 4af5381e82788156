"""The alarm that traffic has stopped. It goes by the server's clock, and spares a replay."""

import numpy as np

from gpufraud.data.times import Clock
from gpufraud.durations import DAY, HOUR
from gpufraud.serving.monitoring.results import Alarm

_RECENT = 28 * DAY
_USUAL_PAUSES = 3  # a pause that came this often is the caller's habit, such as a nightly batch


def check_silence(
    paid_at: np.ndarray, answered_at: np.ndarray, wall_time: int, longest_pause: int
) -> list[Alarm]:
    """Each answer has its transaction's time, and its own on the server's clock."""
    if not len(answered_at):
        return []
    last = int(answered_at.max())
    is_recent = answered_at > last - _RECENT
    paid_at, answered_at = paid_at[is_recent], answered_at[is_recent]
    pauses = np.sort(np.diff(np.sort(answered_at)))
    usual = 2 * int(pauses[-_USUAL_PAUSES]) if len(pauses) >= _USUAL_PAUSES else 0
    silence, limit = wall_time - last, max(longest_pause, usual)
    if silence <= limit or not _is_live(paid_at, answered_at):
        return []
    since = Clock().describe(last)
    text = f"traffic has stopped: the last answer was given {silence // HOUR:,} hours ago, on"
    return [
        Alarm(
            kind="traffic",
            text=f"{text} {since}",
            since=since,
            value=silence / HOUR,
            usual=limit / HOUR,
        )
    ]


def _is_live(paid_at: np.ndarray, answered_at: np.ndarray) -> bool:
    """Whether the latest transactions were of their day, or kept pace with the server's clock for
    hours. A replay is of old ones, and runs faster than they did."""
    latest = np.argsort(answered_at)[-100:]
    if abs(np.median(answered_at[latest] - paid_at[latest])) < DAY:
        return True
    paid, answered = (np.ptp(np.quantile(own, [0.25, 0.75])) for own in (paid_at, answered_at))
    return bool(answered > max(paid / 2, 3 * HOUR))
