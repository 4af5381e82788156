"""Rules that drop features, each giving its reason. They see rows before the holdout only."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from gpufraud.config import Cleaning
from gpufraud.evaluation.metrics import Ranking
from gpufraud.features.feature import Feature
from gpufraud.training.boosting import Examples, probe
from gpufraud.training.search.folds import forward_fold, has_both_classes
from gpufraud.training.selection.column_statistics import ColumnStatistics

AUC_NOISE = 0.001

Drops: TypeAlias = Iterator[tuple[int, str]]  # a feature's place, and why it goes


class Screen:
    """Applies rules in turn to a set of features."""

    def __init__(
        self,
        features: Sequence[Feature],
        examples: Examples,
        rules: Cleaning,
        protected: Collection[str],
        seed: int,
    ) -> None:
        self._features, self._all, self._rules, self._seed = features, examples, rules, seed
        self._protected, self._columns = protected, ColumnStatistics(examples)
        self._dropped: dict[str, str] = {}
        self._kept = list(range(len(features)))

    def useless(self) -> dict[str, str]:
        rules = self._rules
        self._apply(self._empty_or_dominated, True)
        self._apply(self._duplicates, rules.duplicates)
        self._apply(self._represented_in_block, rules.block_correlation)
        self._apply(self._collinear, rules.max_vif)
        self._apply(self._inconsistent, rules.min_time_consistency)
        self._apply(self._adversarial, rules.max_adversarial_auc)
        return self._dropped

    def _apply(self, rule: Callable[[float], Drops], setting: float | None) -> None:
        found = dict(rule(setting)) if setting and self._kept else {}
        open_to_it = {place for place in self._kept if self._name(place) not in self._protected}
        drops = {place: why for place, why in found.items() if place in open_to_it}
        self._dropped |= {self._name(place): why for place, why in drops.items()}
        self._kept = [place for place in self._kept if place not in drops]

    def _name(self, place: int) -> str:
        return self._features[place].name

    def _families(self, family_of: Callable[[int], object]) -> list[list[int]]:
        families: dict[object, list[int]] = {}
        for place in self._kept:
            if self._features[place].kind == "row" and (family := family_of(place)):
                families.setdefault(family, []).append(place)
        return [family for family in families.values() if len(family) > 1]

    def _empty_or_dominated(self, _: float) -> Drops:
        rows, rules, counts = len(self._columns.sample), self._rules, self._columns.value_counts
        for place in self._kept:
            present, commonest = counts.present[place], counts.commonest[place]
            if commonest == rows or not present:
                yield place, "constant" if present else "always missing"
            elif rules.max_missing and 1 - present / rows > rules.max_missing:
                yield place, f"{1 - present / rows:.2%} missing"
            elif rules.max_one_value and commonest / rows > rules.max_one_value:
                yield place, f"{commonest / rows:.2%} one value"

    def _duplicates(self, _: float) -> Drops:
        digests = self._columns.value_digests()
        seen: dict[int, int] = {}
        for place in self._kept:
            if (first := seen.setdefault(digests[place], place)) != place:
                yield place, f"the same as {self._name(first)}"

    def _represented_in_block(self, limit: float) -> Drops:
        gaps, distinct = self._columns.gap_digests(), self._columns.value_counts.distinct
        for block in self._families(gaps.__getitem__):
            block.sort(key=lambda place: -distinct[place])
            alike = abs(self._columns.correlations(block)) >= limit
            chosen: list[int] = []
            for at, place in enumerate(block):
                if standing := [block[other] for other in chosen if alike[at, other]]:
                    yield place, f"missing together with {self._name(standing[0])}, and like it"
                else:
                    chosen.append(at)

    def _collinear(self, limit: float) -> Drops:
        def stem(place: int) -> str | None:
            numbered = re.fullmatch(r"(\D+)\d+", self._name(place))
            return numbered and numbered[1]

        candidates = [dict(self._inflated(family, limit)) for family in self._families(stem)]
        fold = forward_fold(self._all.time)
        if not any(candidates) or not has_both_classes(fold, self._all.label):
            return

        def auc(places: list[int]) -> float:
            margins = probe(self._all.columns(places), fold, self._seed).margins
            return Ranking.of(self._all.label[fold.valid], margins).roc_auc()

        kept = self._kept
        floor = auc(kept) - AUC_NOISE
        for drops in sorted(filter(None, candidates), key=len, reverse=True)[:4]:
            if auc(fewer := [place for place in kept if place not in drops]) >= floor:
                kept = fewer
                yield from drops.items()

    def _inflated(self, family: list[int], limit: float) -> Drops:
        inverse = np.linalg.inv(self._columns.correlations(family) + 1e-6 * np.eye(len(family)))
        while (factor := inverse.diagonal().max()) > max(limit, 1 + 1e-9):
            worst = int(inverse.diagonal().argmax())
            yield family[worst], f"collinear within its family: VIF {factor:.0f}"
            inverse = inverse - np.outer(inverse[worst], inverse[worst]) / factor

    def _inconsistent(self, limit: float) -> Drops:
        label = self._columns.sample.label
        part = np.array([0, 2, 2, 2, 1])[np.arange(len(label)) * 5 // len(label)]
        for place, auc in enumerate(self._columns.lone_aucs(label, part)):
            if auc < limit and not self._features[place].uses_history:
                yield place, f"unstable in time: fitted early, its AUC on late rows is {auc:.3f}"

    def _adversarial(self, limit: float) -> Drops:
        rows = np.arange(len(self._columns.sample))
        for place, auc in enumerate(self._columns.lone_aucs(rows >= len(rows) // 2, rows % 2)):
            # Labels pile up with time by their nature; that is no drift.
            if auc > limit and self._features[place].kind != "label":
                yield place, f"drifts: it tells early rows from late ones at AUC {auc:.2f}"
