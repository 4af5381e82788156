"""What a backtest finds: each period's figures, and what retraining less often would have lost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from gpufraud.data.load import TrainingData
from gpufraud.durations import DAY, parse_duration
from gpufraud.engine import to_host
from gpufraud.evaluation.baselines.reading import Baseline
from gpufraud.evaluation.findings import findings, input_notes, retraining_advice
from gpufraud.evaluation.labels import training_labels
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.evaluation.performance import NEVER, Backtest, Decided, Period, checked_baselines
from gpufraud.model.money import amounts
from gpufraud.model.policy import DecisionInput
from gpufraud.progress import Progress
from gpufraud.training.backend import Backend
from gpufraud.training.backtest.schedule import plan_steps
from gpufraud.training.backtest.walk import PeriodModel, Walk
from gpufraud.training.budget import Budget
from gpufraud.training.selection.leaks import leaks_of_all_rows, with_known_leaks
from gpufraud.training.selection.pipeline import without_features

RARER = (2, 3)  # retraining is also tried at these multiples of the period


@dataclass(frozen=True)
class Answers:
    """One way of retraining, on the rows of all periods."""

    score: np.ndarray
    decision: np.ndarray


def run_backtest(
    data: TrainingData,
    baselines: Sequence[Baseline],
    every: str,
    periods: int | None,
    hash_key: str,
    budget: Budget,
    progress: Progress,
    backend: Backend,
) -> Backtest:
    table, config, schema = data.table, data.config, data.table.schema
    blank = without_features(data, hash_key, Progress())
    log = blank.log.moved(to_host)
    labels = partial(training_labels, table, log, config.delay, config.labels_as_of)
    steps = plan_steps(table, log, config, labels().rows, every, periods, progress)
    mature, amount = labels(after=steps[0].start - 1), amounts(table, blank.featurizer)
    rows = mature.rows
    edges = np.cumsum([0, *(len(step.rows) for step in steps)])
    strides = {every: 1} | {_times(every, n): n for n in RARER if n < len(steps)}
    strides[NEVER] = len(steps)
    answers = {name: Answers(np.zeros(len(rows)), np.zeros(len(rows), int)) for name in strides}
    # A leak is a fault of the export, which the first periods may have too few frauds to show.
    leaks = leaks_of_all_rows(blank, config)
    data = replace(data, table=with_known_leaks(table, leaks))
    walk, models = Walk(data, blank, budget, progress, backend), []
    for place, model in enumerate(walk.models(steps)):
        models.append(model)
        serves = {n: edges[min(place + s, len(steps))] for n, s in strides.items() if not place % s}
        first, served = edges[place], rows[edges[place] : max(serves.values())]
        score = model.policy.score(walk.features.margins(model, served))
        decision = model.policy.decision(DecisionInput(score, amount[served]))
        for name, end in serves.items():
            answers[name].score[first:end] = score[: end - first]
            answers[name].decision[first:end] = decision[: end - first]

    progress.stage("Measuring")
    keyed = models[-1].featurizer.log(table)
    outcomes = Outcomes.of(keyed, rows, mature.label[rows], amount[rows], schema.currency)
    theirs, notes = checked_baselines(baselines, outcomes, rows, log.declined)
    own = answers.pop(every)
    decided = Decided(outcomes, own.score, own.decision, theirs, config.prices, schema.clock)
    whole = decided.performance()
    # Ranked within each period, or a schedule would be judged by its models' calibration.
    ranked = replace(decided, score=_ranks(own.score, edges))
    schedules = {
        name: ranked.against(_ranks(other.score, edges), other.decision)
        for name, other in answers.items()
    }
    used = set().union(*(model.featurizer.raw_columns for model in models))
    return Backtest(
        **whole,
        every=every,
        currency=schema.currency,
        findings=findings(whole, schema.currency)
        + (retraining_advice(every, schedules, schema.currency) if len(steps) > 1 else []),
        notes=[
            *(f"Left out {name}, {why}." for name, why in leaks.items()),
            *notes,
            *input_notes(baselines, used),
            *replace(mature.left_out, trained_on=0).describe(),
        ],
        left_out=mature.left_out,
        curve=decided.curve(),
        baseline_curves=decided.baseline_curves(),
        schedules=schedules,
        periods=[
            _period(decided, answers[NEVER], slice(*edges[place : place + 2]), model)
            for place, model in enumerate(models)
        ],
        seconds=round(budget.spent(), 2),
    )


def _period(whole: Decided, never: Answers, rows: slice, model: PeriodModel) -> Period:
    decided = whole.take(rows)
    return Period(
        **decided.performance(),
        trained_until=whole.clock.describe(model.trained_until),
        tuned_until=whole.clock.describe(model.card.trained_until),
        features=model.card.features,
        entities=model.card.entities,
        dropped=model.card.dropped,
        never_retrained=decided.against(never.score[rows], never.decision[rows]),
    )


def _ranks(score: np.ndarray, edges: np.ndarray) -> np.ndarray:
    period = np.arange(len(edges) - 1).repeat(np.diff(edges))
    return pd.Series(score).groupby(period).rank(pct=True).to_numpy()


def _times(every: str, multiple: int) -> str:
    span = parse_duration(every) * multiple
    return f"{span // DAY}d" if not span % DAY else f"{24 * span / DAY:g}h"
