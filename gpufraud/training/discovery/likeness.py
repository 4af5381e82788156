"""Likeness to a key's known frauds: for which key, and in which columns.

Where one key covers many people, as a card's issuer does, no fixed list of columns tells them
apart, but one person's payments agree in most of them. So, as in record linkage, a column is worth
comparing if two frauds that follow each other agree in it more often than a fraud and another row.
"""

from collections.abc import Sequence

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.engine import to_host
from gpufraud.features.feature import Feature
from gpufraud.training.discovery.columns import Columns
from gpufraud.training.discovery.space import MOST_ROWS
from gpufraud.training.feature_table import FeatureTable

LIKENESS = "likeness to known frauds"
STATS = "fraud_likeness", "fraud_mismatch", "legit_mismatch"
MOST_KEYS = 3
FEWEST_COLUMNS, MOST_COLUMNS = 5, 16  # fewer are as well served by a key of those columns
FEWEST_PAIRS, MOST_PAIRS = 100, 5000  # of each kind
SMALLEST_Z = 3
MOST_CORRELATION = 0.75  # columns that agree together would count one likeness twice


def likeness_features(feature_table: FeatureTable, columns: Columns) -> list[Feature]:
    """For the first key that has enough telling columns, in the rows before the holdout."""
    end = feature_table.periods.holdout_start
    names = [name for name in columns.names if name not in columns.same_as]
    for key in columns.codes[:MOST_KEYS] if feature_table.plan.spans_delays else ():
        if of := _compared(feature_table, slice(max(0, end - MOST_ROWS), end), key, names):
            # A busy key's latest outcomes cover only days. A finer key's reach further back.
            finer = [(key, name) for name in of if name in columns.codes][:1]
            return [Feature("label", stat, of, by) for by in [(key,), *finer] for stat in STATS]
    return []


def _compared(
    feature_table: FeatureTable, period: slice, key: str, names: Sequence[str]
) -> tuple[str, ...]:
    """The most telling of the `names`, judged on the rows of the `period`; or else none."""
    names = [name for name in names if name != key]
    pairs, is_alike = _neighbours(feature_table, period, key)
    fewer = min(is_alike.sum(), (~is_alike).sum())
    if fewer < FEWEST_PAIRS or len(names) < FEWEST_COLUMNS:
        return ()
    inputs = feature_table.inputs(feature_table.table.engine.xp.asarray(pairs.reshape(-1)))
    hashes = to_host(inputs.xp.stack(inputs.engine.map(inputs.hashes, names, pairs.size)))
    agrees = hashes[:, ::2] == hashes[:, 1::2]
    alike, unlike = (0.01 + 0.98 * agrees[:, own].mean(axis=1) for own in (is_alike, ~is_alike))
    worth = (alike - unlike) * np.log(alike * (1 - unlike) / (unlike * (1 - alike)))
    is_clear = (alike > unlike) & (worth * fewer / 2 > SMALLEST_Z**2)
    ranked = [place for place in np.argsort(-worth, kind="stable") if is_clear[place]]
    correlation, chosen = np.corrcoef(agrees[ranked]) if ranked[1:] else np.eye(1), list[int]()
    for rank in range(len(ranked)):
        if len(chosen) < MOST_COLUMNS and (correlation[rank, chosen] < MOST_CORRELATION).all():
            chosen.append(rank)
    return tuple(names[ranked[rank]] for rank in chosen) if len(chosen) >= FEWEST_COLUMNS else ()


def _neighbours(
    feature_table: FeatureTable, period: slice, key: str
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a key's successive rows that hold a fraud, and whether both are frauds."""
    hashes = to_host(feature_table.inputs(period).hashes(key))
    order = np.argsort(hashes, kind="stable")
    follows = (np.diff(hashes[order]) == 0) & (hashes[order[1:]] != NOBODY)
    pairs = np.stack([order[:-1][follows], order[1:][follows]], axis=1) + period.start
    pairs = pairs[pairs[:, 0].argsort()]  # so that the sample does not depend on the hashes
    frauds = feature_table.periods.label[pairs].sum(axis=1)
    kinds = [pairs[frauds == count] for count in (2, 1)]
    alike, unlike = (own[:: len(own) // MOST_PAIRS + 1] for own in kinds)
    return np.concatenate([alike, unlike]), np.arange(len(alike) + len(unlike)) < len(alike)
