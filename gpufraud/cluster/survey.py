"""A sample of every part, from which roles, joins and column types are inferred."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.cluster.connection import Client, result
from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.keys import distinct_keys, key_texts, may_be_key
from gpufraud.data.inputs import Frames, training_reading
from gpufraud.data.io.files import read_source, stack_parts
from gpufraud.data.io.raw import Raw
from gpufraud.data.labels import read_reports_source
from gpufraud.errors import InputError

TELLING_VALUES = 1000  # of a text column; as many as type inference looks at


def survey(
    client: Client, files: list[Path], config: Config, frames: Frames
) -> tuple[list[Path], Raw]:
    """The parts that have rows, and about `search.driver_rows` of those rows."""
    quota = config.search.driver_rows // len(files) + 1
    reported = client.submit(pa.array, _reported_keys(config, frames), pa.string(), pure=False)
    looks = [client.submit(_sample, file, config, quota, reported, pure=False) for file in files]
    samples, rows = zip(*map(result, looks), strict=True)
    sizes, origin = list(map(len, rows)), ", ".join(config.files)
    if not any(sizes):
        raise InputError(f"{origin} has no rows")
    part, row_in_part = np.repeat(np.arange(len(files)), sizes), np.concatenate(rows)

    def place_of(row: int) -> str:
        return result(client.submit(_place, files[part[row]], config, int(row_in_part[row])))

    table = stack_parts(files, [sample.table for sample in samples])
    remarks = tuple(dict.fromkeys(remark for sample in samples for remark in sample.remarks))
    sample = replace(samples[0], origin=origin, table=table, place_of=place_of, remarks=remarks)
    return [file for file, size in zip(files, sizes, strict=True) if size], sample


def _reported_keys(config: Config, frames: Frames) -> pa.Array:
    """Whatever in the labels file may be an id, its first line too."""
    if not config.labels:
        return pa.array([], pa.string())
    listed = read_reports_source(frames.source(config.labels), config.encoding).table
    keys = [distinct_keys(column) for column in listed.columns if may_be_key(column)]
    return pa.concat_arrays([pa.array([name.lower() for name in listed.column_names]), *keys])


def _sample(file: Path, config: Config, quota: int, reported: pa.Array) -> tuple[Raw, np.ndarray]:
    """Some of a part's rows, and their numbers."""
    raw = read_source(file, training_reading(config))
    rows = np.random.default_rng(0).permutation(len(raw.table))[:quota]
    if len(rows) < len(raw.table):
        telling = [_telling_rows(column, reported) for column in raw.table.columns]
        rows = np.concatenate([rows, *telling])
    table = raw.table.take(rows := np.unique(rows))
    # A dictionary would bring every value of the part along.
    plain = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return replace(raw, table=pa.table(plain, names=raw.names), place_of=None), rows


def _telling_rows(column: pa.ChunkedArray, reported: pa.Array) -> np.ndarray:
    """Those that decide a column's type, and those that the labels file may refer to."""
    rows = [np.empty(0, np.int64)]
    if columns.is_numeric(column):
        ends = pc.min_max(column).values()
        rows.append(np.array([max(0, pc.index(column, end).as_py()) for end in ends]))
        if pa.types.is_floating(column.type):
            rows.append(np.argmax(column.to_numpy() % 1 > 0, keepdims=True))
    elif not pa.types.is_nested(column.type) and not columns.is_moment(column):
        firsts = np.unique(columns.distinct(column)[0], return_index=True)[1]
        rows.append(np.sort(firsts)[: TELLING_VALUES + 1])
    head = column[:TELLING_VALUES]
    if len(reported) and may_be_key(column) and len(pc.unique(head)) > 0.9 * len(head):
        rows.append(np.flatnonzero(pc.is_in(key_texts(column), reported).to_numpy()))
    return np.concatenate(rows)


def _place(file: Path, config: Config, row: int) -> str:
    return read_source(file, training_reading(config)).place(row)
