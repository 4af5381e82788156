"""How a served version is doing, worked out from the live state alone."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpufraud.data.infer.names import some
from gpufraud.data.times import Clock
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
from gpufraud.serving.monitoring.period import Recent
from gpufraud.serving.monitoring.results import Health
from gpufraud.serving.monitoring.rule_hits import rule_hits
from gpufraud.serving.state.clear_values import read_clear
from gpufraud.serving.state.records import Records, transaction_keys
from gpufraud.serving.state.retention import EXPIRED
from gpufraud.serving.state.scoring_history import shortest_hole
from gpufraud.serving.state.stores import Store
from gpufraud.serving.versions import Served


def report(served: Served, store: Store, since: str | None, by: Sequence[str]) -> Health:
    """`since` sets the period of the figures, but not what the alarms look at."""
    _check_by(served, by)
    bundle, span = served.bundle, parse_duration(since) if since else 0
    recent, baseline = Recent.read(served, store, span), Baseline.of(bundle)
    records, live, now = recent.records, recent.live, recent.now
    start, mature_until = now - span if span else recent.start, now - bundle.featurizer.delay

    answers = records.first_answers()
    rows = live.rows_of(answers)
    is_recent = (rows >= 0) & (live.log.time[rows] > recent.start)
    answers, rows = answers[is_recent], rows[is_recent]
    clear = read_clear(served, records, answers)
    every = Answered.of(bundle, live.log, now, rows, answers["decision"], answers["amount"], clear)
    is_own, is_shown = answers["version"] == served.number, every.outcomes.time > start
    own, shown = answers[is_own & is_shown], every.take(is_own & is_shown)

    alarms, segments = check_performance(baseline, every.take(is_own), now)
    alarms += check_flagged(baseline, every.take(is_own), _by_model(records, answers[is_own]), now)
    wall_time, pause = int(time.time() * SECOND), shortest_hole(bundle)
    alarms += check_silence(every.outcomes.time, answers["answered_at"], wall_time, pause)
    expired = recent.documents.get(EXPIRED, {}).get("before")
    shadows = records.of("shadows"), answers[is_shown], every.take(is_shown)
    label = every.outcomes.label
    health = Health(
        model=served.ref,
        since=bundle.schema.clock.describe(start) if span or not recent.is_all else None,
        answered=len(own),
        live_rows=recent.live_rows,
        labels=recent.labels,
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
        rules=list(rule_hits(records, recent.documents, answers, label, mature_until, now)),
        batch=compare_with_batch(served, recent, own),
        holes=faults.holes(live, bundle, recent.start, now),
        losses=faults.losses(records),
        unlogged_columns=recent.unlogged,
        store_memory=store.memory_used(),
        label_feed=faults.label_feed(live, bundle, now),
    )
    problems = [*(alarm.text for alarm in alarms), *faults.describe_faults(health)]
    return replace(health, problems=problems)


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
