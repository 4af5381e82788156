"""Loading files into the live state. Whatever is there already is left as it is.

A large file is written as blocks that workers pass over, and then indexed here. Workers switch to
the new segments between two requests, so none of them waits for it.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpufraud.data.labels import open_reports, read_reports
from gpufraud.data.load import load_for_scoring
from gpufraud.data.rows.identity import RETRY_WINDOW, match_rows
from gpufraud.data.table import INPUT_ROW, Table
from gpufraud.engine import CPU
from gpufraud.errors import InputError
from gpufraud.features.history.keyed_lists import distinct
from gpufraud.features.history.log import EventLog
from gpufraud.features.inputs import TableInputs
from gpufraud.model.bundle import Bundle
from gpufraud.record import Record
from gpufraud.rules.rule_set import RuleSet
from gpufraud.serving.calls import implausible, plausible_times
from gpufraud.serving.rules.compiled import tracked
from gpufraud.serving.state.clear_values import CLEAR, completed_clear
from gpufraud.serving.state.file_labels import FRAME, FileLabels
from gpufraud.serving.state.file_requests import read_as_requests
from gpufraud.serving.state.follower import INGESTED, folder_of
from gpufraud.serving.state.index import rows as stored
from gpufraud.serving.state.index.folder import IndexFolder, folders_in_use
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.rows import IDS, NO_NUMBER
from gpufraud.serving.state.index.segments import Segment
from gpufraud.serving.state.logged_columns import Column, LoggedColumns, own_columns, rows_heading
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.records import Tables, blank, document, encode, heading
from gpufraud.serving.state.stores import Cursor, Origin, Store, remember
from gpufraud.serving.versions import Served

_BLOCK_BYTES = 1 << 19
_PAUSE_SECONDS = 0.001  # after each, since SQLite does not give waiting writers their turn
_MOST_AS_A_CALL = 50  # records; workers apply so few themselves


class Ingested(Record):
    model: str
    rows: int  # in the file
    added: int
    completed: int  # earlier rows that got the columns which they lacked
    scored: int = 0  # rows that got an answer, if that was asked for
    expired: int = 0  # always: history keeps rows of any age
    labels: int  # verdicts that history had not had
    unknown_labels: int  # their transactions are not in history; they are kept until those come


def ingest(served: Served, store: Store, sources: Sequence[Any], reports: Any) -> Ingested:
    """`sources` are the transactions and their side files; `reports` is a chargeback file."""
    bundle, logged_columns = served.bundle, LoggedColumns(served.bundle)
    schema, log, read = bundle.schema, bundle.log.take(np.zeros(0, np.int64), np), None
    if sources:
        loaded = _load(sources, logged_columns.own, bundle)
        log = bundle.featurizer.log(loaded)
        _check_times(loaded, log, bundle)
    if reports is not None:
        read = read_reports(open_reports(reports, schema), schema, bundle.featurizer.hasher)

    folder = folder_of(served, store)
    store.check()  # creates it
    folder.update(here=True)
    segments = folder.segments()
    logged_columns.learn(segments[-1].summary.recipes, segments[-1].summary.documents)
    found = _match(log, segments, folder.layout, bundle)
    is_known = found["serial"] >= 0
    is_new = ~is_known & ~replace(folder.layout, number=None).is_in_training_data(log.time, 0)
    if not schema.id:
        drawn = np.frombuffer(os.urandom(8 * len(log)), np.int64) & (2**63 - 1) | 1
        log = replace(log, id=np.where(is_known, found["id"], drawn))
    wanted = is_new | found["lacks"]
    rows = _rows(sources, loaded, log, wanted, logged_columns, served) if wanted.any() else {}

    labels = FileLabels(segments, bundle, log, is_new)
    is_kept, verdicts = is_known | is_new, log.verdicts
    is_kept &= bool(schema.id) | is_new | (found["position"] > 0)
    own = is_kept[verdicts.row]
    labels.add_column(verdicts.row[own], verdicts.time[own])
    labels.add_declined(np.flatnonzero(is_kept & log.declined & (found["declined"] == 0)))
    if read is not None:
        labels.add_reports(read, _source(reports))
    tables = rows | {heading("labels"): labels.records()}
    if sources and bundle.card.clear_columns and (found["answered"] > 0).any():
        tables |= _clear_values(served, store, sources, loaded, found)
    announced = logged_columns.unannounced(logged_columns.own)
    _append(store, folder, announced, tables, completes=bool(found["lacks"].any()))
    remember(store)
    return Ingested(
        model=served.ref,
        rows=len(log),
        added=int(is_new.sum()),
        completed=int(found["lacks"].sum()),
        labels=labels.news,
        unknown_labels=labels.unknown,
    )


def rules_fed_by(sources: Sequence[Any], rules: RuleSet) -> RuleSet:
    """The rules whose statistics' columns are all in the files."""
    own, indexed, absent = own_columns(rules.bundle), tracked(rules), set()
    for column in own_columns(indexed):
        try:
            if column.name in rules.featurizer.rule_columns:
                _load(sources, [*own, column], indexed)
        except InputError:
            absent.add(column.name)
    fed = [
        rule
        for rule, condition in rules.conditions
        if all(absent.isdisjoint(statistic.columns) for statistic in condition.statistics.values())
    ]
    return RuleSet(rules.bundle, fed, rules.lists)


def _load(sources: Sequence[Any], columns: Sequence[Column], bundle: Bundle) -> Table:
    """Only what history keeps, so an export may leave the other columns out."""
    specs = {name: spec for column in columns for name, spec in column.sources.items()}
    schema, hasher = replace(bundle.schema, columns=specs), bundle.featurizer.hasher
    return load_for_scoring(sources, schema, CPU, hasher, compared=bundle.identifying_columns)


def _check_times(loaded: Table, log: EventLog, bundle: Bundle) -> None:
    times = plausible_times(bundle)
    wrong = loaded.array(INPUT_ROW)[(log.time < times.start) | (log.time >= times.stop)]
    if len(wrong):
        name = " ".join(bundle.schema.time)
        raise InputError(f"row {wrong.min() + 1}, column {name!r} {implausible(bundle, times)}")


def _match(
    log: EventLog, segments: Sequence[Segment], layout: Layout, bundle: Bundle
) -> stored.Columns:
    """For each row, some columns of the one in history that it repeats, or -1; and whether that
    one `lacks` a column."""
    names = "serial", "id", "time", "position", "answered", "declined"
    found: stored.Columns = {name: np.full(len(log), -1) for name in names}
    found["lacks"] = np.zeros(len(log), bool)
    if not len(log):
        return found
    start, end = log.time[0] - RETRY_WINDOW, log.time[-1] + RETRY_WINDOW
    layers = [segment.layers[IDS] for segment in segments]
    if bundle.schema.id:
        ids = distinct(np.sort(log.id))
        known = stored.read_lists(layers, "rows", ids, np.full(len(ids), start - 1))[1]
    else:
        known = stored.rows_where(
            layers,
            lambda own: np.flatnonzero(
                (own["time"] >= start) & (own["time"] <= end) & (own["position"] > 0)
            ),
        )
    for places, lacking in stored.by_lacking(layout, known, np.arange(len(known["id"]))):
        left = np.flatnonzero(found["serial"] < 0)
        others = stored.comparable(layout, known, places)
        matches = match_rows(log.take(left, np), others, ignoring=lacking)
        left, places = left[matches >= 0], places[matches[matches >= 0]]
        for name in names:
            found[name][left] = known[name][places]
        found["lacks"][left] = bool(lacking.intersection(layout.columns))
    return found


def _rows(
    sources: Sequence[Any],
    loaded: Table,
    log: EventLog,
    wanted: np.ndarray,
    logged_columns: LoggedColumns,
    served: Served,
) -> Tables:
    bundle, columns = served.bundle, list(logged_columns.own)
    values = [*log.hashes.values(), *log.numbers.values()]
    for column in logged_columns.others:
        try:
            other = _load(sources, [*logged_columns.own, column], bundle)
            own = column.of(TableInputs(other, column.expressions, bundle.featurizer.hasher))
        except InputError:
            continue  # the version that uses it will ask for an ingest of its own
        columns.append(column)
        values.append(own[other.row_of_input[loaded.array(INPUT_ROW)]])
    rows = blank(title := rows_heading(columns), len(log))
    rows["id"], rows["time"], rows["declined"] = log.id, log.time, log.declined
    rows["version"], rows["amount"] = served.number, NO_NUMBER
    for column, own in zip(columns, values, strict=True):
        rows[column.field] = own
    return {title: rows if wanted.all() else rows[wanted]}


def _clear_values(
    served: Served, store: Store, sources: Sequence[Any], loaded: Table, found: stored.Columns
) -> Tables:
    """For answered rows, the values in clear that the file has and their requests had not."""
    answered = np.flatnonzero(found["answered"] > 0)
    names = blank(heading(CLEAR), len(answered))
    names["id"], names["time"] = found["id"][answered], found["time"][answered]
    records = read_records(store, int(found["answered"][answered].min()) - 1, [CLEAR])
    input_rows = loaded.array(INPUT_ROW)[answered]

    def fields(places: np.ndarray) -> list[dict[str, Any]]:
        return read_as_requests(sources, served.bundle, {})[1].as_requests(input_rows[places])

    return completed_clear(served, records, names, fields)


def _source(reports: Any) -> int:
    """A number for one file as it was last written."""
    if not isinstance(reports, str | Path) or not Path(reports).is_file():
        return FRAME
    with Path(reports).open("rb") as file:
        digest = hashlib.file_digest(file, "blake2b")
        digest.update(str(os.fstat(file.fileno()).st_mtime_ns).encode())
    return int.from_bytes(digest.digest()[:7]) + FRAME + 1


def _append(
    store: Store, folder: IndexFolder, announced: Tables, tables: Tables, completes: bool
) -> None:
    """If this is cut short, running it again adds the rest."""
    is_large = completes or sum(map(len, tables.values())) > _MOST_AS_A_CALL
    if not is_large and (announced or any(map(len, tables.values()))):
        store.append(Cursor(), encode(announced | tables))
    elif announced:
        store.append(Cursor(), encode(announced))
    if not is_large:
        store.check()
        return
    with folder.reserved():
        for number, block in enumerate(_blocks(tables)):
            store.append(Cursor(), block)
            time.sleep(_PAUSE_SECONDS)
            if number % 16 == 15:
                store.check()
        store.check()
    for own in folder, *(other for other in folders_in_use(store) if other.path != folder.path):
        own.update(here=True)
        own.tidy(here=True)
        own.update(here=True)  # what was served meanwhile
    store.append(Cursor(), encode(document(INGESTED, folder.indexed())))


def _blocks(tables: Tables) -> Iterator[bytes]:
    for title, records in tables.items():
        step = _BLOCK_BYTES // records.itemsize
        for start in range(0, len(records), step):
            yield encode({title: records[start : start + step]}, Origin.FILE)
