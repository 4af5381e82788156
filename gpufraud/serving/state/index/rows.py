"""The index's transactions and labels, by id, and what a stretch of the log changes in them.

Rows are dictionaries of columns. Under each id they are listed by time, then by `serial`, which
counts arrivals. A label names its row by that serial, or has none while it waits for its row.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import (
    RETRY_WINDOW,
    content,
    key_columns,
    labelled_rows,
    match_rows,
)
from gpufraud.data.times import NO_TIME
from gpufraud.engine import Array
from gpufraud.features.history.keyed_lists import (
    ALL,
    Layer,
    Lists,
    Stacked,
    offsets_of,
    search_ranges,
    starts_group,
)
from gpufraud.features.history.layers import SORTING
from gpufraud.features.history.log import EventLog, Verdicts
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.records import DECLINED_VERDICT, FRAUD_VERDICT, Records

Columns = dict[str, np.ndarray]
IDS = "ids"  # the layer's name in a segment
AMOUNT = "<amount>"  # it tells a retry from another payment, whether or not history logs it
# In place of a value that was not logged, which is not the same as a missing one.
NO_HASH, NO_NUMBER, NO_ROW = -1, -math.inf, -1
_ANSWER = {"version": np.int32, "score": np.float64, "decision": np.int8}  # version 0: none yet
_ANSWER |= {"rule": np.int32}
_LABEL = {"id": np.int64, "time": np.int64, "verdict": np.int8, "stamped": np.bool_}
_LABEL |= {"source": np.int64, "position": np.int64, "serial": np.int64}


def take(columns: Columns, which: np.ndarray) -> Columns:
    which = np.flatnonzero(which) if which.dtype == bool else which
    return {name: values.take(which) for name, values in columns.items()}


def joined(*parts: Columns) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def value_names(layout: Layout) -> list[str]:
    """The rows' names for `layout.columns`, whose own names may be anything."""
    return [f"value{place}" for place in range(len(layout.columns))]


def blank_rows(layout: Layout, size: int) -> Columns:
    """`position` is the first record's, or 0 for a training row. `answered` is the answer's."""
    whole = dict.fromkeys(("id", "time", "serial", "position", "answered"), np.int64)
    rows: Columns = {
        n: np.zeros(size, t) for n, t in (whole | _ANSWER | {"declined": bool}).items()
    }
    for place, name in enumerate(value_names(layout)):
        rows[name] = np.full(size, NO_HASH if place < len(layout.hashes) else NO_NUMBER)
    return rows | {"amount": np.full(size, NO_NUMBER, np.float32)}


def blank_labels(size: int) -> Columns:
    return {name: np.zeros(size, kind) for name, kind in _LABEL.items()}


def lacks(values: np.ndarray) -> np.ndarray:
    return values == (NO_HASH if values.dtype.kind == "i" else NO_NUMBER)


def rows_of_log(layout: Layout, log: EventLog) -> tuple[Columns, Columns]:
    """A bundle's or a file's rows, and their labels."""
    rows, verdicts = blank_rows(layout, len(log)), log.verdicts
    values = [*map(log.hashes.get, layout.hashes), *map(log.numbers.get, layout.numbers)]
    rows |= dict(zip(value_names(layout), values, strict=True))  # type: ignore[arg-type]
    rows |= {"id": log.id, "time": log.time, "declined": log.declined}
    rows["serial"] = np.arange(len(log))
    labels = blank_labels(len(verdicts.row)) | {"serial": verdicts.row.astype(np.int64)}
    labels |= {"id": log.id[verdicts.row], "time": verdicts.time}
    return rows, labels | {"verdict": verdicts.fraud.astype(np.int8)}


def rows_of_records(layout: Layout, records: Records) -> Columns:
    """In the order written, repeats included."""
    parts, fields = [], [*layout.hashes.values(), *layout.numbers.values()]
    names = {name: name for name in ("id", "time", "position", "declined", "amount")}
    names |= dict(zip(value_names(layout), fields, strict=True))
    for own in records.layouts("rows"):
        if layout.trained_until is not None:
            own = own[~layout.is_in_training_data(own["time"], own["version"])]
        logged = own.dtype.names or ()
        given = {name: own[field] for name, field in names.items() if field in logged}
        parts.append(blank_rows(layout, len(own)) | given)
    rows = joined(blank_rows(layout, 0), *parts)
    return take(rows, np.argsort(rows["position"], kind="stable")) if len(parts) > 1 else rows


def as_log(layout: Layout, rows: Columns, labels: Columns) -> tuple[EventLog, np.ndarray]:
    """The rows in time order with their labels, and which row each of the log's is."""
    order = np.argsort(rows["serial"], kind="stable")
    serials = rows["serial"][order]
    by_time = np.argsort(rows["time"][order], kind="stable")
    order, places = order[by_time], np.full(len(order) + 1, NO_ROW)
    places[by_time] = np.arange(len(order))
    found = np.searchsorted(serials, labels["serial"])
    judged = np.where(np.append(serials, NO_ROW)[found] == labels["serial"], places[found], NO_ROW)
    verdict, declined = labels["verdict"], rows["declined"][order]
    marks = (judged >= 0) & (verdict >= DECLINED_VERDICT)
    declined[judged[marks]] = verdict[marks] == DECLINED_VERDICT  # the last one stands
    counts = (judged >= 0) & ~marks
    verdicts = Verdicts(judged[counts], labels["time"][counts], verdict[counts] == FRAUD_VERDICT)
    values = [rows[name][order] for name in value_names(layout)]
    for own in values:
        own[lacks(own)] = NOBODY if own.dtype.kind == "i" else math.nan
    hashes = dict(zip(layout.hashes, values, strict=False))
    numbers = dict(zip(layout.numbers, values[len(hashes) :], strict=True))
    return EventLog(
        rows["time"][order], rows["id"][order], declined, verdicts, hashes, numbers
    ), order


def read_lists(
    layers: Sequence[Layer], name: str, ids: np.ndarray, after: np.ndarray | None = None
) -> tuple[np.ndarray, Columns]:
    """For each id, how many of its records are left out as too early; and the others."""
    stack = Stacked(layers, name, [layer.codes(ids) for layer in layers])
    kept = np.zeros(len(ids), np.int64) if after is None else stack.after("time", after)
    return kept, stack.between(kept, stack.sizes) | {"id": np.repeat(ids, stack.sizes - kept)}


def records_at(layer: Layer, name: str, places: np.ndarray) -> Columns:
    lists = layer.lists[name]
    codes = np.searchsorted(lists.offsets, places.astype(np.uint32), "right") - 1
    return take(dict(lists.columns), places) | {"id": layer.keys[codes]}


def rows_where(layers: Sequence[Layer], choose: Callable[[Columns], np.ndarray]) -> Columns:
    """The rows that `choose` picks from each layer's columns, as the newest layer has them."""
    places = (choose(dict(layer.lists["rows"].columns)) for layer in layers)
    return distinct_rows(*map(records_at, layers[::-1], ["rows"] * len(layers), [*places][::-1]))


def distinct_rows(*parts: Columns) -> Columns:
    """In order of their serials. Of a row's copies, the first stands."""
    rows = joined(*parts)
    return take(rows, np.unique(rows["serial"], return_index=True)[1])


def as_layer(ids: np.ndarray, kept: np.ndarray, rows: Columns, labels: Columns) -> Layer:
    """Rows and labels are in order of their ids."""

    def lists(records: Columns, inherited: np.ndarray) -> Lists:
        sizes = np.diff(np.searchsorted(records["id"], ids), append=len(records["id"]))
        return Lists.of(sizes, inherited, {n: own for n, own in records.items() if n != "id"})

    return Layer(ids, {"rows": lists(rows, kept), "labels": lists(labels, kept * 0)})


@dataclass(frozen=True)
class Change:
    layer: Layer
    rows: int  # how many are new
    lacking: list[int]  # by column, how many more rows lack it
    completed: int  # the last position that added a column to an earlier row
    before: tuple[Columns, Columns]  # the rows whose history changes, and their labels
    after: tuple[Columns, Columns]  # those as they become, and the new rows


def first_change(layout: Layout, trained_on: EventLog) -> Change:
    rows, labels = rows_of_log(layout, trained_on)
    codes, ids = SORTING.factorize(rows["id"])
    ordered = take(rows, _by_id(codes, rows["time"])), _sorted_by_id(labels)
    layer, nothing = as_layer(ids, ids * 0, *ordered), (blank_rows(layout, 0), blank_labels(0))
    lacking = [int(lacks(rows[name]).sum()) for name in value_names(layout)]
    return Change(layer, len(codes), lacking, 0, nothing, (rows, labels))


def change(layers: Sequence[Layer], layout: Layout, records: Records, serial: int) -> Change:
    """What the records add to the layers. New rows get serials from `serial` on."""
    new, answers, given = rows_of_records(layout, records), *map(records.of, ("answers", "labels"))
    codes, ids = SORTING.factorize(np.concatenate([new["id"], answers["id"], given["id"]]))
    # An id's rows are read from the earliest that a record can mean.
    earliest = np.full(len(ids), ALL)
    times = np.concatenate([new["time"], answers["time"], np.full(len(given), NO_TIME)])
    np.minimum.at(earliest, codes, times)
    kept, old = read_lists(layers, "rows", ids, earliest - RETRY_WINDOW - 1)
    old_labels, size = read_lists(layers, "labels", ids)[1], len(old["id"])

    rows = joined(old, new)
    row_codes = np.concatenate([np.searchsorted(ids, old["id"]), codes[: len(new["id"])]])
    first = _first_records(layout, rows, np.bincount(row_codes)[row_codes] > 1, size)
    is_completed, completed = _complete(layout, rows, first)
    is_first = first == np.arange(len(first))
    rows["serial"][size:] = serial + np.cumsum(is_first[size:]) - 1
    distinct = np.flatnonzero(is_first)
    distinct = distinct[_by_id(row_codes[distinct], rows["time"][distinct])]
    rows, row_codes, is_completed = (
        take(rows, distinct),
        row_codes[distinct],
        is_completed[distinct],
    )

    offsets = offsets_of(np.bincount(row_codes, minlength=len(ids)))
    own = codes[len(new["id"]) :][: len(answers)]
    _attach_answers(
        rows, answers, answered_rows(rows["time"], offsets[own], offsets[own + 1], answers)
    )
    labels, relabelled = _with_labels(rows, old_labels, given)
    changed = np.union1d(relabelled, rows["serial"][is_completed])
    is_changed = (rows["serial"] >= serial) | np.isin(rows["serial"], changed)
    return Change(
        as_layer(ids, kept, rows, _sorted_by_id(labels)),
        int(is_first[size:].sum()),
        [int(lacks(rows[name]).sum() - lacks(old[name]).sum()) for name in value_names(layout)],
        completed,
        (take(old, np.isin(old["serial"], changed)), old_labels),
        (rows if is_changed.all() else take(rows, is_changed), labels),
    )


def answered_rows(
    times: np.ndarray, low: np.ndarray, high: np.ndarray, answers: np.ndarray
) -> np.ndarray:
    """Each answer's place among the rows of its id, which have these times and bounds; or -1."""
    when, times = answers["time"], np.append(times, NO_TIME)
    exact = np.minimum(search_ranges(times, when - 1, low, high) + answers["nth"], high - 1)
    # A training file may have stamped the row a little differently. Format 1 gave no time.
    near = search_ranges(times, np.where(when == NO_TIME, ALL, when + RETRY_WINDOW), low, high) - 1
    places = np.where(times[exact] == when, exact, near)
    return np.where((places >= low) & (times[places] >= when - RETRY_WINDOW), places, NO_ROW)


def reported_at(labels: np.ndarray) -> np.ndarray:
    """For `labelled_rows`. The last bit keeps a row's midnight from being read as a whole day."""
    return np.where(labels["row_time"] == NO_TIME, labels["time"], labels["row_time"] | 1)


def counts_from(time: Array, stamped: Array, row_time: Array) -> Array:
    """A label that came before its row counts from just after the row."""
    return np.where(stamped, np.maximum(time, row_time + 1), time)


def _by_id(codes: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The stable order by code, then time. Most ids have one row, so one sort mostly does."""
    order = np.sort(codes << 32 | np.arange(len(codes))) & (2**32 - 1)
    is_sorted = starts_group(codes[order])[1:] | (np.diff(times[order]) >= 0)
    return order if is_sorted.all() else np.lexsort((times, codes))


def _sorted_by_id(labels: Columns) -> Columns:
    return take(labels, np.argsort(labels["id"], kind="stable"))


def _first_records(layout: Layout, rows: Columns, shares_id: np.ndarray, old: int) -> np.ndarray:
    """For each row, the first that is the same transaction. The first `old` are distinct."""
    first, contested = np.arange(len(shares_id)), np.flatnonzero(shares_id)
    known = list(by_lacking(layout, rows, contested[contested < old]))
    for places, lacking in by_lacking(layout, rows, contested[contested >= old]):
        own = comparable(layout, rows, places)
        contents = content(
            [own.id, *map(own.hashes.get, key_columns(own.hashes))], own.numbers.values(), np
        )
        order = np.lexsort((own.time, contents))
        starts = starts_group(contents[order])
        starts[1:] |= np.diff(own.time[order]) > RETRY_WINDOW
        leaders = np.minimum.reduceat(places[order], np.flatnonzero(starts))
        first[places[order]] = leaders[np.cumsum(starts) - 1]
        for others, also_lacking in known:
            if len(leaders):
                sides = (comparable(layout, rows, side) for side in (leaders, others))
                found = match_rows(*sides, ignoring=lacking | also_lacking)  # type: ignore[misc]
                first[leaders[found >= 0]], leaders = others[found[found >= 0]], leaders[found < 0]
        known += [(leaders, lacking)] if len(leaders) else []
    return first[first]


def by_lacking(
    layout: Layout, rows: Columns, places: np.ndarray
) -> Iterator[tuple[np.ndarray, set[str]]]:
    """The places in groups that lack the same columns, in order of each group's first."""
    names = zip([*layout.columns, AMOUNT], [*value_names(layout), "amount"], strict=True)
    flags = [(column, lacks(rows[name][places])) for column, name in names]
    left = np.ones(len(places), bool)
    while left.any():
        at = left.argmax()
        alike = np.logical_and.reduce([own == own[at] for _, own in flags])
        yield places[alike], {column for column, own in flags if own[at]}
        left &= ~alike


def comparable(layout: Layout, rows: Columns, places: np.ndarray) -> SimpleNamespace:
    """Some rows, as `identity` compares them."""
    values = [rows[name][places] for name in value_names(layout)]
    hashes = dict(zip(layout.hashes, values, strict=False))
    numbers = dict(zip(layout.numbers, values[len(hashes) :], strict=True))
    for name in layout.rule_columns:
        hashes.pop(name, None), numbers.pop(name, None)
    numbers |= {AMOUNT: rows["amount"][places]} if layout.has_amount else {}
    return SimpleNamespace(
        id=rows["id"][places], time=rows["time"][places], hashes=hashes, numbers=numbers
    )


def _complete(layout: Layout, rows: Columns, first: np.ndarray) -> tuple[np.ndarray, int]:
    """Give rows the columns that only their repeats have. Returns which got any, and from when."""
    # Backwards, so that the earliest repeat is assigned last, and stands.
    repeats = np.flatnonzero(first != np.arange(len(first)))[::-1]
    is_completed, position = np.zeros(len(first), bool), 0
    for column, name in zip(layout.columns, value_names(layout), strict=True):
        adding = repeats[lacks(rows[name][first[repeats]]) & ~lacks(rows[name][repeats])]
        rows[name][first[adding]], is_completed[first[adding]] = rows[name][adding], True
        if column not in layout.rule_columns:  # those change no score
            position = int(rows["position"][adding].max(initial=position))
    return is_completed, position


def _attach_answers(rows: Columns, answers: np.ndarray, places: np.ndarray) -> None:
    firsts = np.flatnonzero(places >= 0)[::-1]
    firsts = firsts[rows["version"][places[firsts]] == 0]
    places = places[firsts]
    for name in (*_ANSWER, "amount"):
        rows[name][places] = answers[name][firsts]
    rows["answered"][places] = answers["position"][firsts]


def _with_labels(rows: Columns, old: Columns, given: np.ndarray) -> tuple[Columns, np.ndarray]:
    """All labels of the ids, and the serials of the rows that got one."""
    new = {name: given[name] for name in _LABEL if name != "serial"}
    labels = joined(old, new | {"serial": np.full(len(given), NO_ROW)})
    return labels, attach_labels(rows, labels, reported_at(given))


def attach_labels(rows: Columns, labels: Columns, new: Any = ()) -> np.ndarray:
    """Give rows to the labels that have none, and return their serials. `new` has `reported_at` of
    the last ones. The others have waited, and go to the first row with their id."""
    waiting, arrived = np.flatnonzero(labels["serial"] == NO_ROW), labels["position"]
    reported = np.full(len(arrived), NO_TIME + 1)
    reported[len(reported) - len(new) :] = new
    among = SimpleNamespace(id=rows["id"], time=rows["time"])
    places = labelled_rows(labels["id"][waiting], reported[waiting], among)
    waiting, places = waiting[places >= 0], places[places >= 0]
    # Of an id's rows of one time, a label does not go to one that arrived after it.
    is_tied = ~(starts_group(rows["id"]) | starts_group(rows["time"]))
    while (is_later := is_tied[places] & (rows["position"][places] > arrived[waiting])).any():
        places = places - is_later
    labels["serial"][waiting] = rows["serial"][places]
    stamped = labels["stamped"][waiting]
    labels["time"][waiting] = counts_from(labels["time"][waiting], stamped, rows["time"][places])
    return rows["serial"][places]
