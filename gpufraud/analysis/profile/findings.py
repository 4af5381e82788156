"""What a profile says in words: columns left out, drift, entities and young labels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpufraud.analysis.html.charts import listed
from gpufraud.analysis.profile.oddities import oddities
from gpufraud.analysis.profile.sample import Sample
from gpufraud.evaluation.labels import fraud_falls_away
from gpufraud.features.plan import Plan
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.selection.pipeline import A_KEY

DRIFT = 0.25  # the share of rows that must move to turn one distribution into the other
FEWEST_KEYS = 30


def findings(sample: Sample, plan: Plan, feature_table: FeatureTable | None) -> list[str]:
    """`feature_table` is absent where the labels are too few to judge columns by."""
    return [
        *_left_out(sample, feature_table),
        _drift(sample),
        *_entities(sample, plan, feature_table),
        _young_labels(sample, feature_table),
        *oddities(sample),
    ]


def leaks(feature_table: FeatureTable | None) -> dict[str, str]:
    dropped = feature_table.dropped if feature_table else {}
    return {name: reason for name, reason in dropped.items() if reason != A_KEY}


def _left_out(sample: Sample, feature_table: FeatureTable | None) -> Iterator[str]:
    found, unread = leaks(feature_table), sample.data.table.schema.left_out
    for name, reason in found.items():
        yield f"Suspected leak: {name} is {reason}. To use it, list it under keep."
    for reason in dict.fromkeys(unread.values()):
        yield f"Left out as {reason}: {listed(n for n in unread if unread[n] == reason)}."
    if feature_table and not found:
        yield f"No {'other ' * bool(unread)}column gives the label away, or copies the time."


def _drift(sample: Sample) -> str:
    third = max(1, len(sample.even) // 3)
    moved = {}
    for name, column in sample.even.items():
        values = column.to_numpy()
        present = values[~np.isnan(values)]
        if name in sample.data.table.levels:
            common = pd.Series(present).value_counts().index[:10]
            bins = common.get_indexer(values) + 1
        else:
            edges = np.quantile(present, np.linspace(0, 1, 11)[1:-1]) if len(present) else present
            bins = np.searchsorted(edges, values)
        bins = np.where(np.isnan(values), 11, bins)
        early, late = (np.bincount(part, minlength=12) for part in (bins[:third], bins[-third:]))
        moved[name] = abs(early - late).sum() / (2 * third)
    floor = DRIFT + 2 / np.sqrt(third)  # what chance alone moves in a small file
    drifting = sorted((name for name in moved if moved[name] > floor), key=lambda n: -moved[n])
    if not drifting:
        return "No column drifts much between the first and the last third of the rows."
    return (
        "Drifting columns, with the share of their distribution that moves between the first and "
        f"the last third of the rows: {listed(f'{n} ({moved[n]:.0%})' for n in drifting)}."
    )


def _entities(sample: Sample, plan: Plan, feature_table: FeatureTable | None) -> Iterator[str]:
    given = list(plan.entities.values())
    found = (
        [key for key in feature_table.entities.values() if key not in given]
        if feature_table
        else []
    )
    if given:
        yield f"Entities given: {listed(' + '.join(key) for key in given)}."
    if found:
        yield f"Likely entities, which tuning would track: {listed(map(' + '.join, found))}."
    if given or found:
        return
    keys = [
        name
        for name, column in sample.even.items()
        if name != sample.data.table.schema.given_amount
        and FEWEST_KEYS <= column.nunique() <= column.count() / 2
        and (name in sample.data.table.levels or _is_code(column.dropna()))
    ]
    keys.sort(key=lambda name: (name not in sample.data.table.levels, -sample.even[name].nunique()))
    if keys:
        yield f"Possible entities, with many values that each recur: {listed(keys)}."
    else:
        yield "No column looks like a card, device or merchant, so there is no history to use."


def _is_code(values: "pd.Series[float]") -> bool:
    """Whole numbers; a count has them too, but mostly small ones."""
    return bool((values % 1 == 0).all() and values.median() >= FEWEST_KEYS / 2)


def _young_labels(sample: Sample, feature_table: FeatureTable | None) -> str:
    config, time, label = sample.data.config, sample.time, sample.label
    if label is None:
        return (
            "There are no labels of both classes, so leaks cannot be looked for and fraud is not "
            "charted. If a column marks frauds, name it with --label."
        )
    reasons = []
    if fraud_falls_away(time, label, config.delay):
        reasons.append("fraud falls away at the end, as it does while chargebacks are pending")
    if feature_table and (young := int((time > time[feature_table.periods.trainable[-1]]).sum())):
        reasons.append(
            f"the last {young:,} rows are unlabelled or younger than the label delay "
            f"({config.label_delay}), and tuning leaves them out"
        )
    if reasons:
        return f"Labels too young to trust: {'; '.join(reasons)}."
    if np.ptp(time) < config.delay:
        return (
            f"The data spans less than the label delay ({config.label_delay}), too little to show "
            "whether its latest labels are complete."
        )
    return "The latest labels look mature: fraud does not fall away at the end of the data."
