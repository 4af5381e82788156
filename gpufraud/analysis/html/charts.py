"""The few kinds of chart that the pages use, as Chart.js configurations."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpufraud.analysis.html.page import Chart
from gpufraud.evaluation.wording import number as number

BLUE, RED, GREY = "#2b6cb0", "#d9480f", "#98a2b3"
LEGITIMATE_SERIES, FRAUD_SERIES = "Legitimate", "Fraud"
BAR_HEIGHT = 25


def axis(title: str = "", percent: bool = False, **more: Any) -> dict[str, Any]:
    ticks = {"format": {"style": "percent", "maximumSignificantDigits": 3}} if percent else {}
    if more.get("type") == "logarithmic":
        ticks = {"format": {"maximumSignificantDigits": 3}}
    return {
        "title": {"display": bool(title), "text": title},
        "ticks": {**ticks, "maxTicksLimit": 8, "maxRotation": 0, "autoSkipPadding": 16},
        **more,
    }


def span(ends: Iterable[str]) -> str:
    """A period's first and last day, or its only one."""
    return " to ".join(dict.fromkeys(ends))


def listed(items: Iterable[str], most: int = 8) -> str:
    every = list(items)
    return "; ".join(every[:most]) + (f" and {len(every) - most} more" if every[most:] else "")


def left_out(duplicates: int) -> str:
    return f"{duplicates:,} duplicates left out" if duplicates else "no duplicates"


def rounded(values: Any) -> list[float]:
    """Five digits are more than a screen shows, and keep the page small."""
    return [float(f"{value:.5g}") for value in np.asarray(values, float).tolist()]


def dots(name: str, x: Any, y: Any, colour: Any = BLUE, size: float = 2.5) -> dict[str, Any]:
    points = [{"x": a, "y": b} for a, b in zip(rounded(x), rounded(y), strict=True)]
    style = {"backgroundColor": colour, "pointRadius": size, "pointBorderWidth": 0}
    return {"label": name, "data": points, **style}


def line(name: str, x: Any, y: Any, colour: str = BLUE, size: float = 0) -> dict[str, Any]:
    style = {"borderColor": colour, "borderWidth": 1 if colour == GREY else 2, "showLine": True}
    return dots(name, x, y, colour, size) | style


def plot(
    title: str, series: Sequence[Any], x: Any, y: Any, note: str = "", height: int = 260
) -> Chart:
    return Chart(title, _config("scatter", [], series, {"x": x, "y": y}), note, height)


def columns(
    title: str, labels: Sequence[str], series: Mapping[str, Any], x: Any, y: Any, note: str = ""
) -> Chart:
    scales = {"x": {**x, "grid": {"display": False}}, "y": y}
    return Chart(title, _config("bar", labels, _bars(series), scales), note)


def bars(
    title: str, labels: Sequence[str], series: Mapping[str, Any], x: Any, note: str = ""
) -> Chart:
    """Horizontal, so that long names can be read."""
    config = _config("bar", labels, _bars(series), {"x": x, "y": _names_axis()}, indexAxis="y")
    return Chart(title, config, note, 70 + BAR_HEIGHT * len(labels))


def swarm(title: str, names: Sequence[str], series: Any, x: Any, note: str) -> Chart:
    """Dots whose `y` is near the place of a name."""
    scales = {"x": x, "y": {"display": False, "reverse": True, "min": -0.5}}
    scales["y"]["max"] = len(names) - 0.5
    scales["names"] = {**_names_axis(), "type": "category", "axis": "y", "position": "left"}
    scales["names"] |= {"labels": list(names), "offset": True}
    return Chart(title, _config("scatter", [], [series], scales), note, 70 + 26 * len(names))


def boxes(title: str, groups: Mapping[str, np.ndarray]) -> Chart:
    """The median, the quartiles, and whiskers to the 5th and 95th percentiles."""
    marks = [rounded(np.quantile(v, [0.05, 0.25, 0.5, 0.75, 0.95])) for v in groups.values()]
    colours = [RED if name == FRAUD_SERIES else BLUE for name in groups]
    series = [
        {"data": [[q[low], q[high]] for q in marks], **style}
        for low, high, style in (
            (2, 2, {"barThickness": 26, "minBarLength": 3, "backgroundColor": "#101828"}),
            (1, 3, {"barThickness": 26, "backgroundColor": colours}),
            (0, 4, {"barThickness": 2, "backgroundColor": colours}),
        )
    ]
    scales = {"x": axis(beginAtZero=False), "y": _names_axis()}
    config = _config("bar", list(groups), series, scales, indexAxis="y", grouped=False)
    return Chart(title, config, height=120)


def _names_axis() -> dict[str, Any]:
    return {
        "ticks": {"autoSkip": False, "font": {"size": 11, "lineHeight": 1}},
        "grid": {"display": False},
    }


def _bars(series: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "label": name,
            "data": rounded(values),
            "backgroundColor": RED if name == FRAUD_SERIES else BLUE,
        }
        for name, values in series.items()
    ]


def _config(
    kind: str, labels: Sequence[str], series: Sequence[Any], scales: Any, **options: Any
) -> dict[str, Any]:
    legend = {"display": sum(bool(each.get("label")) for each in series) > 1}
    return {
        "type": kind,
        "data": {"labels": list(labels), "datasets": list(series)},
        "options": {"scales": scales, "plugins": {"legend": legend}, **options},
    }
