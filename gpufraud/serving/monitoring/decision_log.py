"""The decision log: every first answer that the live state still holds."""

import time

import numpy as np
import orjson
import pyarrow as pa

from gpufraud.durations import HOUR, SECOND, parse_duration
from gpufraud.model.policy import DECISIONS
from gpufraud.serving.rules.stored import StoredRules, rulebook
from gpufraud.serving.state.reading import position_at, read_records
from gpufraud.serving.state.records import transaction_keys
from gpufraud.serving.state.retention import EXPIRED
from gpufraud.serving.state.stores import Store


def decision_log(store: Store, since: str | None) -> pa.Table:
    """`since` counts back on the server's clock. Only that part of the log is read."""
    name, rules = store.name, StoredRules(store)
    after = rules.documents().get(EXPIRED, {}).get("position", 0)
    start = int(time.time() * SECOND) - parse_duration(since) if since else 0
    if since:
        after = position_at(store, start - HOUR, after)  # hosts' clocks differ a little
    records = read_records(store, after, ("answers", "shadows"))
    answers, shadows = records.first_answers(), records.of("shadows")
    answers, names = answers[answers["answered_at"] >= start], rulebook(rules.documents()).names
    ids = orjson.loads(b"[%b]" % b",".join(answers["given_id"].tolist()))
    are_numbers = all(type(own) is int and abs(own) < 2**63 for own in ids)
    columns = {
        "id": pa.array(ids, pa.int64()) if are_numbers else pa.array(map(str, ids), pa.string()),
        "answered_at": pa.array(answers["answered_at"], pa.timestamp("us", "UTC")),
        "model": pa.array([name] * len(answers), pa.string()),
        "version": answers["version"],
        "score": answers["score"],
        "decision": pa.array(DECISIONS).take(answers["decision"]),
        "rule": pa.array([None, *names], pa.string()).take(answers["rule"]),
        "threshold": answers["review_above"],
        "decline_threshold": pa.array(answers["decline_above"], from_pandas=True),
    }
    if len(shadows):
        keys = transaction_keys(answers), transaction_keys(shadows)
        _, own, scored = np.intersect1d(*keys, return_indices=True)
        places = np.full(len(answers), -1)
        places[own] = scored
        for field in "version", "score":
            columns[f"shadow_{field}"] = pa.array(shadows[field][places], mask=places < 0)
    return pa.table(columns)
