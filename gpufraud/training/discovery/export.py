"""What a version's searches found, as the settings that declare it."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpufraud.config import Config
from gpufraud.features.feature import LABEL_ROLE, Feature
from gpufraud.features.plan import BUILT_IN_COLUMNS
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import definitions
from gpufraud.training.discovery.search import IDENTIFYING
from gpufraud.training.selection.pipeline import A_KEY


def entity_settings(version: Bundle, config: Config) -> dict[str, Any]:
    """The entities that the version found, added to its `config`."""
    known = list(config.entities.values())
    found = {"+".join(key): key for key in version.card.entities if key not in known}
    # A key that the config names is no feature unless it is listed, but a found one may be.
    own = [f for f in version.featurizer.features if not f.uses_history and f.name in found]
    numbers, codes = ([f.name for f in own if f.kind == kind] for kind in ("row", "fitted"))
    parts = (part for key in found.values() for part in key)
    return {
        "entities": config.entities | found,
        "helpers": _made_by_the_search(version, parts) | config.helpers,
        "keep": list(dict.fromkeys(config.keep + numbers)),
        "categories": list(dict.fromkeys(config.categories + codes)),
    }


def feature_settings(version: Bundle, config: Config) -> dict[str, Any]:
    """The version's features in full, for a `config` that has its entities. Nothing is left to
    search for, or to drop as unimportant."""
    features, dropped = version.featurizer.features, version.card.dropped
    made = _made_by_the_search(version, (name for f in features for name in f.columns))
    shown = {f.name: made[f.name] for f in features if f.name in made}
    naming = [name for name, why in dropped.items() if why.startswith((A_KEY, IDENTIFYING))]
    needed = {*version.schema.columns, *(key for side in version.schema.sides for key in side.key)}
    needed.update(part for key in config.entities.values() for part in key)
    unused = [n for name in naming if (n := name.removeprefix("frequency_of_")) not in needed]
    return {
        "derived": config.derived | shown,
        "helpers": {n: text for n, text in (made | config.helpers).items() if n not in shown},
        "history": _history_specs(version.featurizer.history_features, config.entities),
        "extra_history": [],
        "ignore": list(dict.fromkeys(config.ignore + unused)),
        "discovery.enabled": False,
        "cleaning.importance_kept": None,
    }


def _made_by_the_search(version: Bundle, names: Iterable[str]) -> dict[str, str]:
    settled = version.card.config
    given = {*settled["derived"], *settled["helpers"], version.schema.amount, *BUILT_IN_COLUMNS}
    made = definitions(version.featurizer, names)
    return {name: source for name, source in made.items() if name not in given}


def _history_specs(
    features: Iterable[Feature], keys: Mapping[str, list[str]]
) -> list[dict[str, Any]]:
    """As few entries of `history` as declare exactly these features."""
    specs: list[dict[str, Any]] = [
        {
            "stats": (f.stat,),
            "of": (LABEL_ROLE,) if f.kind == "label" else f.of,
            "by": (f.entity or "+".join(f.by),),
            "over": (f.over,),
            "where": f.where,
            # A currency, which the plan adds to both keys, is not a part of either's name.
            "seen_as": "+".join(f.seen_as[: len(keys.get(f.entity, f.by))]) or None,
            "besides": f.besides,
            "comparing": f.of if f.kind == "label" else (),
        }
        for f in features
    ]
    for field in "over", "stats", "by":
        merged: dict[tuple[Any, ...], dict[str, Any]] = {}
        for spec in specs:
            rest = tuple(value for name, value in spec.items() if name != field)
            merged.setdefault(rest, spec | {field: ()})[field] += spec[field]
        specs = list(merged.values())
    return [{n: list(v) if isinstance(v, tuple) else v for n, v in s.items()} for s in specs]
