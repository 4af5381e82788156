"""Whether the features that were served are those that batch computes from the same log."""

from typing import Any

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.engine import CPU
from gpufraud.features.feature import Keying
from gpufraud.features.history.batch import entity_key
from gpufraud.features.history.log import known_at
from gpufraud.serving.answers import checksum
from gpufraud.serving.state.live_log import LiveLog
from gpufraud.serving.state.records import (
    DECLINED_VERDICT,
    FRAUD_VERDICT,
    Records,
    transaction_keys,
)
from gpufraud.serving.versions import Served

_ROWS_AT_ONCE = 200_000
_NEVER = 2**63 - 1


def samples_of(served: Served, records: Records) -> np.ndarray | None:
    samples = records.of("samples")
    samples = samples[samples["version"] == served.number]
    return samples if len(samples) else None


def unpacked(samples: np.ndarray, field: str, dtype: type, width: int) -> np.ndarray:
    """A matrix with one feature a row."""
    return np.frombuffer(samples[field].tobytes(), dtype).reshape(len(samples), -1)[:, :width].T


def compare_with_batch(served: Served, records: Records, live: LiveLog) -> dict[str, Any]:
    """Every answer has a checksum of its history features, and the samples name those that differ.

    An answer is left out if history before it has changed since: past answers stand.
    """
    answers, featurizer = records.first_answers(), served.bundle.featurizer
    answers = answers[(answers["version"] == served.number) & (live.rows_of(answers) >= 0)]
    rows, features = live.rows_of(answers), featurizer.history_features
    seen = np.where(answers["seen"] > 0, answers["seen"], answers["position"])  # format 1 has none
    # Format 1 removed old rows, and a failover may have lost some.
    removals = (records.of(kind)["position"].max(initial=0) for kind in ("expiries", "losses"))
    changed = seen < max(live.completed, *removals)
    changed |= live.lacking[rows]  # the request had a column that its ingested row has not
    overtaken = {
        keying: changed | _overtaken(keying, served, live, rows, seen)
        for keying in dict.fromkeys(feature.keying for feature in features)
    }
    is_comparable = ~np.any([changed, *overtaken.values()], axis=0)
    is_different, named = np.zeros(len(rows), bool), np.zeros(len(features), np.int64)
    samples = samples_of(served, records)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        batch = np.empty((len(features), len(rows[part])), np.float32)
        featurizer.history(live.log, CPU).compute(features, rows[part], list(batch))
        sums = np.array([checksum(values) for values in batch.T])
        is_different[part] = (sums != answers["checksum"][part]) & is_comparable[part]
        if samples is not None and features:
            is_first = np.isin(
                samples["position"], answers["position"][part]
            )  # not a second answer's
            keys = transaction_keys(answers[part]), transaction_keys(samples[is_first])
            _, at, own = np.intersect1d(*keys, return_indices=True)
            kept = (
                unpacked(samples[is_first][own], "history", np.float32, len(features))
                if len(own)
                else 0
            )
            differs = ~np.isclose(batch[:, at], kept, rtol=0, atol=0, equal_nan=True)
            differs &= ~np.array([overtaken[feature.keying][start + at] for feature in features])
            is_different[start + at] |= differs.any(axis=0)
            named += differs.sum(axis=1)
    return {
        "compared": int(is_comparable.sum()),
        "overtaken": int((~is_comparable).sum()),
        "different": int(is_different.sum()),
        "features": {f.name: int(count) for f, count in zip(features, named, strict=True) if count},
    }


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
