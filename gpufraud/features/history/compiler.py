"""Compiles work on the service's timelines, such as the statistics, for one row or for many.

Run as written, thirty statistics ask for the same totals hundreds of times. So they are run once on
symbols, which record what is done to them, and each distinct operation is kept once. The reads and
changes of timelines become a list of `live_steps`, and all else Python source: one function gives
the steps their inputs, and one finishes. That of a `count` comes out much like this:

    def finish(event, registers):
        value0 = registers[3] - registers[5]
        return [value0]

This is why a statistic may branch on its `Feature`, but never on a value from the past. Column
names and values never enter the source: it refers to them as numbered constants.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpufraud.engine import Scalars
from gpufraud.features.history import live_steps

_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_BINARY |= {"pow": "**", "and": "&", "or": "|", "xor": "^", "rshift": ">>"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_FOR_ONE_ROW = {
    "xp.where({}, {}, {})": "{1} if {0} else {2}",
    "xp.maximum({}, {})": "{1} if {1} > {0} else {0}",
}
# What steps can work out themselves, between one read and the next.
_ARITHMETIC = {
    "{} + {}": live_steps.ADD,
    "{} - {}": live_steps.SUBTRACT,
    "xp.maximum({}, {})": live_steps.MAXIMUM,
    "xp.minimum({}, {})": live_steps.MINIMUM,
    "{} & {}": live_steps.AND,
    "{} | {}": live_steps.OR,
    "{} == {}": live_steps.EQUAL,
    "{} > {}": live_steps.GREATER,
    "{} >= {}": live_steps.AT_LEAST,
}
NOW = 0  # the register of the row's time


class Step(NamedTuple):
    """One of `live_steps`, on a stream's timeline for a key."""

    operation: int
    stream: int
    keys: int  # the first of the streams that share its keys
    key: "Symbol"
    a: Any = 0
    b: Any = 0
    term: int = 0
    staged: tuple[Any, ...] = ()  # what it needs for each of the stream's terms


class Symbol:
    """Stands for any value: a template of source with its operands, or the result of a step."""

    def __init__(self, compiler: "Compiler", made: str | Step, operands: Sequence["Symbol"]):
        self.compiler, self.made, self.operands = compiler, made, operands
        self.follows_steps: bool = isinstance(made, Step) or any(o.follows_steps for o in operands)

    def __getitem__(self, name: str) -> "Symbol":
        return self.compiler.symbol("{}[{}]", self, name)

    def __bool__(self) -> bool:
        raise TypeError("a statistic must choose with xp.where, as it must for arrays")


def _operator(name: str, template: str, order: int = 1) -> None:
    def apply(own: Symbol, *other: Any) -> Symbol:
        return own.compiler.symbol(template, *(own, *other)[::order])

    setattr(Symbol, f"__{name}__", apply)


for _name, _sign in (_BINARY | _COMPARISONS).items():
    _operator(_name, f"{{}} {_sign} {{}}")
for _name, _sign in _BINARY.items():
    _operator(f"r{_name}", f"{{}} {_sign} {{}}", -1)
_operator("neg", "-{}")
_operator("abs", "abs({})")


class _Functions:
    """Stands for `xp`."""

    def __init__(self, compiler: "Compiler") -> None:
        self._compiler = compiler

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        return lambda *own: self._compiler.symbol(
            f"xp.{name}({', '.join(['{}'] * len(own))})", *own
        )


class Function(NamedTuple):
    """Of an event and its registers, as numbers or as arrays."""

    of_one: Callable[[Any, Any], list[Any]]
    of_many: Callable[[Any, Any], list[Any]]


class Program(NamedTuple):
    lanes: list[np.ndarray]  # of steps; no lane needs another, so they may run side by side
    finish: Function


class Compiler:
    """Makes programs that share their registers, so that a row's inputs serve them all."""

    def __init__(self, lane_of: Mapping[int, int]) -> None:
        """`lane_of` has each stream's lane. A step may depend only on those of its own."""
        self._lane_of = lane_of
        self._symbols: dict[Any, Symbol] = {}
        self._constants: dict[str, Any] = {}
        self.xp, self.now = _Functions(self), self.symbol("event.time")
        self.now.follows_steps = True  # steps find a window's start quicker than Python does
        self._registers, self._inputs = {id(self.now): NOW}, {NOW: self.now}
        self.presets: dict[int, int] = {}  # the registers that hold constants
        self.most_keys = 0

    @property
    def registers(self) -> int:
        return len(self._registers)

    def symbol(self, template: str, *operands: Any) -> Symbol:
        own = list(map(self._as_symbol, operands))
        return self._symbols.setdefault((template, *map(id, own)), Symbol(self, template, own))

    def read(self, step: Step) -> Symbol:
        """The result of a step, as it is before any of the program's changes."""
        a, b, *staged = operands = list(map(self._as_symbol, (step.a, step.b, *step.staged)))
        step = step._replace(a=a, b=b, staged=tuple(staged))
        name = step.operation, step.stream, id(step.key), step.term, *map(id, operands)
        return self._symbols.setdefault(name, Symbol(self, step, ()))

    def program(self, results: Sequence[Any] = (), changes: Iterable[Step] = ()) -> Program:
        lanes = {lane: _Steps(self) for lane in sorted(set(self._lane_of.values()))}
        own, changed = list(map(self._as_symbol, results)), []
        for symbol in _in_order(own, {}):
            if isinstance(symbol.made, Step):
                lanes[self._lane_of[symbol.made.stream]].register(symbol)
        for step in changes:
            steps = lanes[self._lane_of[step.stream]]
            changed.append((steps, step, steps.register(step.a), steps.register(step.b)))
        for steps, step, a, b in changed:
            steps.add(step, 0, a, b)
        self.most_keys = max([self.most_keys, *(len(steps.keys) for steps in lanes.values())])
        done = {name: register for steps in lanes.values() for name, register in steps.done.items()}
        words = [np.array(steps.words, np.int64) for steps in lanes.values()]
        return Program(words, self._function(own, done))

    def inputs(self) -> tuple[np.ndarray, Function]:
        """The registers that the programs so far are given, and what fills them."""
        return np.array([*self._inputs]), self._function([*self._inputs.values()], {})

    def _as_symbol(self, value: Any) -> Symbol:
        if isinstance(value, Symbol):
            return value
        if (key := repr(value)) not in self._symbols:
            self._constants[name := f"constant{len(self._constants)}"] = value
            self._symbols[key] = Symbol(self, name, ())
        return self._symbols[key]

    def _function(self, results: list[Symbol], held: Mapping[int, int]) -> Function:
        """`held` has the registers of the symbols that need no working out."""
        if not results:
            return Function(lambda *_: [], lambda *_: [])
        names = {own: f"registers[{register}]" for own, register in held.items()}
        lines: list[tuple[str, str, list[str]]] = []
        ordered, free = _in_order(results, held), list[str]()
        uses = Counter(map(id, chain(results, *(symbol.operands for symbol in ordered))))
        for symbol in ordered:
            names[id(symbol)] = template = str(symbol.made)
            if not symbol.operands:
                continue
            for own in symbol.operands:  # names are used again, so that arrays stay in the cache
                uses[id(own)] -= 1
                if not uses[id(own)] and own.operands and id(own) not in held:
                    free.append(names[id(own)])
            names[id(symbol)] = name = free.pop() if free else f"value{len(lines)}"
            lines.append((name, template, [names[id(own)] for own in symbol.operands]))
        ending = f"return [{', '.join(names[id(own)] for own in results)}]"

        def compiled(xp: Any, forms: Mapping[str, str]) -> Any:
            body = [f"{name} = {forms.get(own, own).format(*of)}" for name, own, of in lines]
            scope = self._constants | {"xp": xp}
            exec("\n    ".join(["def finish(event, registers):", *body, ending]), scope)
            return scope["finish"]

        return Function(compiled(Scalars, _FOR_ONE_ROW), compiled(np, {}))


class _Steps:
    """Those of one lane of a program, as they are written."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self.words: list[int] = []
        self.keys: dict[tuple[int, int], int] = {}
        self.done: dict[int, int] = {}  # by symbol, the register that has its value by now

    def register(self, value: Any) -> int:
        """Adds the steps that bring a value into its register."""
        compiler = self._compiler
        symbol = compiler._as_symbol(value)
        if id(symbol) in self.done:
            return self.done[id(symbol)]
        register = compiler._registers.setdefault(id(symbol), compiler.registers)
        if isinstance(step := symbol.made, Step):
            self.add(step, register, self.register(step.a), self.register(step.b))
        elif step in compiler._constants:
            compiler.presets[register] = int(compiler._constants[step])
        elif symbol.follows_steps and register != NOW:
            operands = list(map(self.register, symbol.operands))
            self.words += _ARITHMETIC[step], 0, 0, register, *operands, 0
        else:
            compiler._inputs[register] = symbol
        self.done[id(symbol)] = register
        return register

    def add(self, step: Step, out: int, a: int, b: int) -> None:
        is_new = (name := (step.keys, id(step.key))) not in self.keys
        key = self.keys.setdefault(name, len(self.keys))
        # A cut may follow one under the same key in another role, which it must see.
        if is_new or step.operation == live_steps.CUT:
            hashed = self.register(step.key)
            self.words += live_steps.FIND, step.keys, key, 0, hashed, 0, 0
        for place, register in enumerate([*map(self.register, step.staged)]):
            self.words += live_steps.STAGE, 0, 0, 0, register, 0, place
        self.words += step.operation, step.stream, key, out, a, b, step.term


def _in_order(results: Sequence[Symbol], held: Mapping[int, int]) -> list[Symbol]:
    """The symbols behind the results, each after its operands, but for those that are held."""
    found: dict[int, Symbol] = {}

    def visit(symbol: Symbol) -> None:
        if id(symbol) not in found and id(symbol) not in held:
            for operand in symbol.operands:
                visit(operand)
            found[id(symbol)] = symbol

    for own in results:
        visit(own)
    return list(found.values())
