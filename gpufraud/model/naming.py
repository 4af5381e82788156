"""Columns, keys and spans of time in an analyst's words, for reasons and definitions."""

import ast
import re
from typing import Literal, NamedTuple

from gpufraud.features.feature import Feature
from gpufraud.features.inputs import SECONDS
from gpufraud.model.bundle import Bundle

_UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week"}
_KEY_SUFFIX = re.compile(r"(?<=.)[_ ](id|number|num|no|hash|token|fingerprint)$", re.IGNORECASE)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(ID$|[A-Z](?=[a-z]))")
_SHORT_FORMS = {"cc": "card", "pan": "card", "ip": "IP address", "ip address": "IP address"}
_COMPARISONS = {
    ast.Eq: ("is", "is not"),
    ast.NotEq: ("is not", "is"),
    ast.Gt: ("is above", "is not above"),
    ast.GtE: ("is at least", "is not at least"),
    ast.Lt: ("is below", "is not below"),
    ast.LtE: ("is at most", "is not at most"),
    ast.In: ("is one of", "is none of"),
    ast.NotIn: ("is none of", "is one of"),
}


class Meaning(NamedTuple):
    """What a column holds. A `test` has words for true, and `otherwise` for false."""

    kind: Literal["number", "test", "age", "distance"]
    words: str
    otherwise: str = ""


class Names:
    def __init__(self, bundle: Bundle) -> None:
        self._amount, self._derived = bundle.schema.amount, bundle.featurizer.derived

    def column(self, name: str) -> str:
        return {SECONDS: "time", self._amount: "amount"}.get(name, name)

    def thing(self, name: str) -> str:
        """What a key stands for: `merchant_id` is a merchant."""
        spaced = _CAMEL_HUMP.sub(lambda hump: f" {hump[0].lower()}", self.column(name))
        words = _KEY_SUFFIX.sub("", spaced).replace("_", " ")
        return _SHORT_FORMS.get(words.lower(), words.lower() if words.isupper() else words)

    def things(self, name: str) -> str:
        thing = self.thing(name)
        if not thing[-1:].isalpha() or re.search("[^s]s$", thing):
            return f"values of {thing}"
        return re.sub("(?<=[^aeiou])y$", "ie", re.sub("(s|x|ch|sh)$", r"\1e", thing)) + "s"

    def key(self, feature: Feature) -> str:
        if feature.entity and feature.entity != "+".join(feature.by):
            return self.thing(feature.entity)
        return " + ".join(map(self.thing, feature.by))

    def scope(self, feature: Feature) -> str:
        """Which of the key's rows count, to follow the key: ` as receiver in the last hour`."""
        scope = f" as {' + '.join(map(self.thing, feature.seen_as))}" if feature.seen_as else ""
        scope += f" with other {self.things(feature.besides)}" if feature.besides else ""
        scope += _window(feature)
        if not feature.where:
            return scope
        meaning = self.meaning(feature.where)
        return f"{scope} where {meaning.words if meaning.kind == 'test' else feature.where}"

    def meaning(self, name: str) -> Meaning:
        """A derived column is told by its expression, where that has a familiar shape."""
        plain = Meaning("number", self.column(name))
        if name not in self._derived:
            return plain
        source = re.sub(r"\\(?=[^'\"])", "/", self._derived[name].strip())  # a pattern's \d warns
        match ast.parse(source, mode="eval").body:
            case ast.Compare(left, [sign], [right]) if (subject := self._operand(left)) and (
                other := self._operand(right)
            ):
                verbs: tuple[str, ...] = _COMPARISONS[type(sign)]
                if isinstance(sign, ast.Eq | ast.NotEq) and _column(left) and _column(right):
                    verbs = ("matches", "differs from")[:: 1 if isinstance(sign, ast.Eq) else -1]
                return Meaning("test", *(f"{subject} {verb} {other}" for verb in verbs))
            case ast.Call(ast.Name("missing"), [column]) if subject := self._operand(column):
                return Meaning("test", f"{subject} is missing", f"{subject} is given")
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                words = name.replace("_", " ")
                return Meaning("test", words, f"not {words}")
            case ast.BinOp(ast.BinOp(now, ast.Div(), ast.Constant(86400)), ast.Sub(), date) if (
                _column(now) == SECONDS and len(dates := _columns(date)) == 1
            ):
                return Meaning("age", dates[0])
            case ast.Call(ast.Name("distance"), places) if all(map(_column, places)):
                return Meaning("distance", "({}, {}) and ({}, {})".format(*map(_column, places)))
        return plain

    def _operand(self, node: ast.expr) -> str | None:
        if name := _column(node):
            return self.column(name)
        return None if _columns(node) else ast.unparse(node)


def _column(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("col"), [ast.Constant(str(name))]):
            return name
    return None


def _columns(node: ast.AST) -> list[str]:
    if name := _column(node):
        return [name]
    parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [name for part in parts for name in _columns(part)]


def number(value: float) -> str:
    if abs(value) < 1:
        return f"{value:.2g}"
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def counted(value: float, noun: str) -> str:
    return f"{number(value)} {noun}{'' if value == 1 else 's'}"


def span(days: float) -> str:
    for noun, per_day in ("year", 1 / 365.25), ("day", 1), ("hour", 24), ("minute", 1440):
        if days * per_day >= 2:
            return counted(round(days * per_day), noun)
    return counted(round(days * 86_400, 0), "second")


def _window(feature: Feature) -> str:
    if not feature.window:
        return ""
    match = re.fullmatch(r"([\d.]+)([smhdw])", feature.over)
    length = counted(float(match[1]), _UNITS[match[2]]) if match else feature.over
    return f" in the last {length.removeprefix('1 ')}"
