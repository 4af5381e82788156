"""Open the transactions, side tables and labels, and settle how each column is read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gpufraud.config import Config
from gpufraud.data import columns, labels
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
from gpufraud.data.times import Clock
from gpufraud.errors import InputError


@dataclass(frozen=True)
class Inputs:
    """A run's sources, opened but not yet typed."""

    main: Raw
    sides: list[Raw]
    reports: Raw | None
    schema: Schema
    remarks: tuple[str, ...] = ()


def open_for_training(
    config: Config, frame: Any, needs_label: bool = True, schema: Schema | None = None
) -> tuple[Inputs, Config]:
    """The config's files, or `frame` in their place, and the config with every role settled."""
    main = read_source(_main_source(config) if frame is None else frame, training_reading(config))
    if not len(main.table):
        raise InputError(f"{main.origin} has no rows")
    sides = read_sides(config)
    config = resolve_roles(main, config, needs_label)
    config = config if schema else with_ages(main, config)
    schema = schema or infer_schema(main, sides, config)
    reports = labels.open_reports(config.labels, schema) if config.labels else None
    return Inputs(main, sides, reports, schema, main.remarks), config


def open_for_scoring(sources: Sequence[Any], schema: Schema, reports: Any = None) -> Inputs:
    """The transactions, then any side tables, to be read as training read its own."""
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
    reports = None if reports is None else labels.open_reports(reports, schema)
    return Inputs(main, sides, reports, as_saved)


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
    # The order of columns decides ties in cleaning and in trees, so it must not be the file's.
    owners = {name: owners[name] for name in sorted(owners, key=loose)}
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
