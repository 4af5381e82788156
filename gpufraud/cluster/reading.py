"""Data in parts, read by the steps of `data.load`: a sample settles the schema, each worker types
the rows of its parts, and the driver makes transactions of them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.sizeof import sizeof

from gpufraud.cluster.connection import Client, Future, result
from gpufraud.cluster.spread import Spread
from gpufraud.cluster.survey import survey
from gpufraud.cluster.table import PartitionedTable
from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.inputs import Frames, open_for_training
from gpufraud.data.io.files import stack_parts
from gpufraud.data.load import TrainingData, read_rows, training_data
from gpufraud.data.schema import Schema
from gpufraud.data.sides import Joined
from gpufraud.data.spelling import Spellings
from gpufraud.data.table import INPUT_ROW, Table
from gpufraud.engine import CPU, choose_engine
from gpufraud.progress import Progress


@sizeof.register(Table)
def _bytes_of_table(table: Table) -> int:
    """Without this, Dask takes a part for a few bytes, and neither spreads nor spills them."""
    return sizeof(table.frame) + table.row_of_input.nbytes + sum(map(sizeof, table.levels.values()))


@dataclass(frozen=True)
class PartReader:
    """Reads any part in the way that was settled for all of them."""

    config: Config
    frames: Frames
    schema: Schema
    hasher: Hasher

    def _read(self, file: Path) -> tuple[Table, Joined]:
        config = self.config.updated({"files": [str(file)], "labels": None})
        inputs = open_for_training(config, self.frames, schema=self.schema)[0]
        return read_rows(inputs, CPU, self.hasher)

    def table(self, file: Path) -> Table:
        table = self._read(file)[0]
        pa.default_memory_pool().release_unused()  # Dask counts it against the worker's limit
        return table

    def requests(self, file: Path, rows: np.ndarray) -> list[dict[str, Any]]:
        return self._read(file)[1].as_requests(rows)


def load_partitioned(
    client: Client,
    files: list[Path],
    config: Config,
    frames: Frames,
    hasher: Hasher,
    progress: Progress,
    needs_label: bool,
    spellings: Spellings,
) -> TrainingData:
    device, described = result(client.submit(_engine, config.device, pure=False))
    progress.note(f"{len(files)} parts are read by the Dask workers. Device: {described}.")
    progress.stage("Reading")
    # The workers' folder is not this process's.
    files, sample = survey(client, [file.resolve() for file in files], config, frames)
    inputs, config = open_for_training(config, replace(frames, transactions=sample), needs_label)
    settled = read_rows(inputs, CPU, hasher, earlier=spellings)[0]
    reader = PartReader(config.located(Path.cwd()), frames, settled.schema, hasher)
    shared = client.submit(replace, reader, pure=False)  # sent once
    parts = [client.submit(PartReader.table, shared, file, pure=False) for file in files]
    table = _stacked(client, files, parts, settled, device, config.search.driver_rows)
    as_requests = partial(_requests, table.parts, shared, files)
    return training_data(table, config, as_requests, inputs.remarks)


def _engine(device: str) -> tuple[str, str]:
    engine = choose_engine(device)
    return engine.device, str(engine)


def _outline(part: Table) -> Table:
    return replace(part, frame=part.frame.drop(columns=list(part.schema.columns)))


def _stacked(
    client: Client,
    files: list[Path],
    parts: list[Future],
    sample: Table,
    device: str,
    driver_rows: int,
) -> PartitionedTable:
    """Every part's rows, one part after another, as a single process would have them."""
    outlines: list[Table] = [result(future) for future in client.map(_outline, parts)]
    sizes = [len(outline) for outline in outlines]
    frame = pd.concat([outline.frame for outline in outlines], ignore_index=True)
    piece, rows = np.repeat(np.arange(len(parts), dtype=np.int32), sizes), np.arange(len(frame))
    spread = Spread(client, parts, piece, frame[INPUT_ROW].to_numpy(np.int32))
    frame[INPUT_ROW] = rows
    levels, recodes, ids = {}, {}, None
    for name in outlines[0].levels:
        own = [outline.levels[name] for outline in outlines]
        codes, levels[name] = pd.factorize(np.concatenate(own))
        recodes[name] = np.cumsum([0, *map(len, own[:-1])]), codes.astype(np.int32)
    if sample.schema.id:
        ids = stack_parts(files, [pa.table({"id": part.input_ids}) for part in outlines])["id"]
    return PartitionedTable(
        frame=frame,
        levels=levels,
        schema=sample.schema,
        engine=CPU,
        input_ids=ids,
        row_of_input=rows,
        reports=sample.reports,
        parts=spread,
        recodes=recodes,
        device=device,
        driver_rows=driver_rows,
    )


def _requests(
    inputs: Spread, reader: Future, files: Sequence[Path], rows: np.ndarray
) -> list[dict[str, Any]]:
    """These input rows as the service would get them, from their files."""
    asked = inputs.rows(rows)
    found: dict[int, dict[str, Any]] = {}
    reads = [
        (own, asked.run(PartReader.requests, reader, file, asked.place[own]))
        for file, (_, own) in zip(files, asked.by_piece(), strict=True)
        if len(own)
    ]
    for own, read in reads:
        found.update(zip(own, result(read), strict=True))
    return [found[place] for place in range(len(rows))]
