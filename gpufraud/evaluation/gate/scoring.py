"""Scoring rows that a version was not trained on: a new run's holdout, or a later file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufraud.data.load import load_for_scoring
from gpufraud.data.table import INPUT_ROW, LABEL, TIME, Table
from gpufraud.engine import choose_engine, to_host
from gpufraud.errors import InputError
from gpufraud.evaluation.gate.stored import RIVAL_SCORE, NoFairComparison, Paired, scorer_id
from gpufraud.evaluation.labels import bare_log, labels_to_measure
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.features.history.log import EventLog
from gpufraud.model.batch import table_features
from gpufraud.model.bundle import Bundle
from gpufraud.model.money import amounts
from gpufraud.progress import Progress
from gpufraud.registry import Registry, Version


@dataclass(frozen=True)
class LaterRows:
    """The labelled transactions that a user gives to compare on."""

    sources: Sequence[Any]  # a file or frame, then its side files
    labels: Any
    labels_as_of: str | None

    @classmethod
    def given(cls, on: Any, labels: Any, labels_as_of: str | None) -> "LaterRows | None":
        if on is not None:
            return cls(on if isinstance(on, list | tuple) else [on], labels, labels_as_of)
        if labels is not None or labels_as_of:
            raise InputError("labels need the transactions that they judge; give them with --on")
        return None


@dataclass(frozen=True)
class Rival:
    """Production's scores of a training table. A bundle has no raw rows to get them from later."""

    version: Version
    score: np.ndarray  # for each row of the table; NaN where there is no fair one

    def kept_in(self, bundle: Bundle) -> Bundle:
        holdout = {**bundle.holdout, RIVAL_SCORE: self.score[bundle.holdout["row"]]}
        card = replace(bundle.card, holdout_rival=scorer_id(self.version))
        return replace(bundle, holdout=holdout, card=card)


def score_with_production(
    name: str, table: Table, holdout_of: Callable[[EventLog], np.ndarray], progress: Progress
) -> Rival | None:
    """Of the rows that training will hold out, those later than production's training rows."""
    if not (version := Registry().holder(name)):
        return None
    try:
        time, trained_until = to_host(table.array(TIME)), version.card.trained_until
        if time[-1] <= trained_until:
            return None
        progress.stage(f"Scoring the holdout with {version.ref}")
        bundle = version.load()
        table = as_read_by(bundle, table)
    except InputError as error:
        progress.note(f"The holdout is not scored with production, {version.ref}: {error}.")
        return None
    holdout = holdout_of(bare_log(bundle, table))
    rows, score = holdout[time[holdout] > trained_until], np.full(len(table), np.nan)
    if not len(rows):
        return None
    score[rows] = _score_rows(bundle, table, rows)
    return Rival(version, score)


def scores_of_files(candidate: Bundle, baseline: Bundle, later: LaterRows) -> Paired:
    """Both versions' scores of the labelled rows that are later than both were trained on."""
    engine, labels = choose_engine("auto"), later.labels

    def read(bundle: Bundle) -> Table:
        own = later.sources[: 1 + len(bundle.schema.sides)]
        hasher, compared = bundle.featurizer.hasher, bundle.identifying_columns
        return load_for_scoring(own, bundle.schema, engine, hasher, labels, compared)

    _check_same_clock(candidate, baseline.schema.clock.calendar)
    table = read(candidate)
    if labels is None and not table.has(LABEL):
        column = f"the column {table.schema.label!r}, or " if table.schema.label else ""
        raise InputError(f"a comparison needs labels: {column}a chargeback file in --labels")
    trained_until = max(bundle.card.trained_until for bundle in (candidate, baseline))
    mature = labels_to_measure(candidate, table, later.labels_as_of, trained_until)
    label, left_out = mature.label, mature.left_out
    if left_out.immature and not len(mature.rows):
        raise InputError(f"no row has a mature label: {left_out.describe()[-1]}")
    rows, other = np.flatnonzero(~np.isnan(label)), read(baseline)
    same_rows = other.row_of_input[to_host(table.array(INPUT_ROW))[rows]]
    describe = table.schema.clock.describe
    source = f"the given rows after {describe(trained_until)}"
    if left_out.immature:
        source += f", but for {left_out.immature:,} whose chargebacks may be pending"
    # The later bundle would otherwise win by its fresher history alone.
    older, newer = sorted((candidate.log.time, baseline.log.time), key=lambda time: time[-1])
    end = int(older[-1]) + 1
    if len(table) and ((newer >= end) & (newer < int(table.array(TIME)[0]))).any():
        source += f" (both lack history from {describe(end)} until the file begins)"
    candidate, baseline = _history_before(end, candidate), _history_before(end, baseline)
    scores = _score_rows(candidate, table, rows), _score_rows(baseline, other, same_rows)
    amount = amounts(table, candidate.featurizer)[rows]
    outcomes = Outcomes.of(candidate.featurizer.log(table), rows, label[rows], amount)
    return Paired(source, outcomes, *scores)


def _history_before(time: int, bundle: Bundle) -> Bundle:
    return replace(bundle, log=bundle.log.take(np.flatnonzero(bundle.log.time < time), np))


def _check_same_clock(bundle: Bundle, calendar: bool) -> None:
    if bundle.schema.clock.calendar != calendar:
        raise NoFairComparison("one version's times are dates and the other's are not")


def as_read_by(bundle: Bundle, table: Table) -> Table:
    """A table that was read for another version, with this one's column types and letter case."""
    _check_same_clock(bundle, table.schema.clock.calendar)
    specs = bundle.schema.columns
    if absent := [name for name in specs if not table.has(name)]:
        raise InputError(f"it uses the column {absent[0]!r}, which this run does not read")
    respelt = {
        name: np.array(list(map(spelling, table.levels[name].tolist())), object)
        for name, spelling in bundle.schema.spellings.items()
        if name in table.levels and spelling != table.schema.spellings.get(name)
    }
    table = replace(table, levels={**table.levels, **respelt})
    inputs = bundle.featurizer.inputs(table)
    numbers = {
        name: inputs.numbers(name).astype(spec.kind)
        for name, spec in specs.items()
        if spec.kind not in ("category", table.schema.columns[name].kind)
    }
    if not numbers:
        return table
    arrays = {name: table.array(name) for name in table.frame.columns} | numbers
    levels = {name: values for name, values in table.levels.items() if name not in numbers}
    return replace(table, frame=table.engine.frame(arrays), levels=levels)


def _score_rows(bundle: Bundle, table: Table, rows: np.ndarray) -> np.ndarray:
    if not len(rows):
        return np.zeros(0)
    if not table.schema.id or table.schema.id != bundle.schema.id:
        # Rows in both cannot be matched, and counting them twice would handicap this version.
        bundle = _history_before(int(table.array(TIME)[0]), bundle)
    matrix = table_features(bundle, table, table.engine.xp.asarray(rows))
    return bundle.policy.score(bundle.trees.margins(matrix, table.engine))
