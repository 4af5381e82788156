"""A feature and its value in an analyst's words."""

import calendar
import re

from gpufraud.features.feature import Feature
from gpufraud.features.inputs import SECONDS
from gpufraud.model.bundle import Bundle

_UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week"}
_KEY_SUFFIX = re.compile(r"(?<=.)[_ ](id|number|num|no|hash|token)$", re.IGNORECASE)
_NO_EARLIER = "no earlier payment by {who}{when}"
_NO_OUTCOME = "no payment by {who}{when} has a known outcome yet"
_NO_FRAUD = "no known fraud on {who}{when}"

# By kind and statistic: the sentence, and the one for a missing value.
_SENTENCES = {
    "row": {"value": ("{of} is {number}", "{of} is missing")},
    "anomaly": {"value": ("its values together have an anomaly score of {number}", "")},
    "fitted": {
        "code": ("the value of {key}", "{key} is missing"),
        "frequency": ("{who} had {payments} in training", "{key} is missing"),
        "mean": ("the usual {of} for {who} is {number}", "no usual {of} is known for {who}"),
        "distinct": ("{who} had {number} different {of} in training", "{who} is new"),
    },
    "history": {
        "count": ("{payments} by {who}{when}", "{key} is missing"),
        "since_first": ("{who} was first seen {span} ago", _NO_EARLIER),
        "since_last": ("the previous payment by {who} was {span} ago", _NO_EARLIER),
        "sum": ("a total {of} of {number} by {who}{when}", "{key} is missing"),
        "mean": ("an average {of} of {number} by {who}{when}", "no {of} by {who}{when}"),
        "std": ("{of} by {who} varies by {number}{when}", "too few payments by {who}{when}"),
        "ratio": ("{of} is {number} times the average of {who}{when}", _NO_EARLIER),
        "zscore": (
            "{of} is {size} deviations {side} the average of {who}{when}",
            "too few payments by {who}{when} to know its usual {of}",
        ),
        "trend": ("{of} by {who}{when} averaged {number} times its usual", _NO_EARLIER),
        "std_trend": ("{of} by {who}{when} varied {number} times as much as usual", _NO_EARLIER),
        "change": ("{of} is {size} {side} that of the previous payment by {who}", _NO_EARLIER),
        "last": ("the previous {of} by {who}{when} was {number}", _NO_EARLIER),
        "max": ("the largest earlier {of} by {who}{when} was {number}", _NO_EARLIER),
        "min": ("the smallest earlier {of} by {who}{when} was {number}", _NO_EARLIER),
        "max_ratio": ("{of} is {number} times the largest earlier one by {who}{when}", _NO_EARLIER),
        "share": ("{share} of the earlier payments by {who}{when} had this {of}", _NO_EARLIER),
        "distinct": ("{number} different {of} with {who}{when}", "{key} is missing"),
        "is_new": ("this {of} is {novelty} for {who}{when}", "{of} or {key} is missing"),
        "distance": ("{number} km from the previous payment by {who}", _NO_EARLIER),
        "speed": ("{number} km/h from the previous payment by {who}", _NO_EARLIER),
    },
    "label": {
        "count": ("{payments} with a known outcome by {who}{when}", "{key} is missing"),
        "sum": ("{frauds} reported on {who}{when}", "{key} is missing"),
        "mean": ("{share} of the known outcomes on {who}{when} are frauds", _NO_OUTCOME),
        "rate": ("an estimated fraud rate of {share} on {who}{when}", "{key} is missing"),
        "since_first": ("the first fraud on {who} became known {span} ago", _NO_FRAUD),
        "since_last": ("the last fraud on {who} became known {span} ago", _NO_FRAUD),
        "streak": ("{frauds} in a row on {who}{when}", "{key} is missing"),
    },
}
_OTHER = ("the {stat} of {of} for {who} is {number}", "no {stat} of {of} is known for {who}")


def subject(feature: Feature, bundle: Bundle) -> str:
    """Features that tell one story share a subject."""
    if feature.kind == "anomaly":
        return "anomaly score"
    if feature.kind == "label":
        return f"{_key(feature)} fraud history"
    if feature.kind == "history":
        return (
            f"{_key(feature)} {' and '.join(_named(n, bundle) for n in feature.of) or 'activity'}"
        )
    sources = bundle.featurizer.sources(feature.by or feature.of) or {SECONDS}
    return feature.entity or " + ".join(sorted(_named(name, bundle) for name in sources))


def sentence(feature: Feature, value: float, is_unseen: bool, bundle: Bundle) -> str:
    key, is_missing = _key(feature), value != value
    if is_unseen:
        return f"this {key} was rare or unseen in training"
    if feature.kind == "row" and feature.name in bundle.featurizer.derived and not is_missing:
        if feature.name == "hour":
            return f"paid between {value:02.0f}:00 and {value:02.0f}:59"
        if feature.name == "weekday" and bundle.schema.clock.calendar:
            return f"paid on a {calendar.day_name[int(value) % 7]}"
    template = _SENTENCES[feature.kind].get(feature.stat, _OTHER)[is_missing]
    return template.format(
        key=key,
        who=f"this {key}",
        of=" and ".join(_named(name, bundle) for name in feature.of),
        stat=feature.stat,
        when=_window(feature) + (f" where {feature.where}" if feature.where else ""),
        number=_number(value),
        size=_number(abs(value)),
        side="below" if value < 0 else "above",
        share=f"{value:.0%}" if value >= 0.1 or value == 0 else f"{value:.1%}",
        novelty="new" if value else "familiar",
        payments=_counted(value, "payment"),
        frauds=_counted(value, "fraud"),
        span=_span(value),
    )


def _key(feature: Feature) -> str:
    """The thing that a key stands for: `merchant_id` is a merchant."""
    words = _KEY_SUFFIX.sub("", feature.entity).replace("_", " ")
    return words.lower() if words.isupper() else words or " + ".join(feature.by)


def _named(column: str, bundle: Bundle) -> str:
    return {SECONDS: "time", bundle.schema.amount: "amount"}.get(column, column)


def _number(value: float) -> str:
    if abs(value) < 1:
        return f"{value:.2g}"
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def _counted(value: float, noun: str) -> str:
    return f"{_number(value)} {noun}{'' if value == 1 else 's'}"


def _span(days: float) -> str:
    for noun, per_day in ("day", 1), ("hour", 24), ("minute", 1440):
        if days * per_day >= 2:
            return _counted(round(days * per_day), noun)
    return _counted(round(days * 86_400, 0), "second")


def _window(feature: Feature) -> str:
    if not feature.window:
        return ""
    match = re.fullmatch(r"([\d.]+)([smhdw])", feature.over)
    span = _counted(float(match[1]), _UNITS[match[2]]) if match else feature.over
    return f" in the last {span.removeprefix('1 ')}"
