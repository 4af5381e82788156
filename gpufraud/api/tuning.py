"""`tune`: from a labelled source to a registered version."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gpufraud.analysis.html.page import framed
from gpufraud.analysis.report.explanation import explain
from gpufraud.analysis.report.page import REPORT, save_with_report
from gpufraud.analysis.report.top_rows import top_rows
from gpufraud.cluster.backend import backend_for
from gpufraud.engine import memory_advice
from gpufraud.errors import InputError
from gpufraud.evaluation.gate.scoring import score_with_production
from gpufraud.model.bundle import Bundle
from gpufraud.model.card import Card, Holdout
from gpufraud.model.parity import check_parity
from gpufraud.progress import Progress
from gpufraud.registry import Registry, home
from gpufraud.registry.keys import has_card_numbers
from gpufraud.training.budget import Budget
from gpufraud.training.periods import measured_holdout
from gpufraud.training.pipeline import train
from gpufraud.training.sources import configure, read_training_data, with_side_tables

_SUMMARY = (
    "device",
    "rows",
    "frauds",
    "features",
    "entities",
    "dropped",
    "trials",
    "cv",
    "holdout",
)


@dataclass(frozen=True)
class Run:
    model: str  # such as "payments:3"
    alias: str
    card: Card
    seconds: float
    report: Path | None = None

    @property
    def holdout(self) -> Holdout:
        return self.card.holdout

    def _repr_html_(self) -> str | None:
        return framed(self.report.read_text("utf-8")) if self.report else None

    def summary(self) -> dict[str, Any]:
        """What `tune --json` prints."""
        return {
            "model": self.model,
            "alias": self.alias,
            **{key: self.card[key] for key in (*_SUMMARY, "skipped", "notes")},
            "seconds": round(self.seconds, 2),
            "report": self.report and str(self.report),
        }


def tune(
    source: Any,
    *side_tables: Any,
    data: str | Path | None = None,
    from_model: str | None = None,
    progress: Progress | None = None,
    started: float | None = None,
    **options: Any,
) -> Run:
    """Tune and register a model.

    `source` is a frame, a data file, a config (file, dict or `Config`) or a preset's name. Side
    tables and `labels` are files or frames. `from_model` takes everything but the data from a
    registered version.
    `options` are config keys (`label="is_fraud"`), search settings (`budget="60s"`) or
    `entity=["card", "device"]`. The budget counts from `started`, on the monotonic clock.

    >>> run = gpufraud.tune(payments, name="example", label_delay="7d", trials=1)
    >>> run.model
    'example:1'
    """
    started = time.monotonic() if started is None else started
    progress, registry = progress or Progress(), Registry()
    earlier = registry.resolve(from_model).load() if from_model else None
    config, frame = configure(source, data, with_side_tables(options, side_tables), earlier)
    budget, hash_key = Budget.of(config.search, started), registry.hash_key(config.name)
    with memory_advice(), backend_for(config, progress) as backend:
        loaded = read_training_data(
            config,
            frame,
            hash_key,
            progress,
            backend=backend,
            predecessor=_predecessor(registry, config.name),
        )
        # First, so that the budget covers it.
        holdout_of = partial(measured_holdout, loaded.table, loaded.config)
        rival = score_with_production(config.name, loaded.table, holdout_of, progress)
        trained = train(loaded, hash_key, budget, progress, home() / "studies.sqlite", backend)
        progress.stage("Checking that the service gives the same scores")
        check_parity(trained.bundle, loaded.last_rows, trained.last_features, trained.last_margins)
    progress.stage("Registering")
    bundle = rival.kept_in(trained.bundle) if rival else trained.bundle
    if warning := bundle.card.chance_warning:
        bundle.card.notes.insert(0, warning)
    explanation = explain(bundle, trained.holdout)
    explanation["top_rows"] = top_rows(bundle, trained, loaded.table)
    write = partial(save_with_report, bundle, explanation)
    levels = (
        values for name, values in loaded.table.levels.items() if name in bundle.schema.columns
    )
    version, alias = registry.register(
        config.name, bundle, write=write, key_apart=has_card_numbers(levels)
    )
    if budget.left() < -max(3, budget.seconds / 10):
        progress.note(
            f"The smallest possible run on this data needs about {budget.spent():.0f}s, more "
            "than the budget."
        )
    return Run(version.ref, alias, bundle.card, budget.spent(), version.path / REPORT)


def _predecessor(registry: Registry, name: str) -> Bundle | None:
    with suppress(InputError):  # a new name; and a damaged version must not stop a retrain
        return registry.standing_for(name).load()
    return None
