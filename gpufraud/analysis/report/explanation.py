"""What the trees rely on: gain, SHAP values and one tree's top. No feature's value is kept."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import axis
from gpufraud.analysis.html.page import Node, Section, Tree
from gpufraud.engine import to_host
from gpufraud.model.bundle import Bundle

if TYPE_CHECKING:
    from gpufraud.training.boosting import Examples

SHOWN = 12
MOST_ROWS, FEWEST_EXACT_ROWS = 160, 40
SHAP_WORK = 6e7  # rows times bytes of trees; about a tenth of a second
TREE_DEPTH = 3


def explain(bundle: Bundle, holdout: "Examples") -> dict[str, Any]:
    """Measured once, while the rows are at hand, and stored as JSON."""
    import xgboost

    names, booster = np.array(bundle.featurizer.names), bundle.trees.booster()
    affordable = int(SHAP_WORK / len(bundle.trees.document))
    exact = affordable >= FEWEST_EXACT_ROWS
    half, random = min(affordable if exact else MOST_ROWS, MOST_ROWS) // 2, np.random.default_rng(0)
    classes = (np.flatnonzero(holdout.label == value) for value in (0, 1))
    rows = np.concatenate([random.choice(c, min(half, len(c)), replace=False) for c in classes])
    values = to_host(holdout.rows(rows).features)
    matrix = xgboost.DMatrix(values.T)
    shap = booster.predict(matrix, pred_contribs=True, approx_contribs=not exact).T[:-1]
    gains = booster.get_score(importance_type="total_gain")
    gain = np.array([gains.get(f"f{place}", 0.0) for place in range(len(names))])
    by_gain, by_shap = (np.argsort(-size)[:SHOWN] for size in (gain, abs(shap).mean(axis=1)))
    (first_tree,) = booster[:1].get_dump(with_stats=True, dump_format="json")
    return {
        "gain": {str(names[place]): gain[place] / (gain.sum() or 1) for place in by_gain},
        "exact": exact,
        "shap": {str(names[p]): charts.rounded(shap[p] * bundle.policy.slope) for p in by_shap},
        "ranks": [_ranks(values[place]) for place in by_shap],
        "tree": _top(json.loads(first_tree), names, TREE_DEPTH),
    }


def _ranks(values: np.ndarray) -> list[float | None]:
    ordered = np.sort(values[~np.isnan(values)])
    middles = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
    ranks = (middles / max(len(ordered), 1)).round(2).tolist()
    return [None if np.isnan(value) else rank for value, rank in zip(values, ranks, strict=True)]


def _top(node: dict[str, Any], names: np.ndarray, depth: int) -> dict[str, Any]:
    if "leaf" in node or not depth:
        return {"text": f"{_mean_leaf(node):+.3f}", "cover": node["cover"], "children": []}
    missing = " or missing" if node["missing"] == node["yes"] else ""
    children = sorted(node["children"], key=lambda child: child["nodeid"] != node["yes"])
    edge = node["split_condition"]  # for a category, the codes that say yes
    test = f"is one of {len(edge)} values" if isinstance(edge, list) else f"< {edge:.4g}"
    return {
        "text": f"{names[int(node['split'][1:])]} {test}{missing}",
        "cover": node["cover"],
        "children": [_top(child, names, depth - 1) for child in children],
    }


def _mean_leaf(node: dict[str, Any]) -> float:
    if "leaf" in node:
        return node["leaf"]
    return sum(_mean_leaf(child) * child["cover"] for child in node["children"]) / node["cover"]


def explanation_section(explanation: dict[str, Any]) -> Section:
    gain, shap, tree = explanation["gain"], explanation["shap"], explanation["tree"]
    values = np.array(list(shap.values()))
    heights = np.arange(len(values))[:, None] + np.random.default_rng(0).uniform(
        -0.3, 0.3, values.shape
    )
    colours = [_colour(rank) for ranks in explanation["ranks"] for rank in ranks]
    method = "Exact TreeSHAP" if explanation["exact"] else "Saabas's approximation, for speed,"

    def node(part: dict[str, Any]) -> Node:
        share = part["cover"] / (tree["cover"] or 1)
        remark = f"{share:.2%}" if share >= 1e-4 else "under 0.01%"
        return Node(part["text"], remark, [node(child) for child in part["children"]])

    importance = charts.bars(
        "Importance",
        list(gain),
        {"Gain": list(gain.values())},
        axis("Share of the gain", True),
        "How much of the training loss the splits on each feature removed.",
    )
    swarm = charts.swarm(
        "SHAP values",
        list(shap),
        charts.dots("", values.ravel(), heights.ravel(), colours, size=2),
        axis("Added to the log odds of fraud"),
        f"{method} on {values.shape[1]} holdout rows, up to half of them frauds. Red is a high "
        "value of the feature, blue a low one, and grey a missing one.",
    )
    drawn = Tree(
        "The top of the first tree",
        node(tree),
        "Yes goes left. A percentage is the share of the training weight that gets there. The "
        "number that ends a branch is what it adds to the model's margin, on average.",
    )
    note = "This describes the registered model, which was refitted on all rows."
    return Section("What the model relies on", [importance, swarm, drawn], note)


def _colour(rank: float | None) -> str:
    if rank is None:
        return charts.GREY
    red, green, blue = (
        round(low + (high - low) * rank) for low, high in ((30, 235), (110, 50), (230, 40))
    )
    return f"#{red:02x}{green:02x}{blue:02x}"
