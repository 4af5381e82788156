"""The pages of `evaluate` and `backtest`: the findings first, then what they rest on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import BLUE, GREY, RED, axis, line
from gpufraud.analysis.html.page import Block, Bullets, Chart, Grid, Section, Tiles, render
from gpufraud.evaluation.performance import Assessment, Backtest, Evaluation, Performance
from gpufraud.evaluation.tables import (
    TextTable,
    backtest_tables,
    equal_load_table,
    ranking_table,
    segment_tables,
)
from gpufraud.evaluation.wording import describe_workload, interval, money, number
from gpufraud.model.card import Segment

MORE_COLOURS = ("#2f9e44", "#7048e8", "#b08900")  # for baselines after the first


def evaluation_page(result: Evaluation) -> str:
    parts = []
    for what, segments in result.by.items():
        own, *against = _grids(segment_tables(what, segments, result.currency))
        parts.append(Section(own.title, [replace(own, title=""), *against]))
    sections = [_findings(result), *_measures(result), *parts]
    return render(f"Evaluation of {result.version}", _subtitle(result), sections)


def backtest_page(result: Backtest) -> str:
    trained = [
        [p.start, p.trained_until, p.tuned_until, str(p.features), _entities(p.entities)]
        for p in result.periods
    ]
    header = "Period", "Trained on rows until", "Tuned on rows until", "Features", "Entities"
    blocks: list[Block] = [
        *_over_time(result),
        *_grids(backtest_tables(result)),
        Grid("What each period's model knew", header, trained, wide=True),
    ]
    note = "Each period is scored by a model that had only the rows and labels known as it began."
    sections = [_findings(result), Section("Period by period", blocks, note), *_measures(result)]
    return render(f"Backtest, retraining every {result.every}", _subtitle(result), sections)


def _entities(keys: list[list[str]]) -> str:
    return charts.listed(map(" + ".join, keys), 4) or "none"


def _over_time(result: Backtest) -> list[Chart]:
    periods = result.periods
    sides: dict[str, tuple[str, Sequence[Segment]]] = {
        "Retrained": (BLUE, [period.model for period in periods]),
        "Never retrained": (GREY, [period.never_retrained for period in periods]),
    }
    for name, colour in zip(result.baselines, cycle([RED, *MORE_COLOURS])):
        sides[name] = colour, [period.baselines[name] for period in periods]

    def chart(key: str, title: str) -> Chart:
        series = {name: [each[key] for each in parts] for name, (_, parts) in sides.items()}
        starts, y = [period.start for period in periods], axis(title, min=0, max=1)
        drawn = charts.columns(f"{title} by period", starts, series, axis(), y)
        for bars, (colour, _) in zip(drawn.config["data"]["datasets"], sides.values(), strict=True):
            bars["backgroundColor"] = colour
        return drawn

    return [chart("average_precision", "Average precision"), chart("roc_auc", "AUC")]


def _subtitle(result: Performance) -> str:
    days = charts.span([result.start, result.end])
    return f"{result.rows:,} transactions with a mature label, {days}; {result.frauds:,} frauds"


def _findings(result: Assessment) -> Section:
    model, flagged, currency = result.model, result.model.at_threshold, result.currency
    ends = interval(model.intervals["average_precision"])
    tiles = [
        ("Average precision", number(model.average_precision), ends),
        ("Frauds caught", number(flagged.recall, ".0%"), f"by flagging {flagged.flagged:,} rows"),
    ]
    if result.fraud_money is not None:
        lost = f"of {money(result.fraud_money, currency)} in fraud"
        tiles.append(("Money caught", number(flagged.money_caught, ".0%"), lost))
    if result.savings:
        tiles.append(
            ("Saved", money(result.savings.saved, currency), "against approving everything")
        )
    for name, baseline in result.baselines.items():
        if (load := baseline.equal_load).saved is not None:
            ends = interval(load.saved_interval, ",.0f")
            tiles.append((f"Saved over {name}", money(load.saved, currency), ends))
    lists = [Bullets(items) for items in (result.findings, result.notes) if items]
    return Section("Findings", [Tiles(tiles), *lists])


def _measures(result: Assessment) -> list[Section]:
    work = [["Reviews", describe_workload(result.reviews)]]
    work.append(["Declines", describe_workload(result.declines)])
    return [
        Section(
            "What reviews buy",
            [
                _caught(result, "frauds"),
                _caught(result, "money") if result.curve.money else None,
                *(_equal_load(result, name) for name in result.baselines),
                Grid("The model's own decisions", (), work, prose=True),
            ],
        ),
        Section(
            "How well frauds are ranked",
            _grids([ranking_table(result)]),
            "Intervals resample whole days and entities, since frauds come in runs.",
        ),
    ]


def _equal_load(result: Assessment, name: str) -> Grid:
    baseline, own = result.baselines[name], result.model.at_threshold.flagged
    table, flagged = equal_load_table(name, baseline, result.currency), baseline.equal_load.flagged
    note = f"The model flags {own:,} rows in all; ties or gaps in {name} make it {flagged:,} here."
    return Grid(table.title, table.header, table.rows, "" if flagged == own else note)


def _caught(result: Assessment, what: str) -> Chart:
    series = [line("Model", result.curve.flagged_per_day, result.curve[what])]
    for (name, curve), colour in zip(result.baseline_curves.items(), cycle([RED, *MORE_COLOURS])):
        few = len(curve.flagged_per_day) < 5  # a flag is a point, not a curve
        draw = charts.dots if few else line
        series.append(draw(name, curve.flagged_per_day, curve[what], colour, 5 * few))
    caught = f"{what.capitalize()} caught"
    x, y = axis("Rows flagged a day", type="logarithmic"), axis(caught, True, min=0, max=1)
    return charts.plot(f"{caught} against review load", series, x, y, height=290)


def _grids(tables: Sequence[TextTable]) -> list[Grid]:
    return [Grid(table.title, table.header, table.rows, wide=True) for table in tables]
