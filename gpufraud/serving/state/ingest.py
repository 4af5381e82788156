"""Loading files into the live state. Whatever is there already is left as it is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpufraud.data.hashing import combine
from gpufraud.data.labels import open_reports, read_reports
from gpufraud.data.load import load_for_scoring
from gpufraud.data.table import INPUT_ROW, Table
from gpufraud.data.times import NO_TIME
from gpufraud.engine import CPU
from gpufraud.errors import InputError
from gpufraud.features.history.log import EventLog
from gpufraud.features.inputs import TableInputs
from gpufraud.model.bundle import Bundle
from gpufraud.serving.http.requests import implausible, plausible_times
from gpufraud.serving.state.live_log import LiveLog, is_in_training_data, live_log, read_records
from gpufraud.serving.state.logged_columns import Column, LoggedColumns, rows_heading
from gpufraud.serving.state.records import (
    DECLINED_VERDICT,
    FRAUD_VERDICT,
    Records,
    encode,
    heading,
    table,
)
from gpufraud.serving.state.stores import Store
from gpufraud.serving.versions import Served

_RECORDS_IN_A_BLOCK = 20_000


def ingest(served: Served, store: Store, sources: Sequence[Any], reports: Any) -> dict[str, Any]:
    """`sources` are the transactions and their side files; `reports` is a chargeback file."""
    bundle, records = served.bundle, read_records(store)
    logged_columns = LoggedColumns(bundle)
    logged_columns.learn(records)
    live = live_log(bundle, served.number, records)
    tables, summary = (
        logged_columns.unannounced(logged_columns.own, 0),
        {"rows": 0, "added": 0, "completed": 0, "expired": 0},
    )
    labels = [latest_labels([], [], [])]
    added = np.zeros(0, np.int64)
    if sources:
        loaded = _load(sources, logged_columns.own, bundle)
        log = bundle.featurizer.log(loaded)
        _check_times(loaded, log, bundle)
        ids = log.id if bundle.schema.id else _matched_ids(log, live, bundle)
        places, is_expired = live.places.of(ids), log.time < live.horizon
        is_new = (places < 0) & ~is_expired & ~is_in_training_data(bundle, None, log.time, 0)
        is_lacking = (places >= 0) & live.lacking[places]
        tables |= _rows(sources, replace(log, id=ids), is_new | is_lacking, logged_columns, served)
        added = ids[is_new]
        summary = {
            "rows": len(log),
            "added": len(added),
            "completed": int(is_lacking.sum()),
            "expired": int((is_expired & (places < 0)).sum()),
        }
        declined = ids[(places >= 0) & log.declined & ~live.log.declined[places]]
        labels += (
            latest_labels(ids[log.verdicts.row], log.verdicts.time, FRAUD_VERDICT),
            latest_labels(declined, NO_TIME, DECLINED_VERDICT),
        )
    if reports is not None:
        read = read_reports(
            open_reports(reports, bundle.schema), bundle.schema, bundle.featurizer.hasher
        )
        labels.append(latest_labels(read.id, read.time, read.fraud))
    given = np.concatenate(labels)
    is_known = (live.places.of(given["id"]) >= 0) | np.isin(given["id"], added)
    news = _news(given[is_known], live.log)
    _append(store, records, tables | {heading("labels"): news})
    return {
        "model": served.ref,
        **summary,
        "labels": len(news),
        "unknown_labels": int((~is_known).sum()),
    }


def _load(sources: Sequence[Any], columns: Sequence[Column], bundle: Bundle) -> Table:
    """Only what history keeps, so an export may leave the other columns out."""
    specs = {name: spec for column in columns for name, spec in column.sources.items()}
    schema = replace(bundle.schema, columns=specs)
    return load_for_scoring(sources, schema, CPU, bundle.featurizer.hasher)


def _check_times(loaded: Table, log: EventLog, bundle: Bundle) -> None:
    times = plausible_times(bundle, NO_TIME)
    wrong = loaded.array(INPUT_ROW)[(log.time < times.start) | (log.time >= times.stop)]
    if len(wrong):
        name = " ".join(bundle.schema.time)
        raise InputError(f"row {wrong.min() + 1}, column {name!r} {implausible(bundle, times)}")


def _matched_ids(log: EventLog, live: LiveLog, bundle: Bundle) -> np.ndarray:
    """Without ids, the third row with some time and values is the third such row in history."""
    hasher = bundle.featurizer.hasher

    def identities(rows: EventLog) -> np.ndarray:
        numbers = {name: np.fmin(x, np.inf).view(np.int64) for name, x in rows.numbers.items()}
        columns = [
            x for name, x in [*rows.hashes.items(), *numbers.items()] if name not in live.unlogged
        ]
        content = combine([hasher.integers(values) for values in (rows.time, *columns)])
        repeat = CPU.frame({"content": content}).groupby("content").cumcount().to_numpy()
        return combine([content, hasher.integers(repeat)])

    own, stored = identities(log), live.log.take(np.flatnonzero(live.arrived), np)
    _, matched, rows = np.intersect1d(own, identities(stored), return_indices=True)
    own[matched] = stored.id[rows]
    return own


def _rows(
    sources: Sequence[Any],
    log: EventLog,
    wanted: np.ndarray,
    logged_columns: LoggedColumns,
    served: Served,
) -> dict[str, np.ndarray]:
    if not wanted.any():
        return {}
    bundle, columns = served.bundle, list(logged_columns.own)
    values = [*log.hashes.values(), *log.numbers.values()]
    for column in logged_columns.others:
        try:
            loaded = _load(sources, [column], bundle)
        except InputError:
            continue  # the version that uses it will ask for an ingest of its own
        inputs = TableInputs(loaded, column.expressions, bundle.featurizer.hasher)
        columns.append(column)
        values.append(column.of(inputs))
    [(title, rows)] = table(rows_heading(columns), len(log)).items()
    rows["id"], rows["time"], rows["declined"] = log.id, log.time, log.declined
    rows["version"] = served.number
    for column, own in zip(columns, values, strict=True):
        rows[column.field] = own
    return {title: rows[wanted]}


def latest_labels(ids: Any, times: Any, verdicts: Any) -> np.ndarray:
    [labels] = table(heading("labels"), len(ids)).values()
    labels["id"], labels["time"], labels["verdict"] = ids, times, verdicts
    return labels


def _news(labels: np.ndarray, log: EventLog) -> np.ndarray:
    """Each row's last verdict for each time, unless history has had it. So an old file that is
    loaded again does not undo a correction made since."""
    old = latest_labels(log.id[log.verdicts.row], log.verdicts.time, log.verdicts.fraud)
    had = set(old.tolist())
    last = {(*label[:3], label[3] == DECLINED_VERDICT): label for label in labels.tolist()}
    return np.array([label for label in last.values() if label not in had], labels.dtype)


def _append(store: Store, read: Records, tables: dict[str, np.ndarray]) -> None:
    """In one step, so that a service sees all of a file or none of it."""
    parts = [
        (title, records[start : start + _RECORDS_IN_A_BLOCK])
        for title, records in tables.items()
        for start in range(0, len(records), _RECORDS_IN_A_BLOCK)
    ]
    if not parts:
        return
    position = read_records(store, read.position).position
    with store.write_lock():
        position = read_records(store, position).position
        for place, (_, records) in enumerate(parts, position + 1):
            records["position"] = place
        store.append(position, [encode({title: records}) for title, records in parts])
