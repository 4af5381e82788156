"""Derived columns: a small, closed subset of Python's expression syntax. Nothing is executed."""

import ast
import inspect
import math
import operator
import re
import warnings
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpufraud.data.columns import shown
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.data.values import LARGEST, Level, canonical
from gpufraud.durations import DAY
from gpufraud.engine import Array
from gpufraud.errors import InputError
from gpufraud.features import text
from gpufraud.features.geography import great_circle_km

if TYPE_CHECKING:
    from gpufraud.features.inputs import Inputs

Step: TypeAlias = Callable[["Inputs"], Any]

_ARITHMETIC: dict[type, Callable[[Any, Array, Array], Array]] = {
    ast.Add: lambda xp, x, y: x + y,
    ast.Sub: lambda xp, x, y: x - y,
    ast.Mult: lambda xp, x, y: x * y,
    ast.Div: lambda xp, x, y: x / y,
    # Spelt out, since NumPy makes 1 // 0.1 nine and CuPy makes it ten.
    ast.FloorDiv: lambda xp, x, y: xp.floor(x / y),
    ast.Mod: lambda xp, x, y: x - xp.floor(x / y) * y,
    ast.Pow: lambda xp, x, y: x**y,
}
_ORDER = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}


def _month(xp: Any, day: Array) -> Array:
    """The calendar month of a day since 1970, counted through years that start in March."""
    era_day = (day + 719_468) % 146_097
    year = (era_day - era_day // 1460 + era_day // 36_524 - era_day // 146_096) // 365
    year_day = era_day - (365 * year + year // 4 - year // 100)
    return ((5 * year_day + 2) // 153 + 2) % 12 + 1


def _distance(xp: Any, north: Array, east: Array, other_north: Array, other_east: Array) -> Array:
    radians = math.pi / 180
    return great_circle_km(
        xp, north * radians, other_north * radians, (east - other_east) * radians
    )


_NUMERIC: dict[str, Callable[..., Array]] = {
    "number": lambda xp, x: x,
    "abs": lambda xp, x: abs(x),
    "floor": lambda xp, x: xp.floor(x),
    "round": lambda xp, x: xp.rint(x),
    "sqrt": lambda xp, x: xp.sqrt(x),
    "log1p": lambda xp, x: xp.sign(x) * xp.log1p(abs(x)),  # signed, for refunds
    "sin": lambda xp, x: xp.sin(x),
    "cos": lambda xp, x: xp.cos(x),
    "min": lambda xp, x, y: xp.minimum(x, y),
    "max": lambda xp, x, y: xp.maximum(x, y),
    "where": lambda xp, test, x, y: xp.where(abs(test) > 0, x, y),
    "calendar_month": _month,
    "distance": _distance,
}


def _uses_column(tree: ast.expr) -> bool:
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return any(name.id == "col" or name not in called for name in names)


@lru_cache(maxsize=256)
def _text_function(
    source: str, function: Callable[..., Any], *arguments: Any
) -> Callable[[Level], Level]:
    """The same object for each copy of an expression, so that they share what it has worked out."""

    @lru_cache(maxsize=4096)
    def apply(level: Level) -> Level:
        try:
            return None if level is None else canonical(function(str(level), *arguments))
        except ValueError as error:
            raise InputError(f"in {source!r}, {shown(level)} {error}") from None

    return apply


def parsed(source: str) -> ast.expr:
    if "\0" in source:  # a ValueError before Python 3.11.4
        raise SyntaxError("it contains a null byte")
    with warnings.catch_warnings(action="ignore"):  # '\d' in a pattern is meant as written
        return ast.parse(source.strip(), mode="eval").body


class Expression:
    def __init__(self, source: str) -> None:
        self.source = source
        self.inputs: set[str] = set()
        try:
            tree = parsed(source)
            self.is_text = self._is_text(tree)
            self._step = self._column(tree) if self.is_text else self._finite(tree)
        except (SyntaxError, RecursionError, MemoryError, OverflowError, re.error) as error:
            raise InputError(f"{source!r} is not an expression: {error}") from None
        if not self.inputs:
            raise InputError(f"{source!r} uses no column")

    def __call__(self, inputs: "Inputs") -> Any:
        return self._step(inputs)

    @staticmethod
    def _is_text(node: ast.expr) -> bool:
        called = isinstance(node, ast.Call) and getattr(node.func, "id", None)
        return called in text.FUNCTIONS and called != "length"

    def _name(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("col"), [ast.Constant(str(name))]):
                self.inputs.add(name)
                return name
        return None

    def _column(self, node: ast.expr) -> Step:
        """A step that gives numbers or a category, whichever the node is."""
        if name := self._name(node):
            return lambda inputs: inputs[name]
        match node:
            case ast.Call(ast.Name(called), [subject, *rest], []) if called in text.FUNCTIONS:
                return self._text_call(called, self._column(subject), rest)
        step = self._finite(node)
        if not _uses_column(node):
            raise self._wrong(f"{ast.unparse(node)} must be a column, or be made from one")
        return step

    def _finite(self, node: ast.expr) -> Step:
        """A step whose infinite or overlarge results are missing."""
        step = self._number(node)

        def finite(inputs: "Inputs") -> Array:
            result = step(inputs)
            return inputs.xp.where(abs(result) <= LARGEST, result, math.nan)[()]

        return finite

    def _text_call(self, called: str, subject: Step, rest: list[ast.expr]) -> Step:
        function, arguments = text.FUNCTIONS[called], [self._constant(node) for node in rest]
        if called == "extract":
            arguments = [re.compile(str(pattern)).pattern for pattern in arguments]
        if not text.accepts(function, arguments):
            raise self._wrong(f"{called} is given the wrong number or kind of arguments")

        apply = _text_function(self.source, function, *arguments)
        return lambda inputs: inputs.map_levels(apply, subject(inputs))

    def _number(self, node: ast.expr) -> Step:
        if name := self._name(node):
            return lambda inputs: inputs.numbers(name)
        match node:
            case ast.Constant(int(value) | float(value)):
                constant = np.float64(value)
                return lambda inputs: constant
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                operation, a, b = _ARITHMETIC[type(sign)], self._number(left), self._number(right)
                return lambda inputs: operation(inputs.xp, a(inputs), b(inputs))
            case ast.UnaryOp(ast.USub(), operand):
                a = self._number(operand)
                return lambda inputs: -a(inputs)
            case ast.UnaryOp(ast.Not(), operand):
                a = self._number(operand)
                return lambda inputs: (a(inputs) == 0) * 1.0
            case ast.BoolOp(word, operands):
                join = operator.and_ if isinstance(word, ast.And) else operator.or_
                steps = [self._number(operand) for operand in operands]
                return lambda inputs: reduce(join, (abs(s(inputs)) > 0 for s in steps)) * 1.0
            case ast.Compare(left, [sign], [right]):
                return self._comparison(left, sign, right)
            case ast.Call(ast.Name("missing"), [subject], []):
                return self._among(subject, [None], wanted=True)
            case ast.Call(ast.Name("days"), arguments, []):
                return self._days(arguments)
            case ast.Call(ast.Name(called), _, []) if called in text.FUNCTIONS:
                a = self._column(node)
                return lambda inputs: inputs.as_numbers(a(inputs))
            case ast.Call(ast.Name(called), arguments, []) if called in _NUMERIC:
                function, steps = _NUMERIC[called], [self._number(a) for a in arguments]
                if len(steps) != len(inspect.signature(function).parameters) - 1:
                    raise self._wrong(f"{called} is given the wrong number of arguments")
                return lambda inputs: function(inputs.xp, *[step(inputs) for step in steps])
            case ast.Constant(str(quoted)):
                raise self._wrong(f"{quoted!r} is text, and only a number can stand there")
            case ast.Tuple():
                raise self._wrong("a comma is out of place; write 1000, not 1,000")
            case ast.BinOp(_, ast.BitAnd() | ast.BitOr()) | ast.UnaryOp(ast.Invert()):
                raise self._wrong("write and, or and not in place of &, | and ~")
        known = ", ".join(sorted([*_NUMERIC, *text.FUNCTIONS, "col", "days", "missing"]))
        raise self._wrong(f"{ast.unparse(node)} is not allowed; the functions are {known}")

    def _days(self, arguments: list[ast.expr]) -> Step:
        """A date in another form is an error, or the feature would vanish in silence."""
        if len(arguments) != 2:
            raise self._wrong("days is given the wrong number of arguments")
        dates, clock = self._column(arguments[0]), Clock(format=str(self._constant(arguments[1])))

        @lru_cache(maxsize=4096)
        def parse(level: Level) -> int:
            try:
                return clock.parse(level)
            except ValueError as error:
                raise self._wrong(f"{shown(level)} {error}") from None

        def days(inputs: "Inputs") -> Array:
            times = inputs.as_times(dates(inputs), clock, parse)
            return inputs.xp.where(times == NO_TIME, math.nan, times / DAY)

        return days

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Step:
        if type(sign) in _ORDER:
            compare, a, b = _ORDER[type(sign)], self._number(left), self._number(right)
            return lambda inputs: compare(a(inputs), b(inputs)) * 1.0
        wanted = isinstance(sign, ast.Eq | ast.In)
        if isinstance(sign, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple):
            return self._among(left, [self._constant(item) for item in right.elts], wanted)
        if not isinstance(sign, ast.Eq | ast.NotEq):
            raise self._wrong("compare with ==, !=, <, <=, >, >=, or in [...]")
        for subject, other in (left, right), (right, left):
            if not _uses_column(other):
                return self._among(subject, [self._constant(other)], wanted)
        a, b = self._column(left), self._column(right)

        def same(inputs: "Inputs") -> Array:
            first, second = inputs.as_hashes(a(inputs)), inputs.as_hashes(b(inputs))
            either_missing = (first == 0) | (second == 0)
            return inputs.xp.where(either_missing, math.nan, ((first == second) == wanted) * 1.0)

        return same

    def _among(self, subject: ast.expr, values: list[Any], wanted: bool) -> Step:
        column, levels = self._column(subject), set(map(canonical, values))

        def test(level: Level) -> float:
            return float((level in levels) == wanted)

        return lambda inputs: inputs.as_numbers(column(inputs), test)

    def _constant(self, node: ast.expr) -> Any:
        try:
            value = ast.literal_eval(node)
            canonical(value)
        except (ValueError, TypeError):
            raise self._wrong(f"{ast.unparse(node)} must be a number or quoted text") from None
        return value

    def _wrong(self, problem: str) -> InputError:
        return InputError(f"in {self.source!r}, {problem}")
