"""Compiles the statistics to Python source for one row, which the service then runs.

Run as written, thirty statistics ask for the same totals hundreds of times. So they are run once
with a `_Symbol` in place of the row's `Past`. Whatever is done to a symbol becomes a line of
source, and a line that is there already is reused. A `count` comes out much like this:

    def row(past):
        step0 = past.timeline(constant0)
        step1 = step0.since(constant1)
        step2 = step0.end - step1
        return [step2]

This is why a statistic may branch on its `Feature`, but never on a value from the past. Column
names and values never enter the source: it refers to them as numbered constants.
"""

from collections.abc import Callable, Sequence
from typing import Any

from gpufraud.engine import Scalars

_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_BINARY |= {"pow": "**", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_INLINE = {"where": "{1} if {0} else {2}", "maximum": "{1} if {1} > {0} else {0}"}


class _Program:
    """The lines recorded so far, and the constants that they name."""

    def __init__(self) -> None:
        self.steps: dict[str, str] = {}  # by expression, the variable that holds it
        self.constants: dict[str, Any] = {}
        self._constant_names: dict[str, str] = {}

    def name(self, value: Any) -> str:
        if isinstance(value, _Symbol):
            return value.code
        name = self._constant_names.setdefault(repr(value), f"constant{len(self.constants)}")
        self.constants[name] = value
        return name

    def step(self, template: str, *operands: Any) -> "_Symbol":
        expression = template.format(*map(self.name, operands))
        return _Symbol(self, self.steps.setdefault(expression, f"step{len(self.steps)}"))


class _Symbol:
    """Stands for any value, and records what is done to it."""

    def __init__(self, program: _Program, code: str) -> None:
        self.program, self.code = program, code

    def __getattr__(self, name: str) -> Any:
        if name == "xp":
            return _Functions(self.program)
        return _Symbol(self.program, f"{self.code}.{name}")

    def __call__(self, *arguments: Any) -> "_Symbol":
        return self.program.step(f"{{}}({', '.join(['{}'] * len(arguments))})", self, *arguments)

    def __bool__(self) -> bool:
        raise TypeError("a statistic must choose with xp.where, as it must for arrays")


def _operator(name: str, template: str) -> None:
    setattr(_Symbol, f"__{name}__", lambda own, *other: own.program.step(template, own, *other))


for _name, _sign in (_BINARY | _COMPARISONS).items():
    _operator(_name, f"{{0}} {_sign} {{1}}")
for _name, _sign in _BINARY.items():
    _operator(f"r{_name}", f"{{1}} {_sign} {{0}}")
_operator("neg", "-{}")
_operator("abs", "abs({})")


class _Functions:
    """Stands for `xp`: array functions become their one-number forms."""

    def __init__(self, program: _Program) -> None:
        self._program = program

    def __getattr__(self, name: str) -> Callable[..., _Symbol]:
        if name in _INLINE:
            return lambda *arguments: self._program.step(_INLINE[name], *arguments)
        return _Symbol(self._program, self._program.name(getattr(Scalars, name)))


def traced(compute: Callable[[Any], Sequence[Any]]) -> Callable[[Any], list[Any]]:
    """The same function of one row's `Past`, which must not change during the call."""
    program = _Program()
    results = ", ".join(map(program.name, compute(_Symbol(program, "past"))))
    body = [f"{variable} = {expression}" for expression, variable in program.steps.items()]
    exec("\n    ".join(["def row(past):", *body, f"return [{results}]"]), program.constants)
    return program.constants["row"]
