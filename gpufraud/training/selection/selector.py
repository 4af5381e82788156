"""Holds the best features so far, and changes them only on the evidence of forward splits."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gpufraud.config import Config
from gpufraud.features.feature import Feature
from gpufraud.model.findings import Finding
from gpufraud.training.boosting import small_model
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.selection.splits import ForwardSplits, Probed

MANY_FRAUDS = 300  # among the later rows; with fewer, "no gain" only means "not shown"
PLENTY_OF_FRAUDS = 1500
LARGE_GAIN = 0.02  # of the loss
PROBE_SECONDS_PER_VALUE = 1e-7  # on two cores, until a probe has been timed


class Selector:
    def __init__(self, feature_table: FeatureTable, config: Config, deadline: float) -> None:
        self.feature_table, self._config, self.deadline = feature_table, config, deadline
        self.splits = ForwardSplits(feature_table.periods, config)
        self.findings: list[Finding] = []
        self.hurried = False  # whether the deadline has cut anything short
        values = len(feature_table.periods.development) * len(feature_table.features)
        self.probe_seconds = PROBE_SECONDS_PER_VALUE * values
        self._seconds_per_cell = 0.0

    @property
    def has_plenty(self) -> bool:
        return self.splits.frauds >= PLENTY_OF_FRAUDS

    @cached_property
    def probed(self) -> Probed:
        return self._probe(self.feature_table)

    def _probe(self, feature_table: FeatureTable, steady: bool = True) -> Probed:
        probed = self.splits.probed(feature_table, steady)
        self.probe_seconds, self._seconds_per_cell = probed.seconds, probed.seconds_per_cell
        return probed

    def seconds_per_cell(self) -> float:
        """This machine's speed, as in `Probe`."""
        return self._seconds_per_cell or small_model(self.feature_table.development(), 0)[1]

    def has_time(self, probes: float = 1) -> bool:
        probes += "probed" not in vars(self)
        enough = time.monotonic() + probes * self.probe_seconds < self.deadline
        self.hurried |= not enough
        return enough

    def try_instead(
        self, other: FeatureTable, is_enough: Callable[[float, float], bool]
    ) -> tuple[float, bool]:
        """The gain of other features, and whether it was enough, given its standard error."""
        before, after = self.probed, self._probe(other)
        gain, error = after.gain_over(before)
        if accepted := is_enough(gain, error):
            self.feature_table, self.probed = other, after
        return gain, accepted

    def add_if_it_helps(self, part: str, features: Sequence[Feature], declared: bool) -> None:
        """Importance cannot decide this: a count that tells one burst of fraud from another looks
        important on the rows that it memorises. With too few frauds to tell, only features that
        the config has `declared` are added."""
        present, smallest = self.feature_table, self._config.cleaning.min_group_gain
        names = [f.name for f in features if f.name not in present.featurizer.names]
        gain, reason = None, ""
        if not names:
            return
        is_worth_a_fit = declared or self.splits.frauds >= MANY_FRAUDS
        if not smallest or not (self.splits.can_judge and is_worth_a_fit):
            if not smallest or declared:
                self._change(present.plus(features))
            return
        if self.has_time(1.5):
            tried = present.plus(features, learnt_from=self.splits.tables_end)
            gain, kept = self.try_instead(
                tried, lambda gain, error: gain >= max(declared * smallest, 1.5 * error)
            )
            if kept and any(feature.kind == "fitted" for feature in features):
                self._change(present.plus(features))
            reason = (
                "" if kept else f"{part} features change the loss on later rows by {-gain:+.1%}"
            )
        else:
            reason = "the budget left no time to test it"
        self.findings.append(
            Finding(part=part, round=0, features=names, gain=gain, kept=not reason)
        )
        if reason and declared:  # the user will look for them
            self.feature_table = present.without(dict.fromkeys(names, reason))

    def drop_if_it_harms(self, part: str, features: Sequence[Feature], memorises: bool) -> None:
        """A part of the standard set stays unless later rows show that it is better left out. With
        plenty of frauds it must show a gain, since useless features dilute the useful ones. A part
        with which trees can learn one period or card by heart, which the splits flatter, must show
        a large one."""
        present, keep = self.feature_table, self._config.keep
        names = [f.name for f in features if f.name in present.featurizer.names]
        names = [name for name in names if name not in keep]
        gain, dropped = None, False
        if not names:
            return
        if len(names) < len(present.features) and self._can_test():
            reason = f"{part} features gain nothing on later rows"
            must_gain = self.has_plenty and (memorises or features[0].kind == "history")
            least = LARGE_GAIN if memorises else 0
            gain, dropped = self.try_instead(
                present.without(dict.fromkeys(names, reason)),
                lambda gain, error: -gain < max(error, least) if must_gain else gain > error,
            )
        self.findings.append(
            Finding(part=part, round=0, features=names, gain=gain and -gain, kept=not dropped)
        )

    def _can_test(self) -> bool:
        wanted = self._config.cleaning.min_group_gain and not self._config.search.is_quick
        return bool(wanted and self.splits.can_judge and self.has_time())

    def drop_unimportant(self) -> None:
        """Drop the weakest features, which together hold the last share of a model's gain. Fraud
        history stays: early rows have little of it, and it is worth more with every month."""
        share, features = (
            self._config.cleaning.importance_kept,
            self.feature_table.featurizer.features,
        )
        if not share or self.splits.frauds < MANY_FRAUDS:
            return
        gain = np.array(list(self._probe(self.feature_table, steady=False).importance.values()))
        order = np.argsort(-gain, kind="stable")
        weakest = order[np.cumsum(gain[order]) - gain[order] >= share] if gain.any() else []
        reasons = {
            features[place].name: f"unimportant: {gain[place]:.3%} of a forward model's gain"
            for place in weakest
            if features[place].kind != "label" and features[place].name not in self._config.keep
        }
        if reasons:
            self._change(self.feature_table.without(reasons))

    def _change(self, feature_table: FeatureTable) -> None:
        self.feature_table = feature_table
        vars(self).pop("probed", None)
