"""The models compared on `tune`'s features and holdout, and how that is shown."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import axis, number
from gpufraud.analysis.html.page import Bullets, Grid, Section, framed, render
from gpufraud.analysis.leaderboard.fitting import ModelFitter, Rows, Scored
from gpufraud.analysis.leaderboard.models import ISOLATION_FOREST
from gpufraud.analysis.leaderboard.preprocessing import undersampled, within_ranges
from gpufraud.analysis.report.page import FIGURE_NAMES
from gpufraud.engine import map_threads, to_host
from gpufraud.evaluation.figures import compare_scores
from gpufraud.evaluation.intervals import Interval, ranking_intervals
from gpufraud.evaluation.metrics import Ranking
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.card import RankingFigures
from gpufraud.progress import Progress
from gpufraud.record import Record
from gpufraud.training.boosting import Examples
from gpufraud.training.budget import Budget
from gpufraud.training.feature_table import FeatureTable

_HEADER = ("Model", "AUC", "Avg precision", "Recall at 1% FP", "Fit s", "µs/row", "Trained on", "")
_LEGEND = (
    "Fit s is the seconds of training, µs/row the time to score one row, and Trained on the number "
    "of rows. A tied model's average precision is not clearly below the best's."
)


class Entry(RankingFigures):
    """One model's row on the leaderboard."""

    model: str
    library: str
    intervals: dict[str, Interval]
    tied_with_best: bool  # whether its paired interval against the first model includes zero
    fit_seconds: float
    scoring_microseconds_per_row: float
    trained_rows: int
    scored_rows: int


class HoldoutSize(Record):
    rows: int
    frauds: int
    period: list[str]


class Leaderboard(Record):
    models: list[Entry]  # best average precision first
    finding: str  # whether the lead is real
    device: str
    features: int
    trained_rows: int
    holdout: HoldoutSize
    notes: list[str]
    seconds: float

    def summary(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        return dict(self)

    def __str__(self) -> str:
        rows = [_HEADER, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self._about(), "", *lines, "", self.finding])

    @property
    def html(self) -> str:
        names, title = [entry.model for entry in self.models], FIGURE_NAMES["average_precision"]
        series = {title: [entry.average_precision for entry in self.models]}
        table = Grid("Untuned models, best first", _HEADER, self._cells(), _LEGEND, wide=True)
        sections = [
            Section("Finding", [Bullets([self.finding])]),
            Section("On the holdout", [table, charts.bars(title, names, series, axis())]),
            Section("Notes from the run", [Bullets(self.notes) if self.notes else None]),
        ]
        return render("Leaderboard", self._about(), sections)

    def _repr_html_(self) -> str:
        return framed(self.html)

    def _about(self) -> str:
        holdout = self.holdout
        return (
            f"Holdout, {charts.span(holdout.period)}: {holdout.rows:,} rows, {holdout.frauds:,} "
            f"frauds, {self.features} features; 95% intervals in brackets"
        )

    def _cells(self) -> list[tuple[str, ...]]:
        def figure(entry: Entry, key: str) -> str:
            return f"{number(entry[key])} ({'-'.join(map(number, entry.intervals[key]))})"

        return [
            (
                entry.model,
                *(figure(entry, key) for key in FIGURE_NAMES),
                f"{entry.fit_seconds:.1f}",
                f"{entry.scoring_microseconds_per_row:.1f}",
                f"{entry.trained_rows:,}",
                "best" if entry is self.models[0] else "tied" * entry.tied_with_best,
            )
            for entry in self.models
        ]


def ranked(results: Mapping[str, Scored], outcomes: Outcomes) -> list[Entry]:
    figures = {n: Ranking.of(outcomes.label, each.score).figures() for n, each in results.items()}
    names = sorted(results, key=lambda name: -figures[name]["average_precision"])

    def entry(name: str) -> Entry:
        scored = results[name]
        lead = compare_scores(outcomes, results[names[0]].score, scored.score)
        return Entry(
            **figures[name],
            model=name,
            library=scored.library,
            intervals=ranking_intervals(outcomes, scored.score),
            tied_with_best=(lead.verdict, lead.decided_by) != ("better", "average_precision"),
            fit_seconds=round(scored.fit_seconds, 3),
            scoring_microseconds_per_row=round(1e6 * scored.seconds / len(outcomes), 2),
            trained_rows=scored.trained_rows,
            scored_rows=len(outcomes),
        )

    return map_threads(entry, names)


def _finding(best: Entry, *others: Entry) -> str:
    if tied := ", ".join(entry.model for entry in others if entry.tied_with_best):
        return f"{best.model} leads in average precision, but is not clearly better than {tied}."
    return f"{best.model} is clearly better than every other model in average precision."


def compare_models(
    feature_table: FeatureTable, budget: Budget, progress: Progress, undersample: bool, trim: bool
) -> Leaderboard:
    periods, table = feature_table.periods, feature_table.table
    feature_table = feature_table.covering(
        np.concatenate([periods.known_at_holdout.rows, periods.holdout])
    )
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
    results = ModelFitter(train, natural, holdout, table.engine, budget).run(progress)
    models = ranked(results, Outcomes.of(feature_table.log, periods.holdout, holdout.label))
    supervised = [entry for entry in models if entry.model != ISOLATION_FOREST.name]
    if few := ", ".join(entry.model for entry in supervised if entry.trained_rows < len(train)):
        progress.note(f"Trained on a sample of the {len(train):,} rows, for time: {few}.")
    if budget.left() < -max(3, budget.seconds / 10):
        progress.note(
            f"The smallest possible run took {budget.spent():.0f}s, more than the budget."
        )
    period = [table.schema.clock.describe(int(time)) for time in holdout.time[[0, -1]]]
    return Leaderboard(
        models=models,
        finding=_finding(*models),
        device=table.engine.device,
        features=len(feature_table.features),
        trained_rows=len(train),
        holdout=HoldoutSize(rows=len(holdout), frauds=int(holdout.label.sum()), period=period),
        notes=progress.notes,
        seconds=round(budget.spent(), 2),
    )


def _rows(examples: Examples) -> Rows:
    features = np.ascontiguousarray(to_host(examples.features).T)
    return Rows(features, examples.label.astype(np.int32), examples.time)
