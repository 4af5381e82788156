"""A version's live history: its bundle's log joined with the stored records, each row once."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufraud.data.times import NO_TIME
from gpufraud.features.history.log import EventLog, Verdicts
from gpufraud.model.bundle import Bundle
from gpufraud.serving.state.logged_columns import Column, own_columns
from gpufraud.serving.state.records import DECLINED_VERDICT, FRAUD_VERDICT, Records, joined
from gpufraud.serving.state.stores import Store, open_store


@dataclass(frozen=True)
class Places:
    """Rows by hashed id; -1 for an unknown one."""

    ids: np.ndarray  # sorted, and ending with a spare
    rows: np.ndarray

    def of(self, ids: np.ndarray) -> np.ndarray:
        order = np.argsort(ids)  # sorted look-ups stay in the cache
        places = np.empty_like(order)
        places[order] = np.searchsorted(self.ids, ids[order])
        return np.where(self.ids[places] == ids, self.rows[places], -1)

    def one(self, id_hash: int) -> int:
        place = bisect_left(self.ids.data, id_hash)
        return int(self.rows[place]) if self.ids[place] == id_hash else -1


@dataclass(frozen=True)
class LiveLog:
    log: EventLog
    places: Places
    arrived: np.ndarray  # each row's position in the store; 0 for the bundle's
    lacking: np.ndarray  # for each row, whether it lacks one of the `unlogged` columns
    unlogged: list[str]
    completed: int  # the last position that added a column to an earlier row
    horizon: int  # stored rows older than this have expired
    oldest: int  # the time of the oldest stored row that has not


def read_records(store: Store, after: int = 0) -> Records:
    return Records.decode(store.read(after), after)


def unlogged_columns(name: str, bundle: Bundle) -> list[str]:
    """The columns that this bundle's history needs and some live rows lack."""
    return live_log(bundle, None, read_records(open_store(name))).unlogged


def is_in_training_data(bundle: Bundle, number: int | None, time: Any, logged_by: Any) -> Any:
    """Without ids, a retrained version is taken to hold what was served up to its last row."""
    if bundle.schema.id:
        return np.zeros_like(time, bool)
    return (time <= bundle.log.time[-1]) & (number is None or logged_by < number)


def live_log(bundle: Bundle, number: int | None, records: Records) -> LiveLog:
    """`number` is the bundle's version, if it is known."""
    horizon = int(records.of("expiries")["horizon"].max(initial=NO_TIME))
    layouts, known = records.layouts("rows"), bundle.log
    position, ids, time = (joined(layouts, name, np.int64) for name in ("position", "id", "time"))
    trained = is_in_training_data(bundle, number, time, joined(layouts, "version", np.int32))
    kept = np.flatnonzero((time >= horizon) & ~trained)
    kept = kept[np.argsort(position[kept], kind="stable")]

    distinct, first, row_of_record = _first_of_each_id(known.id, ids[kept])
    is_first = row_of_record == np.arange(len(known), len(known) + len(kept))
    # From places among all records to places among the rows that they describe.
    slot = np.concatenate([np.arange(len(known)), len(known) + np.cumsum(is_first) - 1])
    fresh, repeats = kept[is_first], np.flatnonzero(~is_first & (row_of_record >= len(known)))
    # Backwards, so that the earliest of a row's later records is assigned last, and stands.
    repeats, repeated = kept[repeats][::-1], slot[row_of_record[repeats]][::-1] - len(known)

    arrived, lacking, unlogged = position[fresh], np.zeros(len(fresh), bool), {}
    hashes: dict[str, np.ndarray] = {}
    numbers: dict[str, np.ndarray] = {}
    completed = 0
    for column in own_columns(bundle):
        recorded, is_logged = _column(layouts, column)
        values, lacks = recorded[fresh], ~is_logged[fresh]
        adds = lacks[repeated] & is_logged[repeats]
        values[repeated[adds]], lacks[repeated[adds]] = recorded[repeats[adds]], False
        completed = int(position[repeats[adds]].max(initial=completed))
        (hashes if column.hashed else numbers)[column.name] = values
        if lacks.any():
            unlogged[column.name], lacking = True, lacking | lacks
    declined = joined(layouts, "declined", bool)[fresh]
    nothing = np.zeros(0, np.int64)
    no_verdicts = Verdicts(nothing, nothing, np.zeros(0, bool))
    stored = EventLog(time[fresh], ids[fresh], declined, no_verdicts, hashes, numbers)
    log, moved = known.followed_by(stored, np)

    def by_row(values: np.ndarray) -> np.ndarray:
        spread = np.zeros(len(log), values.dtype)
        spread[moved[len(known) :]] = values
        return spread

    places = Places(np.append(distinct, 2**63 - 1), np.append(moved[slot[first]], -1))
    log = _labelled(log, places, records.of("labels"))
    oldest = int(time[kept].min(initial=log.time[-1]))
    return LiveLog(
        log, places, by_row(arrived), by_row(lacking), list(unlogged), completed, horizon, oldest
    )


def _first_of_each_id(known: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct ids in order, the first place of each, and that place for each new id."""
    ids = np.concatenate([known, new])
    order = np.argsort(ids)
    ids = ids[order]
    starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]]))
    first = np.minimum.reduceat(order, starts)
    owner = np.empty_like(order)
    owner[order] = np.repeat(first, np.diff(starts, append=len(ids)))
    return ids[starts], first, owner[len(known) :]


def _column(layouts: list[np.ndarray], column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Each record's value, and whether it was logged at all."""
    sizes, has = (
        [len(own) for own in layouts],
        [column.field in (own.dtype.names or ()) for own in layouts],
    )
    parts = [
        own[column.field] if logged else np.full(len(own), column.blank)
        for own, logged in zip(layouts, has, strict=True)
    ]
    return np.concatenate([np.full(0, column.blank), *parts]), np.array(has, bool).repeat(sizes)


def _labelled(log: EventLog, places: Places, labels: np.ndarray) -> EventLog:
    rows = places.of(labels["id"])
    labels, rows = labels[rows >= 0], rows[rows >= 0]
    judges, declined = labels["verdict"] != DECLINED_VERDICT, log.declined.copy()
    declined[rows[~judges]] = True
    verdicts = Verdicts(
        rows[judges], labels["time"][judges], labels["verdict"][judges] == FRAUD_VERDICT
    )
    return replace(log, declined=declined).judged(verdicts, np)
