"""Frozen look-up tables: category codes, frequencies and group statistics. No label enters."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.values import LARGEST
from gpufraud.engine import Array, to_host
from gpufraud.features.feature import Feature
from gpufraud.features.inputs import Inputs, TableInputs


@dataclass(frozen=True)
class Lookup:
    """The fitted features of one key. Row 0 is for a missing key and row 1 for an unseen one."""

    keys: np.ndarray  # sorted hashes, after two placeholders
    values: dict[str, np.ndarray]  # by feature name

    def rows(self, inputs: Inputs, by: Sequence[str]) -> Array:
        keys = inputs.xp.asarray(self.keys)

        def find(hashes: Array) -> Array:
            place = keys.searchsorted(hashes, side="right") - 1
            return ((keys[place] == hashes) * (place - 1) + 1) * (hashes != NOBODY)

        return inputs.map_distinct(find, inputs.key(by))

    def row(self, key: int) -> int:
        """`rows` for one key, which Python finds several times faster than NumPy does."""
        keys = self.keys.data
        place = bisect_right(keys, key) - 1
        return 0 if key == NOBODY else place if keys[place] == key else 1


def fit_lookup(inputs: TableInputs, features: Sequence[Feature]) -> Lookup:
    """Fit features that share a key."""
    engine, xp = inputs.engine, inputs.xp
    key = inputs.key(features[0].by)
    columns = {"key": key, "row": xp.arange(len(key))}
    for place, feature in enumerate(features):
        if feature.stat == "distinct":
            hashes = inputs.hashes(feature.of[0])
            codes = engine.factorize(hashes)[0].astype("float64")
            columns[f"of {place}"] = xp.where(hashes == NOBODY, math.nan, codes)
        elif feature.of and feature.stat != "std":
            columns[f"of {place}"] = inputs.numbers(feature.of[0])
    groups = engine.frame(columns).groupby("key", sort=True)
    sizes = groups["row"].count()
    keys, counts = to_host(engine.array(sizes.reset_index()["key"])), to_host(engine.array(sizes))
    # A key seen once is treated as unseen, so training rows meet that case as served rows will.
    kept = (counts > 1) & (keys != NOBODY)
    values = {}
    for place, feature in enumerate(features):
        unseen = math.nan
        if feature.stat == "frequency":
            fitted, unseen = counts, 1
        elif feature.stat == "code":
            # Commonest first; ties go by first appearance, which no hash key can change.
            first = to_host(engine.array(groups["row"].min()))
            fitted = np.argsort(np.lexsort((first, -counts * kept)))
            unseen = kept.sum()
        elif feature.stat == "std":
            fitted = to_host(engine.group_std(key, inputs.numbers(feature.of[0])))
            fitted = fitted.clip(0, LARGEST)
        else:
            method = {"distinct": "nunique"}.get(feature.stat, feature.stat)
            fitted = to_host(engine.array(groups[f"of {place}"].agg(method).astype("float64")))
            fitted = fitted.clip(-LARGEST, LARGEST)
        values[feature.name] = np.concatenate([[math.nan, unseen], fitted[kept]]).astype("float32")
    return Lookup(np.concatenate([[NOBODY, NOBODY], keys[kept]]), values)
