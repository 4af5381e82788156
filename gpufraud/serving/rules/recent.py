"""What history knows of a rule without a file: how often it would fire, and from when it counts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpufraud.data.columns import Coded
from gpufraud.data.hashing import NOBODY
from gpufraud.data.table import TIME, Table
from gpufraud.data.times import NO_TIME
from gpufraud.data.values import Level, canonical
from gpufraud.durations import DAY
from gpufraud.engine import CPU, Array
from gpufraud.features.expressions import Step
from gpufraud.features.history.log import EventLog
from gpufraud.features.inputs import SECONDS
from gpufraud.rules.inputs import ColumnInputs
from gpufraud.rules.language import Condition
from gpufraud.rules.rule_set import RuleSet
from gpufraud.rules.tables import provide_statistics
from gpufraud.serving.state.clear_values import CLEAR, read_clear
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.segments import Segment
from gpufraud.serving.state.live_log import StoredHistory
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.records import blank, heading
from gpufraud.serving.versions import Served

_RECENT, _FEWEST_ROWS, _MOST_ROWS = 7 * DAY, 100, 20_000


class _Unknown(Exception):
    """History does not keep what the rule asks for."""


class _LoggedInputs(ColumnInputs):
    """Hashed columns can be compared with values and lists, and no more."""

    def __init__(self, rules: RuleSet, condition: Condition, log: EventLog, table: Table) -> None:
        featurizer = rules.featurizer
        super().__init__(table, featurizer.expressions, featurizer.hasher)
        self._columns |= log.numbers
        self._log, self._values = log, condition.values
        self._spellings = rules.bundle.schema.spellings
        self._hashed: dict[int, np.ndarray] = {}  # by the id of the column that stands for them
        self._with_capitals: set[int] = set()

    def _raw(self, name: str) -> Coded | np.ndarray:
        if name == SECONDS:
            return super()._raw(name)
        if name not in self._log.hashes:
            raise _Unknown(name)
        spelling, hashes = self._spellings.get(name), self._log.hashes[name]
        levels: list[Level] = [spelling(own) if spelling else own for own in self._values]
        if not spelling:  # history has them as callers write them
            texts = [own for own in levels if isinstance(own, str)]
            levels += [case(own) for own in texts for case in (str.lower, str.upper, str.title)]
        codes = np.where(hashes == NOBODY, -1, len(levels))
        for code, level in enumerate(levels):
            codes[hashes == self._hasher.level(level)] = code
        self._columns[name] = column = Coded(codes, np.array([*levels, "<another>"], object))
        self._hashed[id(column)] = hashes
        if spelling and spelling.case != "lower":
            self._with_capitals.add(id(column))
        return column

    def as_numbers(self, column: Any, of_level: Callable[[Level], float] | None = None) -> Array:
        if id(column) in self._hashed and not of_level:
            raise _Unknown
        return super().as_numbers(column, of_level)

    def map_levels(self, function: Callable[[Level], Level], column: Any) -> Any:
        if id(column) in self._hashed:
            raise _Unknown
        return super().map_levels(function, column)

    def as_hashes(self, column: Any) -> Array:
        return self._hashed[id(column)] if id(column) in self._hashed else super().as_hashes(column)

    def _folded_hashes(self, key: str, column: Step) -> Array:
        if id(column(self)) in self._with_capitals:  # a list holds hashes of lower case
            raise _Unknown
        return self._hashed.get(id(column(self)), super()._folded_hashes(key, column))


def recent_share(served: Served, rules: RuleSet, history: StoredHistory) -> float | None:
    """Of the last week's payments, the share that a set's one rule fires on; None where that
    cannot be known. `history` has the rule's statistics."""
    bundle, layout, segments = rules.bundle, history.layout, history.segments()
    [(_, condition)] = rules.conditions
    rows = _last_week(segments)
    rows["score"][rows["version"] == 0] = np.nan
    _, own, held = np.intersect1d(rows["serial"], bundle.holdout["row"], return_indices=True)
    for name in "score", "amount":
        rows[name][own] = bundle.holdout[name][held]

    amount, needed = bundle.schema.amount, {*condition.columns, *condition.fields}
    usable = ~np.isnan(rows["score"]) | (not condition.uses_score)
    for column, name in zip(layout.columns, stored.value_names(layout), strict=True):
        usable &= ~stored.lacks(rows[name]) | (column not in needed)
    if amount in needed and amount not in layout.numbers:
        usable &= ~stored.lacks(rows["amount"])
    in_clear = condition.fields.intersection(bundle.card.clear_columns).difference(layout.columns)
    if in_clear:  # they are kept with answers
        usable &= rows["version"] == served.number
    if usable.sum() < _FEWEST_ROWS:
        return None
    rows = stored.take(rows, np.flatnonzero(usable)[-_MOST_ROWS:])
    log, order = stored.as_log(layout, rows, stored.blank_labels(0))
    table = Table(CPU.frame({TIME: log.time}), {}, bundle.schema, CPU, None, order)
    inputs = _LoggedInputs(rules, condition, log, table)
    if amount and amount not in layout.numbers:
        inputs.provide(amount, rows["amount"][order].astype(np.float64))
    if in_clear:
        answers = blank(heading("answers"), len(order))
        answers["id"], answers["time"] = log.id, log.time
        records = read_records(history.store, int(rows["answered"].min()) - 1, [CLEAR])
        for name, clear in read_clear(served, records, answers).items():
            if name in in_clear:
                levels = np.array([*map(canonical, clear.levels.tolist())], object)
                inputs.provide(name, Coded(clear.codes, levels))
    if condition.statistics:
        known = history.related(log, np.zeros(0, np.int64))[0]
        provide_statistics(inputs, rules, known, log, table)
    try:
        return float(np.mean([fires for _, fires in rules.hits(inputs, rows["score"][order])]))
    except _Unknown:
        return None


def _last_week(segments: Sequence[Segment]) -> stored.Columns:
    """Of the latest stretch of traffic that has enough rows, which a wrong clock's has not."""

    def since(start: int) -> stored.Columns:
        layers = [own.layers[stored.IDS] for own in segments if own.times[1] >= start]
        return stored.rows_where(layers, lambda own: np.flatnonzero(own["time"] >= start))

    for end in reversed(segments[-1].summary.clock):
        if len((rows := since(end - _RECENT))["time"]) >= _FEWEST_ROWS:
            break
    return rows


def unkept(condition: Condition, history: StoredHistory) -> tuple[list[str], int]:
    """The columns of its statistics that some rows of history lack, and the latest's time."""
    layout, segments = history.layout, history.segments()
    needed = {name for own in condition.statistics.values() for name in own.columns}
    summary = segments[-1].summary
    counts = zip(layout.columns, stored.value_names(layout), summary.lacking, strict=True)
    lacked = {column: (name, rows) for column, name, rows in counts if rows and column in needed}
    names = {column: name for column, (name, _) in lacked.items()}
    if not names:
        return [], NO_TIME
    if any(rows == summary.rows for _, rows in lacked.values()):
        return sorted(names), max(own.times[1] for own in segments)
    layers = [own.layers[stored.IDS] for own in segments]
    rows = stored.rows_where(layers, lambda own: np.arange(len(own["time"])))
    lacking = np.logical_or.reduce([stored.lacks(rows[name]) for name in names.values()])
    return sorted(names), int(rows["time"][lacking].max(initial=NO_TIME))
