"""The only module that imports cuDF, CuPy, cuML or dask-cuda, or asks which device is in use.

Frames (cuDF or pandas) and arrays (CuPy or NumPy) are chosen independently. All other code is
written against the API that each pair shares, and reaches the differences through an `Engine`.
"""

import importlib
import importlib.util
import json
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gpufraud.errors import InputError

Array: TypeAlias = Any  # a NumPy or CuPy array; in the service, one number
Frame: TypeAlias = Any  # a pandas or cuDF data frame
Item = TypeVar("Item")
Result = TypeVar("Result")

_SEARCH_BLOCK = 1 << 16
_INSTALL = 'install the GPU extra with pip install ".[cu13]" (".[cu12]" for a CUDA 12 driver)'


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def to_host(array: Array) -> np.ndarray:
    return array.get() if hasattr(array, "get") else np.asarray(array)


def map_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Run host work on every core; NumPy and Arrow release the interpreter lock."""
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

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Array work side by side on the CPU, and in turn on a GPU, which each piece fills."""
        return [work(item) for item in items] if self.on_gpu else map_threads(work, items)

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
    floor, rint = math.floor, round

    @staticmethod
    def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
        return chosen if condition else otherwise


def as_integers(values: Array) -> Array:
    return int(values) if isinstance(values, float | int) else values.astype("int64", copy=False)


def choose_engine(device: str = "auto") -> Engine:
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device is auto, cpu or cuda, not {device!r}")
    if device == "cpu":
        return CPU
    obstacle = gpu_obstacle()
    if obstacle and device == "cuda":
        raise InputError(f"--device cuda cannot be used: {obstacle}")
    if obstacle:
        return Engine("cpu", np, "pandas", obstacle)
    cupy = importlib.import_module("cupy")
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    frames = "cudf" if importlib.util.find_spec("cudf") else "pandas"
    return Engine("cuda", cupy, frames, f"found {card}", _open_memory_pool(cupy))


def _open_memory_pool(cupy: Any) -> bool:
    """A plain `cudaFree` waits for the whole card, which holds up every other trial on it."""
    device, runtime = cupy.cuda.Device(), cupy.cuda.runtime
    has_own_pool = importlib.import_module("xgboost").build_info().get("USE_RMM")
    if has_own_pool or not device.attributes.get("MemoryPoolsSupported"):
        return False
    pool, most_kept = runtime.deviceGetDefaultMemPool(device.id), device.mem_info[1] // 4
    runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, most_kept)
    return True


@cache
def gpu_obstacle() -> str | None:
    """Why no GPU can be used, or None if one can."""
    if not importlib.util.find_spec("cupy"):
        return f"CuPy is not installed; for a GPU, {_INSTALL}"
    try:
        if not importlib.import_module("cupy").cuda.is_available():
            return "CuPy finds no CUDA device"
    except (ImportError, RuntimeError) as error:
        return f"CuPy cannot start ({str(error).strip().splitlines()[0]})"
    import xgboost

    # XGBoost falls back to the CPU with only a warning, so ask what it really used.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        probe = xgboost.train({"device": "cuda"}, xgboost.DMatrix(np.eye(2), label=[0, 1]), 1)
    if json.loads(probe.save_config())["learner"]["generic_param"]["device"] == "cpu":
        return f"XGBoost {xgboost.__version__} cannot use this GPU or driver; {_INSTALL}"
    return None


def estimator_class(engine: Engine, cpu: str, cuml: str | None) -> type:
    """The class with one of these dotted names: cuML's on a GPU, where it is installed."""
    in_cuml = cuml and engine.on_gpu and importlib.util.find_spec("cuml")
    module, _, name = (f"cuml.{cuml}" if in_cuml else cpu).rpartition(".")
    return getattr(importlib.import_module(module), name)


def gpu_count() -> int:
    return 0 if gpu_obstacle() else importlib.import_module("cupy").cuda.runtime.getDeviceCount()


def cluster_of_gpus(threads: int) -> Any:
    """A Dask cluster with a worker process on each GPU, which only this machine can reach."""
    dask_cuda = importlib.import_module("dask_cuda")
    return dask_cuda.LocalCUDACluster(
        threads_per_worker=threads, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@contextmanager
def memory_advice() -> Iterator[None]:
    """Turn running out of memory, in any of the libraries, into advice."""
    try:
        yield
    except (MemoryError, ValueError, RuntimeError) as error:
        signs = ("out of memory", "bad_alloc", "cudaerrormemoryallocation")
        if not isinstance(error, MemoryError) and not any(s in str(error).lower() for s in signs):
            raise
        raise InputError(
            "out of memory. Leave columns out (--set ignore=[...]), train on fewer legitimate "
            "rows (--set search.legit_share=0.05) or, on a GPU, run fewer trials at once "
            "(--set search.parallel=1) or use --device cpu"
        ) from error
