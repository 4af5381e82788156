"""A folder of parts, each read by a worker as a single process would read it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dask.sizeof import sizeof

from gpufraud.cluster.connection import Client, Future, result
from gpufraud.cluster.spread import Spread
from gpufraud.cluster.table import PartitionedTable
from gpufraud.config import Config
from gpufraud.data import columns, inputs, load
from gpufraud.data.hashing import Hasher
from gpufraud.data.infer.roles import resolve_roles
from gpufraud.data.io.files import read_source, stack_parts
from gpufraud.data.io.raw import Raw
from gpufraud.data.load import SAMPLE_ROWS, TrainingData
from gpufraud.data.schema import Schema
from gpufraud.data.table import ID, INPUT_ROW, TIME, Table, locate
from gpufraud.engine import CPU, choose_engine
from gpufraud.errors import InputError
from gpufraud.progress import Progress

TELLING_VALUES = 1000  # of a text column; as many as `infer_column` looks at


@sizeof.register(Table)
def _bytes_of_table(table: Table) -> int:
    """Without this, Dask takes a part for a few bytes, and neither spreads nor spills them."""
    return sizeof(table.frame) + table.row_of_input.nbytes + sum(map(sizeof, table.levels.values()))


def load_partitioned(
    client: Client, files: list[Path], config: Config, hasher: Hasher, progress: Progress
) -> TrainingData:
    device, described = result(client.submit(_engine, config.device, pure=False))
    progress.note(f"{len(files)} parts are read by the Dask workers. Device: {described}.")
    progress.stage("Reading")
    # The workers' folder is not this process's.
    files, located = [file.resolve() for file in files], config.located(Path.cwd())
    files, located, schema = _survey(client, files, located)
    settings = {"config": located, "hasher": hasher, "schema": schema, "pure": False}
    parts = [client.submit(_read_part, file, **settings) for file in files]
    table, first_inputs = _joined(client, files, parts, schema, device, config.search.driver_rows)
    table = _without_duplicates(table, config.drop_identical_rows)
    if config.labels:
        table = replace(table, reports=result(client.submit(getattr, parts[0], "reports")))

    last = table.array(INPUT_ROW)[-SAMPLE_ROWS:]
    last_rows: dict[int, dict[str, Any]] = {}
    for number in np.unique(owners := table.parts.piece[-SAMPLE_ROWS:]):
        own = last[owners == number]
        read = client.submit(_as_requests, files[number], own - first_inputs[number], **settings)
        last_rows.update(zip(own, result(read), strict=True))
    as_given = config.model_dump(include={"files", "side_files", "labels"})
    return TrainingData(table, located.updated(as_given), [last_rows[row] for row in last])


def _engine(device: str) -> tuple[str, str]:
    engine = choose_engine(device)
    return engine.device, str(engine)


def _survey(client: Client, files: list[Path], config: Config) -> tuple[list[Path], Config, Schema]:
    """The parts that have rows, and the one way in which they are all read."""
    looks = [client.submit(_look_at, file, config, pure=False) for file in files]
    sizes, samples, configs = zip(*map(result, looks), strict=True)
    sample = Raw(", ".join(config.files), stack_parts(files, list(samples)))
    if not any(sizes):
        raise InputError(f"{sample.origin} has no rows")
    config = configs[int(np.argmax(sizes))]
    files = [file for file, size in zip(files, sizes, strict=True) if size]
    try:
        opened, config = inputs.open_for_training(config, sample.table)
        return files, config, opened.schema
    except InputError as error:
        # The sample's row numbers mean nothing to the user; the part with the fault has real ones.
        fault = str(error).rpartition(", column ")[2]
        found = (result(client.submit(_own_fault, file, config, pure=False)) for file in files)
        raise InputError(next((f for f in found if f.endswith(fault)), str(error))) from None


def _own_fault(file: Path, config: Config) -> str:
    try:
        inputs.open_for_training(config.updated({"files": [str(file)]}), None)
    except InputError as error:
        return str(error)
    return ""


def _look_at(file: Path, config: Config) -> tuple[int, pa.Table, Config]:
    """A part's size, the rows that decide its columns' types, and its roles."""
    raw = read_source(file, inputs.training_reading(config))
    if not (size := len(raw.table)):
        return 0, raw.table, config
    rows = [np.arange(0, size, size // 100 + 1)]
    for column in raw.table.columns:
        if columns.is_numeric(column):
            ends = pc.min_max(column).values()
            rows.append(np.array([max(0, pc.index(column, end).as_py()) for end in ends]))
            if pa.types.is_floating(column.type):
                rows.append(np.argmax(column.to_numpy() % 1 > 0, keepdims=True))
        elif not pa.types.is_nested(column.type) and not columns.is_moment(column):
            firsts = np.unique(columns.distinct(column)[0], return_index=True)[1]
            rows.append(np.sort(firsts)[: TELLING_VALUES + 1])
    sample = raw.table.take(np.unique(np.concatenate(rows)))
    # A dictionary would bring every value of the part along.
    plain = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in sample.columns
    ]
    return size, pa.table(plain, names=raw.names), resolve_roles(raw, config)


def _read_part(file: Path, config: Config, hasher: Hasher, schema: Schema) -> Table:
    config = config.updated({"files": [str(file)]})
    table = load.load_for_training(config, None, CPU, hasher, schema=schema).table
    pa.default_memory_pool().release_unused()  # Dask counts it against the worker's limit
    return table


def _as_requests(
    file: Path, rows: np.ndarray, config: Config, hasher: Hasher, schema: Schema
) -> list[dict[str, Any]]:
    chosen = read_source(file, inputs.training_reading(config)).table.take(rows)
    return load.load_for_training(config, chosen, CPU, hasher, schema=schema).last_rows


def _outline(part: Table) -> Table:
    roles = part.frame.drop(columns=list(part.schema.columns))
    return replace(part, frame=roles, input_ids=None, reports=None)


def _joined(
    client: Client,
    files: list[Path],
    parts: list[Future],
    schema: Schema,
    device: str,
    driver_rows: int,
) -> tuple[PartitionedTable, np.ndarray]:
    """All parts' rows in time order, and how many input rows come before each part."""
    outlines: list[Table] = [result(future) for future in client.map(_outline, parts)]
    sizes = [len(outline) for outline in outlines]
    firsts = _starts(sizes)
    first_inputs = _starts([len(outline.row_of_input) for outline in outlines])
    piece = np.repeat(np.arange(len(parts), dtype=np.int32), sizes)
    frame = pd.concat([outline.frame for outline in outlines], ignore_index=True)
    frame[INPUT_ROW] += first_inputs[piece]
    order = np.argsort(frame[TIME].to_numpy(), kind="stable")
    row_of_input = np.concatenate(
        [
            np.where(outline.row_of_input < 0, len(order), outline.row_of_input + first)
            for outline, first in zip(outlines, firsts, strict=True)
        ]
    )
    levels, recodes = {}, {}
    for name in outlines[0].levels:
        own = [outline.levels[name] for outline in outlines]
        codes, levels[name] = pd.factorize(np.concatenate(own))
        recodes[name] = _starts(list(map(len, own))), codes.astype(np.int32)
    specs = {
        name: replace(spec, required=all(o.schema.columns[name].required for o in outlines))
        for name, spec in schema.columns.items()
    }
    piece = piece[order]
    table = PartitionedTable(
        frame.take(order).reset_index(drop=True),
        levels,
        replace(schema, columns=specs),
        CPU,
        None,
        np.append(np.argsort(order), -1)[row_of_input],
        files=files,
        parts=Spread(client, parts, piece, (order - firsts[piece]).astype(np.int32)),
        recodes=recodes,
        device=device,
        driver_rows=driver_rows,
    )
    return table, first_inputs


def _starts(sizes: list[int]) -> np.ndarray:
    return np.cumsum([0, *sizes[:-1]])


def _without_duplicates(table: PartitionedTable, drop_identical: bool) -> PartitionedTable:
    """Each part has dropped its own; these are the rows that repeat another part's."""
    if table.schema.id:
        identity = table.array(ID)
    elif drop_identical:
        identity = np.zeros(len(table), np.int64)
        for name in {*table.frame.columns, *table.schema.columns} - {INPUT_ROW}:
            codes = pd.factorize(table.array(name), use_na_sentinel=False)[0]
            identity = pd.factorize(identity * len(table) + codes)[0]
    else:
        return table
    kept = ~pd.Series(identity).duplicated().to_numpy()
    if kept.all():
        return table
    if table.schema.id:
        new_row = locate(CPU, identity, identity[kept])
    else:
        new_row = np.where(kept, kept.cumsum() - 1, -1)
    return replace(
        table,
        frame=table.frame[kept].reset_index(drop=True),
        row_of_input=np.append(new_row, -1)[table.row_of_input],
        parts=table.parts.rows(kept),
    )
