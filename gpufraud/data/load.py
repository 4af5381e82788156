"""From sources to a `Table`: type the columns, join side files, sort, drop duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufraud.config import Config
from gpufraud.data import columns, labels
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.inputs import Inputs, open_for_scoring, open_for_training
from gpufraud.data.io.raw import Raw
from gpufraud.data.schema import Schema
from gpufraud.data.sides import Joined, join_sides
from gpufraud.data.table import DECLINED, ID, INPUT_ROW, LABEL, LABEL_TIME, TIME, Table, locate
from gpufraud.data.times import NO_TIME
from gpufraud.engine import Engine, map_threads, to_host

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class TrainingData:
    table: Table
    config: Config  # with every role settled
    last_rows: list[dict[str, Any]]  # the latest rows as requests would carry them
    remarks: tuple[str, ...] = ()


def load_for_training(
    config: Config,
    frame: Any,
    engine: Engine,
    hasher: Hasher,
    needs_label: bool = True,
    schema: Schema | None = None,
) -> TrainingData:
    """Read the config's files, or `frame` in their place, and work out how to read them.

    A cluster's workers each read one part, with the `schema` that was settled for all of them.
    """
    inputs, config = open_for_training(config, frame, needs_label, schema)
    table, joined = _assemble(inputs, engine, hasher, config.drop_identical_rows)
    last_rows = joined.as_requests(to_host(table.array(INPUT_ROW)[-SAMPLE_ROWS:]))
    return TrainingData(_with_required(table), config, last_rows, inputs.remarks)


def load_for_scoring(
    sources: Sequence[Any], schema: Schema, engine: Engine, hasher: Hasher, reports: Any = None
) -> Table:
    """Read the transactions, then any side files, as training read its own."""
    inputs = open_for_scoring(sources, schema, reports)
    return _assemble(inputs, engine, hasher, drop_identical=False)[0]


def _with_required(table: Table) -> Table:
    def complete(name: str) -> bool:
        series = table.frame[name]
        return not ((series < 0) if name in table.levels else series.isna()).any()

    specs = {n: replace(spec, required=complete(n)) for n, spec in table.schema.columns.items()}
    return replace(table, schema=replace(table.schema, columns=specs))


def _assemble(
    inputs: Inputs, engine: Engine, hasher: Hasher, drop_identical: bool
) -> tuple[Table, Joined]:
    main, schema = inputs.main, inputs.schema
    arrays = _role_columns(main, schema, hasher)
    joined = join_sides(inputs, arrays[TIME], engine, hasher)
    levels: dict[str, np.ndarray] = {}

    def typed(name: str) -> np.ndarray:
        raw, rows = joined.owner(name)
        spec, blank = schema.columns[name], np.nan
        if spec.kind == "category":
            coded = columns.read_categories(raw, name)
            values, levels[name], blank = coded.codes, coded.levels, -1
        else:
            values = columns.read_numbers(raw, name, spec.kind, spec.decimal)
        return values if rows is None else np.append(values, values.dtype.type(blank))[rows]

    arrays.update(zip(schema.columns, map_threads(typed, schema.columns), strict=True))
    levels = {name: levels[name] for name in schema.columns if name in levels}
    frame = engine.frame(arrays)
    if not frame[TIME].is_monotonic_increasing:
        frame = frame.sort_values([TIME, INPUT_ROW], ignore_index=True)
    identity = [ID] if schema.id else [name for name in arrays if name != INPUT_ROW]
    if schema.id or drop_identical:
        repeated = frame.duplicated(subset=identity)
        frame = frame[~repeated].reset_index(drop=True) if repeated.any() else frame
    row_of_input = np.full(len(main.table), -1)
    row_of_input[to_host(engine.array(frame[INPUT_ROW]))] = np.arange(len(frame))
    if schema.id and len(frame) < len(main.table):
        row_of_input = to_host(locate(engine, arrays[ID], engine.array(frame[ID])))
    ids = columns.whole_if_possible(main.column(schema.id)) if schema.id else None
    reports = labels.read_reports(inputs.reports, schema, hasher) if inputs.reports else None
    return Table(frame, levels, schema, engine, ids, row_of_input, reports), joined


def _role_columns(raw: Raw, schema: Schema, hasher: Hasher) -> dict[str, np.ndarray]:
    time_raw, time_name = columns.joined_time(raw, schema.time)
    times = columns.read_times(time_raw, time_name, schema.clock)
    if (times == NO_TIME).any():
        columns.refuse(time_raw, time_name, int(times.argmin()), "is no time; every row needs one")
    arrays = {TIME: times, INPUT_ROW: np.arange(len(times))}
    if schema.id:
        arrays[ID] = ids = columns.read_hashes(raw, schema.id, hasher)
        if (ids == NOBODY).any():
            columns.refuse(raw, schema.id, int(ids.argmin()), "is no id; every row needs one")
    if schema.label and raw.find(schema.label):
        arrays[LABEL] = labels.read_labels(raw, schema.label, schema)
        if schema.label_time and schema.label_clock and raw.find(schema.label_time):
            arrays[LABEL_TIME] = columns.read_times(raw, schema.label_time, schema.label_clock)
    if schema.declined and raw.find(schema.declined):
        arrays[DECLINED] = columns.parse_each(raw, schema.declined, labels.is_declined, bool)
    return arrays
