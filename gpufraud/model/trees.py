"""The trained trees, kept in XGBoost's JSON format, and the two ways to evaluate them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson

from gpufraud.engine import Array, Engine, to_host


class _Nodes(NamedTuple):
    """The nodes of all trees, end to end. A leaf is its own left child."""

    levels: list[np.ndarray]  # the nodes at each depth
    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    value: np.ndarray
    cover: np.ndarray


class Trees:
    """Trained with `base_score` 0.5, so a row's margin is the sum of its leaves."""

    def __init__(self, document: bytes) -> None:
        self.document = document

    def __len__(self) -> int:
        return len(self._nodes.levels[0])

    def booster(self, device: str = "cpu") -> Any:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(self.document))
        booster.set_param({"device": device})
        return booster

    def margins(self, matrix: Array, engine: Engine) -> np.ndarray:
        """For a matrix with one feature a row."""
        if not matrix.shape[1]:
            return np.zeros(0)
        margins = self.booster(engine.device).inplace_predict(matrix.T, predict_type="margin")
        return to_host(margins).astype(np.float64)

    def margin(self, features: np.ndarray) -> float:
        """For one transaction: all trees walked at once, several times faster than XGBoost."""
        leaves = self._nodes.value.take(self._path(features)[-1])
        return float(leaves.cumsum()[-1])  # in order and in float32, as XGBoost adds

    def contributions(self, features: np.ndarray) -> np.ndarray:
        """What each feature adds to one transaction's margin: at each split on its paths, the
        change in the mean leaf (Saabas's method, XGBoost's `approx_contribs`)."""
        path, width = np.array(self._path(features)), len(features)
        gains = np.diff(self._mean_leaf.take(path), axis=0)
        sums = np.bincount(self._nodes.column.take(path[:-1]).ravel(), gains.ravel(), 2 * width)
        return sums[:width] + sums[width:]

    def _path(self, features: np.ndarray) -> list[np.ndarray]:
        """Each tree's node at every depth."""
        levels, column, threshold, left, *_ = self._nodes
        # Each feature twice, with missing values sent left and sent right.
        values = np.concatenate([np.fmax(features, -np.inf), np.fmin(features, np.inf)])
        path = [nodes := levels[0]]
        for _ in levels[1:]:
            nodes = left.take(nodes) + (values.take(column.take(nodes)) >= threshold.take(nodes))
            path.append(nodes)
        return path

    @cached_property
    def _mean_leaf(self) -> np.ndarray:
        nodes = self._nodes
        mean, cover = nodes.value.astype(np.float64), np.maximum(nodes.cover, 1e-30)
        for level in reversed(nodes.levels):
            splits = level[nodes.left[level] != level]
            children = nodes.left[splits] + np.arange(2)[:, None]
            mean[splits] = (mean[children] * cover[children]).sum(0) / cover[children].sum(0)
        return mean

    @cached_property
    def _nodes(self) -> _Nodes:
        learner = orjson.loads(self.document)["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]
        width = int(learner["learner_model_param"]["num_feature"])

        def joined(name: str, dtype: type) -> np.ndarray:
            return np.concatenate([np.array(tree[name], dtype) for tree in trees])

        sizes = [len(tree["left_children"]) for tree in trees]
        levels = [np.cumsum([0, *sizes[:-1]])]
        children = joined("left_children", np.intp)  # the right child always follows the left
        is_leaf = children < 0
        left = np.where(is_leaf, np.arange(len(children)), children + np.repeat(levels[0], sizes))
        column = joined("split_indices", np.intp) + width * (1 - joined("default_left", np.intp))
        values = joined("split_conditions", np.float32)
        while len(splits := levels[-1][~is_leaf[levels[-1]]]):
            levels.append(np.concatenate([left[splits], left[splits] + 1]))
        threshold = np.where(is_leaf, np.float32(np.nan), values)
        cover = joined("sum_hessian", np.float64)
        return _Nodes(levels, np.where(is_leaf, 0, column), threshold, left, values, cover)


def averaged(members: Sequence[Trees]) -> Trees:
    """One set of trees whose margin is the mean of the members' margins."""
    if len(members) == 1:
        return members[0]
    documents = [orjson.loads(member.document) for member in members]
    trees = [t for d in documents for t in d["learner"]["gradient_booster"]["model"]["trees"]]
    for number, tree in enumerate(trees):
        tree["id"] = number
        shrink = np.where(np.array(tree["left_children"]) < 0, 1 / len(members), 1.0)
        tree["split_conditions"] = (tree["split_conditions"] * shrink).tolist()
        tree["base_weights"] = (np.array(tree["base_weights"]) / len(members)).tolist()
    model = documents[0]["learner"]["gradient_booster"]["model"]
    model.update(trees=trees, tree_info=[0] * len(trees))
    model["iteration_indptr"] = list(range(len(trees) + 1))
    model["gbtree_model_param"]["num_trees"] = str(len(trees))
    return Trees(orjson.dumps(documents[0]))
