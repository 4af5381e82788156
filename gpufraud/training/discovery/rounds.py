"""The feature search. Each round screens candidates against the present model's residuals, and
keeps the best only if a model with them has a lower loss on forward splits."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from gpufraud.config import Config
from gpufraud.features.feature import Feature
from gpufraud.model.findings import Finding
from gpufraud.training.discovery.candidates import Key
from gpufraud.training.discovery.composite import KeySearch, dates_behind_counts
from gpufraud.training.discovery.screening import CandidateBins, Residuals
from gpufraud.training.discovery.space import Space, finds_entities
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.selection.selector import Selector

MOST_HISTORY_ROWS = 1_000_000
KEYS_PER_ROUND, FEATURES_PER_ROUND = 8, 12
ROUND_SHARE = 0.6  # of the search's time left
BARREN_ROUNDS = 2  # in a row, and the search ends
SHORTLIST = 80  # only these are screened again after each pick
SMALLEST_GAIN = 0.0007  # of the loss, for a candidate
CHANCE_GAIN = 3.0  # the best of a thousand useless candidates gains about this much


class Rounds:
    def __init__(self, selector: Selector, space: Space, config: Config) -> None:
        self._selector, self._space, self._config = selector, space, config
        feature_table, later = selector.feature_table, selector.splits.later
        end = feature_table.periods.holdout_start
        self._period = slice(max(0, end - MOST_HISTORY_ROWS), end)
        self._screened = later >= self._period.start
        self._label = feature_table.periods.label[later[self._screened]]
        self._refused: set[Feature] = set()
        self._refused_keys: list[Key] = []
        self.done = self.candidates = self._barren = 0
        self.screening_seconds, self.ended = 0.0, ""

    @cached_property
    def _bins(self) -> CandidateBins:
        rows = self._selector.splits.later[self._screened]
        return CandidateBins(self._selector.feature_table, self._period, rows)

    @cached_property
    def _keys(self) -> KeySearch:
        space, settings = self._space, self._config.discovery
        dates = dates_behind_counts(space.columns, space.inputs, self._selector.feature_table.plan)
        return KeySearch(space.columns, dates, space.candidates, self._bins, settings)

    @property
    def ratios(self) -> int:
        """How many have been added."""
        return sum(
            len(f.features) for f in self._selector.findings if f.part == "ratios" and f.kept
        )

    def run(self, most: float = math.inf) -> None:
        """Go on until there is a reason to end, or `most` rounds are done."""
        selector = self._selector
        while not (reason := self._reason_to_end(most)):
            self.done += 1
            self._bins.was_late = False
            # A round leaves time to confirm what it finds, and for later rounds.
            now = time.monotonic()
            seconds = ROUND_SHARE * (selector.deadline - now - selector.probe_seconds)
            gained = finds_entities(self._config) and self._add_keys(now + seconds / 2)
            gained = self._add_features(time.monotonic() + seconds / 2) or gained
            self._barren = 0 if gained else self._barren + (not self._bins.was_late)
            self.candidates, self.screening_seconds = len(self._bins.of), self._bins.seconds
        self.ended = reason

    def _reason_to_end(self, most: float) -> str | None:
        if not self._selector.splits.can_judge or not 0 < self._label.sum() < len(self._label):
            return "the frauds are too few to prove a feature's worth"
        if self._barren >= BARREN_ROUNDS:
            return "nothing more gained"
        if self.done >= min(most, self._config.discovery.max_rounds):
            return "no more rounds were asked for"
        return None if self._selector.has_time(2) else "its share of the budget was spent"

    def _residuals(self) -> Residuals:
        selector = self._selector
        margins, engine = selector.probed.margins, selector.feature_table.table.engine
        residuals = Residuals(margins[self._screened], self._label, engine)
        # Early rows have little fraud history, so the splits' models make too little of it. What
        # the present features still have to give is taken first, or their copies would look new.
        known = [f for f in selector.feature_table.featurizer.features if f.kind == "label"]
        for feature in self._bins.build(known, np.inf):
            residuals.absorb(self._bins.of[feature])
        return residuals

    def _importance(self) -> dict[str, float]:
        """By column or entity."""
        total: dict[str, float] = defaultdict(float)
        for feature in self._selector.feature_table.featurizer.features:
            name = feature.entity if feature.uses_history else feature.columns[0]
            total[name] += self._selector.probed.importance.get(feature.name, 0)
        return total

    def _add_keys(self, deadline: float) -> bool:
        feature_table, candidates = self._selector.feature_table, self._space.candidates
        found = len(feature_table.entities) - len(self._space.entities)
        room = min(KEYS_PER_ROUND, self._config.discovery.max_entities - found)
        if room < 1 or not self._selector.has_time():
            return False
        residuals = self._residuals()
        taken = [*feature_table.entities.values(), *self._refused_keys]
        smallest = _smallest_gain(residuals)
        best = self._keys.best_keys(residuals, taken, self._importance(), smallest, deadline)
        gains = dict(islice(best, room))
        entities = {"+".join(key): key for key in gains}
        parts = {
            f"entity {name}": feature_table.plan.computable(
                [*feature_table.plan.history_features({name: key}), *candidates.tests_of(key)]
            )
            for name, key in entities.items()
        }
        larger = replace(feature_table, entities=feature_table.entities | entities)
        # The splits' models have seen little fraud history, so it is enough that keys do no harm.
        kept = self._confirm(
            larger, parts, dict(zip(parts, gains.values(), strict=True)), errors=-2
        )
        self._refused_keys += [] if kept else gains
        return kept

    def _add_features(self, deadline: float) -> bool:
        feature_table = self._selector.feature_table
        if not self._selector.has_time():
            return False
        families = self._space.candidates.further(feature_table.entities, self._importance())
        taken = {*feature_table.featurizer.names, *feature_table.dropped}
        family_of = {
            feature: family
            for family, features in families.items()
            for feature in features
            if feature.name not in taken and feature not in self._refused
        }
        parts: dict[str, list[Feature]] = {}
        gains: dict[str, float] = {}
        ratios = set(families.get("ratios", ()))
        room = self._config.discovery.max_ratios - self.ratios
        built = self._bins.build(family_of, deadline)
        for feature, gain in islice(self._best(built, ratios, room), FEATURES_PER_ROUND):
            family = family_of[feature]
            parts.setdefault(family, []).append(feature)
            gains[family] = gains.get(family, 0) + gain
        return self._confirm(feature_table, parts, gains, errors=0.5)

    def _best(
        self, features: Sequence[Feature], ratios: set[Feature], most_ratios: int
    ) -> Iterator[tuple[Feature, float]]:
        residuals = self._residuals()
        smallest = _smallest_gain(residuals)
        while features := [f for f in features if most_ratios > 0 or f not in ratios]:
            gains = residuals.gains([self._bins.of[feature] for feature in features])
            order = np.argsort(-gains, kind="stable")[:SHORTLIST]
            if gains[order[0]] < smallest:
                return
            best, *features = (features[place] for place in order)
            most_ratios -= best in ratios
            yield best, residuals.absorb(self._bins.of[best])

    def _confirm(
        self,
        base: FeatureTable,
        parts: Mapping[str, list[Feature]],
        screened: Mapping[str, float],
        errors: float,
    ) -> bool:
        """Keep the parts if together they gain this many standard `errors`. They share the gain as
        they shared it in screening."""
        features = [feature for part in parts.values() for feature in part]
        if not features:
            return False
        gain, kept = self._selector.try_instead(
            base.plus(features), lambda gain, error: gain > errors * error
        )
        self._refused.update(() if kept else features)
        for part, own in parts.items():
            share, names = screened[part] / sum(screened.values()), [f.name for f in own]
            self._selector.findings.append(
                Finding(part=part, round=self.done, features=names, gain=gain * share, kept=kept)
            )
        return kept


def _smallest_gain(residuals: Residuals) -> float:
    return max(SMALLEST_GAIN * residuals.loss, CHANCE_GAIN)
