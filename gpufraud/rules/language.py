"""A rule's condition: an expression, which may also use `score`, `listed` and statistics.

A comparison with a missing value is neither true nor false, as in SQL, so a rule that cannot be
computed does not fire, even under `not`. Each part is therefore compiled to a test of whether it
is surely true, or surely false.
"""

import ast
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from pydantic import ValidationError

from gpufraud.data.values import LARGEST, canonical, na_as_code
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression, parsed
from gpufraud.features.feature import Feature
from gpufraud.features.history.statistics import STATISTICS
from gpufraud.rules.lists import folded
from gpufraud.rules.vocabulary import SCORE, Vocabulary

Step = Callable[[Any], Any]  # of `RuleInputs`
LONGEST = 4000  # characters
# The comparison that holds where this one is true, and the one that holds where it is false.
_ORDER = {
    ast.Lt: (operator.lt, operator.ge),
    ast.LtE: (operator.le, operator.gt),
    ast.Gt: (operator.gt, operator.le),
    ast.GtE: (operator.ge, operator.lt),
}
_STATISTICS = {
    name for kind in STATISTICS.values() for name, own in kind.items() if own.takes != "columns"
}
_WORDS = ("of", "by", "over", "where", "seen_as", "besides")


def column_of(statistic: Feature) -> str:
    """The name under which a condition asks its inputs for a statistic."""
    return f"<{statistic.name}>"


class Condition(Expression):
    """Called with `RuleInputs`, it gives a truth value, or an array of them."""

    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self.source, self.inputs, self.is_text = source, set(), False
        self._vocabulary = vocabulary
        self.statistics: dict[str, Feature] = {}
        self.lists: set[str] = set()
        self.keys: set[str] = set()  # the columns and entities that statistics name
        self.values: list[Any] = []  # those that it compares columns with
        self.uses_score = False
        if len(source) > LONGEST:
            raise InputError(f"a rule has at most {LONGEST:,} characters; put values in a list")
        try:
            tree = parsed(source)
            self._step = self.test = self._test(tree, True)
        except (SyntaxError, RecursionError, MemoryError, OverflowError, re.error) as error:
            raise InputError(f"{source!r} is not an expression: {error}") from None
        if not (self.inputs or self.statistics or self.uses_score):
            raise InputError(f"{source!r} uses no column")
        self.columns = self.inputs.union(*(own.columns for own in self.statistics.values()))
        self.fields = vocabulary.fields(self.columns)

    def _test(self, node: ast.expr, truth: bool) -> Step:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self._test(operand, not truth)
            case ast.BoolOp(word, operands):
                join = _both if isinstance(word, ast.And) == truth else _either
                return reduce(join, [self._test(operand, truth) for operand in operands])
            case ast.Compare(left, [_, _, *_] as signs, rights):  # 5 < amount < 50
                links = map(
                    ast.Compare, [left, *rights], ([s] for s in signs), ([r] for r in rights)
                )
                return self._test(ast.BoolOp(ast.And(), [*links]), truth)
            case ast.Compare(left, [sign], [right]) if type(sign) in _ORDER:
                return self._ordered(left, _ORDER[type(sign)][not truth], right)
            case ast.Compare(left, [ast.In() | ast.NotIn() as sign], [ast.List(v) | ast.Tuple(v)]):
                return self._one_of(left, v, isinstance(sign, ast.In) == truth)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as sign], [right]):
                for subject, other in (left, right), (right, left):
                    if isinstance(getattr(other, "operand", other), ast.Constant):
                        return self._one_of(subject, [other], isinstance(sign, ast.Eq) == truth)
            case ast.Call(ast.Name("listed")):
                return self._listed(node, truth)
        if self._is_quantity(node):
            raise self._wrong(f"{ast.unparse(node)} is not true or false; compare it with a value")
        number = self._number(node)
        return (lambda own: abs(number(own)) > 0) if truth else (lambda own: number(own) == 0)

    def _is_quantity(self, node: ast.expr) -> bool:
        if isinstance(node, ast.BinOp):
            return not isinstance(node.op, ast.BitAnd | ast.BitOr)
        if self._is_text(node):
            return True
        statistic = self.statistics.get(name := self._name(node) or "")
        return statistic.stat != "is_new" if statistic else name in (SCORE, "amount")

    def _ordered(self, left: ast.expr, compare: Any, right: ast.expr) -> Step:
        if (limit := _literal(right)) is not None and (name := self._name(left)):
            high = self._vocabulary.as_read(name, limit)
            return lambda inputs: compare(inputs.numbers(name), high)
        if (limit := _literal(left)) is not None and (other := self._name(right)):
            low = self._vocabulary.as_read(other, limit)
            return lambda inputs: compare(low, inputs.numbers(other))
        a, b = self._shared(left), self._shared(right)
        return lambda inputs: compare(a(inputs), b(inputs))

    def _shared(self, node: ast.expr) -> Step:
        key, step = f"<value of {ast.unparse(node)}>", self._finite(node)
        if (number := _literal(node)) is not None and abs(number) <= LARGEST:
            constant = np.float64(number)
            return lambda _: constant
        return lambda inputs: step(inputs) if inputs.is_table else inputs.shared(key, step)

    def _one_of(self, subject: ast.expr, nodes: list[ast.expr], wanted: bool) -> Step:
        key, column, values = ast.unparse(subject), self._column(subject), []
        for value in map(self._constant, nodes):
            if (level := na_as_code(value) or canonical(value)) is None:
                raise self._wrong(f"{value!r} counts as no value; write missing({key})")
            values.append(level)
        self.values += values
        levels = set(map(folded, values))
        return lambda inputs: inputs.is_among(key, column, levels, wanted)

    def _listed(self, node: ast.expr, wanted: bool) -> Step:
        match node:
            case ast.Call(_, [subject, ast.Constant(str(name))], []):
                key, column = ast.unparse(subject), self._column(subject)
                self.lists.add(name)
                return lambda inputs: inputs.is_listed(key, column, name, wanted)
        raise self._wrong("listed takes a column and a list's name: listed(card_bin, 'stolen')")

    def _number(self, node: ast.expr) -> Step:
        match node:
            case ast.Call(ast.Name("listed")):
                test = self._listed(node, True)
                return lambda inputs: np.float64(1) * test(inputs)
            case ast.Call(ast.Name(stat), _, []) if stat in _STATISTICS - {"min", "max"}:
                self._statistic(stat, node)  # says which arguments it needs
        return super()._number(node)

    def _name(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name("score"):
                self.uses_score = True
                return SCORE
            case ast.Call(ast.Name(stat), _, [_, *_]):
                return self._statistic(stat, node)
        return super()._name(node)

    def _statistic(self, stat: str, call: Any) -> str:
        if stat not in _STATISTICS:
            raise self._wrong(f"{stat} is no statistic; those are {', '.join(sorted(_STATISTICS))}")
        given = {own.arg: own.value for own in call.keywords}
        if call.args or "by" not in given or not given.keys() <= set(_WORDS):
            raise self._wrong(
                f"{stat} needs by=COLUMN, and takes only {', '.join(_WORDS)}, each by name, as in "
                "distinct(of=card, by=device, over='1d')"
            )
        arguments = {word: self._columns(word, node) for word, node in given.items()}
        self.keys.update(*(own for word, own in arguments.items() if word != "over"))
        try:
            feature = self._vocabulary.statistic(stat, arguments)
        except ValidationError as error:
            raise self._wrong(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        except InputError as error:
            raise self._wrong(str(error)) from None
        self.statistics[column_of(feature)] = feature
        return column_of(feature)

    def _columns(self, word: str, node: ast.expr) -> list[str]:
        """An argument of a statistic, as names. An expression becomes a derived column."""
        match node:
            case ast.List([_, *_] as items) | ast.Tuple([_, *_] as items):
                if word not in ("of", "by", "seen_as"):
                    raise self._wrong(f"{word} takes one value")
                return [name for item in items for name in self._columns(word, item)]
            case ast.Constant(name) | ast.Call(ast.Name("col"), [ast.Constant(name)]):
                return [str(name)]
            case ast.Name(name) if name != "score":
                return [name]
        if any(getattr(part, "id", "") == "score" for part in ast.walk(node)):
            raise self._wrong("a statistic cannot use score, which history does not keep")
        return [self._vocabulary.helper(ast.unparse(node))]


def _literal(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(int(value) | float(value)):
            return float(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
            return -float(value)
    return None


def _both(first: Step, second: Step) -> Step:
    """For one payment, the second test runs only if it matters."""

    def both(inputs: Any) -> Any:
        one = first(inputs)
        return one & second(inputs) if inputs.is_table else one and second(inputs)

    return both


def _either(first: Step, second: Step) -> Step:
    def either(inputs: Any) -> Any:
        one = first(inputs)
        return one | second(inputs) if inputs.is_table else one or second(inputs)

    return either
