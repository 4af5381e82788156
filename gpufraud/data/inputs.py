"""Open the transactions, side tables and labels, and settle how each column is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpufraud.config import Config, in_home, is_frame_name
from gpufraud.data import columns, labels
from gpufraud.data.currency import check_sole_currency, currency_of_signs
from gpufraud.data.infer.ages import in_known_forms
from gpufraud.data.infer.amounts import amount_columns
from gpufraud.data.infer.dates import clock_as_saved
from gpufraud.data.infer.names import is_identifier
from gpufraud.data.infer.roles import may_have_role
from gpufraud.data.infer.settle import settle
from gpufraud.data.infer.types import key_columns, with_own_marks
from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Raw, Reading, among
from gpufraud.data.labels import ReportFile
from gpufraud.data.schema import Schema
from gpufraud.data.sides import SideTable
from gpufraud.data.sides.settle import LabelsFound
from gpufraud.errors import InputError


@dataclass(frozen=True)
class Frames:
    """Data frames that stand in for a config's files, by the names that the config has for them."""

    transactions: Any = None
    others: Mapping[str, Any] = field(default_factory=dict)

    def source(self, file: str) -> Any:
        if is_frame_name(file) and file not in self.others:
            raise InputError(f"{file} was a data frame; give it again, after the transactions")
        return self.others.get(file, file)


@dataclass(frozen=True)
class Inputs:
    """A run's sources, opened but not yet typed."""

    main: Raw
    sides: list[SideTable]  # in the order of joining
    reports: ReportFile | None
    schema: Schema
    remarks: tuple[str, ...] = ()


def open_for_training(
    config: Config, frame: Any, needs_label: bool = True, schema: Schema | None = None
) -> tuple[Inputs, Config]:
    """The config's files, and the config with every role settled.

    `frame` is a frame to use as the transactions, `Frames`, or None. With a `schema`, the config
    must be the one that was settled with it.
    """
    frames = frame if isinstance(frame, Frames) else Frames(frame)
    reading = training_reading(config)
    source = _main_source(config) if frames.transactions is None else frames.transactions
    main = read_source(source, reading)
    if not len(main.table):
        raise InputError(f"{main.origin} has no rows")
    sides = [_named(read_source(frames.source(s.file), reading), s.file) for s in config.side_files]
    reports, listed = None, None
    if config.labels:
        listed = labels.read_reports_source(frames.source(config.labels), config.encoding)
        listed = _named(listed, config.labels)
    if not schema:
        try:
            config, schema, reports = settle(main, sides, listed, config, needs_label)
        except LabelsFound as found:
            files = [side.model_dump() for side in config.side_files]
            file, listed = files.pop(found.place)["file"], sides.pop(found.place)
            config = config.updated({"labels": file, "side_files": files})
            config, schema, reports = settle(main, sides, listed, config, needs_label)
        config = _with_full_paths(config)
    elif listed:
        reports = labels.open_reports(listed, schema, main)
    schema = replace(schema, sole_currency=currency_of_signs(main, config))
    remarks = dict.fromkeys(text for raw in (main, *sides, listed) if raw for text in raw.remarks)
    return Inputs(main, _side_tables(main, sides, schema), reports, schema, (*remarks,)), config


def open_for_scoring(sources: Sequence[Any], schema: Schema, reports: Any = None) -> Inputs:
    """The transactions, then any side tables, to be read as training read its own."""
    if len(sources) - 1 > len(schema.sides):
        raise InputError(
            f"got {len(sources)} files, but the model takes one transaction file and "
            f"{len(schema.sides)} side files; put parts of one file in a folder"
        )
    main, *raws = (read_source(source, _scoring_reading(schema)) for source in sources)
    check_sole_currency(main, schema)
    main = in_known_forms(main, schema.dates)
    tables = [
        replace(table, raw=in_known_forms(table.raw, table.side.as_own(schema.dates)))
        for table in _side_tables(main, raws, schema)
    ]
    as_saved = replace(
        with_own_marks(schema, [main, *(table.values for table in tables)]),
        clock=clock_as_saved(*columns.joined_time(main, schema.time), schema.clock),
    )
    file = None if reports is None else labels.open_reports(reports, as_saved, main)
    return Inputs(main, tables, file, as_saved)


def training_reading(config: Config) -> Reading:
    side_keys = [name for s in config.side_files for name in (*(s.key or ()), *(s.own_key or ()))]
    roles = (config.id, *amount_columns(config), *config.time, config.label_time, *side_keys)
    has_role = among(filter(None, roles))
    is_text = among([*key_columns(config), *(config.time if len(config.time) > 1 else ())])
    return Reading(
        config.encoding,
        as_text=lambda name: is_text(name) or is_identifier(name),
        as_precise=lambda name: has_role(name) or may_have_role(name),
        decimal=config.decimal,
    )


def _scoring_reading(schema: Schema) -> Reading:
    roles = [schema.id, schema.label, schema.label_time, schema.declined, *schema.time]
    roles += schema.sole_currency.checks if schema.sole_currency else []
    specs = list(schema.columns.items())
    for side in schema.sides:
        roles += [*side.key, *side.own_key, side.valid_from, side.valid_until]
        roles += side.as_own(dict.fromkeys(_needed(schema)))
        specs += side.as_own(schema.columns).items()
    is_rough = among(name for name, spec in specs if spec.kind == "float32")
    is_precise = among(name for name, spec in specs if spec.kind != "float32")
    as_text = [name for name, spec in specs if spec.kind == "category" or spec.decimal == ","]
    return Reading(
        schema.encoding,
        only=[*schema.columns, *filter(None, roles)],
        as_text=among([*as_text, *(schema.time if len(schema.time) > 1 else ())]),
        keeps_na=any(spec.na_is_code for spec in schema.columns.values()),
        as_precise=lambda name: is_precise(name) or not is_rough(name),
    )


def _needed(schema: Schema) -> set[str]:
    """The model's columns, and the keys of the side tables that have some of them."""
    needed = set(schema.columns)
    for side in reversed(schema.sides):
        if side.columns is None or needed.intersection(side.columns):
            needed.update(side.key)
    return needed


def _side_tables(main: Raw, raws: Sequence[Raw], schema: Schema) -> list[SideTable]:
    """Tables are known by their columns, so they may come in any order, and one that the model
    does not use, or whose columns the transactions already have, need not come at all."""
    needed, tables = {name for name in _needed(schema) if not main.find(name)}, []
    for place, side in enumerate(schema.sides):
        wanted = list(side.as_own(dict.fromkeys(needed)))
        in_turn = [*raws[place : place + 1], *raws] if wanted else []
        fitting = [raw for raw in in_turn if all(map(raw.find, (*side.own_key, *wanted)))]
        if side.columns is None:
            fitting = list(raws[place : place + 1])
        if fitting:
            tables.append(SideTable(side, fitting[0]))
    return tables


def _named(raw: Raw, file: str) -> Raw:
    """A frame goes by its name in the config, so that a message tells it from the others."""
    return replace(raw, origin=file) if is_frame_name(file) else raw


def _with_full_paths(config: Config) -> Config:
    """So that `tune --from` finds the side tables again from any folder."""
    sides = [
        side.model_dump() | {"file": str(Path.resolve(in_home(side.file)))}
        if not is_frame_name(side.file)
        else side.model_dump()
        for side in config.side_files
    ]
    return config.updated({"side_files": sides})


def _main_source(config: Config) -> Any:
    if config.files:
        return config.files
    if not config.simulate:
        raise InputError("the config names no data; set files, as in files: [payments.csv]")
    from gpufraud.data.simulate import simulate_handbook

    return simulate_handbook(**config.simulate.model_dump())
