"""How a served version is doing, worked out from the live state alone."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpufraud.data.infer.names import some
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.durations import SECOND, parse_duration
from gpufraud.errors import InputError
from gpufraud.evaluation.segments import PERIOD_DAYS
from gpufraud.serving.monitoring import faults, figures
from gpufraud.serving.monitoring.alarms.answered import Answered
from gpufraud.serving.monitoring.alarms.evidence import Baseline
from gpufraud.serving.monitoring.alarms.flagged import check_flagged
from gpufraud.serving.monitoring.alarms.performance import check_performance
from gpufraud.serving.monitoring.alarms.silence import check_silence
from gpufraud.serving.monitoring.consistency import compare_with_batch, samples_of
from gpufraud.serving.monitoring.drift import measure_drift
from gpufraud.serving.monitoring.results import Health
from gpufraud.serving.monitoring.rule_hits import rule_hits
from gpufraud.serving.state.clear_values import read_clear
from gpufraud.serving.state.live_log import LiveLog, live_log
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.records import Records, transaction_keys
from gpufraud.serving.state.retention import EXPIRED
from gpufraud.serving.state.scoring_history import shortest_hole
from gpufraud.serving.state.stores import Store
from gpufraud.serving.versions import Served

_STRAY_ROWS = 5


def report(served: Served, store: Store, since: str | None, by: Sequence[str]) -> Health:
    """`since` limits the figures, but not what the alarms look at."""
    _check_by(served, by)
    bundle, span = served.bundle, parse_duration(since) if since else None
    records, baseline = read_records(store), Baseline.of(bundle)
    live = live_log(bundle, served.number, records)
    now = _latest(live)
    start, mature_until = now - span if span else NO_TIME, now - bundle.featurizer.delay

    answers = records.first_answers()
    answers, rows = answers[(rows := live.rows_of(answers)) >= 0], rows[rows >= 0]
    clear = read_clear(served, records, answers)
    every = Answered.of(bundle, live.log, now, rows, answers["decision"], answers["amount"], clear)
    is_own, is_shown = answers["version"] == served.number, every.outcomes.time > start
    own, shown = answers[is_own & is_shown], every.take(is_own & is_shown)

    alarms, segments = check_performance(baseline, every.take(is_own), now)
    alarms += check_flagged(baseline, every.take(is_own), _by_model(records, answers[is_own]), now)
    wall_time, pause = int(time.time() * SECOND), shortest_hole(bundle)
    alarms += check_silence(every.outcomes.time, answers["answered_at"], wall_time, pause)
    expired = live.documents.get(EXPIRED, {}).get("before")
    shadows = records.of("shadows"), answers[is_shown], every.take(is_shown)
    label = every.outcomes.label
    health = Health(
        model=served.ref,
        since=bundle.schema.clock.describe(start) if span else None,
        answered=len(own),
        live_rows=int((live.arrived > 0).sum()),
        labels=len(records.of("labels")),
        expired_before=Clock().describe(expired) if expired else None,
        problems=[],
        alarms=alarms,
        segments=segments,
        performance=figures.live_performance(shown, mature_until),
        holdout=figures.period_figures(baseline, baseline.answered),
        periods=figures.figures_by("week", baseline, shown),
        by={name: figures.figures_by(name, baseline, shown) for name in by},
        drift=measure_drift(bundle, samples_of(records, own), own["score"]),
        shadows=list(figures.shadow_figures(served.name, *shadows, mature_until)),
        rules=list(rule_hits(records, live.documents, answers, label, mature_until, now)),
        batch=compare_with_batch(served, records, live, own),
        holes=faults.holes(live, bundle, now),
        losses=faults.losses(records),
        unlogged_columns=live.unlogged,
        label_feed=faults.label_feed(live, bundle, now),
    )
    problems = [*(alarm.text for alarm in alarms), *faults.describe_faults(health)]
    return replace(health, problems=problems)


def _latest(live: LiveLog) -> int:
    """The time that traffic has reached. A few wrong times do not move it."""
    stray = min(_STRAY_ROWS, int(np.count_nonzero(live.arrived)) // 2)
    return int(live.log.time[-1 - stray])


def _by_model(records: Records, answers: np.ndarray) -> np.ndarray:
    """The decision that each answer had before any rule."""
    hits, decision = records.of("hits"), answers["decision"].copy()
    keys = transaction_keys(answers), transaction_keys(hits)
    _, places, own = np.intersect1d(*keys, return_indices=True)
    decision[places] = hits["by_model"][own]
    return decision


def _check_by(served: Served, by: Sequence[str]) -> None:
    known = [*PERIOD_DAYS, *served.bundle.card.clear_columns]
    for name in (name for name in by if name not in known):
        raise InputError(
            f"--by {name}: the state of {served.ref} has only {some(known)}. To keep another "
            "column in clear, list it under `clear_columns` and tune again"
        )
