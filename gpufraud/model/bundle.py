"""A trained model with all it needs to score, and its files. None of them is a pickle."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from gpufraud.data.rows.identity import key_columns
from gpufraud.data.schema import Schema
from gpufraud.errors import InputError
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.fitted import Lookup
from gpufraud.features.history.log import EventLog
from gpufraud.features.isolation import Forest
from gpufraud.model.card import Card
from gpufraud.model.policy import Policy
from gpufraud.model.trees import Trees

FORMAT = 3  # since 3, a feature may be a likeness to known frauds
MANIFEST, CARD, TREES = "bundle.json", "card.json", "trees.json"
DISTRIBUTIONS, FOREST, LAYOUT = "distributions.npz", "forest.npz", "trees.npz"


@dataclass(frozen=True)
class FittedFeatures:
    """All that turns raw rows into features: how to read them, what to compute, and the past."""

    schema: Schema  # only the columns that the features use
    featurizer: Featurizer
    log: EventLog  # the training rows' history, on the host

    @property
    def identifying_columns(self) -> set[str]:
        """Those that tell a retry from another transaction with its id."""
        (hashes, numbers), amount = self.featurizer.logged, self.schema.amount
        return self.featurizer.sources([*key_columns(hashes), *numbers, *filter(None, [amount])])


@dataclass(frozen=True)
class Bundle(FittedFeatures):
    trees: Trees
    policy: Policy
    # The holdout's rows (`row` in the log, `label`, `amount`), and the `score` that each got from
    # the model that had not seen them.
    holdout: Mapping[str, np.ndarray]
    card: Card
    distributions: Mapping[str, np.ndarray] = field(default_factory=dict)  # see `drift`

    def save(self, folder: Path) -> None:
        featurizer, log = self.featurizer, self.log
        manifest = {
            "format": FORMAT,
            "schema": asdict(self.schema),
            "policy": asdict(self.policy),
            "features": [asdict(feature) for feature in featurizer.features],
            "derived": featurizer.derived,
            "hash_key": featurizer.hash_key,
            "label_delay": featurizer.delay,
            "scales": featurizer.scales,
            "lookups": [
                {"by": by, "features": list(t.values)} for by, t in featurizer.lookups.items()
            ],
            "hashes": list(log.hashes),
            "numbers": list(log.numbers),
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
        (folder / CARD).write_text(json.dumps(self.card, indent=1))
        (folder / TREES).write_bytes(self.trees.document)
        np.savez(folder / LAYOUT, allow_pickle=False, **self.trees.layout)
        # Arrays are numbered, since a column's name may be anything.
        lookups = {}
        for number, lookup in enumerate(featurizer.lookups.values()):
            lookups[f"keys{number}"] = lookup.keys
            lookups[f"values{number}"] = np.stack(list(lookup.values.values()))
        history = log.arrays()
        for name, arrays in ("lookups", lookups), ("history", history), ("holdout", self.holdout):
            np.savez(folder / f"{name}.npz", allow_pickle=False, **arrays)
        np.savez(folder / DISTRIBUTIONS, allow_pickle=False, **self.distributions)
        if featurizer.forest:
            np.savez(folder / FOREST, allow_pickle=False, **vars(featurizer.forest))

    @classmethod
    def load(cls, folder: Path, hash_key: str | None = None) -> "Bundle":
        """`hash_key` is for files that were stored without theirs."""
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"the model has format {manifest['format']} and this gpufraud reads up to "
                f"{FORMAT}; upgrade gpufraud"
            )
        tables, history, holdout = (
            _read_arrays(folder / f"{name}.npz") for name in ("lookups", "history", "holdout")
        )
        lookups = {
            tuple(entry["by"]): Lookup(
                tables[f"keys{n}"], dict(zip(entry["features"], tables[f"values{n}"], strict=True))
            )
            for n, entry in enumerate(manifest["lookups"])
        }
        featurizer = Featurizer(
            TypeAdapter(tuple[Feature, ...]).validate_python(manifest["features"]),
            manifest["derived"],
            hash_key or manifest["hash_key"],
            manifest["label_delay"],
            lookups,
            manifest["scales"],
            Forest(**_read_arrays(folder / FOREST)) if (folder / FOREST).exists() else None,
        )
        log = EventLog.of_arrays(history, manifest["hashes"], manifest["numbers"])
        layout = _read_arrays(folder / LAYOUT) if (folder / LAYOUT).exists() else None
        return cls(
            TypeAdapter(Schema).validate_python(manifest["schema"]),
            featurizer,
            log,
            Trees((folder / TREES).read_bytes(), layout),
            Policy(**manifest["policy"]),
            holdout,
            Card.parse(json.loads((folder / CARD).read_bytes())),
            _read_arrays(folder / DISTRIBUTIONS) if (folder / DISTRIBUTIONS).exists() else {},
        )


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)
