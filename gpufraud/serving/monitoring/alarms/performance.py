"""The alarm that a version misses clearly more fraud than on its holdout."""

from collections.abc import Iterator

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
MORE_MISSED, ERRORS = 1.25, 3.3
# Less evidence will do where one segment alone has twice the missed fraud expected of all.
ATTACK_TIMES, ATTACK_ERRORS = 2.0, 2.0


def check_performance(
    baseline: Baseline, answered: Answered, now: int
) -> tuple[list[Alarm], list[Concentration]]:
    """Any alarm, and the segments where missed fraud concentrates."""
    found = [_Span(baseline, answered.last(span, now)) for span in spans(baseline.delay)]
    if fallen := [span for span in found if span.has_fallen]:
        clearest = max(fallen, key=lambda span: (bool(span.segments), span.more_missed))
        return [_alarm(baseline, clearest.live, clearest.segments)], clearest.segments
    return [], next((span.segments for span in found[::-1] if span.segments), [])


class _Span:
    """Recall alone also falls when flagged payments are stopped, and so never reported. Missed
    fraud alone also rises with a wave that is caught as well as ever. So both must be worse."""

    def __init__(self, baseline: Baseline, live: Answered) -> None:
        self.live, self.segments = live, concentrations(baseline, live)
        self.more_missed = baseline.excess(live, missed_per_payment)
        lower_recall = baseline.excess(live, missed_per_fraud, binary=True)
        is_large = all(
            Share.of(live, measure).value > MORE_MISSED * baseline.share(measure).value
            for measure in (missed_per_payment, missed_per_fraud)
        )
        is_clear = is_large and min(self.more_missed, lower_recall) >= ERRORS
        is_attack = any(
            own.missed > ATTACK_TIMES * baseline.expected(live) for own in self.segments
        )
        self.has_fallen = is_clear or (
            is_attack and self.more_missed >= ATTACK_ERRORS and lower_recall > 0
        )


def spans(delay: int) -> Iterator[int]:
    """A week, two, four and so on, to well past the label delay, where all reports may be."""
    span = 7 * DAY
    while span < 2 * max(28 * DAY, 1.5 * delay):
        yield span
        span *= 2


def _alarm(baseline: Baseline, live: Answered, segments: list[Concentration]) -> Alarm:
    missed, since = Share.of(live, missed_per_fraud), baseline.clock.describe(live.start)
    recall, usual = 1 - missed.value, 1 - baseline.share(missed_per_fraud).value
    text = (
        f"recall has fallen to {recall:.0%} from the holdout's {usual:.0%}: of the payments since "
        f"{since}, {missed.hits:,} approved ones are reported as fraud, where "
        f"{baseline.expected(live):,.1f} would be by now"
    )
    places = (f"; {own.missed:,} have {own.column} {own.value}" for own in segments)
    return Alarm(
        kind="performance",
        text=text + "".join(places),
        since=since,
        value=float(recall),
        usual=float(usual),
    )
