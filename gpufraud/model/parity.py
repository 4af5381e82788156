"""The check that no model is registered without: the serving path must reproduce training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpufraud.engine import map_threads
from gpufraud.features.feature import Keying
from gpufraud.features.history.batch import entity_key
from gpufraud.features.history.log import EventLog
from gpufraud.features.history.related import among
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import TransactionParser
from gpufraud.model.row import RowScorer

SCORE_TOLERANCE = 1e-6
MOST_HISTORY_ROWS = 100_000  # for each entity; all would take more memory than training does


class ParityError(RuntimeError):
    """The service would not score as training did. This is a fault in gpufraud."""


def features_differ(first: Any, second: Any) -> np.ndarray:
    """A GPU's sine or logarithm may differ in the last bit; nothing else may differ at all."""
    return ~np.isclose(first, second, rtol=3e-7, atol=1e-12, equal_nan=True)


def check_parity(
    bundle: Bundle, rows: Sequence[Mapping[str, Any]], features: np.ndarray, margins: np.ndarray
) -> None:
    """Serve the log's last rows one by one, and compare with training's values for them."""
    first = len(bundle.log) - len(rows)
    history, is_checked = _history_for(bundle, first)
    scorer = RowScorer(bundle, history)
    parser, verdicts = TransactionParser(bundle, strict=False), bundle.log.verdicts
    for place, row in enumerate(rows):
        transaction = parser.parse(row)
        served = scorer.features(transaction, record=True)
        for at in np.flatnonzero(verdicts.row == first + place):
            event, verdict = transaction.event, (int(verdicts.time[at]), bool(verdicts.fraud[at]))
            scorer.history.rejudge(event, [*event.verdicts, verdict], event.declined)
        trained = features[:, place]
        differs = features_differ(served, trained) & is_checked[:, place]
        if differs.any():
            at = differs.argmax()
            raise ParityError(
                f"{bundle.featurizer.names[at]} is {trained[at]} in training but {served[at]} in "
                "the service, so the model was not registered"
            )
        score, expected = (
            scorer.decide(transaction, trained)[0],
            bundle.policy.score(margins[place]),
        )
        if abs(score - expected) > SCORE_TOLERANCE:
            raise ParityError(
                f"a row scores {expected} in training but {score} in the service, so the model "
                "was not registered"
            )


def _history_for(bundle: Bundle, first: int) -> tuple[EventLog, np.ndarray]:
    """The earlier rows of the keys that the rows from `first` on have, and for which features of
    which of those rows that is all. Past the limit, an entity's busiest keys are left out."""
    log, features = bundle.log, bundle.featurizer.features
    is_kept, is_whole = np.zeros(first, bool), np.ones((len(features), len(log) - first), bool)
    asking = {name: hashes[first:] for name, hashes in log.hashes.items()}

    def keep(keying: Keying) -> None:
        filed = entity_key(log.hashes, keying.filed, None)[:first]
        asked = entity_key(asking, keying.asked, None)
        rows, left_out = among(filed, asked), asked[:0]
        if len(rows) > MOST_HISTORY_ROWS:
            keys, counts = np.unique(filed[rows], return_counts=True)
            order = np.argsort(counts)
            fitting = max(1, int((counts[order].cumsum() <= MOST_HISTORY_ROWS).sum()))
            rows, left_out = rows[among(filed[rows], keys[order[:fitting]])], keys[order[fitting:]]
        is_kept[rows] = True
        own = [feature.uses_history and feature.keying == keying for feature in features]
        is_whole[own] = ~np.isin(asked, left_out)

    map_threads(keep, {feature.keying for feature in bundle.featurizer.history_features}, first)
    return log.take(np.flatnonzero(is_kept), np), is_whole
