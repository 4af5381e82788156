"""Whether the features that were served are those that batch computes from the same log."""

from typing import Any

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.engine import CPU
from gpufraud.features.history.batch import entity_key
from gpufraud.features.history.log import known_at
from gpufraud.serving.scorer import checksum
from gpufraud.serving.state.live_log import LiveLog
from gpufraud.serving.state.records import DECLINED_VERDICT, FRAUD_VERDICT, Records
from gpufraud.serving.versions import Served

_ROWS_AT_ONCE = 200_000
_NEVER = 2**63 - 1


def samples_of(served: Served, records: Records) -> np.ndarray | None:
    """A version's samples all have one layout."""
    found = (layout[layout["version"] == served.number] for layout in records.layouts("samples"))
    return next((own for own in found if len(own)), None)


def unpacked(samples: np.ndarray, field: str, dtype: type, width: int) -> np.ndarray:
    """A matrix with one feature a row."""
    return np.frombuffer(samples[field].tobytes(), dtype).reshape(len(samples), -1)[:, :width].T


def compare_with_batch(served: Served, records: Records, live: LiveLog) -> dict[str, Any]:
    """Every answer has a checksum of its history features, and the samples name those that differ.

    An answer is left out if history before it has changed since: past answers stand.
    """
    answers, featurizer = records.of("answers"), served.bundle.featurizer
    answers = answers[(answers["version"] == served.number) & (live.places.of(answers["id"]) >= 0)]
    rows, features = live.places.of(answers["id"]), featurizer.history_features
    changed = (answers["horizon"] != live.horizon) | (answers["position"] < live.completed)
    changed |= live.lacking[rows]  # the request had a column that its ingested row has not
    overtaken = {
        by: changed | _overtaken(by, served, live, records.of("labels"), rows, answers["position"])
        for by in dict.fromkeys(feature.by for feature in features)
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
            _, at, own = np.intersect1d(answers["id"][part], samples["id"], return_indices=True)
            kept = unpacked(samples[own], "history", np.float32, len(features)) if len(own) else 0
            differs = ~np.isclose(batch[:, at], kept, rtol=0, atol=0, equal_nan=True)
            differs &= ~np.array([overtaken[feature.by][start + at] for feature in features])
            is_different[start + at] |= differs.any(axis=0)
            named += differs.sum(axis=1)
    return {
        "compared": int(is_comparable.sum()),
        "overtaken": int((~is_comparable).sum()),
        "different": int(is_different.sum()),
        "features": {f.name: int(count) for f, count in zip(features, named, strict=True) if count},
    }


def _overtaken(
    by: tuple[str, ...],
    served: Served,
    live: LiveLog,
    labels: np.ndarray,
    rows: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray:
    """For each answer, whether a row or label of its key came after it and belongs before it."""
    log, featurizer = live.log, served.bundle.featurizer
    has_labels = any(f.kind == "label" and f.by == by for f in featurizer.features)
    # Calling a row legitimate changes nothing unless it had been reported.
    reported = np.isin(labels["id"], log.id[log.verdicts.row[log.verdicts.fraud]])
    matters = (labels["verdict"] >= FRAUD_VERDICT) | reported
    labels = labels[has_labels & matters & (live.places.of(labels["id"]) >= 0)]
    judged, stored = live.places.of(labels["id"]), np.flatnonzero(live.arrived)
    known = known_at(log.time[judged], labels["time"], featurizer.delay, np)
    known = np.where(labels["verdict"] == DECLINED_VERDICT, log.time[judged] + 1, known)
    key = entity_key(log.hashes, by, None)
    entries = CPU.frame(
        {
            "key": key[np.concatenate([rows, stored, judged])],
            "position": np.concatenate([positions, live.arrived[stored], labels["position"]]),
            "counts_from": np.concatenate(
                [np.full(len(rows), _NEVER), log.time[stored] + 1, known]
            ),
        }
    )
    latest_first = entries.sort_values("position", ascending=False, kind="stable")
    earliest = latest_first.groupby("key")["counts_from"].cummin().sort_index().to_numpy()
    return (earliest[: len(rows)] <= log.time[rows]) & (key[rows] != NOBODY)
