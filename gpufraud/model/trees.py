"""The trained trees, kept in XGBoost's JSON format, and the two ways to evaluate them."""

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import orjson

from gpufraud.engine import CPU, Array, Engine, cores, kernels_for, to_host
from gpufraud.engine.side_by_side import side_by_side

# A node is four 32-bit fields, side by side so that a step in a large model is one memory read.
# A leaf is its own left child, and a split's value is the mean of the leaves below it.
# With category splits there is a fifth: where the split's answers start in the layout's `sets`.
_COLUMN, _THRESHOLD, _LEFT, _VALUE, _SET = range(5)
# A set says whether to go right: for a missing value sent left, for one sent right, for each code
# below its feature's `limits`, and last for all other codes.
_FIRST_CODE = 2
_FEW_ROWS = 1000
_MANY_ROWS = 1000  # the parity check has fewer, so it compares the service with XGBoost itself
_BLOCK = 1 << 15  # rows times trees that are walked together, to stay in the cache
_SECONDS_SAVED_PER_TREE = 15e-9  # and row, against XGBoost
_SECONDS_SAVED_PER_STEP = 10e-9  # by the compiled walk, roughly
_FEWEST_STEPS_TO_COMPILE = 2000  # trees times levels; with fewer, a row takes under 40 microseconds
_FEWEST_STEPS_FOR_A_THREAD = 300_000
_NO_LIMITS, _NO_SETS = np.zeros(0, np.int32), np.zeros(0, bool)


class Trees:
    """Trained with `base_score` 0.5, so a row's margin is the sum of its leaves."""

    _kernels: ClassVar[Any] = None  # in a service, the compiled walks

    def __init__(self, document: bytes, layout: Mapping[str, np.ndarray] | None = None) -> None:
        self.document, self._layout = document, layout

    def __len__(self) -> int:
        return int(self.layout["sizes"][0])

    @property
    def layout(self) -> Mapping[str, np.ndarray]:
        """All trees' `nodes`, shallowest first, and the `sizes` of the levels. A bundle keeps
        them, since a large document takes seconds to parse."""
        self._layout = self._layout or _laid_out(self.document)
        return self._layout

    def booster(self, device: str = "cpu") -> Any:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(self.document))
        booster.set_param({"device": device})
        return booster

    @cached_property
    def _kept_booster(self) -> Any:
        """Loading takes far longer than scoring a few rows, and such calls come in series."""
        return self.booster()

    def margins(self, matrix: Array, engine: Engine) -> np.ndarray:
        """For a matrix with one feature a row."""
        if not matrix.shape[1]:
            return np.zeros(0)
        if matrix.shape[1] >= _MANY_ROWS and not engine.on_gpu:
            seconds = matrix.shape[1] * len(self) * _SECONDS_SAVED_PER_TREE
            if kernels := kernels_for(engine, seconds):  # XGBoost's sums, in a third of its time
                return engine.map_blocks(partial(self._walked, kernels), matrix.T)
        is_small = matrix.shape[1] <= _FEW_ROWS and not engine.on_gpu
        booster = self._kept_booster if is_small else self.booster(engine.device)
        margins = booster.inplace_predict(matrix.T, predict_type="margin")
        return to_host(margins).astype(np.float64)

    def prepare_to_serve(self, features: int) -> bool:
        """Whether these trees are large. If so, it spends half a second on a faster walk."""
        if len(self) * len(self.layout["sizes"]) >= _FEWEST_STEPS_TO_COMPILE:
            Trees._kernels = importlib.import_module("gpufraud.engine.kernels")
            self.margin(blank := np.zeros(features, np.float32))
            self.contributions_of_rows(blank[None])
        return Trees._kernels is not None

    def margin(self, features: np.ndarray) -> float:
        """For one transaction: all trees walked at once, several times faster than XGBoost."""
        if Trees._kernels:
            return float(self._walked(Trees._kernels, features[None])[0])
        return float(self._summed_leaves(features))

    def margins_of_rows(self, rows: np.ndarray) -> np.ndarray:
        """`margin` of each row. For hundreds of rows, in a process that does not load XGBoost."""
        if Trees._kernels:
            steps = len(rows) * len(self) * len(self.layout["sizes"])
            if (threads := min(cores(), steps // _FEWEST_STEPS_FOR_A_THREAD)) < 2:
                return self._walked(Trees._kernels, rows)
            walk, parts = partial(self._walked, Trees._kernels), np.array_split(rows, threads)
            return np.concatenate(side_by_side([partial(walk, part) for part in parts]))
        return np.concatenate([*map(self._summed_leaves, self._blocks(rows))], dtype=np.float64)

    def _walked(self, kernels: Any, rows: np.ndarray) -> np.ndarray:
        layout, inputs = self.layout, self._compiled_inputs(kernels, rows)
        shape, sets = (len(self), len(layout["sizes"]) - 1), layout.get("sets", _NO_SETS)
        return kernels.sum_leaves(layout["nodes"], *shape, *inputs, sets).astype(np.float64)

    def _compiled_inputs(self, kernels: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        limits = self.layout.get("limits", _NO_LIMITS)
        return kernels.both_ways(np.ascontiguousarray(rows, np.float32), limits, _FIRST_CODE)

    def _summed_leaves(self, features: np.ndarray) -> np.ndarray:
        leaves = self._path(features)[-1][..., _VALUE].view(np.float32)
        return leaves.cumsum(axis=-1)[..., -1]  # in order and in float32, as XGBoost adds

    def contributions(self, features: np.ndarray) -> np.ndarray:
        """What each feature adds to a transaction's margin: at each split on its paths, the
        change in the mean leaf (Saabas's method, XGBoost's `approx_contribs`)."""
        path, width = np.array(self._path(features)), features.shape[-1]
        means, columns = path[..., _VALUE].view(np.float32), path[:-1, ..., _COLUMN]
        gains = np.subtract(means[1:], means[:-1], dtype=np.float64)
        if features.ndim > 1:
            columns = columns + 2 * width * np.arange(len(features))[:, None]
        sums = np.bincount(columns.ravel(), gains.ravel(), 2 * features.size)
        return sums.reshape(*features.shape[:-1], 2, width).sum(axis=-2)

    def contributions_of_rows(self, rows: np.ndarray) -> np.ndarray:
        if Trees._kernels:
            return self._compiled_contributions(Trees._kernels, rows)
        return np.concatenate([*map(self.contributions, self._blocks(rows))])

    def contributions_for(self, count: int) -> Callable[[np.ndarray], np.ndarray]:
        """The quickest way to the `contributions` of this many rows, given a block at a time."""
        steps = count * len(self) * len(self.layout["sizes"])
        if kernels := kernels_for(CPU, steps * _SECONDS_SAVED_PER_STEP):
            return partial(self._compiled_contributions, kernels)
        return self.contributions_of_rows

    def _compiled_contributions(self, kernels: Any, rows: np.ndarray) -> np.ndarray:
        sets, sums = self.layout.get("sets"), np.zeros((len(rows), 2 * rows.shape[1]))
        values, slots = self._compiled_inputs(kernels, rows)
        nodes, depth = self.layout["nodes"], len(self.layout["sizes"]) - 1
        kernels.add_path_gains(nodes, len(self), depth, values, slots, sets, sums)
        return sums[:, : rows.shape[1]] + sums[:, rows.shape[1] :]

    def _blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        step = _BLOCK // len(self) + 1
        return [rows[first : first + step] for first in range(0, len(rows) or 1, step)]

    def _path(self, features: np.ndarray) -> list[np.ndarray]:
        """Each tree's node at every depth, for one transaction or for rows of them."""
        nodes, sizes, sets = self.layout["nodes"], self.layout["sizes"], self.layout.get("sets")
        values, at, firsts = _both_ways(features), nodes[: sizes[0]], None
        if features.ndim > 1:
            at = np.broadcast_to(at, (len(values), *at.shape))
            firsts = np.arange(len(values))[:, None] * values.shape[1]
        slots, path = None if sets is None else self._slots(features), [at]
        for _ in range(len(sizes) - 1):
            places = at[..., _COLUMN] if firsts is None else at[..., _COLUMN] + firsts
            goes_right = values.take(places) >= at[..., _THRESHOLD].view(np.float32)
            if sets is not None and slots is not None:
                goes_right |= sets.take(at[..., _SET] + slots.take(places))
            path.append(at := nodes.take(at[..., _LEFT] + goes_right, axis=0))
        return path

    def _slots(self, features: np.ndarray) -> np.ndarray:
        """Each feature's place in a set, twice like its value."""
        limits, present = self.layout["limits"], features == features
        codes = np.where(features >= 0, np.fmin(features, limits), limits)
        slots = (codes.astype(np.int32) + _FIRST_CODE) * present
        return np.concatenate([slots, slots + ~present], axis=-1)


def _both_ways(features: np.ndarray) -> np.ndarray:
    """Each feature twice, with missing values sent left and sent right."""
    return np.concatenate([np.fmax(features, -np.inf), np.fmin(features, np.inf)], axis=-1)


def _fields(document: bytes, name: str, dtype: type) -> list[np.ndarray]:
    """One list of each tree. As Python objects, a whole document takes ten times its size."""
    starts = (found.end() - 1 for found in re.finditer(rb'"%b":\[' % name.encode(), document))
    lists = (document[start : document.index(b"]", start) + 1] for start in starts)
    return [np.array(orjson.loads(text), dtype) for text in lists]


def _laid_out(document: bytes) -> dict[str, np.ndarray]:
    children = _fields(document, "left_children", np.int32)  # a right child follows the left
    roots = np.cumsum([0, *map(len, children[:-1])])
    is_leaf = np.concatenate(children) < 0
    left = np.concatenate([own + root for own, root in zip(children, roots, strict=True)])
    levels = [roots]
    while len(splits := levels[-1][~is_leaf[levels[-1]]]):
        levels.append((left[splits, None] + np.arange(2)).ravel())
    order, sizes = np.concatenate(levels), np.array([len(level) for level in levels])

    def field(name: str, dtype: type) -> np.ndarray:
        return np.concatenate(_fields(document, name, dtype))[order]

    is_leaf, values = is_leaf[order], field("split_conditions", np.float32)
    left = np.where(is_leaf, np.arange(len(order)), len(roots) + 2 * np.cumsum(~is_leaf) - 2)
    mean, cover = values.astype(np.float64), np.maximum(field("sum_hessian", np.float64), 1e-30)
    for level in reversed(np.split(np.arange(len(order)), sizes.cumsum())):
        splits = level[~is_leaf[level]]
        pairs = left[splits] + np.arange(2)[:, None]
        mean[splits] = (mean[pairs] * cover[pairs]).sum(0) / cover[pairs].sum(0)
    width = int(re.findall(rb'"num_feature":"(\d+)"', document)[-1])
    feature, by_set = field("split_indices", np.int32), field("split_type", bool) & ~is_leaf
    column = feature + width * (1 - field("default_left", np.int32))
    nodes = np.empty((len(order), 4), np.int32)
    nodes[:, _COLUMN], nodes[:, _LEFT] = np.where(is_leaf, 0, column), left
    nodes.view(np.float32)[:, _THRESHOLD] = np.where(is_leaf | by_set, np.nan, values)
    nodes.view(np.float32)[:, _VALUE] = mean
    if not by_set.any():
        return {"nodes": nodes, "sizes": sizes}
    node, code = _codes_sent_right(document, roots)
    place = np.full(sum(map(len, children)), -1)
    place[order] = np.arange(len(order))
    node, code = place[node[place[node] >= 0]], code[place[node] >= 0]  # pruning leaves orphans
    limits = np.zeros(width, np.int32)
    np.maximum.at(limits, feature[node], code + 1)
    lengths = (_FIRST_CODE + limits[feature] + 1) * by_set
    never = lengths.max()  # the first set, of all other nodes, is empty
    starts = (never + lengths.cumsum() - lengths) * by_set
    sets = np.zeros(never + lengths.sum(), bool)
    sets[starts[by_set] + 1] = sets[starts[node] + _FIRST_CODE + code] = True
    nodes = np.column_stack([nodes, starts.astype(np.int32)])
    return {"nodes": nodes, "sizes": sizes, "sets": sets, "limits": limits}


def _codes_sent_right(document: bytes, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a node and a code. XGBoost sends every other code left, unseen ones too."""
    names = "categories_nodes", "categories_sizes", "categories"
    splits, sizes, codes = (_fields(document, name, np.int32) for name in names)
    nodes = np.concatenate([own + root for own, root in zip(splits, roots, strict=True)])
    return nodes.repeat(np.concatenate(sizes)), np.concatenate(codes)


def averaged(members: Sequence[Trees], shift: float = 0.0) -> Trees:
    """One set of trees whose margin is the mean of the members' margins, plus the `shift`."""
    if len(members) == 1 and not shift:
        return members[0]
    documents = [orjson.loads(member.document) for member in members]
    trees = [t for d in documents for t in d["learner"]["gradient_booster"]["model"]["trees"]]
    for number, tree in enumerate(trees):
        tree["id"] = number
        is_leaf, values = np.array(tree["left_children"]) < 0, np.array(tree["split_conditions"])
        leaves = values / len(members) + shift * (number == 0)
        tree["split_conditions"] = np.where(is_leaf, leaves, values).tolist()
        tree["base_weights"] = (np.array(tree["base_weights"]) / len(members)).tolist()
    model = documents[0]["learner"]["gradient_booster"]["model"]
    model.update(trees=trees, tree_info=[0] * len(trees))
    model["iteration_indptr"] = list(range(len(trees) + 1))
    model["gbtree_model_param"]["num_trees"] = str(len(trees))
    return Trees(orjson.dumps(documents[0]))
