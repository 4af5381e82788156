"""A first look at a data set: findings in words, then charts."""

from dataclasses import dataclass, field

import numpy as np

from gpufraud.analysis.html.charts import left_out, span
from gpufraud.analysis.html.page import Bullets, Grid, Section, Tiles, framed, render
from gpufraud.analysis.profile import column_charts, fraud_charts
from gpufraud.analysis.profile.findings import findings, leaks
from gpufraud.analysis.profile.sample import Sample
from gpufraud.data.load import TrainingData
from gpufraud.engine import to_host
from gpufraud.errors import InputError
from gpufraud.features.featurizer import Featurizer, with_reports
from gpufraud.features.plan import Plan
from gpufraud.progress import Progress
from gpufraud.training.periods import latest_labels
from gpufraud.training.selection.pipeline import with_entities, without_features


@dataclass(frozen=True)
class Profile:
    findings: list[str]
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return framed(self.html)


def make_profile(data: TrainingData, hash_key: str, progress: Progress) -> Profile:
    table, delay, feature_table, skipped = data.table, data.config.delay, None, []
    plan = Plan(data.config, table)  # a mistake in the config is an error, not a finding
    if table.schema.label or table.reports:
        try:
            blank = without_features(data, hash_key, progress)
            feature_table = with_entities(blank, data.config, progress)
        except InputError as error:
            skipped.append(f"No search for leaks or entities was made, since {error}.")
    log = with_reports(Featurizer((), {}, hash_key, delay).log(table), table)
    label = np.where(to_host(log.declined), np.nan, latest_labels(table, log, delay))
    sample = Sample.of(data, label, feature_table.periods.holdout_start if feature_table else None)
    progress.stage("Drawing")
    found = [*skipped, *findings(sample, plan, feature_table)]
    sections = [
        Section("Findings", [Bullets(found), _sizes(sample)]),
        _left_out({**table.schema.left_out, **leaks(feature_table)}),
        fraud_charts.classes(sample),
        fraud_charts.over_time(sample),
        fraud_charts.by_category(sample),
        column_charts.missing_values(sample),
        column_charts.correlations(sample),
        column_charts.box_plots(sample),
        column_charts.unusual_rows(sample),
        Section("What was sampled", [Bullets(_sampling(sample))]),
    ]
    period = span(
        table.schema.clock.describe(int(end)) for end in sample.time[sample.period][[0, -1]]
    )
    return Profile(found, render(f"Data profile: {data.config.name}", period, sections))


def _left_out(reasons: dict[str, str]) -> Section:
    grid = Grid("", ("Column", "Why"), list(reasons.items()), wide=True, prose=True)
    note = "These are not features, unless they are listed under keep."
    return Section("Columns left out", [grid if reasons else None], note)


def _sizes(sample: Sample) -> Tiles:
    table, duplicates = sample.data.table, len(sample.data.table.row_of_input) - len(sample.time)
    tiles = [
        ("Transactions", f"{len(table):,}", left_out(duplicates)),
        ("Input columns", f"{len(table.schema.columns):,}", f"{len(table.levels)} categorical"),
    ]
    if sample.label is not None:
        frauds, rate = int((sample.label == 1).sum()), np.nanmean(sample.label)
        tiles.append(("Frauds", f"{frauds:,}", f"{rate:.2%} of the labelled rows"))
    return Tiles(tiles)


def _sampling(sample: Sample) -> list[str]:
    said = [
        f"Counts, missing values and the charts over time use all {len(sample.time):,} rows.",
        "Drift, correlations between columns and the Isolation Forest use "
        f"{len(sample.even):,} random rows.",
    ]
    if sample.label is not None:
        said.append(
            f"Charts that compare a column with the label use only the {len(sample.studied):,} "
            "labelled rows before the holdout, so that the holdout guides no choice. Box plots "
            f"and anomaly scores by class use {len(sample.by_class):,} of them, favouring frauds."
        )
    return said
