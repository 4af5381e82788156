"""An entity's payments, and the entities that share payments with it."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from gpufraud.data.hashing import NOBODY
from gpufraud.data.rows.identity import key_columns
from gpufraud.errors import InputError
from gpufraud.features.history.keyed_lists import Layer
from gpufraud.serving.lookup.payments import FRAUD, PaymentReader
from gpufraud.serving.lookup.pseudonyms import hashes_of_entity, pseudonym
from gpufraud.serving.lookup.results import EntityHistory, Link, Links
from gpufraud.serving.lookup.source import Source
from gpufraud.serving.state.index.rows import IDS, Columns, joined, read_lists, rows_where, take
from gpufraud.serving.state.index.tail import Index

MOST_PAYMENTS = 10_000  # a large merchant's would take a worker's memory
MOST_LINKS = 100  # by column


class _Start(NamedTuple):
    """What must be read while holding the index. Its segments never change."""

    reader: PaymentReader
    hashes: dict[str, int]
    layers: list[Layer]
    recent: tuple[Columns, Columns]  # the entity's rows since the segments, and their labels
    lacking: dict[str, int]


def history(source: Source, entity: Mapping[str, Any], limit: int | None = None) -> EntityHistory:
    """`limit` bounds the payments that are listed, not those that are counted."""
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InputError("the field 'limit' must be a whole number from 0")
    start = source.read_index(partial(_start, source, entity))
    reader, hashes, rows = start.reader, start.hashes, _rows(start)
    notes = [
        f"{start.lacking[name]:,} payments were kept without {name}, and are not found by it; "
        "`gpufraud ingest` of their file completes them."
        for name in hashes
        if start.lacking[name]
    ]
    if len(rows["id"]) == MOST_PAYMENTS:
        notes.append(f"Only the latest {MOST_PAYMENTS:,} payments are counted.")
    keys = {name for feature in reader.layout.features for name in feature.by}
    others = sorted(
        (n for n in key_columns(reader.layout.hashes) if n not in hashes),
        key=lambda n: n not in keys,
    )
    linked = (_links(reader, rows, name) for name in others)
    return EntityHistory(
        model=reader.served.ref,
        entity={name: pseudonym(own) for name, own in hashes.items()},
        payments=len(rows["id"]),
        frauds=int((rows["label"] == FRAUD).sum()),
        transactions=reader.payments({name: own[:limit] for name, own in rows.items()}),
        linked=[links for links in linked if links.distinct],
        notes=notes,
    )


def _start(source: Source, entity: Mapping[str, Any], index: Index) -> _Start:
    reader, hashes = (
        PaymentReader(index, source.store),
        hashes_of_entity(index.served.indexed, entity),
    )
    recent = index.recent_rows(
        lambda event: reduce(and_, (event.hashes[name] == own for name, own in hashes.items()))
    )
    lacking = dict(zip(index.layout.hashes, index.summary.lacking, strict=False))
    layers = [segment.layers[IDS] for segment in index.segments]
    return _Start(reader, hashes, layers, reader.as_columns(recent), lacking)


def _rows(start: _Start) -> Columns:
    """With their labels, latest first."""
    wanted = [(start.reader.hash_names[name], own) for name, own in start.hashes.items()]
    recent, recent_labels = start.recent
    rows = rows_where(start.layers, partial(_latest_places, wanted))
    rows = take(rows, ~np.isin(rows["serial"], recent["serial"]))
    labels = read_lists(start.layers, "labels", np.unique(rows["id"]))[1]
    labels = joined(take(labels, np.isin(labels["serial"], rows["serial"])), recent_labels)
    rows = joined(rows, recent)
    latest = np.lexsort((rows["serial"], rows["time"]))[::-1][:MOST_PAYMENTS]
    return start.reader.labelled(take(rows, latest), labels)


def _latest_places(wanted: Sequence[tuple[str, int]], columns: Columns) -> np.ndarray:
    (first, hashed), *others = wanted
    places = np.flatnonzero(columns[first] == hashed)
    for name, hashed in others:
        places = places[columns[name][places] == hashed]
    if len(places) <= MOST_PAYMENTS:
        return places
    return places[np.argpartition(columns["time"][places], -MOST_PAYMENTS)[-MOST_PAYMENTS:]]


def _links(reader: PaymentReader, rows: Columns, column: str) -> Links:
    values = rows[reader.hash_names[column]]
    has_value = values > NOBODY
    time, is_fraud = rows["time"][has_value], rows["label"][has_value] == FRAUD
    hashes, latest, codes, payments = np.unique_all(values[has_value])
    frauds = np.bincount(codes[is_fraud], minlength=len(hashes))
    first = time[latest]
    np.minimum.at(first, codes, time)
    links = [
        Link(
            pseudonym=pseudonym(hashes.item(at)),
            payments=payments.item(at),
            frauds=frauds.item(at),
            first=reader.time(first.item(at)),
            last=reader.time(time.item(latest[at])),
        )
        for at in np.lexsort((latest, -payments, -frauds))[:MOST_LINKS]
    ]
    return Links(column=column, distinct=len(hashes), entities=links)
