"""The check that no model is registered without: the serving path must reproduce training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpufraud.features.history.related import related_rows
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import TransactionParser
from gpufraud.model.row import RowScorer

SCORE_TOLERANCE = 1e-6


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
    # Indexing all history would take more memory than training did.
    known = {name: hashes[:first] for name, hashes in bundle.log.hashes.items()}
    asking = {name: hashes[first:] for name, hashes in bundle.log.hashes.items()}
    related = related_rows(known, asking, bundle.featurizer.history_features)
    scorer = RowScorer(bundle, bundle.log.take(related, np))
    parser, verdicts = TransactionParser(bundle, strict=False), bundle.log.verdicts
    for place, row in enumerate(rows):
        transaction = parser.parse(row)
        served = scorer.features(transaction, record=True)
        for at in np.flatnonzero(verdicts.row == first + place):
            event, verdict = transaction.event, (int(verdicts.time[at]), bool(verdicts.fraud[at]))
            scorer.history.rejudge(event, [*event.verdicts, verdict], event.declined)
        trained = features[:, place]
        differs = features_differ(served, trained)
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
