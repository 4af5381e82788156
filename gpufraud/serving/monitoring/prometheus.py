"""Prometheus metrics. Their labels are names from the model, never values from a request."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from prometheus_client import Counter, Gauge, Histogram

from gpufraud.model.policy import DECISIONS
from gpufraud.model.reasons import unseen_values
from gpufraud.serving.answers import Written
from gpufraud.serving.rules.failures import FAILURES
from gpufraud.serving.throttle import throttled
from gpufraud.serving.versions import Served

_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2, 10)
_SCORES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 1)


class _Histogram(Histogram):
    def observe_all(self, values: Sequence[float]) -> None:
        """`observe` takes a lock and writes a file for each, which a large call would feel."""
        self._sum.inc(sum(values))
        counts = np.bincount(np.searchsorted(self._upper_bounds, values)).tolist()
        for bucket, count in zip(self._buckets, counts, strict=False):
            bucket.inc(count)


class Metrics:
    """BentoML's `/metrics` collects these from every worker's files, so no registry is needed."""

    def __init__(self) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"gpufraud_{name}", meaning, labels, registry=None)

        self.latency = Histogram(
            "gpufraud_request_seconds",
            "From a request's headers to its answer",
            ["path", "status"],
            buckets=_SECONDS,
            registry=None,
        )
        self.upkeep_failures = counter("upkeep_failures", "Failed background jobs", "job")
        self._rule_failures = counter("rule_failures", "Errors in evaluating a rule", "rule")
        self._scores = _Histogram(
            "gpufraud_score", "Scores", ["model"], buckets=_SCORES, registry=None
        )
        self._decisions = counter("decisions", "First answers", "model", "decision")
        self._missing = counter("missing_values", "Rows without a value", "model", "feature")
        self._unseen = counter("unseen_values", "Rows with a new category", "model", "feature")
        self._version = Gauge(
            "gpufraud_version",
            "The version being served",
            ["name"],
            multiprocess_mode="mostrecent",
            registry=None,
        )

    def count(self, requests: Sequence[Written], current: Served) -> None:
        self._version.labels(current.name).set(current.number)
        for rule, count in FAILURES.drained().items():
            self._rule_failures.labels(rule).inc(count)
        for _, group in groupby(requests, lambda request: request.served.number):
            self._count(list(group))

    def _count(self, requests: list[Written]) -> None:
        ref, featurizer = requests[0].served.ref, requests[0].served.bundle.featurizer
        answers = [own for request in requests for own in request.answers]
        self._scores.labels(ref).observe_all([own.score for own in answers])
        decided = np.bincount([own.decision for own in answers], minlength=len(DECISIONS))
        for decision, count in zip(DECISIONS, decided.tolist(), strict=True):
            self._decisions.labels(ref, decision).inc(count)
        features = np.concatenate([request.features for request in requests])
        unseen = unseen_values(featurizer)
        # History and group statistics are often missing, and say nothing about the caller's data.
        is_field = ~np.isnan(unseen) | [feature.kind == "row" for feature in featurizer.features]
        for counter, found in (
            (self._missing, np.isnan(features)),
            (self._unseen, features == unseen),
        ):
            counts = found.sum(axis=0) * is_field
            for place in throttled(np.flatnonzero(counts)):
                counter.labels(ref, featurizer.features[place].name).inc(int(counts[place]))
