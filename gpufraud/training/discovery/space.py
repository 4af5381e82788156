"""A table's columns by kind, its entities, and the candidates that follow from them."""

from collections.abc import Collection
from dataclasses import dataclass

from gpufraud.config import Config
from gpufraud.data.table import TIME, Table
from gpufraud.engine import to_host
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.inputs import TableInputs
from gpufraud.features.plan import BUILT_IN_FEATURES, MOST_CODES, Plan
from gpufraud.training.discovery.candidates import Candidates, Families, Key, windows_for
from gpufraud.training.discovery.columns import Columns, text_parts

MOST_ROWS = 300_000  # the latest, by which columns are judged


@dataclass(frozen=True)
class Space:
    columns: Columns
    inputs: TableInputs  # of the rows that were judged
    candidates: Candidates
    entities: dict[str, Key]  # the given ones or, without any, the keys among the columns
    standard: Families
    wider: Families


def finds_entities(config: Config) -> bool:
    return not config.entities if config.discovery.enabled is None else config.discovery.enabled


def survey(
    table: Table,
    plan: Plan,
    config: Config,
    plain: Featurizer,
    rows: int,
    barred: Collection[str],
    given: dict[str, Key],
) -> Space | None:
    """From the table's first `rows`, the columns behind the `plain` features, and the `given`
    entities. None if the config leaves nothing to find."""
    if config.history is not None and not finds_entities(config):
        return None
    inputs = TableInputs(
        table, plan.expressions, plain.hasher, slice(max(0, rows - MOST_ROWS), rows)
    )
    names = {feature.columns[0] for feature in plain.features}.difference(BUILT_IN_FEATURES, barred)
    names = {name for name in names if plain.sources([name])}  # not made of the time alone
    names.update(key[0] for key in given.values() if len(key) == 1)
    parts = [n for n, source in text_parts(inputs, names).items() if plan.add_helper(n, source)]
    columns = Columns(inputs, {*names, *parts}, table.schema.given_amount)

    entities = given
    if finds_entities(config) and not config.entities:
        # A part, such as an address's network, comes after the columns themselves.
        keys = sorted(columns.keys, key=lambda name: name in parts)
        entities = {name: (name,) for name in keys[: config.discovery.max_entities]}
    candidates = Candidates(plan, columns, windows_for(to_host(table.array(TIME)[:rows])))
    if config.history is not None:
        return Space(columns, inputs, candidates, entities, {}, {})
    standard = candidates.standard(entities)
    if groups := _codes_of(parts, columns):
        standard["parts of values"] = groups
    return Space(columns, inputs, candidates, entities, standard, candidates.wider(entities))


def _codes_of(parts: Collection[str], columns: Columns) -> list[Feature]:
    few = [
        name
        for name in columns.categories
        if name in parts and len(columns.values[name]) <= MOST_CODES
    ]
    return [Feature("fitted", "code", by=(name,)) for name in few]
