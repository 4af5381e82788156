"""Rules that drop features, each giving its reason. They see rows before the holdout only."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from gpufraud.config import Cleaning
from gpufraud.engine import Array, Frame, to_host
from gpufraud.evaluation.metrics import Ranking
from gpufraud.features.feature import Feature
from gpufraud.training.boosting import Examples, probe
from gpufraud.training.search.folds import forward_fold, has_both_classes

MOST_ROWS = 20_000
QUANTILES = 16  # of each class
BINS = 4 * QUANTILES + 2  # between the edges, on them, and missing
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
        self._protected, self._engine, self._xp = protected, examples.engine, examples.engine.xp
        # Every fraud that fits, since they are few, and evenly spaced other rows.
        classes = (np.flatnonzero(examples.label == value) for value in (0, 1))
        thinned = [rows[:: len(rows) // MOST_ROWS + 1] for rows in classes]
        self._some = examples.rows(np.sort(np.concatenate(thinned)))
        self._dropped: dict[str, str] = {}
        self._kept = list(range(len(features)))

    def false_signals(self) -> dict[str, str]:
        """Columns that would score well in training and mean nothing in the service."""
        self._apply(self._leaks, self._rules.leak_auc)
        self._apply(self._copies_of_time, self._rules.time_correlation)
        return self._dropped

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
        drops = dict(rule(setting)) if setting else {}
        drops = {p: why for p, why in drops.items() if self._name(p) not in self._protected}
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

    @cached_property
    def _bins(self) -> list[Array]:
        """Each feature as small, ordered integers; 0 is missing."""
        xp, fraud = self._xp, self._xp.asarray(self._some.label == 1)
        # A fraud that set an edge has a bin to itself, so the leak rule's tried half sets none.
        classes = xp.flatnonzero(fraud)[::2], xp.flatnonzero(~fraud)
        steps = [xp.arange(QUANTILES) * (len(rows) - 1) // (QUANTILES - 1) for rows in classes]

        def binned(values: Array) -> Array:
            values = xp.where(xp.isnan(values), -np.inf, values)
            marks = [xp.sort(values[rows])[at] for rows, at in zip(classes, steps, strict=True)]
            edges = xp.sort(xp.concatenate(marks))
            below = edges.searchsorted(values)
            on_edge = edges[xp.minimum(below, len(edges) - 1)] == values
            return ((2 * below + on_edge + 1) * (values > -np.inf)).astype("uint8")

        return self._engine.map(binned, list(self._some.features))

    def _counts(self, place: int, group: Array, groups: int) -> np.ndarray:
        """Rows by group and bin."""
        cells = self._xp.bincount(group * BINS + self._bins[place], minlength=groups * BINS)
        return to_host(cells).reshape(groups, BINS)

    def _lone_aucs(self, target: np.ndarray, part: np.ndarray) -> Iterator[tuple[int, float]]:
        """Each feature's AUC alone: a table of its bins, fitted on part 0 and tried on part 1."""
        group = self._xp.asarray((2 * part + target).astype(np.int64))
        for place in self._kept:
            others, hits, tried_others, tried_hits = self._counts(place, group, 6)[:4]
            # A bin with few rows says little, and stays near the overall rate.
            rate = (hits + 20 * hits.sum() / max(1, hits.sum() + others.sum())) / (
                hits + others + 20
            )
            weights = np.concatenate([tried_others, tried_hits])
            yield place, Ranking.of(np.repeat([0, 1], BINS), np.tile(rate, 2), weights).roc_auc()

    def _leaks(self, limit: float) -> Drops:
        label, xp = self._some.label, self._xp
        # Rows alternate within their class, so that each half has frauds.
        half = (np.where(label == 1, np.cumsum(label), np.cumsum(1 - label)) - 1) % 2
        frauds, fraud = label.sum(), xp.asarray(label == 1)
        for place, auc in self._lone_aucs(label, half):
            if self._features[place].uses_history or frauds < 10:
                continue
            values = xp.nan_to_num(self._some.features[place], nan=-3e38)
            usual = values == values[~fraud][:: max(1, len(label) // 5)][1:2].sum()
            marked, others = (int((rows & ~usual).sum()) for rows in (fraud, ~fraud))
            on_many = marked > 0.3 * frauds and others <= len(label) // 5000
            if auc - np.sqrt(auc * (1 - auc) / frauds) >= limit:
                yield place, f"the label in disguise: AUC {auc:.3f} on its own"
            elif on_many or (marked >= max(10, 0.05 * frauds) and not others):
                share = f"{marked / frauds:.0%}"
                yield place, f"the label in disguise: set on {share} of frauds and on no others"

    def _copies_of_time(self, limit: float) -> Drops:
        order = self._xp.arange(len(self._some)) / len(self._some) - 0.5
        for place in self._kept:
            bins = self._bins[place]
            sums = self._xp.bincount(bins, weights=order, minlength=BINS)
            sizes = self._xp.maximum(self._xp.bincount(bins, minlength=BINS), 1)
            if float((sums**2 / sizes).sum() / (order**2).sum()) >= limit**2:
                yield place, "a row number or a copy of the time"

    @cached_property
    def _frame(self) -> Frame:
        return self._engine.frame({str(place): self._some.features[place] for place in self._kept})

    def _empty_or_dominated(self, _: float) -> Drops:
        rows, rules = len(self._some), self._rules
        for place in self._kept:
            counts = self._frame[str(place)].value_counts()
            present = int(counts.sum())
            commonest = max(rows - present, int(counts.max()) if present else 0)
            if commonest == rows:
                yield place, "constant" if present else "always missing"
            elif rules.max_missing and 1 - present / rows > rules.max_missing:
                yield place, f"{1 - present / rows:.2%} missing"
            elif rules.max_one_value and present and counts.max() / rows > rules.max_one_value:
                yield place, f"{counts.max() / rows:.2%} one value"

    def _duplicates(self, _: float) -> Drops:
        xp = self._xp
        seen: dict[int, int] = {}
        salt = xp.asarray(np.random.default_rng(0).integers(2**62, size=len(self._all)))
        for place in self._kept:
            bits = xp.nan_to_num(self._all.features[place], nan=-3e38).view("int32")
            if (first := seen.setdefault(int((bits * salt).sum()), place)) != place:
                yield place, f"the same as {self._name(first)}"

    def _correlations(self, places: list[int]) -> np.ndarray:
        xp = self._xp
        values = self._some.features[xp.asarray(places)].astype("float64")
        present = ~xp.isnan(values)
        values = xp.where(present, values, 0)
        means = values.sum(axis=1) / xp.maximum(present.sum(axis=1), 1)
        centred = (values - means[:, None]) * present
        products = to_host(centred @ centred.T)
        spread = np.sqrt(np.maximum(products.diagonal(), 1e-30))
        return products / np.outer(spread, spread)

    def _represented_in_block(self, limit: float) -> Drops:
        def gaps(place: int) -> bytes | None:
            missing = to_host(self._bins[place] == 0)
            return np.packbits(missing).tobytes() if missing.any() else None

        for block in self._families(gaps):
            block.sort(key=lambda place: -self._frame[str(place)].nunique())
            alike = abs(self._correlations(block)) >= limit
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
        inverse = np.linalg.inv(self._correlations(family) + 1e-6 * np.eye(len(family)))
        while (factor := inverse.diagonal().max()) > max(limit, 1 + 1e-9):
            worst = int(inverse.diagonal().argmax())
            yield family[worst], f"collinear within its family: VIF {factor:.0f}"
            inverse = inverse - np.outer(inverse[worst], inverse[worst]) / factor

    def _inconsistent(self, limit: float) -> Drops:
        fifth = np.arange(len(self._some)) * 5 // len(self._some)
        for place, auc in self._lone_aucs(self._some.label, np.array([0, 2, 2, 2, 1])[fifth]):
            if auc < limit and not self._features[place].uses_history:
                yield place, f"unstable in time: fitted early, its AUC on late rows is {auc:.3f}"

    def _adversarial(self, limit: float) -> Drops:
        rows = np.arange(len(self._some))
        for place, auc in self._lone_aucs(rows >= len(rows) // 2, rows % 2):
            # Labels pile up with time by their nature; that is no drift.
            if auc > limit and self._features[place].kind != "label":
                yield place, f"drifts: it tells early rows from late ones at AUC {auc:.2f}"
