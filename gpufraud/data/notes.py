"""What reading decided or adapted, in words for the user."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpufraud.data.infer.ages import AGE_PREFIX
from gpufraud.data.load import TrainingData
from gpufraud.data.table import ID, LABEL, Table
from gpufraud.data.times import ISO
from gpufraud.data.values import ANY_VALUE
from gpufraud.engine import to_host
from gpufraud.errors import InputError


def reading_notes(data: TrainingData) -> Iterator[str]:
    table, schema = data.table, data.table.schema
    roles = {
        "label": schema.label or data.config.labels,
        "time": " + ".join(schema.time),
        "id": schema.id,
        "amount": schema.amount,
    }
    yield from data.remarks
    named = (f"{role} = {name or 'none'}" for role, name in roles.items())
    yield f"Roles: {', '.join(named)}."
    if schema.fraud_values == [ANY_VALUE]:
        yield f"A row is a fraud where {schema.label} is filled in."
    if schema.clock.format != ISO and not data.config.time_format:
        yield f"Times are read as {schema.clock.format}."
    if table.levels:
        yield f"Categories: {_some(table.levels)}."
    unread = {name: why for name, why in schema.left_out.items() if name not in schema.columns}
    for reason in dict.fromkeys(unread.values()):
        names = _some(name for name, own in unread.items() if own == reason)
        yield f"Left out {names}: {reason}. To use a column anyway, list it under `keep`."
    if inputs := [name for name in schema.left_out if name in schema.columns]:
        yield f"Used only in keys and derived features: {_some(inputs)}."
    if ages := [name for name in data.config.derived if name.startswith(AGE_PREFIX)]:
        yield f"Earlier dates give the features {_some(ages)}."
    if commas := [name for name, spec in schema.columns.items() if spec.decimal == ","]:
        yield f"Read with a decimal comma: {_some(commas)}."
    if not schema.id:
        yield "There is no id, so retries cannot be recognised; if there is one, give it with --id."
    if not schema.amount:
        yield "There is no amount, so spending is not tracked; if there is one, use --amount."
    if repeated := len(table.row_of_input) - len(table):
        yield f"{repeated:,} rows repeat an earlier {'id' if schema.id else 'row'} and count once."
    if table.reports:
        yield _matched_reports(table, table.reports.id, str(data.config.labels))


def check_labels(table: Table) -> None:
    label = to_host(table.array(LABEL)) if table.has(LABEL) else np.zeros(1)
    if np.isnan(label).any() and (label == 1).any() and not (label == 0).any():
        raise InputError(
            f"the column {table.schema.label!r} holds one class only: frauds and blanks. If a "
            "blank means legitimate, use --set blank_is_legitimate=true"
        )


def _matched_reports(table: Table, ids: np.ndarray, origin: str) -> str:
    matched = int(np.isin(ids, to_host(table.array(ID))).sum())
    if len(ids) and not matched:
        raise InputError(f"none of the ids in {origin} is in the column {table.schema.id!r}")
    known = f"at {table.schema.label_time}" if table.schema.label_time else "after the label delay"
    return f"{matched:,} of {len(ids):,} chargeback lines match a transaction, and count {known}."


def _some(names: Iterable[str], most: int = 15) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if every[most:] else "")
