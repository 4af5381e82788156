"""What raised a score, grouped by what it is about. Files and the service both explain here."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data.hashing import NOBODY
from gpufraud.data.table import Table
from gpufraud.data.values import Level
from gpufraud.engine import Array, map_threads, to_host
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.inputs import RowInputs
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import FieldReader
from gpufraud.model.wording import Wording

MOST_REASONS = 3
_BLOCK_ROWS = 1024


def unseen_values(featurizer: Featurizer) -> np.ndarray:
    """For each feature, the value that marks a category as unseen in training; else NaN."""

    def unseen(feature: Feature) -> float:
        marks = feature.kind == "fitted" and feature.stat in ("code", "frequency")
        return featurizer.lookups[feature.by].values[feature.name][1] if marks else math.nan

    return np.array([unseen(feature) for feature in featurizer.features], np.float32)


class _Chosen(NamedTuple):
    """For each row, its reasons from the largest down. One whose `total` is 0 is none."""

    place: np.ndarray  # of the feature that tells it
    value: np.ndarray  # of that feature, as it is shown
    total: np.ndarray  # what its whole subject added, in log odds


class Explainer:
    """Picks the subjects that added most to a score, and tells each by its weightiest feature."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, features = bundle, bundle.featurizer.features
        edges = bundle.distributions.get("edges")
        deciles = [None] * len(features) if edges is None else edges.tolist()
        self._wordings = [Wording(f, bundle, d) for f, d in zip(features, deciles, strict=True)]
        self._unseen = unseen_values(bundle.featurizer)
        self._is_column = np.array([feature.kind == "row" for feature in features])
        subjects = [wording.subject for wording in self._wordings]
        self._subjects, self._subject_of = np.unique(subjects, return_inverse=True)
        self._abouts: list[str] = self._subjects[self._subject_of].tolist()
        self._readers: dict[str, FieldReader] = {}
        self._by_subject = np.argsort(self._subject_of, kind="stable")
        self._firsts = np.unique(self._subject_of[self._by_subject], return_index=True)[1]
        words, never = [wording.words for wording in self._wordings], (math.nan, math.nan)
        self._dull = np.array([own.dull or never for own in words], np.float32).T.copy()
        self._special = np.array([(own.special or never)[0] for own in words], np.float32)
        self._dull_when_missing = np.array([w.is_dull_when_missing for w in self._wordings])

    def reasons(
        self, features: np.ndarray, given: Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """For one transaction. `given` are its fields, from which categories are named."""
        return self.reasons_of_rows(features[None], [given])[0]

    def reasons_of_rows(
        self, rows: np.ndarray, given: Sequence[Mapping[str, Any] | None]
    ) -> list[list[dict[str, Any]]]:
        chosen = self._choose(rows, self._bundle.trees.contributions_of_rows(rows))
        return list(map(self._told, given, *(own.tolist() for own in chosen)))

    def _told(
        self,
        given: Mapping[str, Any] | None,
        places: list[int],
        values: list[float],
        totals: list[float],
    ) -> list[dict[str, Any]]:
        return [
            {
                "about": self._abouts[place],
                "text": self._text_of_one(place, value, given),
                "feature": self._wordings[place].feature.name,
                "contribution": round(total * self._bundle.policy.slope, 4),
            }
            for place, value, total in zip(places, values, totals, strict=True)
            if total > 0
        ]

    def texts(self, features: Array, table: Table) -> pa.Array:
        """The reasons of each of the table's rows, joined. `features` has one feature a row."""
        matrix = to_host(features)
        if not matrix.shape[1]:
            return pa.array([], pa.string())
        contributions = self._bundle.trees.contributions_for(matrix.shape[1])

        def choose(first: int) -> _Chosen:
            rows = np.ascontiguousarray(matrix[:, first : first + _BLOCK_ROWS].T)
            return self._choose(rows, contributions(rows))

        blocks = map_threads(choose, range(0, matrix.shape[1], _BLOCK_ROWS))
        place, value, total = map(np.concatenate, zip(*blocks, strict=True))
        told = total > 0
        texts = self._texts(place[told], value[told], np.nonzero(told)[0], table)
        ends = np.append(0, told.sum(axis=1).cumsum())
        return pc.binary_join(pa.LargeListArray.from_arrays(ends, texts), "; ")

    def _choose(self, rows: np.ndarray, contributions: np.ndarray) -> _Chosen:
        is_dull = (rows >= self._dull[0]) & (rows <= self._dull[1]) & (rows != self._special)
        is_dull |= self._dull_when_missing & (rows != rows)
        contributions = contributions * ~is_dull
        totals = np.add.reduceat(contributions.take(self._by_subject, axis=1), self._firsts, axis=1)
        subjects = np.argsort(-totals, axis=1, kind="stable")[:, :MOST_REASONS]
        is_member = self._subject_of == subjects[:, :, None]
        place = (contributions[:, None, :] * is_member).argmax(axis=2)
        row = np.arange(len(rows))[:, None]
        value = rows[row, place].astype(np.float64)
        value = np.where(self._is_column[place], value, _three_digits(value))
        return _Chosen(place, value, np.maximum(totals[row, subjects], 0))

    def _texts(
        self, place: np.ndarray, value: np.ndarray, row: np.ndarray, table: Table
    ) -> pa.Array:
        """Each distinct sentence is made once."""
        inputs = self._bundle.featurizer.inputs(table)
        texts: list[str] = []
        order, numbers = np.argsort(place, kind="stable"), np.empty(len(place), np.int64)
        places, firsts = np.unique(place[order], return_index=True)
        for at, own in zip(places.tolist(), np.split(order, firsts[1:]), strict=False):
            column = self._category(at)
            coded = inputs.coded(inputs[column]) if column else None
            kinds = to_host(coded.codes)[row[own]] if coded else value[own]
            kinds, examples, kind = np.unique(kinds, return_index=True, return_inverse=True)
            numbers[own] = len(texts) + kind
            levels = [coded.levels[code] if coded and code >= 0 else None for code in kinds]
            texts += map(partial(self._text, at), value[own[examples]].tolist(), levels)
            missing, wording = own[np.isnan(value[own])], self._wordings[at]
            for name in reversed(wording.needed_columns) if len(missing) else ():
                numbers[missing[to_host(inputs.hashes(name))[row[missing]] == NOBODY]] = len(texts)
                texts.append(wording.blank(name))
        return pa.array(texts, pa.string()).take(numbers)

    def _text(self, place: int, value: float, level: Level) -> str:
        wording = self._wordings[place]
        if wording.feature.stat not in ("code", "frequency"):
            return wording.sentence(value)
        return wording.category(level, value, value == self._unseen[place])

    def _category(self, place: int) -> str | None:
        """The column whose value a reason by this feature names."""
        feature = self._wordings[place].feature
        return feature.by[0] if feature.is_category else None

    def _text_of_one(self, place: int, value: float, given: Mapping[str, Any] | None) -> str:
        wording, level = self._wordings[place], None
        for name in wording.needed_columns if value != value else ():
            if not given:
                return wording.unknown
            if self._inputs(given, name).hashes(name) == NOBODY:
                return wording.blank(name)
        if given and (column := self._category(place)):
            level = RowInputs.level(self._inputs(given, column)[column])
        return self._text(place, value, level)

    def _inputs(self, given: Mapping[str, Any], column: str) -> RowInputs:
        """Enough of a transaction to give this column."""
        featurizer, schema = self._bundle.featurizer, self._bundle.schema
        if column not in self._readers:
            specs = {name: schema.columns[name] for name in featurizer.sources([column])}
            self._readers[column] = FieldReader(specs, (), False, schema.spellings)
        fields = self._readers[column].read(given)
        return RowInputs(fields, 0, featurizer.expressions, featurizer.hasher)


def _three_digits(values: np.ndarray) -> np.ndarray:
    """Rounded to three significant digits, or to a whole number if that has more."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.minimum(np.maximum(2 - np.floor(np.log10(abs(values))), 0), 20)
    return np.rint(values * scale) / scale + 0.0  # adding turns -0 into 0
