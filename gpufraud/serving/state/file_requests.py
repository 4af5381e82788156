"""A file's rows as requests would carry them, with a version's clear columns where it has those."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpufraud.data.inputs import open_for_scoring
from gpufraud.data.load import read_rows
from gpufraud.data.schema import ColumnSpec
from gpufraud.data.sides import Joined
from gpufraud.data.table import Table
from gpufraud.engine import CPU
from gpufraud.model.bundle import Bundle


def read_as_requests(
    sources: Sequence[Any], bundle: Bundle, needed: Mapping[str, ColumnSpec]
) -> tuple[Table, Joined]:
    """`read_rows` of the needed columns. `Joined.as_requests` also has the clear ones."""
    clear = dict.fromkeys(bundle.card.clear_columns, ColumnSpec("category"))
    inputs = open_for_scoring(sources, replace(bundle.schema, columns={**clear, **needed}))
    specs = {name: inputs.schema.columns[name] for name in needed}
    inputs = replace(inputs, schema=replace(inputs.schema, columns=specs))
    return read_rows(inputs, CPU, bundle.featurizer.hasher)
