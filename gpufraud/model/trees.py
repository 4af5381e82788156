"""The trained trees, kept in XGBoost's JSON format, and the two ways to evaluate them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from gpufraud.engine import Array, Engine, to_host


class Trees:
    """Trained with `base_score` 0.5, so a row's margin is the sum of its leaves."""

    def __init__(self, document: bytes) -> None:
        self.document = document

    def __len__(self) -> int:
        return len(self._walk[0])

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
        nodes, column, threshold, left, leaf, depth = self._walk
        # Each feature twice, with missing values sent left and sent right.
        values = np.concatenate([np.fmax(features, -np.inf), np.fmin(features, np.inf)])
        for _ in range(depth):
            nodes = left.take(nodes) + (values.take(column.take(nodes)) >= threshold.take(nodes))
        return float(leaf.take(nodes).cumsum()[-1])  # in order and in float32, as XGBoost adds

    @cached_property
    def _walk(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
        learner = orjson.loads(self.document)["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]
        width = int(learner["learner_model_param"]["num_feature"])

        def joined(name: str, dtype: type) -> np.ndarray:
            return np.concatenate([np.array(tree[name], dtype) for tree in trees])

        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        children = joined("left_children", np.intp)  # the right child always follows the left
        is_leaf = children < 0
        left = np.where(is_leaf, np.arange(len(children)), children + np.repeat(roots, sizes))
        column = joined("split_indices", np.intp) + width * (1 - joined("default_left", np.intp))
        values = joined("split_conditions", np.float32)
        depth, level = 0, roots
        while len(level := level[~is_leaf[level]]):
            depth, level = depth + 1, np.concatenate([left[level], left[level] + 1])
        threshold = np.where(is_leaf, np.float32(np.nan), values)
        return roots, np.where(is_leaf, 0, column), threshold, left, values, depth


def averaged(members: Sequence[Trees]) -> Trees:
    """One set of trees whose margin is the mean of the members' margins."""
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
