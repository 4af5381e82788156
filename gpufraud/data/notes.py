"""What reading decided or adapted, in words for the user."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from gpufraud.config import Config
from gpufraud.data.columns import shown
from gpufraud.data.infer.ages import AGE_PREFIX
from gpufraud.data.infer.names import some
from gpufraud.data.load import TrainingData
from gpufraud.data.rows.identity import IdsAndTimes, labelled_rows
from gpufraud.data.schema import Schema, Side
from gpufraud.data.table import DECLINED, ID, LABEL, TIME, Table
from gpufraud.data.times import ISO
from gpufraud.data.values import ANY_VALUE
from gpufraud.engine import to_host
from gpufraud.errors import InputError


def reading_notes(data: TrainingData) -> Iterator[str]:
    """What a user must check comes first: the roles, what counts as fraud, what is left out."""
    table, schema = data.table, data.table.schema
    yield f"Roles: {_roles(data.config)}."
    if fraud := _fraud(data.config, schema):
        yield f"Fraud: {fraud}.{_matched_reports(table, str(data.config.labels))}"
    if schema.declined and table.has(DECLINED):
        yield _declined(table)
    for given, side in zip(data.config.side_files, schema.sides, strict=True):
        yield _joined(table, _from_here(given.file), side)
    unread = {n: why for n, why in schema.left_out.items() if n not in schema.columns}
    if unread:
        yield f"Left out {_left_out(unread)}. To use one anyway, list it under `keep`."
    yield from data.remarks
    yield from _adaptations(data)


def _roles(config: Config) -> str:
    roles = {
        "label": config.label or config.labels,
        "time": " + ".join(config.time),
        "id": config.id,
        "amount": config.amount,
    }
    return ", ".join(f"{role} = {name or 'none'}" for role, name in roles.items())


def _fraud(config: Config, schema: Schema) -> str:
    """What counts as fraud; nothing where there are no labels."""
    values = " or ".join(map(shown, schema.fraud_values)) or "true"
    state = "is filled in" if ANY_VALUE in schema.fraud_values else f"is {values}"
    sources = [f"rows where {schema.label} {state}"] if schema.label else []
    if config.labels and schema.verdict:
        sources.append(f"lines of {config.labels} where {schema.verdict} {state}")
    elif config.labels:
        sources.append(f"every line of {config.labels}")
    known = schema.label_time or f"{config.label_delay} after the transaction (--label-delay)"
    return f"{', and '.join(sources)}, known from {known}" if sources else ""


def _left_out(reasons: Mapping[str, str]) -> str:
    groups = {why: [n for n in reasons if reasons[n] == why] for why in reasons.values()}
    return "; ".join(f"{some(names)}: {why}" for why, names in groups.items())


def _from_here(file: str) -> str:
    path, here = Path(file), Path.cwd()
    return str(path.relative_to(here)) if path.is_relative_to(here) else file


def _joined(table: Table, file: str, side: Side) -> str:
    def is_empty(name: str) -> bool:
        values = table.on_host(name)
        return bool((values < 0 if name in table.levels else np.isnan(values)).all())

    key, own_key = " + ".join(side.key), " + ".join(side.own_key)
    dated = f" as of {side.valid_from}" if side.valid_from else ""
    read = [name for name in side.columns or () if name in table.schema.columns]
    if read and all(map(is_empty, read)):
        raise InputError(
            f"{file}: none of its {own_key!r} gives a value to a transaction's {key!r}{dated}; "
            "check that the two are written alike, or leave the file out"
        )
    return f"Joined {file} by {key}{dated}: {some(side.columns or ()) or 'no new column'}."


def _declined(table: Table) -> str:
    schema, count = table.schema, int(table.array(DECLINED).sum())
    values = " or ".join(map(shown, schema.declined_values)) or "true"
    return (
        f"Declined: {count:,} rows where {schema.declined} is {values}. They have no outcome, so "
        "they feed history and are not trained on."
    )


def _adaptations(data: TrainingData) -> Iterator[str]:
    schema = data.table.schema
    if schema.clock.origin:
        yield "Times are read as a spreadsheet's date numbers."
    elif schema.clock.format != ISO and not data.config.time_format:
        yield f"Times are read as {schema.clock.format}."
    if commas := [name for name, spec in schema.columns.items() if spec.decimal == ","]:
        yield f"Read with a decimal comma: {some(commas)}."
    if inputs := [n for n in schema.left_out if n in schema.columns and n not in schema.dates]:
        yield f"Used only in keys and derived features: {some(inputs)}."
    if ages := [name for name in data.config.derived if name.startswith(AGE_PREFIX)]:
        yield f"Earlier dates give the features {some(ages)}."
    if not schema.id:
        yield "There is no id, so retries cannot be recognised; if there is one, give it with --id."
    if not schema.given_amount:
        yield "There is no amount, so spending is not tracked; if there is one, use --amount."


def check_labels(table: Table) -> None:
    label = to_host(table.array(LABEL)) if table.has(LABEL) else np.zeros(1)
    if np.isnan(label).any() and (label == 1).any() and not (label == 0).any():
        raise InputError(
            f"the column {table.schema.label!r} holds one class only: frauds and blanks. If a "
            "blank means legitimate, use --set blank_is_legitimate=true"
        )
    frauds, others = int((label == 1).sum()), int((label == 0).sum())
    if frauds > max(100, 4 * others) and others and not table.schema.fraud_values:
        name = table.schema.label
        raise InputError(
            f"the column {name!r} marks {frauds / (frauds + others):.0%} of the rows as frauds, so "
            "it may mark the good ones; name the value that means fraud, as in "
            "--set 'fraud_values=[0]' or --set 'fraud_values=[1]'"
        )


def _matched_reports(table: Table, origin: str) -> str:
    if not table.reports:
        return ""
    ids = table.reports.id
    rows = IdsAndTimes(table.on_host(ID), table.on_host(TIME))
    matched = int((labelled_rows(ids, table.reports.time, rows) >= 0).sum())
    if len(ids) and not matched:
        raise InputError(
            f"none of the ids in {origin}, column {table.schema.labels_id!r}, is in the column "
            f"{table.schema.id!r}; name the two with --id COLUMN --set labels_id=ITS_COLUMN"
        )
    if not table.schema.verdict and matched > max(100, len(table) / 2):
        raise InputError(
            f"{origin} lists most transactions, and no column says which are frauds; name it with "
            "--set verdict=COLUMN --set 'fraud_values=[...]'"
        )
    return f" {matched:,} of {len(ids):,} chargeback lines match a transaction."
