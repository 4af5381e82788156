"""The Isolation Forest's score as a feature: fitted without labels, and kept as plain arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpufraud.engine import Array, to_host
from gpufraud.errors import InputError
from gpufraud.features.feature import Feature
from gpufraud.features.inputs import Inputs, TableInputs

TREES, ROWS_PER_TREE, DEPTH = 50, 256, 8
MOST_FITTING_ROWS = 20_000
ROWS_AT_ONCE = 4096
UNIT = 2**32  # path lengths are integers, so that their sum is the same in any order


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, end to end. A leaf is its own child."""

    medians: np.ndarray  # by column, for missing values
    roots: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # the left and the right of each node in turn
    length: np.ndarray  # of the path to a leaf, as its part of the score's exponent

    def scores(self, inputs: Inputs, names: Sequence[str]) -> Array:
        """From 0 to 1, and higher for a more unusual row. A request's row gives one number."""
        xp, values = inputs.xp, _matrix(inputs, names)
        medians, roots, column, threshold, children, length = map(xp.asarray, vars(self).values())
        values = xp.where(xp.isnan(values), medians[:, None], values)
        total = xp.empty(values.shape[1], dtype="int64")
        # A CPU is quickest within its cache, and a GPU on large pieces.
        step = ROWS_AT_ONCE if xp is np else 64 * ROWS_AT_ONCE
        for start in range(0, len(total), step):
            part = xp.ascontiguousarray(values[:, start : start + step])
            rows, nodes = xp.arange(part.shape[1]), roots[:, None]
            for _ in range(DEPTH):
                right = part.take(column.take(nodes) * len(rows) + rows) > threshold.take(nodes)
                nodes = children.take(2 * nodes + right)
            total[start : start + step] = length.take(nodes).sum(axis=0)
        scores = 0.5 ** (total / UNIT)
        return scores if isinstance(inputs, TableInputs) else scores[0]


def anomaly_features(wanted: bool | list[str], features: Iterable[Feature]) -> list[Feature]:
    """The score of the named row features or, for `True`, of them all."""
    numeric = [feature.name for feature in features if feature.kind == "row"]
    names = numeric if wanted is True else wanted or []
    for name in set(names).difference(numeric):
        raise InputError(
            f"anomaly_score: {name!r} is no numeric column that the model may use; name others, "
            "or say true for all of them"
        )
    return [Feature("anomaly", of=tuple(names))] if names else []


def fit_forest(inputs: TableInputs, names: Sequence[str]) -> Forest:
    from sklearn.ensemble import IsolationForest

    values = _matrix(inputs, names)
    rows = to_host(values[:, :: values.shape[1] // MOST_FITTING_ROWS + 1]).T
    medians = np.nanmedian(np.where(np.isnan(rows).all(axis=0), 0, rows), axis=0)
    per_tree = min(ROWS_PER_TREE, len(rows))
    model = IsolationForest(n_estimators=TREES, max_samples=per_tree, random_state=0)
    trees = [each.tree_ for each in model.fit(np.where(np.isnan(rows), medians, rows)).estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])

    def children(tree: Any, root: int) -> np.ndarray:
        pairs = np.column_stack([tree.children_left, tree.children_right])
        return root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs).ravel()

    paths = [t.compute_node_depths() - 1 + _usual_path(t.n_node_samples) for t in trees]
    longest = TREES * max(float(_usual_path(np.array(per_tree))), 1)
    return Forest(
        medians,
        roots,
        np.concatenate([tree.feature for tree in trees]).clip(0),
        np.concatenate([tree.threshold for tree in trees]),
        np.concatenate(list(map(children, trees, roots))),
        np.rint(np.concatenate(paths) / longest * UNIT).astype(np.int64),
    )


def _matrix(inputs: Inputs, names: Sequence[str]) -> Array:
    columns = [inputs.xp.asarray(inputs.numbers(name)).astype("float32") for name in names]
    return inputs.xp.concatenate([column.reshape(1, -1) for column in columns])


def _usual_path(rows: np.ndarray) -> np.ndarray:
    """The mean depth at which random splits would isolate one of this many rows."""
    harmonic = np.log(np.maximum(rows - 1, 1)) + np.euler_gamma
    return np.where(rows > 2, 2 * harmonic - 2 * (rows - 1) / rows, rows - 1)
