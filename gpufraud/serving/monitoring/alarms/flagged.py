"""The alarm that the share of payments flagged has jumped, or collapsed. It needs no labels."""

from dataclasses import replace

import numpy as np

from gpufraud.durations import DAY
from gpufraud.model.policy import DECLINE
from gpufraud.serving.monitoring.alarms.answered import Answered
from gpufraud.serving.monitoring.alarms.evidence import Baseline, Share, standard_errors
from gpufraud.serving.monitoring.results import Alarm

MORE, FEWER, ERRORS = 2.0, 0.25, 4.0
_SPANS, _EARLIER = (DAY, 7 * DAY), 28 * DAY


def check_flagged(
    baseline: Baseline, answered: Answered, by_model: np.ndarray, now: int
) -> list[Alarm]:
    """`by_model` are the decisions before any rule, which are set against the holdout's. Rules are
    meant to flag more, so with them only a jump from the weeks before counts."""
    held_out, own = baseline.share(_flagged), replace(answered, decision=by_model)
    alarms = [_change(baseline, own.last(s, now), held_out, "on the holdout") for s in _SPANS]
    if (by_model != answered.decision).any():
        before = answered.take(answered.outcomes.time <= now - DAY).last(_EARLIER, now)
        usual = max(held_out, Share.of(before, _flagged), key=lambda share: share.value)
        alarms.append(_change(baseline, answered.last(DAY, now), usual, "before, counting rules"))
    return [alarm for alarm in alarms if alarm][:1]


def _change(baseline: Baseline, live: Answered, usual: Share, when: str) -> Alarm | None:
    if Share.of(live, _flagged_unless_refused).value > MORE * usual.value:
        verb, measure = "jumped", _flagged_unless_refused
    elif Share.of(live, _flagged).value < FEWER * usual.value:
        verb, measure = "fallen", _flagged
    else:
        return None
    share = Share.of(live, measure)
    if abs(standard_errors(share, usual, baseline.run_length(live, measure))) < ERRORS:
        return None
    value, was, since = float(share.value), float(usual.value), baseline.clock.describe(live.start)
    text = f"the share flagged has {verb} to {value:.2%} since {since}, from {was:.2%} {when}"
    return Alarm(kind="flagged", text=text, since=since, value=value, usual=was)


def _flagged(answered: Answered) -> tuple[np.ndarray, np.ndarray]:
    return answered.flagged, np.ones(len(answered))


def _flagged_unless_refused(answered: Answered) -> tuple[np.ndarray, np.ndarray]:
    """The holdout has no payments that others declined, which are flagged far more often."""
    counted = ~np.isnan(answered.outcomes.label) | (answered.decision == DECLINE)
    return answered.flagged & counted, counted
