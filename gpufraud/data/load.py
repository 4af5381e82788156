"""From sources to a `Table`: type the columns, join side files, sort, drop duplicates."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.config import Config
from gpufraud.data import columns, labels
from gpufraud.data.hashing import NOBODY, Hasher
from gpufraud.data.infer.ages import with_ages
from gpufraud.data.infer.exclusions import (
    is_unreadable,
    kept_columns,
    listed_columns,
    reason_to_leave_out,
)
from gpufraud.data.infer.roles import is_identifier, may_have_role, no_such_column, resolve_roles
from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Raw, Reading, among, loose
from gpufraud.data.schema import Schema, clock_like, decimal_marks, infer_clock, infer_columns
from gpufraud.data.table import DECLINED, ID, INPUT_ROW, LABEL, LABEL_TIME, TIME, Table, locate
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.engine import Engine, map_threads, to_host
from gpufraud.errors import InputError

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class TrainingData:
    table: Table
    config: Config  # with every role settled
    last_rows: list[dict[str, Any]]  # the latest rows as requests would carry them
    remarks: tuple[str, ...] = ()


def _keys(config: Config) -> set[str]:
    keys = {parts[0] for parts in config.entities.values() if len(parts) == 1}
    return keys.difference(config.keep).union(config.categories)


def training_reading(config: Config) -> Reading:
    roles = (config.id, config.amount, *config.time, config.label_time, *_side_keys(config))
    has_role = among(filter(None, roles))
    is_text = among([*_keys(config), *(config.time if len(config.time) > 1 else ())])
    return Reading(
        config.encoding,
        as_text=lambda name: is_text(name) or is_identifier(name),
        as_precise=lambda name: has_role(name) or may_have_role(name),
        decimal=config.decimal,
    )


def read_sides(config: Config) -> list[Raw]:
    return [read_source(side.file, training_reading(config)) for side in config.side_files]


def infer_schema(main: Raw, sides: list[Raw], config: Config) -> Schema:
    schema = _infer_schema([main, *sides], config, _keys(config))
    reports = labels.open_reports(config.labels, schema) if config.labels else None
    return _with_label_clock(schema, main, reports, config)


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
    main = read_source(_main_source(config) if frame is None else frame, training_reading(config))
    if not len(main.table):
        raise InputError(f"{main.origin} has no rows")
    sides = read_sides(config)
    config = resolve_roles(main, config, needs_label)
    config = config if schema else with_ages(main, config)
    schema = schema or infer_schema(main, sides, config)
    table, side_rows = _assemble(main, sides, schema, engine, hasher, config.drop_identical_rows)
    if config.labels:
        reports = labels.open_reports(config.labels, schema)
        table = replace(table, reports=labels.read_reports(reports, schema, hasher))
    last = to_host(table.array(INPUT_ROW)[-SAMPLE_ROWS:])
    last_rows = main.table.take(last).to_pylist()
    for side, places in zip(sides, side_rows, strict=True):
        joined = side.table.take(pa.array(places[last], mask=places[last] < 0)).to_pylist()
        last_rows = [extra | row for extra, row in zip(joined, last_rows, strict=True)]
    return TrainingData(_with_required(table), config, last_rows, main.remarks)


def load_for_scoring(
    sources: Sequence[Any], schema: Schema, engine: Engine, hasher: Hasher, reports: Any = None
) -> Table:
    """Read the transactions, then any side files, as training read its own."""
    if len(sources) - 1 > len(schema.side_keys):
        raise InputError(
            f"got {len(sources)} files, but the model takes one transaction file and "
            f"{len(schema.side_keys)} side files; put parts of one file in a folder"
        )
    roles = [schema.id, schema.label, schema.label_time, schema.declined, *schema.time]
    kinds = {loose(name): spec.kind for name, spec in schema.columns.items()}
    as_text = [n for n, s in schema.columns.items() if s.kind == "category" or s.decimal == ","]
    reading = Reading(
        schema.encoding,
        only=[*schema.columns, *schema.side_keys, *filter(None, roles)],
        as_text=among([*as_text, *(schema.time if len(schema.time) > 1 else ())]),
        as_precise=lambda name: kinds.get(loose(name)) != "float32",
    )
    main, *sides = (read_source(source, reading) for source in sources)
    as_saved = replace(_with_own_marks(schema, [main, *sides]), clock=_own_clock(main, schema))
    table = _assemble(main, sides, as_saved, engine, hasher, drop_identical=False)[0]
    if reports is None:
        return table
    raw = labels.open_reports(reports, schema)
    return replace(table, reports=labels.read_reports(raw, schema, hasher))


def _with_own_marks(schema: Schema, raws: list[Raw]) -> Schema:
    """Training's decimal mark holds, unless a column can only be read with the other one."""
    specs = dict(schema.columns)
    for name, spec in schema.columns.items():
        raw = next((raw for raw in raws if raw.find(name)), None)
        if raw and spec.kind != "category" and not columns.is_numeric(raw.column(name)):
            marks = decimal_marks(raw.column(name), ".,", must_be_numbers=True)
            specs[name] = spec if spec.decimal in marks else replace(spec, decimal=marks)
    return replace(schema, columns=specs)


def _own_clock(raw: Raw, schema: Schema) -> Clock:
    """Training's format holds, unless it fails at once and the file's own dates settle another."""
    head = replace(raw, table=raw.table[:1])
    try:
        columns.read_times(*columns.joined_time(head, schema.time), schema.clock)
    except InputError:
        with suppress(InputError):
            own = infer_clock(*columns.joined_time(raw, schema.time), Config())
            return own if schema.clock.calendar and own.calendar else schema.clock
    return schema.clock


def _side_keys(config: Config) -> list[str]:
    return [side.key or config.id or "" for side in config.side_files]


def _main_source(config: Config) -> Any:
    if config.files:
        return config.files
    if not config.simulate:
        raise InputError("the config names no data; set files, as in files: [payments.csv]")
    from gpufraud.data.simulate import simulate_handbook

    return simulate_handbook(**config.simulate.model_dump())


def _infer_schema(raws: list[Raw], config: Config, keys: set[str]) -> Schema:
    side_keys = _side_keys(config)
    if not all(side_keys):
        raise InputError("a side file is joined by id; name the column with --id")
    known = [name for raw in raws for name in raw.names]
    for setting in () if config.skip_absent else ("categories", "ignore"):
        for name in set(getattr(config, setting)).difference(known):
            raise no_such_column(name, known, setting)
    if config.declined and not raws[0].find(config.declined):
        raise no_such_column(config.declined, known, "declined")
    roles = {config.id, config.label, config.label_time, config.declined, *config.time}
    owners: dict[str, Raw] = {}
    kept, listed, left_out = kept_columns(config), listed_columns(config, known), {}
    for raw, key in zip(raws, [None, *side_keys], strict=True):
        for name in raw.names:
            if name in roles or name in config.ignore or (key and name == raw.find(key)):
                continue
            if name in owners:
                raise InputError(
                    f"{raw.origin} and {owners[name].origin} both have {name!r}; rename one, "
                    "or list it under `ignore`"
                )
            if is_unreadable(raw.table[name]):
                left_out[name] = "lists or bytes"
                continue
            if name not in kept and (reason := reason_to_leave_out(raw, name)):
                left_out[name] = reason
            if name in listed or name not in left_out:
                owners[name] = raw
    return Schema(
        time=tuple(config.time),
        clock=infer_clock(*columns.joined_time(raws[0], config.time), config),
        columns=infer_columns(owners, config, keys),
        id=config.id or None,
        amount=config.amount or None,
        label=config.label or None,
        label_time=config.label_time,
        declined=config.declined,
        fraud_values=config.fraud_values,
        unknown_values=config.unknown_values,
        side_keys=tuple(side_keys),
        encoding=config.encoding,
        blank_is_legitimate=config.blank_is_legitimate,
        left_out=left_out,
    )


def _with_label_clock(schema: Schema, main: Raw, reports: Raw | None, config: Config) -> Schema:
    name = labels.report_time_column(reports, schema) if reports else None
    holder = reports if reports and name else main
    name = name or config.label_time
    if not name:
        return schema
    if not holder.find(name):
        raise no_such_column(name, holder.names, "label_time")
    clock = clock_like(holder, name, schema.clock, config)
    if clock.calendar != schema.clock.calendar:
        raise InputError(f"{holder.origin}: {name!r} and the transactions' times must count alike")
    return replace(schema, label_time=name, label_clock=clock)


def _with_required(table: Table) -> Table:
    def complete(name: str) -> bool:
        series = table.frame[name]
        return not ((series < 0) if name in table.levels else series.isna()).any()

    specs = {n: replace(spec, required=complete(n)) for n, spec in table.schema.columns.items()}
    return replace(table, schema=replace(table.schema, columns=specs))


def _assemble(
    main: Raw,
    sides: list[Raw],
    schema: Schema,
    engine: Engine,
    hasher: Hasher,
    drop_identical: bool,
) -> tuple[Table, list[np.ndarray]]:
    side_rows = [
        _join(main, side, key, engine, hasher)
        for side, key in zip(sides, schema.side_keys, strict=False)
    ]
    owners = list(zip([main, *sides], [None, *side_rows], strict=True))
    levels: dict[str, np.ndarray] = {}

    def typed(name: str) -> np.ndarray:
        raw, rows = next((owner for owner in owners if owner[0].find(name)), (None, None))
        if raw is None:
            hint = "; give the side files too" if len(sides) < len(schema.side_keys) else ""
            raise InputError(f"{main.origin} has no column {name!r}, which the model uses{hint}")
        spec, blank = schema.columns[name], np.nan
        if spec.kind == "category":
            coded = columns.read_categories(raw, name)
            values, levels[name], blank = coded.codes, coded.levels, -1
        else:
            values = columns.read_numbers(raw, name, spec.kind, spec.decimal)
        return values if rows is None else np.append(values, values.dtype.type(blank))[rows]

    arrays = _role_columns(main, schema, hasher)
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
    return Table(frame, levels, schema, engine, ids, row_of_input), side_rows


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


def _join(main: Raw, side: Raw, key: str, engine: Engine, hasher: Hasher) -> np.ndarray:
    """For each transaction, its row in the side file, or -1."""
    keys = columns.read_hashes(side, key, hasher)
    usable = np.flatnonzero(keys != NOBODY)
    repeated = to_host(engine.array(engine.frame({"key": keys[usable]}).duplicated()))
    if repeated.any():
        # A line exported twice is harmless; two different lines for one key are not.
        twice = usable[np.isin(keys[usable], keys[usable[repeated]])]
        first: dict[int, str] = {}
        for row, content in zip(twice, side.table.take(twice).to_pylist(), strict=True):
            if first.setdefault(keys[row], repr(content)) != repr(content):
                columns.refuse(side, key, int(row), "appears twice with different values")
        usable = usable[~repeated]
    places = to_host(locate(engine, columns.read_hashes(main, key, hasher), keys[usable]))
    return np.append(usable, -1)[places]
