"""A feature in an analyst's words: its definition, and a sentence for any value of it."""

import calendar
import math
import re
from collections.abc import Callable
from typing import NamedTuple

from gpufraud.data.values import Level
from gpufraud.features.feature import Feature
from gpufraud.features.inputs import SECONDS
from gpufraud.model.bundle import Bundle
from gpufraud.model.naming import Meaning, Names, counted, number, span

_NO_KEY = "{key} is missing"
_NO_EARLIER = "no earlier payment by {who}"
_NO_VALUE = "no earlier {of} by {who} to compare with"
_NO_OUTCOME = "no payment by {who} has a known outcome yet"
_NO_FRAUD = "no known fraud on {who}"
_TOO_FEW = "too few payments by {who} to know its usual {of}"
_UNCHANGED = "this {key} has no older payments to compare, or its {of} never changes"
_PERSONAL = re.compile(r"@|(\d[ -]?){12}")  # reasons are logged, so these values stay out
_LONGEST_VALUE = 40


class Words(NamedTuple):
    """`{who}` is the key with the rows that count: "this card in the last day"."""

    definition: str
    sentence: str
    missing: str = _NO_KEY
    special: tuple[float, str] | None = None  # a value with a sentence of its own
    dull: tuple[float, float] | None = None  # values in this range tell an analyst nothing
    compared: bool = False  # whether the number needs "unusually high" to mean something


_USUAL, _NONE = (0.8, 1.25), (0.0, 0.0)

# fmt: off
WORDS = {
    "anomaly": {
        "value": Words(
            "how unusual {of} are together, by an isolation forest",
            "its values together have an anomaly score of {number}", compared=True),
    },
    "fitted": {
        "code": Words("the {key}, as a category", "this {key} is riskier than most"),
        "frequency": Words(
            "how many training rows had this {key}", "{who} had {payments} in training"),
        "mean": Words(
            "the mean {of} for {who} in training", "the usual {of} for {who} is {number}",
            "no usual {of} is known for {who}", compared=True),
        "std": Words(
            "the standard deviation of {of} for {who} in training",
            "{of} for {who} usually varies by {number}", _TOO_FEW, compared=True),
        "distinct": Words(
            "how many different {things} {who} had in training",
            "{who} had {number} different {things} in training", "{who} is new",
            (1, "{who} had only one {thing} in training")),
    },
    "history": {
        "count": Words("the number of payments by {who}", "{payments} by {who}", compared=True),
        "since_first": Words(
            "days since the first payment by {who}",
            "the first payment by {who} was {span} ago", _NO_EARLIER),
        "since_last": Words(
            "days since the previous payment by {who}",
            "the previous payment by {who} was {span} ago", _NO_EARLIER),
        "sum": Words(
            "the total {of} by {who}", "a total {of} of {number} by {who}", compared=True),
        "mean": Words(
            "the mean {of} by {who}", "an average {of} of {number} by {who}", "no {of} by {who}",
            compared=True),
        "std": Words(
            "the standard deviation of {of} by {who}", "{of} by {who} varies by {number}",
            _TOO_FEW, (0, "every payment by {who} has the same {of}"), compared=True),
        "ratio": Words(
            "the ratio of {of} to the mean of earlier payments by {who}",
            "{of} is {number} times the average of {who}", _NO_VALUE,
            (1, "{of} equals the average of {who}"), _USUAL),
        "zscore": Words(
            "how many standard deviations {of} is above that of earlier payments by {who}",
            "{of} is {size} standard deviations {side} the average of {who}", _TOO_FEW,
            dull=(-0.5, 0.5)),
        "trend": Words(
            "the mean {of} of earlier payments by {who}, over their mean at all times",
            "{of} by {who} averaged {number} times its usual", _NO_VALUE,
            (1, _UNCHANGED), _USUAL),
        "std_trend": Words(
            "the standard deviation of {of} by {who}, over that at all times",
            "{of} by {who} varied {number} times as much as usual", _TOO_FEW,
            (1, _UNCHANGED), _USUAL),
        "change": Words(
            "the change in {of} from the previous payment by {who}",
            "{of} is {size} {side} that of the previous payment by {who}", _NO_VALUE,
            (0, "the same {of} as the previous payment by {who}")),
        "last": Words(
            "the {of} of the previous payment by {who}",
            "the previous {of} by {who} was {number}", _NO_VALUE, compared=True),
        "max": Words(
            "the largest earlier {of} by {who}",
            "the largest earlier {of} by {who} was {number}", _NO_VALUE, compared=True),
        "min": Words(
            "the smallest earlier {of} by {who}",
            "the smallest earlier {of} by {who} was {number}", _NO_VALUE, compared=True),
        "max_ratio": Words(
            "the ratio of {of} to the largest earlier one by {who}",
            "{of} is {number} times the largest earlier one by {who}", _NO_VALUE,
            (1, "{of} equals the largest earlier one by {who}")),
        "share": Words(
            "the share of earlier payments by {who} that had this {thing}",
            "{share} of the earlier payments by {who} had this {thing}", _NO_VALUE,
            (0, "no earlier payment by {who} had this {thing}")),
        "distinct": Words(
            "the number of different {things} seen with {who}",
            "{number} different {things} with {who}", _NO_KEY,
            (1, "only one {thing} with {who}"), compared=True),
        "is_new": Words(
            "whether this {thing} is new for {who}", "this {thing} is new for {who}",
            "{thing} or {key} is missing", (0, "this {thing} was seen before with {who}")),
        "distance": Words(
            "kilometres from the previous payment by {who}, by {of}",
            "{number} km from the previous payment by {who}", _NO_VALUE),
        "speed": Words(
            "kilometres an hour from the previous payment by {who}, by {of}",
            "{number} km/h from the previous payment by {who}", _NO_VALUE),
    },
    "label": {
        "count": Words(
            "the number of outcomes that became known for {who}",
            "{payments} with a known outcome by {who}", compared=True),
        "sum": Words(
            "the number of frauds reported on {who}", "{frauds} reported on {who}", dull=_NONE),
        "mean": Words(
            "the share of frauds among the outcomes that became known for {who}",
            "{share} of the known outcomes on {who} are frauds", _NO_OUTCOME,
            (1, "every known outcome on {who} is a fraud"), _NONE),
        "rate": Words(
            "the share of frauds among the known outcomes on {who}, drawn towards 2% if few",
            "an estimated fraud rate of {share} on {who}", compared=True),
        "since_first": Words(
            "days since the first fraud was reported on {who}",
            "the first fraud on {who} became known {span} ago", _NO_FRAUD),
        "since_last": Words(
            "days since the last fraud was reported on {who}",
            "the last fraud on {who} became known {span} ago", _NO_FRAUD),
        "streak": Words(
            "the number of frauds on {who} since its last legitimate payment",
            "{frauds} in a row on {who}", dull=_NONE),
        "fraud_mismatch": Words(
            "in about how many of {compared} it differs from the closest known frauds on {who}",
            "it is {close} the known frauds on {who}", _NO_FRAUD),
        "legit_mismatch": Words(
            "in about how many of {compared} it differs from the closest good payments by {who}",
            "it is {close} the legitimate payments by {who}",
            "no legitimate payment by {who} to compare it with"),
        "fraud_likeness": Words(
            "how many more of {compared} it shares with a known fraud on {who} than with a "
            "legitimate payment",
            "it is {like} like the known frauds on {who} than like its legitimate payments",
            _NO_OUTCOME, (0, "it is as like the known frauds on {who} as its other payments"),
            (-math.inf, 0)),
    },
}
# fmt: on

_VALUES: dict[str, Callable[[float], str]] = {
    "number": number,
    "size": lambda value: number(abs(value)),
    "like": lambda value: "less" if value < 0 else "more",
    "side": lambda value: "below" if value < 0 else "above",
    "share": lambda value: f"{value:.0%}" if value >= 0.1 else f"{value:.1%}",
    "payments": lambda value: counted(value, "payment"),
    "frauds": lambda value: counted(value, "fraud"),
    "span": lambda value: span(abs(value)),
    "order": lambda value: "after" if value < 0 else "before",
    "hour": lambda value: f"{value:02.0f}",
    "weekday": lambda value: calendar.day_name[int(value) % 7],
}


class Wording:
    """The words for one feature of a model.

    `deciles` are the feature's in training, against which a value is unusually high or low.
    """

    def __init__(self, feature: Feature, bundle: Bundle, deciles: list[float] | None = None):
        self.feature, self._bundle, self._names = feature, bundle, Names(bundle)
        self._low, self._high = (deciles[0], deciles[-1]) if deciles else (-math.inf, math.inf)
        names, key = self._names, self._names.key(feature)
        self._fields = {
            "key": key,
            "who": f"this {key}{names.scope(feature)}",
            "of": " and ".join(map(names.column, feature.of)),
            "compared": counted(len(feature.of), "field"),
        }
        if feature.of:
            self._fields |= {"thing": names.thing(feature.of[0])}
            self._fields |= {"things": names.things(feature.of[0])}
        self._is_flag = False
        if feature.kind == "row":
            self.words = self._of_column(names.meaning(feature.name), deciles or [])
        else:
            self.words = WORDS[feature.kind][feature.stat]
        values = _VALUES | {"close": self._closeness}
        # A file's reasons take thousands of sentences, so their fixed words are filled in once.
        parts = re.split(r"\{(\w+)\}", self.words.sentence)
        self._parts = [
            values.get(p) or self._fields[p] if at % 2 else p for at, p in enumerate(parts)
        ]

    def _closeness(self, mismatch: float) -> str:
        """Beside other payments, since a mismatch also falls with the number of outcomes."""
        if mismatch <= self._low < self._high:
            return "unusually close to"
        return "unusually far from" if mismatch > self._high else "at a usual distance from"

    def _of_column(self, meaning: Meaning, deciles: list[float]) -> Words:
        name, missing = self.feature.name, "{of} is missing"
        source = self._bundle.featurizer.derived.get(name, "")
        self._fields |= {"words": meaning.words, "otherwise": meaning.otherwise, "source": source}
        if built_in := self._built_in(name, source):
            return built_in
        if meaning.kind == "test":
            return Words("whether {words}", "{words}", missing, (0, "{otherwise}"))
        if meaning.kind == "age":
            sentence = "{words} was {span} {order} this payment"
            return Words("days since {words}", sentence, "{words} is missing")
        if meaning.kind == "distance":
            return Words("kilometres between {words}", "{number} km between {words}", missing)
        # A column that is nearly always 0 or 1 is taken for a flag.
        self._is_flag = bool(deciles) and deciles[0] == 0 and set(deciles) <= {0, 1}
        definition = "the value of `{source}`" if source else "the payment's {of}"
        return Words(definition, "{of} is {number}", missing, compared=True)

    def _built_in(self, name: str, source: str) -> Words | None:
        currencies = self._bundle.schema.currencies
        if name == "hour" and SECONDS in source:
            return Words("the hour of the day", "paid between {hour}:00 and {hour}:59")
        if name == "weekday" and SECONDS in source and self._bundle.schema.clock.calendar:
            return Words("the day of the week", "paid on a {weekday}")
        if name == "weekday" and SECONDS in source:
            return Words("the day of a seven-day cycle", "paid on day {number} of the weekly cycle")
        if name == self._bundle.schema.amount and source and currencies and currencies.conversion:
            definition = "the payment's amount, converted to one currency"
            return Words(definition, "{of} is {number}", "{of} is missing", compared=True)
        if name == "amount_cents" and source:
            sentence, whole = "the amount has {number} cents", (0, "the amount is a whole number")
            return Words("the amount's fraction, in cents", sentence, "amount is missing", whole)
        return None

    @property
    def subject(self) -> str:
        """Features that tell one story share a subject."""
        feature, names, key = self.feature, self._names, self._fields["key"]
        if feature.kind == "anomaly":
            return "anomaly score"
        if feature.kind == "label":
            return f"{key} fraud history"
        if feature.kind == "history":
            return f"{key} {self._fields['of'] or 'activity'}"
        sources = self._bundle.featurizer.sources(feature.by or feature.of) or {SECONDS}
        return feature.entity or " + ".join(sorted(map(names.column, sources)))

    @property
    def definition(self) -> str:
        text = self.words.definition.format_map(self._fields)
        return f"{text[0].upper()}{text[1:]}."

    @property
    def is_dull_when_missing(self) -> bool:
        return self.words.missing == _NO_FRAUD

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """Those whose blank leaves the feature missing, whatever the history."""
        feature = self.feature
        if feature.kind == "row" or not feature.by:
            return ()
        return (feature.by[0], *(feature.of if feature.kind == "history" else ()))

    def blank(self, column: str) -> str:
        return f"{self._names.column(column)} is missing"

    @property
    def unknown(self) -> str:
        """For a missing value whose cause cannot be looked up."""
        return f"{self.words.definition.format_map(self._fields)} is unknown"

    def sentence(self, value: float) -> str:
        words = self.words
        if value != value:
            return words.missing.format_map(self._fields)
        if words.special and value == words.special[0]:
            return words.special[1].format_map(self._fields)
        if self._is_flag and value in (0, 1):
            rare = ", which is rare" if value > self._high else ""
            return f"{self._fields['of'].replace('_', ' ')}: {'yes' if value else 'no'}{rare}"
        text = "".join([part if isinstance(part, str) else part(value) for part in self._parts])
        if words.compared and (value < self._low or value > self._high):
            return f"{text} (unusually {'low' if value < self._low else 'high'})"
        return text

    def category(self, level: Level, value: float, is_unseen: bool) -> str:
        """The sentence for a category's code or frequency, with the row's own value if known."""
        key, shown = self._fields["key"], "" if level is None else str(level)
        if len(shown) > _LONGEST_VALUE or _PERSONAL.search(shown) or not shown.isprintable():
            shown = ""
        if is_unseen:
            return f"{f'{key} {shown}' if shown else f'this {key}'} was rare or unseen in training"
        return f"{key} is {shown}" if shown and self.feature.is_category else self.sentence(value)


def definition(feature: Feature, bundle: Bundle) -> str:
    """One sentence on what a feature measures: "The mean amount by this card in the last day."."""
    return Wording(feature, bundle).definition
