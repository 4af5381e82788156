"""Choosing features by what a small model does with them on a forward split."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from gpufraud.config import Config
from gpufraud.evaluation.calibration import calibrate
from gpufraud.features.feature import Feature
from gpufraud.training.boosting import Examples, probe
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.search.folds import Fold, forward_fold, has_both_classes

RATIO_COLUMNS = 8
SMALLEST_RATIO_GAIN = 0.03  # of the model's gain
FEWEST_FRAUDS_TO_JUDGE = 30
TESTING_SHARE = 0.15  # of the time left
PROBE_SECONDS_PER_VALUE = 5e-8  # on two cores


def _loss(examples: Examples, fold: Fold, margins: np.ndarray) -> float:
    label = examples.label[fold.valid]
    score = calibrate(margins, label).score(margins.astype(np.float64)).clip(1e-9, 1 - 1e-9)
    return -float(np.log(np.where(label == 1, score, 1 - score)).mean())


def within_reach(
    feature_table: FeatureTable, groups: dict[str, list[Feature]], config: Config, seconds: float
) -> FeatureTable:
    """Give up the groups of fitted features if there is no time to test them. They gain little at
    best, where history can gain much."""
    fitted = [group for group in groups.values() if group and not group[0].uses_history]
    values = (
        len(feature_table.periods.development) * len(feature_table.features) * (len(fitted) + 1)
    )
    affordable = values * PROBE_SECONDS_PER_VALUE <= TESTING_SHARE * seconds
    if affordable or not fitted or not config.cleaning.min_group_gain:
        return feature_table
    spared = {*feature_table.featurizer.names, *config.keep}
    names = [feature.name for group in fitted for feature in group if feature.name not in spared]
    reasons = dict.fromkeys(names, "the budget left no time to test it")
    return replace(feature_table.without(reasons), hurried=True)


def helpful_groups(
    feature_table: FeatureTable, groups: dict[str, list[Feature]], config: Config
) -> FeatureTable:
    """Keep each group of features only if it lowers the loss on later rows.

    Importance cannot decide this: a count that tells one burst of fraud from another looks
    important on the rows that it memorises.
    """
    smallest, examples = config.cleaning.min_group_gain, feature_table.development()
    fold = forward_fold(examples.time)
    frauds = min(examples.label[rows].sum() for rows in (fold.train, fold.valid))
    if (
        not smallest
        or frauds < FEWEST_FRAUDS_TO_JUDGE
        or not has_both_classes(fold, examples.label)
    ):
        return feature_table
    place_of = {name: place for place, name in enumerate(feature_table.featurizer.names)}
    members = {
        name: [
            place_of[feature.name]
            for feature in group
            if feature.name in place_of and feature.name not in config.keep
        ]
        for name, group in groups.items()
    }
    kept = sorted(set(place_of.values()).difference(*members.values()))
    if not kept or not any(members.values()):
        return feature_table

    def loss(places: list[int]) -> float:
        return _loss(
            examples, fold, probe(examples.columns(places), fold, config.search.seed).margins
        )

    lowest = loss(kept)
    reasons: dict[str, str] = {}
    for name, places in members.items():
        places = [place for place in places if place not in kept]  # groups may overlap
        tried = loss(kept + places) if places else lowest
        if (gain := 1 - tried / lowest) >= smallest:
            kept, lowest = kept + places, tried
        else:
            reason = f"{name} features change the loss on later rows by {-gain:+.1%}"
            reasons |= {feature_table.featurizer.names[place]: reason for place in places}
    return feature_table.without(
        {name: why for name, why in reasons.items() if place_of[name] not in kept}
    )


def important(feature_table: FeatureTable, config: Config) -> FeatureTable:
    """Drop the weakest features, which together hold the last share of a model's gain. Fraud
    history stays: early rows have little of it, and it is worth more with every month."""
    examples, share = feature_table.development(), config.cleaning.importance_kept
    fold = forward_fold(examples.time, share=0.1)
    if not has_both_classes(fold, examples.label):
        return feature_table
    model, names = probe(examples, fold, config.search.seed), feature_table.featurizer.names
    gain, order = model.gain, np.argsort(-model.gain, kind="stable")
    stronger = np.cumsum(gain[order]) - gain[order]
    spared = {
        *config.keep,
        *(f.name for f in feature_table.featurizer.features if f.kind == "label"),
    }
    reasons = {
        names[place]: f"unimportant: {gain[place] / gain.sum():.3%} of a forward model's gain"
        for place in (order[stronger >= share * gain.sum()] if share and gain.any() else ())
        if names[place] not in spared
    }
    return replace(feature_table.without(reasons), seconds_per_cell=model.seconds_per_cell)


def with_ratios(feature_table: FeatureTable, gain: np.ndarray, config: Config) -> FeatureTable:
    """Add the few ratios of strong, non-negative columns that a model leans on. Trees can only
    approximate a ratio, in many steps."""
    features, plan = feature_table.featurizer.features, feature_table.plan
    strong = [
        features[place].name
        for place in np.argsort(-gain, kind="stable")
        if features[place].kind == "row"
        and features[place].name in feature_table.table.schema.columns
        and gain[place] > 0
        and not (feature_table.features[place] < 0).any()
    ][:RATIO_COLUMNS]
    names = []
    for top, bottom in combinations(strong, 2):
        names.append(f"{top}_per_{bottom}")
        plan.add_helper(names[-1], f"(col({top!r}) + 0.5) / (col({bottom!r}) + 0.5)")
    tried = feature_table.plus(
        [Feature("row", of=(name,)) for name in names if not plan.is_category(name)]
    )
    examples = tried.development()
    fold = forward_fold(examples.time)
    if len(tried.features) == len(features) or not has_both_classes(fold, examples.label):
        return feature_table
    gain = probe(examples, fold, config.search.seed).gain
    best = len(features) + np.argsort(-gain[len(features) :], kind="stable")
    best = best[gain[best] > SMALLEST_RATIO_GAIN * gain.sum()][: config.discovery.max_ratios]
    return feature_table.plus([tried.featurizer.features[place] for place in best])
