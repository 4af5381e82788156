"""Scoring a table. History is the bundle's plus the table's earlier rows; nothing is stored."""

from dataclasses import dataclass, replace

import numpy as np

from gpufraud.data.rows.identity import match_rows
from gpufraud.data.table import Table
from gpufraud.engine import CPU, Array, Engine, to_host
from gpufraud.features.featurizer import with_reports
from gpufraud.features.history.log import EventLog
from gpufraud.features.history.related import related_rows
from gpufraud.model.bundle import Bundle, FittedFeatures
from gpufraud.model.money import amounts
from gpufraud.model.policy import DecisionInput

_FEW_ROWS = 0.01  # of history; for so few, picking their keys' rows beats sorting all
_MOST_ROWS_WALKED = 10  # as the service does, which gives XGBoost's sums without loading it


@dataclass(frozen=True)
class Scores:
    """One entry for each row of the table, in its time order."""

    score: np.ndarray
    decision: np.ndarray  # places in `DECISIONS`
    amount: np.ndarray
    features: Array
    rule: np.ndarray | None = None  # the name of the one that decided, if there are rules


def merged_log(known: EventLog, new: EventLog, table: Table) -> tuple[EventLog, Array]:
    """The known rows with the table's, each counted once, and where the table's rows are."""
    xp = table.engine.xp
    places = match_rows(new, known, xp)
    fresh = xp.flatnonzero(places < 0)
    places[fresh] = len(known) + xp.arange(len(fresh))
    verdicts = new.verdicts
    unjudged = replace(verdicts, **{name: values[:0] for name, values in vars(verdicts).items()})
    log, moved = known.followed_by(replace(new, verdicts=unjudged).take(fresh, xp), xp)
    rows = moved[places]
    return with_reports(log.judged(replace(verdicts, row=rows[verdicts.row]), xp), table), rows


def table_features(bundle: FittedFeatures, table: Table, rows: Array | None = None) -> Array:
    """Of these rows of the table; by default all."""
    featurizer, engine = bundle.featurizer, table.engine
    log, places = merged_log(bundle.log.moved(engine.xp.asarray), featurizer.log(table), table)
    places = places if rows is None else places[rows]
    if rows is not None and engine is CPU and len(rows) < _FEW_ROWS * len(log):
        is_kept, asking = np.zeros(len(log), bool), {n: h[places] for n, h in log.hashes.items()}
        is_kept[related_rows(log.hashes, asking, featurizer.history_features)] = True
        is_kept[places] = True
        kept = np.flatnonzero(is_kept)
        log, places = log.take(kept, np), np.searchsorted(kept, places)
    inputs, history = featurizer.inputs(table, rows), featurizer.history(log, engine)
    return featurizer.matrix(inputs, len(places), history, places)


def score_table(bundle: Bundle, table: Table, rows: Array | None = None) -> Scores:
    """Of these rows of the table; by default all."""
    amount = amounts(table, bundle.featurizer)
    amount = amount if rows is None else amount[to_host(rows)]
    return _scores(bundle, table_features(bundle, table, rows), amount, table.engine)


def score_with_history(bundle: Bundle, table: Table, history: np.ndarray) -> Scores:
    """`history` has the table's history features, one a row."""
    featurizer, engine = bundle.featurizer, table.engine
    features = featurizer.without_history(featurizer.inputs(table), len(table))
    for place, values in zip(featurizer.history_places, history, strict=True):
        features[place] = engine.xp.asarray(values)
    return _scores(bundle, features, amounts(table, featurizer), engine)


def _scores(bundle: Bundle, features: Array, amount: np.ndarray, engine: Engine) -> Scores:
    if 0 < len(amount) <= _MOST_ROWS_WALKED:
        margins = bundle.trees.margins_of_rows(np.ascontiguousarray(to_host(features).T))
    else:
        margins = bundle.trees.margins(features, engine)
    score = bundle.policy.score(margins)
    return Scores(score, bundle.policy.decision(DecisionInput(score, amount)), amount, features)
