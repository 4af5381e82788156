"""From opened files to a `Schema`: roles, joins, labels, and which columns a model may see."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.currency import rates_advice
from gpufraud.data.infer.ages import age_of, is_age, with_ages
from gpufraud.data.infer.amounts import with_derived_amount
from gpufraud.data.infer.dates import clock_like, infer_clock, is_date
from gpufraud.data.infer.exclusions import (
    A_DATE,
    AFTER_DECISION,
    is_unreadable,
    kept_columns,
    listed_columns,
    reason_to_leave_out,
)
from gpufraud.data.infer.names import no_such_column
from gpufraud.data.infer.questions import Questions
from gpufraud.data.infer.roles import resolve_roles
from gpufraud.data.infer.types import infer_columns
from gpufraud.data.io.raw import Raw, loose
from gpufraud.data.labels.declines import find_declines
from gpufraud.data.labels.layout import ReportFile, infer_reports, matching_id
from gpufraud.data.labels.read import reported_frauds
from gpufraud.data.schema import ColumnSpec, Schema, Side
from gpufraud.data.sides.settle import Joiner
from gpufraud.data.times import Clock
from gpufraud.errors import InputError


def settle(
    main: Raw, sides: Sequence[Raw], listed: Raw | None, config: Config, needs_label: bool
) -> tuple[Config, Schema, ReportFile | None]:
    """`listed` is the labels file. Whatever is in doubt is asked in one `InputError`."""
    clock, reports, declines = None, None, config.declined_values
    with Questions() as questions:
        config = _with_verdict_column(main, listed, config)
        config = resolve_roles(main, with_derived_amount(main, config), needs_label, questions)
        if listed and not config.id:
            config = config.updated({"id": matching_id(listed, main) or ""})
        if config.time:
            with questions.noted():
                clock = infer_clock(*columns.joined_time(main, config.time), config)
        joiner = Joiner(main, config, clock)
        joins = joiner.settle(sides, questions)
        schema = _with_roles(main, config, clock, [side for _, side in joins])
        if listed:
            with questions.noted():
                _check_named(listed, config, "verdict", "labels_id")
                reports = infer_reports(listed, schema, main if clock else None, config.date_format)
        with questions.noted():
            reported = partial(reported_frauds, reports, schema, main) if reports else None
            declined, declines = find_declines(main, joiner.sample, config, reported)
            config = config.updated({"declined": declined})
        schema = replace(schema, declined=config.declined or None, declined_values=declines)
        owners = dict.fromkeys(main.names, main)
        for place, side in joins:
            owners |= dict.fromkeys(side.columns or (), side.values_of(sides[place]))
        if clock:
            with questions.noted():
                schema = _with_report_columns(schema, main, reports, config)
            config, schema = _with_columns(owners, joiner.sample, config, schema, questions)
        known = [*owners, *(name for side in sides for name in side.names)]
        for setting in () if config.skip_absent or questions.open else ("categories", "ignore"):
            for name in sorted(set(getattr(config, setting)).difference(known)):
                raise no_such_column(name, known, setting)
        _check_named(main, config, "declined")
        if questions.open and (advice := rates_advice(joiner.sample, config)):
            questions.open.append(advice)
    return _with_joins(config, joins), schema, reports


def _with_verdict_column(main: Raw, listed: Raw | None, config: Config) -> Config:
    """`--label` may name a column of the labels file."""
    if listed and config.label and not main.find(config.label) and listed.find(config.label):
        return config.updated({"label": "", "verdict": config.label})
    return config


def _check_named(raw: Raw, config: Config, *settings: str) -> None:
    for setting in settings:
        if (name := getattr(config, setting)) and not raw.find(name):
            raise no_such_column(name, raw.names, f"{raw.origin}, {setting}")


def _with_roles(main: Raw, config: Config, clock: Clock | None, sides: list[Side]) -> Schema:
    return Schema(
        time=tuple(config.time),
        clock=clock or Clock(),
        columns={},
        id=config.id or None,
        amount=config.amount or None,
        label=config.label or None,
        label_time=config.label_time,
        labels_id=config.labels_id,
        verdict=config.verdict,
        fraud_values=config.fraud_values,
        unknown_values=config.unknown_values,
        sides=tuple(sides),
        encoding=main.encoding or config.encoding,
        blank_is_legitimate=config.blank_is_legitimate,
    )


def _with_report_columns(
    schema: Schema, main: Raw, reports: ReportFile | None, config: Config
) -> Schema:
    """With the labels file's columns, so that later files of its kind are read alike."""
    if reports:
        schema = replace(schema, labels_id=reports.id, verdict=reports.verdict)
        is_shared = reports.time and schema.label and main.find(reports.time)
        if reports.time and (config.label_time or not is_shared):
            return replace(schema, label_time=reports.time, label_clock=reports.clock)
    name = config.label_time
    if not name or (config.labels and not reports):
        return schema
    if not main.find(name):
        known = [*main.names, *(reports.raw.names if reports else ())]
        raise no_such_column(name, known, "label_time")
    clock = clock_like(main, name, schema.clock, config.date_format)
    if clock.calendar != schema.clock.calendar:
        raise InputError(f"{main.origin}: {name!r} and the transactions' times must count alike")
    return replace(schema, label_clock=clock)


def _with_columns(
    owners: dict[str, Raw], sample: Raw, config: Config, schema: Schema, questions: Questions
) -> tuple[Config, Schema]:
    """With each column's type or the reason to leave it out, and the ages of earlier dates."""
    roles = {config.id, config.label, config.label_time, *config.time, *config.ignore}
    own_names = {name: own for side in schema.sides for name, own in (side.columns or {}).items()}
    names = [name for name in owners if name not in roles]
    kept, listed = kept_columns(config), listed_columns(config, names)
    left_out, dates = {}, {}
    for name in names:
        raw = owners[name]
        if is_unreadable(raw.table[name]):
            left_out[name] = "lists or bytes"
            listed.discard(name)
        elif name == config.declined:
            left_out[name] = AFTER_DECISION
        elif name not in kept and (reason := reason_to_leave_out(raw, name, own_names.get(name))):
            left_out[name] = reason
        if (
            left_out.get(name) == A_DATE
            and is_date(raw, name)
            and _may_be_age(name, listed, config)
        ):
            with questions.noted():
                if own := age_of(raw, name, sample, schema.clock, config):
                    dates[name] = own
    # The order of columns decides ties in cleaning and in trees, so it must not be the file's.
    names.sort(key=loose)
    read = {n: owners[n] for n in names if n in listed or n in dates or n not in left_out}
    specs = infer_columns(read, config, questions)
    specs |= {name: ColumnSpec("category") for name, own in dates.items() if not own.unit}
    schema = replace(schema, columns=specs, left_out=left_out, dates=dates)
    return with_ages(config, dates, sample), schema


def _may_be_age(name: str, listed: set[str], config: Config) -> bool:
    """A date that the user's own keys or expressions name is read as they say."""
    ages = " ".join(source for n, source in config.derived.items() if is_age(n, source))
    return name not in listed or repr(name) in ages


def _with_joins(config: Config, joins: list[tuple[int, Side]]) -> Config:
    sides = [
        config.side_files[place].model_dump()
        | {"key": side.key, "own_key": None if side.own_key == side.key else side.own_key}
        | ({"valid_from": side.valid_from} if side.valid_from else {})
        for place, side in joins
    ]
    return config.updated({"side_files": sides})
