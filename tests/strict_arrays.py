"""A stand-in for CuPy that computes with NumPy, and refuses whatever would fail on a GPU.

It also refuses silent copies that CuPy allows, such as a host array as an index. Every call is
recorded in `CALLS`, which scripts/check_rapids.py checks against the real wheels.
"""

import operator
import sys
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

LACKING_FUNCTIONS = {
    *("block", "errstate", "frompyfunc", "geomspace", "histogram_bin_edges", "insert", "matvec"),
    *("nanpercentile", "nanquantile", "seterr", "spacing", "unstack", "vecdot", "vecmat"),
}
LACKING_KEYWORDS = {"initial", "mode", "sorted", "stable", "where"}
_METHODS = {
    *("all", "any", "argmax", "argmin", "argsort", "astype", "clip", "copy", "cumsum"),
    *("diagonal", "dot", "fill", "flatten", "max", "mean", "min", "nonzero", "prod", "ravel"),
    *("repeat", "reshape", "round", "searchsorted", "sort", "squeeze", "std", "sum", "take"),
    *("transpose", "var", "view"),
}
_TAKE_SEQUENCES = {"concatenate", "stack", "hstack", "vstack", "column_stack"}
_TAKE_SHAPES = {"empty", "zeros", "ones", "full", "reshape", "transpose", "broadcast_to", "tile"}
OPAQUE = "<value>"


class Call(NamedTuple):
    owner: str  # such as "cupy" or "cudf.Series"
    name: str
    arguments: tuple | None  # None where an attribute was only read
    keywords: tuple


CALLS: dict[Call, str] = {}  # and where each was first made
# How many "calls" were made on the device, and how many "waits" for a result to reach the host.
TALLY = Counter()
_WAITING = {"bincount", "flatnonzero", "nonzero", "unique"}  # the result's size is on the device


def plain(value):
    """An argument as it is recorded: options in full, data not at all."""
    is_axis = type(value) is int and -1 <= value <= 1
    return value if is_axis or value is None or type(value) in (str, bool) else OPAQUE


def record(owner, name, arguments=None, keywords=None):
    named = tuple((key, plain(value)) for key, value in (keywords or {}).items())
    call = Call(owner, name, None if arguments is None else tuple(map(plain, arguments)), named)
    if call not in CALLS:
        frame = sys._getframe(1)
        while frame and not frame.f_globals.get("__name__", "").startswith("gpufraud"):
            frame = frame.f_back
        if frame:
            CALLS[call] = f"{frame.f_globals['__name__']}:{frame.f_lineno}"


def _unwrapped(value):
    if isinstance(value, DeviceArray):
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("a host array is mixed with device arrays; move it with xp.asarray")
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


def _operand(value):
    if isinstance(value, list | tuple | range):
        raise TypeError(f"CuPy takes an array here, not a {type(value).__name__}")
    return _unwrapped(value)


def _wrapped(result):
    """A reduction or one element is an array without dimensions, still on the device."""
    if isinstance(result, np.ndarray | np.generic):
        return DeviceArray(np.asarray(result))
    return type(result)(map(_wrapped, result)) if type(result) in (list, tuple) else result


def _run(name, function, arguments, keywords):
    TALLY.update(calls=1, waits=name in _WAITING)
    if lacking := LACKING_KEYWORDS.intersection(keywords):
        raise TypeError(f"CuPy's {name} has no argument {min(lacking)!r}")
    if keywords.get("kind") not in (None, "stable"):
        raise ValueError("CuPy's only kind of sort is 'stable'")
    unwrap = _unwrapped if name in _TAKE_SEQUENCES | _TAKE_SHAPES else _operand
    if name in _TAKE_SEQUENCES and not all(isinstance(x, DeviceArray) for x in arguments[0]):
        raise TypeError(f"CuPy's {name} takes only device arrays")
    keywords = {key: _unwrapped(value) for key, value in keywords.items()}
    if name == "argsort":
        keywords["kind"] = "stable"
    with np.errstate(all="ignore"):
        return _wrapped(function(*map(unwrap, arguments), **keywords))


class DeviceArray:
    __array_ufunc__ = None  # NumPy's functions refuse it, and its operators defer to ours
    __hash__ = None

    def __init__(self, values):
        if values.dtype.kind not in "biuf":
            raise TypeError(f"a device holds no arrays of {values.dtype}")
        self._values = values

    def __array__(self, *_, **__):
        raise TypeError("an implicit copy to the host; use to_host")

    def get(self):
        record("cupy.ndarray", "get", ())
        return self._on_host().copy()

    def _on_host(self):
        TALLY["waits"] += 1
        return self._values

    def __getattr__(self, name):
        if name in ("dtype", "shape", "ndim", "size", "nbytes", "flags", "T", "item", "tolist"):
            return _wrapped(getattr(self._values, name))
        if name not in _METHODS:
            raise AttributeError(f"the CuPy stand-in's array has no {name!r}")

        def method(*arguments, **keywords):
            record("cupy.ndarray", name, arguments, keywords)
            if name == "sort" and not self._values.flags.c_contiguous:
                raise NotImplementedError("CuPy sorts only contiguous arrays in place")
            return _run(name, getattr(self._values, name), arguments, keywords)

        return method

    def __getitem__(self, index):
        if isinstance(index, DeviceArray):
            TALLY.update(calls=1, waits=index.dtype == bool)
        return _wrapped(self._values[_unwrapped(index)])

    def __setitem__(self, index, value):
        self._values[_unwrapped(index)] = _operand(value)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        if self._values.ndim < 2:
            raise TypeError("a loop over a device array's elements; use to_host")
        return map(DeviceArray, self._values)

    def __bool__(self):
        return bool(self._on_host())

    def __int__(self):
        return int(self._on_host())

    def __float__(self):
        return float(self._on_host())

    def __format__(self, form):
        return format(self._values, form)

    def __repr__(self):
        return f"DeviceArray({self._values!r})"


def _floor_divide(x, y):
    """CuPy's rounds the quotient first, so 1 // 0.1 is ten where NumPy's is nine."""
    return np.floor(x / y) if np.result_type(x, y).kind == "f" else x // y


def _remainder(x, y):
    return x - _floor_divide(x, y) * y


def _add_operators():
    def define(name, function):
        setattr(DeviceArray, f"__{name}__", lambda *both: _run(name, function, both, {}))

    arithmetic = ("add", "sub", "mul", "truediv", "pow", "matmul", "lshift", "rshift")
    functions = {n: getattr(operator, f"__{n}__") for n in (*arithmetic, "and", "or", "xor")}
    for name, function in (functions | {"floordiv": _floor_divide, "mod": _remainder}).items():
        define(name, function)
        define(f"r{name}", lambda x, y, function=function: function(y, x))
        define(f"i{name}", getattr(operator, f"i{name}"))
    for name in "lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert":
        define(name, getattr(operator, name))


_add_operators()


def _garbage(make):
    """Fresh device memory is not zero."""

    def empty(*arguments, **keywords):
        array = make(*arguments, **keywords)
        array.fill(123)
        return array

    return empty


_DIFFERENT = {
    "empty": _garbage(np.empty),
    "empty_like": _garbage(np.empty_like),
    "floor_divide": _floor_divide,
    "mod": _remainder,
    "remainder": _remainder,
}


def _recorded(path, result=None):
    def call(*arguments, **keywords):
        record(*path.rsplit(".", 1), arguments, keywords)
        return result

    return call


class Namespace:
    """What `import cupy` gives."""

    cuda = SimpleNamespace(
        is_available=_recorded("cupy.cuda.is_available", True),
        Device=_recorded(
            "cupy.cuda.Device",
            SimpleNamespace(
                id=0, attributes={}, synchronize=_recorded("cupy.cuda.Device.synchronize")
            ),
        ),
        get_allocator=_recorded("cupy.cuda.get_allocator"),
        set_allocator=_recorded("cupy.cuda.set_allocator"),
        runtime=SimpleNamespace(
            driverGetVersion=_recorded("cupy.cuda.runtime.driverGetVersion", 13000),
            getDeviceCount=_recorded("cupy.cuda.runtime.getDeviceCount", 1),
            getDeviceProperties=_recorded(
                "cupy.cuda.runtime.getDeviceProperties", {"name": b"a stand-in"}
            ),
        ),
    )
    get_default_memory_pool = staticmethod(
        _recorded(
            "cupy.get_default_memory_pool",
            SimpleNamespace(
                free_all_blocks=_recorded("cupy.cuda.MemoryPool.free_all_blocks"),
                malloc="the pool of CuPy",
            ),
        )
    )
    ndarray = DeviceArray

    def asarray(self, values, *arguments, **keywords):
        record("cupy", "asarray", (values, *arguments), keywords)
        if isinstance(values, DeviceArray):
            return DeviceArray(np.asarray(values._values, *arguments, **keywords))
        return DeviceArray(np.array(values, *arguments, **keywords))

    def __getattr__(self, name):
        if name in LACKING_FUNCTIONS or name.startswith("_"):
            raise AttributeError(f"module 'cupy' has no attribute {name!r}")
        found = _DIFFERENT.get(name) or getattr(np, name)
        if isinstance(found, type | float | None):
            return found

        def function(*arguments, **keywords):
            record("cupy", name, arguments, keywords)
            if name == "where" and not isinstance(arguments[0], DeviceArray | np.generic):
                raise AttributeError("the condition of CuPy's where needs an astype method")
            return _run(name, found, arguments, keywords)

        return function


xp = Namespace()
