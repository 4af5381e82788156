"""A profile's sections about fraud and amounts: by class, by category and over time."""

import calendar
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import BLUE, FRAUD_SERIES, GREY, LEGITIMATE_SERIES, RED, axis
from gpufraud.analysis.html.page import Chart, Section
from gpufraud.analysis.profile.sample import Sample
from gpufraud.durations import DAY
from gpufraud.engine import to_host

HOUR = DAY // 24
MOST_STEPS = 120
MOST_CATEGORIES, MOST_VALUES, FEWEST_ROWS = 6, 8, 50


def classes(sample: Sample) -> Section:
    label, blocks = sample.label, []
    if label is not None:
        counts = {
            LEGITIMATE_SERIES: int((label == 0).sum()),
            FRAUD_SERIES: int((label == 1).sum()),
            "Unlabelled": sample.unlabelled,
            "Declined": sample.declined,
        }
        sizes = {name: size for name, size in counts.items() if size}
        names = [f"{name} ({size:,})" for name, size in sizes.items()]
        series = {"Rows": list(sizes.values())}
        blocks.append(charts.columns("Class balance", names, series, axis(), axis("Rows")))
        colours = [{LEGITIMATE_SERIES: BLUE, FRAUD_SERIES: RED}.get(name, GREY) for name in sizes]
        blocks[0].config["data"]["datasets"][0] |= {"backgroundColor": colours, "minBarLength": 2}
    return Section("Classes and amounts", [*blocks, _amounts(sample)])


def _amounts(sample: Sample) -> Chart | None:
    if sample.amount is None:
        return None
    rows = sample.studied[abs(sample.amount[sample.studied]) > 0]
    if not len(rows):
        return None
    size = np.log10(abs(sample.amount[rows]))
    low, high = np.quantile(size, [0.001, 0.9999])
    edges = np.linspace(low, max(high, low + 0.1), 31)
    groups = {"All rows": size}
    if sample.label is not None:
        groups = {
            LEGITIMATE_SERIES: size[sample.label[rows] == 0],
            FRAUD_SERIES: size[sample.label[rows] == 1],
        }
    shares = {
        name: np.histogram(values.clip(low, high), edges)[0] / max(len(values), 1)
        for name, values in groups.items()
    }
    labels = [f"{float(f'{10**edge:.2g}'):,g}" for edge in edges[:-1]]
    x, y = axis("Size of the amount (log scale)"), axis("Share of the class", True)
    return charts.columns(
        "Amount" if sample.label is None else "Amount by class", labels, shares, x, y
    )


def over_time(sample: Sample) -> Section:
    time, clock = sample.time[sample.period], sample.data.table.schema.clock
    unit, length = (HOUR, "hour") if np.ptp(time) < 5 * DAY else (DAY, "day")
    units = int(np.ptp(time) // unit // MOST_STEPS + 1)
    step = (time // unit - time[0] // unit) // units
    starts = ((time[0] // unit + np.arange(step[-1] + 1) * units) * unit).tolist()
    labels = [
        clock.describe(start) + (f", {start // HOUR % 24:02}h" if unit == HOUR else "")
        for start in starts
    ]
    x = axis(f"Each bar is {units} {length}{'s' * (units > 1)}")
    covered = np.bincount(np.arange(time[-1] // unit - time[0] // unit + 1) // units)
    rate = {"Rows": np.bincount(step) / covered}  # the last bar may be a short one
    blocks = [charts.columns("Transactions", labels, rate, x, axis(f"Rows per {length}"))]
    for title, name, values, y in (
        ("Fraud over time", FRAUD_SERIES, sample.label, axis("Fraud rate", True)),
        ("Amount over time", "Amount", sample.amount, axis("Mean amount")),
    ):
        if values is not None:
            means = _means(step, values[sample.period], labels)
            blocks.append(charts.columns(title, labels, {name: means}, x, y))
    when, note = (
        sample.time[sample.studied],
        "" if clock.calendar else "Counted from the data's own origin.",
    )
    weekdays = list(calendar.day_abbr) if clock.calendar else [f"day {n}" for n in range(7)]
    cycles = [("hour", when // HOUR % 24, [f"{hour:02}" for hour in range(24)])]
    if unit == DAY:
        cycles.append(("weekday", (when // DAY + 3 * clock.calendar) % 7, weekdays))
    for name, group, names in cycles:
        if sample.label is None:
            title, y = f"Transactions by {name}", axis("Rows")
            series = {"Rows": np.bincount(group, minlength=len(names))}
        else:
            title, y = f"Fraud by {name}", axis("Fraud rate", True)
            series = {FRAUD_SERIES: _means(group, sample.label[sample.studied], names)}
        blocks.append(charts.columns(title, names, series, axis(), y, note))
    return Section("Time", blocks)


def _means(group: np.ndarray, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    return pd.Series(values).groupby(group).mean().reindex(range(len(names))).to_numpy()


def by_category(sample: Sample) -> Section:
    ranked = sorted(_category_charts(sample), key=lambda pair: -pair[0])[:MOST_CATEGORIES]
    note = "The categories that say most about fraud, and the commonest values of each."
    return Section("Fraud by category", [chart for _, chart in ranked], note)


def _category_charts(sample: Sample) -> Iterator[tuple[float, Chart]]:
    """Each with how much the fraud rate differs between its values."""
    if sample.label is None:
        return
    table, label = sample.data.table, sample.label[sample.studied]
    for name in filter(sample.may_name_values, table.levels):
        codes = to_host(table.array(name))[sample.studied].astype(np.intp) + 1
        rows, values = np.bincount(codes), ["missing", *table.levels[name]]
        shown = [c for c in np.argsort(-rows)[:MOST_VALUES] if rows[c] >= FEWEST_ROWS]
        if len(shown) > 1:
            rate = np.bincount(codes, label)[shown] / rows[shown]
            labels = [f"{str(values[code])[:30]} ({rows[code]:,} rows)" for code in shown]
            chart = charts.bars(name, labels, {FRAUD_SERIES: rate}, axis("Fraud rate", True))
            yield float(rows[shown] @ (rate - label.mean()) ** 2), chart
