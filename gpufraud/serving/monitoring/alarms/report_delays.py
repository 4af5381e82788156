"""How much of the fraud on young payments has been reported yet."""

import numpy as np

from gpufraud.data.times import NO_TIME
from gpufraud.features.history.log import EventLog, known_at

FEWEST_REPORTS, MOST_REPORTS = 20, 2000


def share_reported(log: EventLog, trained_until: int, now: int, times: np.ndarray) -> np.ndarray:
    """For payments at these times, by the delays of the latest reports, live or in training.

    Where delays are unknown, it is 1: an alarm may then come later, but never falsely.
    """
    verdicts = log.verdicts
    rows, first = np.unique(verdicts.row[verdicts.fraud], return_index=True)
    paid, reported = log.time[rows], verdicts.time[verdicts.fraud][first]
    is_used = (reported != NO_TIME) | (paid > trained_until)
    paid, reported = paid[is_used][-MOST_REPORTS:], reported[is_used][-MOST_REPORTS:]
    if len(paid) < FEWEST_REPORTS:
        return np.ones(len(times))
    reported = known_at(paid, reported, 0, np)
    now = max(now, int(reported.max()))
    delays, ages = np.sort(reported - paid), np.sort(now - paid)
    # Young payments can only show short delays, so each delay is set against the payments that
    # were old enough to show it (Lynden-Bell's estimator).
    could_show = np.arange(1, len(delays) + 1) - np.searchsorted(ages, delays)
    shorter = np.cumprod((1 - 1 / np.maximum(could_show, 2))[::-1])[::-1]
    return np.append(shorter, 1.0)[np.searchsorted(delays, now - times, "right")]
