"""A stand-in for cuDF that computes with pandas. As in cuDF, joins and unsorted groups come in
any order, nothing converts to the host unasked, and columns hand out device arrays."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy
from strict_arrays import TALLY, DeviceArray, record


def _unwrapped(value):
    if isinstance(value, DeviceArray):
        return value._values
    if isinstance(value, pd.DataFrame | pd.Series):
        raise TypeError("a pandas object is mixed with cuDF's")
    return value._inner if isinstance(value, _Proxy) else value


def _wrapped(value):
    for kind, proxy in _PROXIES.items():
        if isinstance(value, kind):
            wrapper = object.__new__(proxy)
            object.__setattr__(wrapper, "_inner", value)
            return wrapper
    return DeviceArray(value) if isinstance(value, np.ndarray) else value


def _shuffled(frame):
    return frame.take(np.random.default_rng(0).permutation(len(frame)))


class _Proxy:
    __hash__ = None

    def _record(self, name, arguments=None, keywords=None):
        record(f"cudf.{type(self).__name__}", name, arguments, keywords)

    def _call(self, name, *arguments, **keywords):
        self._record(name, arguments, keywords)
        named = {key: _unwrapped(value) for key, value in keywords.items()}
        result = getattr(self._inner, name)(*map(_unwrapped, arguments), **named)
        TALLY.update(calls=1, waits=isinstance(result, np.number | np.bool | int))
        if name == "merge":
            result = _shuffled(result).reset_index(drop=True)
        elif isinstance(result, pd.Series | pd.DataFrame) and not getattr(self, "_sorts", True):
            result = _shuffled(result)
        return _wrapped(result)

    def __getattr__(self, name):
        if name.startswith("_") or name == "to_numpy":
            raise AttributeError(f"the cuDF stand-in has no {name!r}")
        found = getattr(self._inner, name)
        if callable(found):
            return lambda *arguments, **keywords: self._call(name, *arguments, **keywords)
        self._record(name)
        return found if name == "columns" else _wrapped(found)

    def __setattr__(self, name, value):
        self._record(name)
        setattr(self._inner, name, _unwrapped(value))

    def __array__(self, *_, **__):
        raise TypeError("an implicit copy to the host")

    def __iter__(self):
        raise TypeError("cuDF objects are not iterable")

    def __bool__(self):
        raise ValueError("the truth value of a cuDF object is ambiguous")


for _name in (
    *("len", "getitem", "setitem", "invert", "and", "or", "add", "sub", "mul", "truediv"),
    *("lt", "le", "gt", "ge", "eq", "ne"),
):
    setattr(_Proxy, f"__{_name}__", lambda self, *a, _name=f"__{_name}__": self._call(_name, *a))


class DataFrame(_Proxy):
    __module__ = "cudf.core.dataframe"

    def __init__(self, columns, **keywords):
        self._record("__init__", (columns,), keywords)
        if not keywords.get("nan_as_null"):
            raise ValueError("cuDF counts a NaN as a value unless nan_as_null is set")
        frame = pd.DataFrame({name: _unwrapped(values) for name, values in columns.items()})
        object.__setattr__(self, "_inner", frame)

    @classmethod
    def from_arrow(cls, table):
        record("cudf.DataFrame", "from_arrow", (table,))
        return _wrapped(table.to_pandas())

    def to_arrow(self, **keywords):
        self._record("to_arrow", (), keywords)
        frame = self._inner
        if keywords.get("preserve_index") is False or isinstance(frame.index, pd.RangeIndex):
            return pa.Table.from_pandas(frame, preserve_index=False)
        return pa.Table.from_pandas(frame.reset_index())

    def to_pandas(self):
        return self._inner.copy()


def from_pandas(frame):
    return _wrapped(frame.copy())


class Series(_Proxy):
    def to_cupy(self, **keywords):
        self._record("to_cupy", (), keywords)
        if not len(self._inner):
            raise ValueError("an empty column may have no buffer to hand to CuPy")
        return DeviceArray(self._inner.to_numpy())  # read-only: cuDF shares its memory too


class Index(_Proxy):
    pass


class _Groups(_Proxy):
    @property
    def _sorts(self):
        return self._inner.sort

    def agg(self, method):
        result = self._call("agg", method)
        if method == "std":  # libcudf's formula, which it does not clamp at 0
            result._inner[:] = self._inner.agg(_from_sums_of_squares)
        return result


def _from_sums_of_squares(values):
    values = values.dropna().to_numpy("float64")
    squares, total, size = sum(values * values), sum(values), np.float64(len(values))
    with np.errstate(all="ignore"):
        return np.sqrt((squares - total * total / size) / (size - 1))


def _groupby(self, by, sort=False, **keywords):
    self._record("groupby", (by,), {"sort": sort, **keywords})
    return _wrapped(self._inner.groupby(by, sort=sort, **keywords))


DataFrame.groupby = _groupby
_PROXIES = {
    pd.DataFrame: DataFrame,
    pd.Series: Series,
    pd.Index: Index,
    DataFrameGroupBy: type("DataFrameGroupBy", (_Groups,), {}),
    SeriesGroupBy: type("SeriesGroupBy", (_Groups,), {}),
}
