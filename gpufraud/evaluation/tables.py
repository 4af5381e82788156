"""Performance as tables of text, which the terminal and the pages both show."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpufraud.evaluation.baselines.comparison import Against
from gpufraud.evaluation.performance import Backtest, Performance
from gpufraud.evaluation.wording import FIGURE_NAMES, interval, money, number

_VERDICTS = {"better": "model", "worse": "baseline"}


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]


def ranking_table(whole: Performance) -> TextTable:
    header, rows = ["", "Model"], []
    for name in whole.baselines:
        header += [name, "Model's lead"]
    for key, words in FIGURE_NAMES.items():
        row = [words, _with(number(whole.model[key]), interval(whole.model.intervals[key]))]
        for baseline in whole.baselines.values():
            figure = baseline.comparison.figures[key]
            gap = _with(number(figure.difference, "+.3f"), interval(figure.interval, "+.3f"))
            row += [number(figure.baseline), gap]
        rows.append(row)
    return TextTable("Ranking", header, rows)


def equal_load_table(name: str, baseline: Against, currency: str | None) -> TextTable:
    sides = baseline.equal_load.model, baseline.equal_load.baseline
    rows = [
        ["frauds caught", *(f"{side.frauds:,}" for side in sides)],
        ["by this side alone", *(f"{side.alone:,}" for side in sides)],
    ]
    if baseline.equal_load.saved is not None:
        rows += [
            ["money caught", *(money(side.money, currency) for side in sides)],
            ["by this side alone", *(money(side.money_alone, currency) for side in sides)],
        ]
    title = f"With {baseline.equal_load.flagged:,} rows flagged by each"
    return TextTable(title, ["", "Model", name], rows)


def segment_tables(
    what: str, parts: Mapping[str, Performance], currency: str | None
) -> list[TextTable]:
    """The model's own figures in each part, then a table for each baseline."""
    first = next(iter(parts.values()))
    header = [what, "Rows", "Frauds", "AUC", "Avg. precision", "Flagged", "Recall", "Precision"]
    has_costs = any(part.savings for part in parts.values())
    rows = [
        [
            value,
            *_own_cells(part),
            *[money(part.savings.saved if part.savings else None, currency)] * has_costs,
        ]
        for value, part in parts.items()
    ]
    tables = [TextTable(f"By {what}", header + ["Saved"] * has_costs, rows)]
    for name in first.baselines:
        sides = {value: part.baselines[name] for value, part in parts.items()}
        tables.append(against_table(what, name, sides, currency))
    return tables


def backtest_tables(result: Backtest) -> list[TextTable]:
    periods, currency = {period.start: period for period in result.periods}, result.currency
    if len(periods) < len(result.periods):  # they are shorter than a day
        periods = {f"{period.start} ({n})": period for n, period in enumerate(result.periods, 1)}
    never = {start: period.never_retrained for start, period in periods.items()}
    rarer = against_table("retrained", "retrained less often", result.schedules, currency)
    return [
        *segment_tables("period", periods, currency),
        against_table("period", "never retrained", never, currency),
        replace(rarer, title=f"Retrained every {result.every} / less often, ranked within periods"),
    ]


def against_table(
    what: str, name: str, parts: Mapping[str, Against], currency: str | None
) -> TextTable:
    has_money = any(part.equal_load.saved is not None for part in parts.values())
    header = [what, "Avg. precision", "Ranks better", "Flagged by each", "Frauds caught"]
    rows = []
    for value, part in parts.items():
        figure, load = part.comparison.figures["average_precision"], part.equal_load
        rows.append(
            [
                value,
                f"{number(figure.candidate)} / {number(figure.baseline)}",
                _VERDICTS.get(part.comparison.verdict, "unclear"),
                f"{load.flagged:,}",
                f"{load.model.frauds:,} / {load.baseline.frauds:,}",
                *[money(load.saved, currency)] * has_money,
            ]
        )
    return TextTable(f"By {what}: model / {name}", header + ["Model saves"] * has_money, rows)


def _own_cells(part: Performance) -> list[str]:
    model, flagged = part.model, part.model.at_threshold
    return [
        f"{part.rows:,}",
        f"{part.frauds:,}",
        number(model.roc_auc),
        number(model.average_precision),
        f"{flagged.flagged:,}",
        number(flagged.recall, ".0%"),
        number(flagged.precision, ".0%"),
    ]


def _with(figure: str, ends: str) -> str:
    return f"{figure} ({ends})" if ends else figure
