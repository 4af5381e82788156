"""Whether the features that were served are those that batch computes from the same log."""

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.engine import CPU
from gpufraud.features.feature import Keying
from gpufraud.features.history.batch import entity_key
from gpufraud.features.history.log import known_at
from gpufraud.serving.answers import checksum
from gpufraud.serving.monitoring.period import Recent
from gpufraud.serving.monitoring.results import BatchCheck
from gpufraud.serving.state.live_log import LiveLog
from gpufraud.serving.state.records import (
    DECLINED_VERDICT,
    FRAUD_VERDICT,
    Records,
    transaction_keys,
)
from gpufraud.serving.versions import Served

MOST_LIVE_ROWS, _LATEST_ANSWERS = 2_000_000, 1000  # with more rows, only these are compared
_ROWS_AT_ONCE = 200_000
_ENOUGH_COMPARED, _MOST_EARLIER_STATES = 0.9, 12
_NEVER = 2**63 - 1


def samples_of(records: Records, answers: np.ndarray) -> np.ndarray:
    """Those of these answers, and not of a second answer to their transactions."""
    samples = records.of("samples")
    is_own = np.isin(transaction_keys(samples), transaction_keys(answers))
    return samples[is_own & np.isin(samples["position"], answers["position"])]


def unpacked(samples: np.ndarray, field: str, dtype: type, width: int) -> np.ndarray:
    """A matrix with one feature a row."""
    return np.frombuffer(samples[field].tobytes(), dtype).reshape(len(samples), -1)[:, :width].T


def compare_with_batch(served: Served, recent: Recent, answers: np.ndarray) -> BatchCheck:
    """Every answer has a checksum of its history features, and the samples name those that differ.

    Past answers stand, so one whose history has changed since cannot be compared with today's. If
    those are many, they are compared with the state as it was before each of the largest ingests.
    """
    if not len(answers):
        return BatchCheck(compared=0, overtaken=0, different=0, features={})
    history, records, rows = recent.history, recent.records, None
    if recent.live_rows > MOST_LIVE_ROWS:  # lifetime features need their keys' whole history
        answers = answers[-_LATEST_ANSWERS:]
        asking = recent.live.log.take(np.sort(recent.live.rows_of(answers)), np)
        rows = history.related_rows(asking, asking.id, served.bundle.featurizer.history_features)
    live = history.live_log(rows)
    is_compared, is_different, named = _compare(served, records, live, answers)
    for position in _largest_changes(live, answers[~is_compared])[:_MOST_EARLIER_STATES]:
        if is_compared.mean() >= _ENOUGH_COMPARED:
            break
        if len(left := np.flatnonzero(~is_compared & (answers["position"] < position))):
            earlier, then = _before(records, position), live.before(position)
            is_compared[left], differs, more = _compare(served, earlier, then, answers[left])
            is_different[left] |= differs
            named = np.maximum(named, more)
    features = zip(served.bundle.featurizer.history_features, named.tolist(), strict=True)
    return BatchCheck(
        compared=int(is_compared.sum()),
        overtaken=int((~is_compared).sum()),
        different=int(is_different.sum()),
        features={feature.name: count for feature, count in features if count},
    )


def _largest_changes(live: LiveLog, answers: np.ndarray) -> list[int]:
    """The positions where batches of labels and of late rows begin, the largest first.
    A batch is all that came between two of these answers."""
    arrived = live.arrived[live.arrived > 0]
    late_rows = arrived[arrived > np.minimum.accumulate(arrived[::-1])[::-1]]
    positions = np.sort(np.concatenate([live.labels["position"], late_rows]))
    before = np.searchsorted(np.sort(answers["position"]), positions)
    _, first, sizes = np.unique(before[before > 0], return_index=True, return_counts=True)
    starts = positions[before > 0][first[np.argsort(-sizes, kind="stable")]]
    return starts.tolist()


def _before(records: Records, position: int) -> Records:
    return records.where(lambda _, own: own["position"] < position)


def _compare(
    served: Served, records: Records, live: LiveLog, answers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each answer, whether it can be compared and whether it differs. For each history feature,
    in how many samples it does."""
    featurizer, rows = served.bundle.featurizer, live.rows_of(answers)
    features = featurizer.history_features
    seen = np.where(answers["seen"] > 0, answers["seen"], answers["position"])  # format 1 has none
    # Format 1 removed old rows, and a failover may have lost some.
    removals = (records.of(kind)["position"].max(initial=0) for kind in ("expiries", "losses"))
    changed = (seen < max(live.completed, *removals)) | (rows < 0)
    changed |= live.lacking[rows]  # the request had a column that its ingested row has not
    overtaken = {
        keying: changed | _overtaken(keying, served, live, rows, seen)
        for keying in dict.fromkeys(feature.keying for feature in features)
    }
    is_comparable = ~np.any([changed, *overtaken.values()], axis=0)
    is_different, named = np.zeros(len(rows), bool), np.zeros(len(features), np.int64)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        batch = np.empty((len(features), len(rows[part])), np.float32)
        featurizer.history(live.log, CPU).compute(features, rows[part] % len(live.log), list(batch))
        sums = np.array([checksum(values) for values in batch.T])
        is_different[part] = (sums != answers["checksum"][part]) & is_comparable[part]
        if features and len(samples := samples_of(records, answers[part])):
            keys = transaction_keys(answers[part]), transaction_keys(samples)
            _, at, own = np.intersect1d(*keys, return_indices=True)
            kept = unpacked(samples[own], "history", np.float32, len(features))
            differs = ~np.isclose(batch[:, at], kept, rtol=0, atol=0, equal_nan=True)
            differs &= ~np.array([overtaken[feature.keying][start + at] for feature in features])
            is_different[start + at] |= differs.any(axis=0)
            named += differs.sum(axis=1)
    return is_comparable, is_different, named


def _overtaken(
    keying: Keying, served: Served, live: LiveLog, rows: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """For each answer, whether a row or label of its key came after it and belongs before it."""
    log, featurizer, labels = live.log, served.bundle.featurizer, live.labels
    has_labels = any(f.kind == "label" and f.keying == keying for f in featurizer.features)
    # Calling a row legitimate changes nothing unless it had been reported.
    reported = np.isin(labels["row"], log.verdicts.row[log.verdicts.fraud])
    matters = has_labels & ((labels["verdict"] >= FRAUD_VERDICT) | reported)
    judged, stored = labels["row"][matters], np.flatnonzero(live.arrived)
    known = known_at(log.time[judged], labels["time"][matters], featurizer.delay, np)
    known = np.where(labels["verdict"][matters] >= DECLINED_VERDICT, log.time[judged] + 1, known)
    labelled_at = np.maximum(labels["position"][matters], live.arrived[judged])
    asked, filed = (entity_key(log.hashes, by, None) for by in keying)
    entries = CPU.frame(
        {
            "key": np.concatenate([asked[rows], filed[stored], filed[judged]]),
            "position": np.concatenate([seen, live.arrived[stored], labelled_at]),
            "counts_from": np.concatenate(
                [np.full(len(rows), _NEVER), log.time[stored] + 1, known]
            ),
        }
    )
    latest_first = entries.sort_values("position", ascending=False, kind="stable")
    earliest = latest_first.groupby("key")["counts_from"].cummin().sort_index().to_numpy()
    return (earliest[: len(rows)] <= log.time[rows]) & (asked[rows] != NOBODY)
