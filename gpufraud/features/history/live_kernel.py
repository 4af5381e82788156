"""`live_steps`, compiled by Numba. Here `memory` is the address of a table that has each array's
address and length, since passing hundreds of arrays would take longer than a row does."""

from inspect import isfunction
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from gpufraud.engine.jit import compiled
from gpufraud.features.history import live_steps

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@intrinsic
def _pointer(_: Any, address: Any, kind: Any) -> Any:
    pointer = types.CPointer(kind.instance_type)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address, kind), generate


@intrinsic
def _prefetch_address(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_reading_data = number(0), number(3), number(1)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *for_reading_data])
        return context.get_dummy_value()

    return types.none(address), generate


def _is_compiled():  # type: ignore[no-untyped-def]
    return True


def _prefetch(memory, array, byte):  # type: ignore[no-untyped-def]
    _prefetch_address(_pointer(memory, types.int64)[2 * array] + byte)


def _words(memory, array):  # type: ignore[no-untyped-def]
    return _pointer(_pointer(memory, types.int64)[2 * array], types.int64)


def _half_word(memory, array, place):  # type: ignore[no-untyped-def]
    return types.int64(_pointer(_pointer(memory, types.int64)[2 * array], types.uint32)[place])


def _length(memory, array):  # type: ignore[no-untyped-def]
    return _pointer(memory, types.int64)[2 * array + 1]


def _wrapped(total):  # type: ignore[no-untyped-def]
    return total


def _search(ordered, value, low, high):  # type: ignore[no-untyped-def]
    while low < high:
        middle = (low + high) >> 1
        is_passed = ordered[middle] <= value
        low, high = (middle + 1 if is_passed else low), (high if is_passed else middle)
    return low


_OWN = _is_compiled, _prefetch, _words, _half_word, _length, _wrapped, _search
_REPLACED = {own.__name__[1:]: own for own in _OWN}
for _name, _function in vars(live_steps).items():
    if _name in _REPLACED:
        overload(_function, _OPTIONS, strict=False)(lambda *_, own=_REPLACED[_name]: own)
    elif isfunction(_function) and _name.startswith("_"):
        register_jitable(**_OPTIONS)(_function)


run = compiled(live_steps.run, "int64(int64, int64[::1], int64[::1], int64, int64)", **_OPTIONS)
undo = compiled(live_steps.undo, "none(int64, int64)", **_OPTIONS)
