"""The alarm that a version misses clearly more fraud than on its holdout."""

from collections.abc import Iterator

import numpy as np

from gpufraud.durations import DAY
from gpufraud.serving.monitoring.alarms.answered import Answered
from gpufraud.serving.monitoring.alarms.concentrations import concentrations
from gpufraud.serving.monitoring.alarms.evidence import (
    Baseline,
    Share,
    missed_per_fraud,
    missed_per_payment,
)
from gpufraud.serving.monitoring.results import Alarm, Concentration

# A change must be both large and many standard errors wide: the first bounds alarms on heavy
# traffic, and the second on light.
MORE_MISSED, MISSED_ERRORS = 1.25, 3.3
# Less evidence will do where one segment alone has several times the missed fraud expected of all.
ATTACK_TIMES, ATTACK_ERRORS = 3.0, 2.3


def check_performance(
    baseline: Baseline, answered: Answered, now: int
) -> tuple[list[Alarm], list[Concentration]]:
    """Any alarm, and the segments where missed fraud concentrates."""
    recent = [answered.last(span, now) for span in _spans(baseline.delay)]
    errors = [_fall_in_performance(baseline, own) for own in recent]
    clearest = recent[int(np.argmax(errors)) if max(errors) >= ATTACK_ERRORS else -1]
    segments = concentrations(baseline, clearest)
    is_attack = any(own.missed > ATTACK_TIMES * baseline.expected(clearest) for own in segments)
    has_fallen = max(errors) >= (ATTACK_ERRORS if is_attack else MISSED_ERRORS)
    return [_alarm(baseline, clearest, segments)] if has_fallen else [], segments


def _spans(delay: int) -> Iterator[int]:
    """A week, two, four and so on, to well past the label delay, where all reports may be."""
    span = 7 * DAY
    while span < 2 * max(28 * DAY, 1.5 * delay):
        yield span
        span *= 2


def _fall_in_performance(baseline: Baseline, live: Answered) -> float:
    """In standard errors. Recall alone also falls when flagged payments are stopped, and so never
    reported; missed fraud alone also rises with a wave that is caught as well as ever."""
    for measure in missed_per_payment, missed_per_fraud:
        if Share.of(live, measure).value <= MORE_MISSED * baseline.share(measure).value:
            return 0.0
    return min(
        baseline.excess(live, missed_per_payment),
        baseline.excess(live, missed_per_fraud, binary=True),
    )


def _alarm(baseline: Baseline, live: Answered, segments: list[Concentration]) -> Alarm:
    missed, since = Share.of(live, missed_per_fraud), baseline.clock.describe(live.start)
    recall, usual = 1 - missed.value, 1 - baseline.share(missed_per_fraud).value
    text = (
        f"recall has fallen to {recall:.0%} from the holdout's {usual:.0%}: of the payments since "
        f"{since}, {missed.hits:,} approved ones are reported as fraud, where about "
        f"{baseline.expected(live):,.0f} would be by now"
    )
    places = (f"; {own.missed:,} have {own.column} {own.value}" for own in segments)
    return Alarm(
        kind="performance",
        text=text + "".join(places),
        since=since,
        value=float(recall),
        usual=float(usual),
    )
