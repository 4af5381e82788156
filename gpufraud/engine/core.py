"""`Engine`: a device with its array and frame libraries, and the few things they do differently."""

import importlib
import importlib.util
import math
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any  # a NumPy or CuPy array; in the service, one number
Frame: TypeAlias = Any  # a pandas or cuDF data frame
Item = TypeVar("Item")
Result = TypeVar("Result")

_SEARCH_BLOCK = 1 << 16
_CPU_BLOCK, _GPU_BLOCK = 1 << 18, 1 << 24  # values: to stay in the cache, and to fill a card
_FEWEST_ROWS_FOR_THREADS = 10_000


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def to_host(array: Array) -> np.ndarray:
    return array.get() if hasattr(array, "get") else np.asarray(array)


def map_threads(
    work: Callable[[Item], Result], items: Iterable[Item], rows: float = math.inf
) -> list[Result]:
    """Run host work on every core; NumPy and Arrow release the interpreter lock. If each item
    covers only a few `rows`, threads would cost more than the work."""
    if rows < _FEWEST_ROWS_FOR_THREADS:
        return list(map(work, items))
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(work, items))


@dataclass(frozen=True)
class Engine:
    device: str  # as XGBoost spells it
    xp: Any
    frame_library: str
    reason: str = ""
    pooled: bool = False  # whether XGBoost may allocate from the CUDA driver's pool

    def __str__(self) -> str:
        arrays = "CuPy" if self.on_gpu else "NumPy"
        frames = {"cudf": "cuDF"}.get(self.frame_library, self.frame_library)
        return f"{self.device} ({frames}, {arrays}): {self.reason}"

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def frame(self, columns: Mapping[str, Array]) -> Frame:
        """A frame of host or device arrays, in which NaN is a missing value."""
        library = importlib.import_module(self.frame_library)
        if self.frame_library == "cudf":
            return library.DataFrame(dict(columns), nan_as_null=True)
        return library.DataFrame({k: to_host(v) for k, v in columns.items()}, copy=False)

    def array(self, series: Any) -> Array:
        """A frame's column as an array on the device, with NaN for missing values."""
        if self.frame_library == "cudf":
            if not len(series):  # it may have no buffer, and then cuDF refuses to hand it over
                return self.xp.empty(0, dtype=series.dtype)
            missing = {"na_value": math.nan} if series.dtype.kind == "f" else {}
            return series.to_cupy(**missing)
        return self.xp.asarray(series.to_numpy())

    def factorize(self, values: Array) -> tuple[Array, Array]:
        """Dense codes and the distinct values, in any order, of an array without NaN."""
        if self.xp is np:
            return importlib.import_module("pandas").factorize(values)
        distinct, codes = self.xp.unique(values, return_inverse=True)
        return codes, distinct

    def group_std(self, key: Array, values: Array) -> Array:
        """The standard deviation of each key's values, in the order of the keys.

        cuDF takes it from sums of squares, which gives a group of equal prices noise or NaN.
        Measured from the group's least value, they are all exactly 0.
        """
        if not len(key):
            return self.xp.empty(0, dtype="float64")

        def grouped(by: Array, column: Array) -> Any:
            return self.frame({"key": by, "value": column}).groupby("key", sort=True)["value"]

        values, codes = values.astype("float64", copy=False), self.factorize(key)[0]
        least = self.array(grouped(codes, values).min())[codes]
        return self.array(grouped(key, values - least).agg("std"))

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], rows: float = math.inf
    ) -> list[Result]:
        """Array work side by side on the CPU, and in turn on a GPU, which each piece fills."""
        return [work(item) for item in items] if self.on_gpu else map_threads(work, items, rows)

    def map_blocks(self, work: Callable[[Array], Array], matrix: Array) -> Array:
        """`work(matrix)`, for work that treats each row alone, in blocks that suit the device."""
        step = max(1, (_GPU_BLOCK if self.on_gpu else _CPU_BLOCK) // max(1, matrix.shape[1]))
        blocks = [matrix[first : first + step] for first in range(0, max(1, len(matrix)), step)]
        return self.xp.concatenate(self.map(work, blocks))

    def search(self, ordered: Array, wanted: Array, side: str = "left") -> Array:
        """`searchsorted`, which is most of the cost of a window, for mostly ascending values."""
        if self.xp is not np or len(wanted) <= _SEARCH_BLOCK:
            return self.xp.searchsorted(ordered, wanted, side=side)
        places = np.empty(len(wanted), np.int64)

        def search_block(first: int) -> None:
            block = wanted[first : first + _SEARCH_BLOCK]
            low, high = ordered.searchsorted([block.min(), block.max()], side)
            found = ordered[low:high].searchsorted(block, side)  # a range that fits in the cache
            np.add(found, low, out=places[first : first + _SEARCH_BLOCK])

        map_threads(search_block, range(0, len(wanted), _SEARCH_BLOCK))
        return places

    def synchronize(self) -> None:
        if self.on_gpu:
            self.xp.cuda.Device().synchronize()

    def release(self) -> None:
        """Hand CuPy's cached blocks back, so that XGBoost's own allocator can have them."""
        if self.on_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()


CPU = Engine("cpu", np, "pandas", "as asked")


class Scalars:
    """The array functions that statistics and hashes use, for the one row of a request."""

    sqrt, sin, cos, arcsin = math.sqrt, math.sin, math.cos, math.asin
    maximum, minimum, isnan = max, min, math.isnan
    floor, rint, log2 = math.floor, round, math.log2

    @staticmethod
    def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
        return chosen if condition else otherwise


def as_integers(values: Array) -> Array:
    return int(values) if isinstance(values, float | int) else values.astype("int64", copy=False)
