"""A profile's sections about columns: gaps, correlations, box plots and unusual rows."""

import itertools

import numpy as np
import pandas as pd

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import BLUE, FRAUD_SERIES, LEGITIMATE_SERIES, RED, axis
from gpufraud.analysis.html.page import Block, Bullets, Chart, Grid, Heatmap, Section
from gpufraud.analysis.leaderboard.models import ISOLATION_FOREST, T_SNE
from gpufraud.analysis.leaderboard.preprocessing import Scaler, favouring_frauds
from gpufraud.analysis.profile.sample import Sample
from gpufraud.data.table import INPUT_ROW
from gpufraud.engine import to_host

MOST_BARS, MOST_CORRELATED, MOST_BOXES = 16, 20, 6
MAPPED_ROWS, MAPPED_COLUMNS, FEWEST_MAPPED_ROWS = 1000, 30, 80
MOST_ANOMALIES = 12


def missing_values(sample: Sample) -> Section:
    share = pd.Series({name: c.missing for name, c in sample.columns.items()}, dtype=float)
    share = share[share > 0].sort_values(ascending=False, kind="stable")
    if share.empty:
        return Section("Missing values", [Bullets(["No value is missing."])])
    together: dict[bytes, list[str]] = {}
    for name in share.index:
        together.setdefault(sample.columns[name].gaps, []).append(name)
    groups = sorted(together.values(), key=len, reverse=True)
    shown = sorted(groups[:MOST_BARS], key=lambda names: -share[names[0]])
    labels = [names[0] + (f" and {len(names) - 1} more" if names[1:] else "") for names in shown]
    values = {"Missing": [share[names[0]] for names in shown]}
    note = f"{len(share)} of {len(sample.columns)} columns have gaps; the largest groups are shown."
    rows = [(f"{share[names[0]]:.2%}", ", ".join(names)) for names in groups if names[1:]]
    blocks = [
        charts.bars("Share missing", labels, values, axis("", True, max=1), note),
        Grid("Missing together", ("Missing", "Columns"), rows) if rows else None,
    ]
    return Section("Missing values", blocks)


def correlations(sample: Sample) -> Section:
    strongest, names = sample.label_correlations[:MOST_CORRELATED], sample.telling(MOST_CORRELATED)
    blocks: list[Block] = []
    if len(strongest):
        values = {"Correlation": strongest.to_numpy()}
        note = "Pearson's, with missing values taken as the median."
        blocks.append(charts.bars("With the label", names, values, axis(), note))
    if len(names) > 1:
        matrix = sample.even[names].corr().fillna(0).to_numpy().tolist()
        blocks.append(Heatmap("Between columns", names, matrix, "Red is +1, white 0 and blue -1."))
    return Section("Correlations", blocks)


def box_plots(sample: Sample) -> Section:
    rows, blocks = sample.by_class, []
    # A column that is mostly one or two values has no box to draw.
    names, marks = sample.telling(len(sample.numeric)), [0.05, 0.25, 0.5, 0.75, 0.95]
    graded = (name for name in names if rows[name].quantile(marks).nunique() >= 4)
    for name in itertools.islice(graded, MOST_BOXES):
        groups = {
            kind: rows[name][chosen].dropna() for kind, chosen in _classes(sample, rows.index)
        }
        blocks.append(charts.boxes(name, {k: v.to_numpy() for k, v in groups.items() if len(v)}))
    return Section(
        "Box plots", blocks, "The median, the quartiles, and the 5th and 95th percentiles."
    )


def unusual_rows(sample: Sample) -> Section:
    enough = len(sample.numeric) > 0 and len(sample.by_class) >= FEWEST_MAPPED_ROWS
    return Section("Structure and anomalies", [*_anomalies(sample), _map(sample)] if enough else [])


def _classes(sample: Sample, rows: np.ndarray) -> list[tuple[str, np.ndarray]]:
    if sample.label is None:
        return [("All rows", np.ones(len(rows), bool))]
    return [(LEGITIMATE_SERIES, sample.label[rows] == 0), (FRAUD_SERIES, sample.label[rows] == 1)]


def _map(sample: Sample) -> Chart | None:
    rows, names = sample.by_class, sample.telling(MAPPED_COLUMNS)
    if len(names) < 2:
        return None
    label = np.zeros(len(rows)) if sample.label is None else sample.label[rows.index]
    rows = rows.iloc[favouring_frauds(label, MAPPED_ROWS)]
    values = rows[names].to_numpy()
    model = T_SNE.build(sample.data.table.engine)
    x, y = to_host(model.fit_transform(Scaler.of(values).apply(values))).T
    series = [
        charts.dots(kind, x[chosen], y[chosen], (RED if kind == FRAUD_SERIES else BLUE) + "b0")
        for kind, chosen in _classes(sample, rows.index)
    ]
    note = f"{len(rows):,} rows of {len(names)} columns. Similar rows lie close together."
    note += "" if sample.label is None else " Frauds are over-represented, to be visible."
    return charts.plot("t-SNE", series, {"display": False}, {"display": False}, note, 360)


def _anomalies(sample: Sample) -> list[Block]:
    table, names = sample.data.table, sample.numeric
    scaler = Scaler.of(values := sample.even[names].to_numpy())
    filled = scaler.apply(values, "filled")
    forest = ISOLATION_FOREST.build(table.engine).fit(filled)
    score = -to_host(forest.score_samples(filled))
    studied = scaler.apply(sample.by_class[names].to_numpy(), "filled")
    studied_score = score if sample.label is None else -to_host(forest.score_samples(studied))
    edges = np.histogram_bin_edges(studied_score, 30)
    shares = {
        kind: np.histogram(studied_score[chosen], edges)[0] / chosen.sum()
        for kind, chosen in _classes(sample, sample.by_class.index)
    }
    spread = charts.columns(
        "Isolation Forest's anomaly score",
        [f"{edge:.2f}" for edge in edges[:-1]],
        shares,
        axis("Higher is more unusual"),
        axis("Share of the rows", True),
        "Fitted on the numeric columns, without labels.",
    )
    lines, rows = to_host(table.array(INPUT_ROW))[sample.even.index], []
    for place in np.argsort(-score)[:MOST_ANOMALIES]:
        odd = np.argsort(-abs(filled[place] - scaler.mean) / scaler.deviation)[:3]
        when = table.schema.clock.describe(int(sample.time[sample.even.index[place]]))
        cells = f"{lines[place] + 1:,}", when, f"{score[place]:.3f}"
        rows.append((*cells, ", ".join(names[column] for column in odd)))
    header = ("Row in the file", "When", "Score", "Furthest from the usual")
    return [spread, Grid("The most unusual sampled rows", header, rows)]
