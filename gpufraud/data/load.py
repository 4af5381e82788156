"""From sources to a `Table`: type the columns, join side files, then arrange the rows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufraud.config import Config
from gpufraud.data import columns, labels
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.inputs import Inputs, open_for_scoring, open_for_training
from gpufraud.data.io.raw import Raw
from gpufraud.data.rows.arrange import arranged
from gpufraud.data.schema import Schema
from gpufraud.data.sides import Joined, join_sides
from gpufraud.data.spelling import Spellings, learn_spelling
from gpufraud.data.table import DECLINED, FEW_ROWS, ID, INPUT_ROW, LABEL, LABEL_TIME, TIME, Table
from gpufraud.data.times import NO_TIME
from gpufraud.engine import Array, Engine, map_threads, to_host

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
    spellings: Spellings | None = None,
) -> TrainingData:
    """Read the config's files, or `frame` in their place, and work out how to read them.
    `spellings` are an earlier version's."""
    inputs, config = open_for_training(config, frame, needs_label)
    table, joined = read_rows(inputs, engine, hasher, earlier=spellings or {})
    return training_data(table, config, joined.as_requests, inputs.remarks)


def training_data(
    table: Table,
    config: Config,
    as_requests: Callable[[np.ndarray], list[dict[str, Any]]],
    remarks: Sequence[str],
) -> TrainingData:
    """The steps that need all rows at once, on a table in memory or on a cluster."""
    table = arranged(table, config)
    last = np.arange(len(table))[-SAMPLE_ROWS:]
    last_rows = as_requests(table.on_host(INPUT_ROW, last))
    if table.schema.items == "sum" and (amount := table.schema.given_amount):
        totals = table.on_host(amount, last).tolist()
        last_rows = [row | {amount: total} for row, total in zip(last_rows, totals, strict=True)]
    return TrainingData(_with_required(table), config, last_rows, (*remarks, *table.remarks))


def load_for_scoring(
    sources: Sequence[Any],
    schema: Schema,
    engine: Engine,
    hasher: Hasher,
    reports: Any = None,
    compared: Collection[str] | None = None,
) -> Table:
    """Read the transactions, then any side files, as training read its own. Only the `compared`
    columns, if they are given, tell a retry from another transaction."""
    inputs = open_for_scoring(sources, schema, reports)
    return arranged(read_rows(inputs, engine, hasher)[0], compared=compared)


def _with_required(table: Table) -> Table:
    names = list(table.schema.columns)
    gaps = np.any(table.map_parts(_has_gaps, names), axis=0).tolist() if names else []
    specs = {
        name: replace(table.schema.columns[name], required=not gap)
        for name, gap in zip(names, gaps, strict=True)
    }
    return replace(table, schema=replace(table.schema, columns=specs))


def _has_gaps(part: Table, places: Array, _: Array, names: list[str]) -> np.ndarray:
    def has_gap(name: str) -> Array:
        values = part.array(name)[places]
        return (values < 0 if name in part.levels else part.engine.xp.isnan(values)).any()

    return to_host(part.engine.xp.stack([has_gap(name) for name in names]))


def read_rows(
    inputs: Inputs, engine: Engine, hasher: Hasher, earlier: Spellings | None = None
) -> tuple[Table, Joined]:
    """The typed rows as the source has them; `arranged` makes transactions of them. Categories
    are read in the schema's spellings. Training gives the `earlier` ones, and learns the rest."""
    main, schema = inputs.main, inputs.schema
    arrays = _role_columns(main, schema, hasher)
    joined = join_sides(inputs, arrays[TIME], engine, hasher)
    levels: dict[str, np.ndarray] = {}
    spellings = dict(schema.spellings)

    def typed(name: str) -> np.ndarray:
        raw, rows = joined.owner(name)
        spec, blank = schema.columns[name], np.nan
        if spec.kind == "category":
            coded = columns.read_categories(raw, name, spec.na_is_code)
            spelling = spellings.get(name)
            if earlier is not None:
                spelling = learn_spelling(coded, earlier.get(name))
            if spelling:
                coded, spellings[name] = spelling.of_column(coded), spelling
            values, levels[name], blank = coded.codes, coded.levels, -1
        else:
            values = columns.read_numbers(raw, name, spec.kind, spec.decimal)
        return values if rows is None else np.append(values, values.dtype.type(blank))[rows]

    values = map_threads(typed, schema.columns, len(main.table))
    arrays.update(zip(schema.columns, values, strict=True))
    levels = {name: levels[name] for name in schema.columns if name in levels}
    schema = replace(schema, spellings=dict(sorted(spellings.items())))
    frame, row_of_input = engine.frame(arrays), np.arange(len(main.table))
    ids = columns.whole_if_possible(main.column(schema.id)) if schema.id else None
    reports = labels.read_reports(inputs.reports, schema, hasher) if inputs.reports else None
    kept = (frame, arrays) if len(row_of_input) <= FEW_ROWS else None
    return Table(frame, levels, schema, engine, ids, row_of_input, reports, (), kept), joined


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
        arrays[DECLINED] = columns.parse_each(raw, schema.declined, schema.is_declined, bool)
    return arrays
