"""The models compared on `tune`'s features and holdout, and how that is shown."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import axis, number
from gpufraud.analysis.html.page import Block, Bullets, Grid, Section, framed, render
from gpufraud.analysis.leaderboard.fitting import Comparison, Rows
from gpufraud.analysis.leaderboard.models import ISOLATION_FOREST
from gpufraud.analysis.leaderboard.preprocessing import undersampled, within_ranges
from gpufraud.analysis.report.page import FIGURE_NAMES
from gpufraud.engine import to_host
from gpufraud.progress import Progress
from gpufraud.training.boosting import Examples
from gpufraud.training.budget import Budget
from gpufraud.training.feature_table import FeatureTable

_HEADER = (
    "Model",
    "AUC",
    "Avg precision",
    "Recall at 1% FP",
    "Fit s",
    "µs/row",
    "Trained",
    "Scored",
)


@dataclass(frozen=True)
class Leaderboard:
    models: list[dict[str, Any]]  # best average precision first
    device: str
    features: int
    trained_rows: int
    holdout: dict[str, Any]
    notes: list[str]
    seconds: float

    def summary(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        rows = [_HEADER, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self._about(), "", *lines])

    def _repr_html_(self) -> str:
        names, key = [entry["model"] for entry in self.models], "average_precision"
        series = {FIGURE_NAMES[key]: [entry[key] for entry in self.models]}
        blocks: list[Block] = [
            Grid("Best first", _HEADER, self._cells(), wide=True),
            charts.bars(FIGURE_NAMES[key], names, series, axis()),
            Bullets(self.notes),
        ]
        return framed(render("Leaderboard", self._about(), [Section("Holdout", blocks)]))

    def _about(self) -> str:
        holdout = self.holdout
        return (
            f"Holdout, {charts.span(holdout['period'])}: {holdout['rows']:,} rows, "
            f"{holdout['frauds']:,} frauds, {self.features} features; 95% intervals in brackets"
        )

    def _cells(self) -> list[tuple[str, ...]]:
        def figure(entry: dict[str, Any], key: str) -> str:
            return f"{number(entry[key])} ({'-'.join(map(number, entry['intervals'][key]))})"

        return [
            (
                entry["model"],
                *(figure(entry, key) for key in FIGURE_NAMES),
                f"{entry['fit_seconds']:.1f}",
                f"{entry['scoring_microseconds_per_row']:.1f}",
                *(f"{entry[key]:,}" for key in ("trained_rows", "scored_rows")),
            )
            for entry in self.models
        ]


def compare_models(
    feature_table: FeatureTable, budget: Budget, progress: Progress, undersample: bool, trim: bool
) -> Leaderboard:
    periods, table = feature_table.periods, feature_table.table
    train = _rows(feature_table.to_train_on(periods.known_at_holdout))
    thinned = np.random.default_rng(0).random(len(train)) < periods.legit_share
    natural = train.take(np.flatnonzero((train.label == 0) | thinned))
    if undersample:
        train = train.take(undersampled(train.label))
        progress.note(f"The training rows are undersampled to {len(train):,}, half of them frauds.")
    if trim:
        kept = within_ranges(train.features, train.label)
        progress.note(f"{len(train) - len(kept):,} training rows are trimmed as outliers.")
        train = train.take(kept)
    holdout = _rows(feature_table.examples(periods.holdout))
    models = Comparison(train, natural, holdout, table.engine, budget).run(progress)
    supervised = [entry for entry in models if entry["model"] != ISOLATION_FOREST.name]
    if few := [entry["model"] for entry in supervised if entry["trained_rows"] < len(train)]:
        progress.note(
            f"Trained on a sample of the {len(train):,} rows, for time: {', '.join(few)}."
        )
    if few := [entry["model"] for entry in models if entry["scored_rows"] < len(holdout)]:
        progress.note(
            "Measured on every fraud of the holdout and a weighted sample of its other rows, for "
            f"time; that flatters average precision: {', '.join(few)}."
        )
    if budget.left() < -max(3, budget.seconds / 10):
        progress.note(
            f"The smallest possible run took {budget.spent():.0f}s, more than the budget."
        )
    about = {
        "rows": len(holdout),
        "frauds": int(holdout.label.sum()),
        "period": [table.schema.clock.describe(int(time)) for time in holdout.time[[0, -1]]],
    }
    device, features, seconds = (
        table.engine.device,
        len(feature_table.features),
        round(budget.spent(), 2),
    )
    return Leaderboard(models, device, features, len(train), about, progress.notes, seconds)


def _rows(examples: Examples) -> Rows:
    features = np.ascontiguousarray(to_host(examples.features).T)
    return Rows(features, examples.label.astype(np.int32), examples.time)
