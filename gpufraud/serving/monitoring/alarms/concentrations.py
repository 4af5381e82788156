"""The values of the clear columns that have far more than their share of the missed fraud."""

import numpy as np

from gpufraud.data.columns import Coded
from gpufraud.serving.monitoring.alarms.answered import Answered
from gpufraud.serving.monitoring.alarms.evidence import (
    Baseline,
    Share,
    missed_per_payment,
    standard_errors,
)
from gpufraud.serving.monitoring.results import Concentration

MOST_NAMED, FEWEST_MISSED = 3, 4
TIMES_THE_REST, ERRORS = 3.0, 4.0  # hundreds of values are tried


def concentrations(baseline: Baseline, live: Answered) -> list[Concentration]:
    """The clearest first. Each is sought among the payments that the earlier ones leave, so that
    one attack is named by its BIN, and not again by that BIN's country and currency."""
    found, all_missed = list[Concentration](), int(live.missed.sum())
    run_length = baseline.run_length(live, missed_per_payment)
    while live.clear and len(found) < MOST_NAMED:
        clearest = {name: _clearest(live, own, run_length) for name, own in live.clear.items()}
        name, (errors, code) = max(clearest.items(), key=lambda own: own[1][0])
        if errors < ERRORS:
            break
        is_inside = live.clear[name].codes == code
        inside = live.take(is_inside)
        found.append(
            Concentration(
                column=name,
                value=str(live.clear[name].levels[code]),
                since=baseline.clock.describe(int(inside.outcomes.time[inside.missed].min())),
                rows=len(inside),
                approved=int((~inside.flagged).sum()),
                frauds=int(inside.fraud.sum()),
                missed=int(inside.missed.sum()),
                share_of_missed=float(inside.missed.sum() / all_missed),
            )
        )
        live = live.take(~is_inside)
    return found


def _clearest(live: Answered, column: Coded, run_length: float) -> tuple[float, int]:
    """The standard errors by which a value stands out from the rest, and its code."""
    size = len(column.levels) + 1
    own = Share(*(np.bincount(column.codes + 1, w, size)[1:] for w in missed_per_payment(live)))
    rest = Share(own.hits.sum() - own.hits, own.trials.sum() - own.trials)
    stands_out = (own.hits >= FEWEST_MISSED) & (own.value > TIMES_THE_REST * rest.value)
    if not stands_out.any():
        return 0.0, -1
    errors = standard_errors(own, rest, run_length) * stands_out
    return float(errors.max()), int(errors.argmax())
