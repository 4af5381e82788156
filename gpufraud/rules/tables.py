"""Rules on a file: reading the fields that they need beside the model's, and their statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from gpufraud.data import columns
from gpufraud.data.inputs import open_for_scoring
from gpufraud.data.load import read_rows
from gpufraud.data.rows.arrange import arranged
from gpufraud.data.rows.identity import match_rows
from gpufraud.data.schema import ColumnSpec, Schema
from gpufraud.data.sides import Joined
from gpufraud.data.table import DECLINED, ID, INPUT_ROW, LABEL, LABEL_TIME, TIME, Table
from gpufraud.engine import CPU, Engine
from gpufraud.errors import InputError
from gpufraud.features.history.log import EventLog
from gpufraud.model.batch import merged_log
from gpufraud.model.parsing import FieldReader
from gpufraud.rules.inputs import RuleInputs
from gpufraud.rules.rule_set import RuleSet


@dataclass(frozen=True)
class Loaded:
    rules: RuleSet
    table: Table  # as the model reads it, so that no rule changes a score
    for_rules: Table  # the same rows on the host, with the columns that rules and history need
    absent: list[str]  # the rules' fields that the files lack, which are missing in every row


def load_with_rules(
    sources: Sequence[Any], schema: Schema, engine: Engine, rules: RuleSet, reports: Any
) -> Loaded:
    """`load_for_scoring`, in one pass over the files."""
    featurizer, both = rules.featurizer, replace(schema, columns=rules.fields | {**schema.columns})
    inputs = open_for_scoring(sources, both, reports)
    specs = inputs.schema.columns  # with the files' own decimal marks
    own = replace(inputs.schema, columns={name: specs[name] for name in schema.columns})
    table, joined = read_rows(replace(inputs, schema=own), engine, featurizer.hasher)
    table = arranged(table, compared=rules.bundle.identifying_columns)
    if not rules:
        return Loaded(rules, table, table, [])
    roles = filter(table.has, (TIME, ID, INPUT_ROW, LABEL, LABEL_TIME, DECLINED))
    arrays, levels, absent = {name: table.on_host(name) for name in roles}, {**table.levels}, []
    logged = featurizer.sources(chain(*featurizer.logged)) if rules.statistics else ()
    for name in {*rules.fields, *logged}:
        if table.has(name):
            arrays[name] = table.on_host(name)
        elif (column := _read(joined, name, specs[name])) is None:
            arrays[name] = np.full(len(table), np.nan)
            absent.append(name)
        elif isinstance(column, columns.Coded):
            arrays[name], levels[name] = column.codes[arrays[INPUT_ROW]], column.levels
        else:
            arrays[name] = column[arrays[INPUT_ROW]]
    on_host = replace(table, frame=CPU.frame(arrays), levels=levels, engine=CPU)
    return Loaded(rules, table, on_host, sorted(absent))


def _read(joined: Joined, name: str, spec: ColumnSpec) -> Any:
    """As a request's field is read: a value that makes no sense is missing."""
    try:
        raw, places = joined.owner(name)
    except InputError:
        return None
    rows = slice(-1) if places is None else places
    try:
        if spec.kind != "category":
            numbers = columns.read_numbers(raw, name, spec.kind, spec.decimal)
            return np.append(numbers, numbers.dtype.type(np.nan))[rows]
        coded = columns.read_categories(raw, name, spec.na_is_code)
        return columns.Coded(np.append(coded.codes, -1)[rows], coded.levels)
    except InputError:
        reader = FieldReader({name: spec})
        values = []
        for value in raw.column(name).to_pylist():
            try:
                reader.read({name: value})
            except InputError:
                value = None
            values.append({name: value})
        column = reader.read_columns([*values, {}])[name]
    if isinstance(column, columns.Coded):
        return columns.Coded(column.codes[rows], column.levels)
    return column[rows]


def provide_statistics(
    inputs: RuleInputs, rules: RuleSet, known: EventLog, new: EventLog, table: Table
) -> None:
    """Of the `new` rows, which are the table's, after the `known` ones."""
    featurizer = rules.featurizer
    # A known row may lack what only rules need. It takes that from its copy, and counts once.
    # `rule_columns` lacks a key that the model logs as a number, and the reverse.
    own = {*featurizer.rule_columns, *(new.hashes.keys() & new.numbers.keys())}
    places = match_rows(new.keeping(*rules.bundle.featurizer.logged), known)
    copies = np.flatnonzero(places >= 0)

    def completed(old: Any, given: Any) -> dict[str, np.ndarray]:
        filled = {name: old[name].copy() for name in own & old.keys()}
        for name, values in filled.items():
            values[places[copies]] = given[name][copies]
        return {**old, **filled}

    hashes, numbers = completed(known.hashes, new.hashes), completed(known.numbers, new.numbers)
    log, rows = merged_log(replace(known, hashes=hashes, numbers=numbers), new, table)
    values = np.empty((len(rules.statistics), len(rows)))
    featurizer.history(log, CPU).compute([*rules.statistics.values()], rows, [*values])
    for name, column in zip(rules.statistics, values, strict=True):
        inputs.provide(name, column)
