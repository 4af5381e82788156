"""GPU memory: a pool for each library, and advice when it runs out.

Without a pool every temporary array ends in a `cudaFree`, which waits for the whole card and so
holds up every other trial on it.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpufraud.errors import InputError

# The share of the card that each pool keeps when idle. CuPy's is emptied by `Engine.release`.
XGBOOST_SHARE, RAPIDS_SHARE = 1 / 4, 1 / 8


def open_xgboost_pool(cupy: Any) -> bool:
    """Prepare the CUDA driver's pool, and say whether XGBoost may allocate from it."""
    device, runtime = cupy.cuda.Device(), cupy.cuda.runtime
    has_own_pool = importlib.import_module("xgboost").build_info().get("USE_RMM")
    if has_own_pool or not device.attributes.get("MemoryPoolsSupported"):
        return False
    pool, kept = runtime.deviceGetDefaultMemPool(device.id), int(device.mem_info[1] * XGBOOST_SHARE)
    runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, kept)
    return True


def import_rapids(name: str, cupy: Any) -> Any:
    """Import cuDF or a module of cuML, and leave both RAPIDS and CuPy with a pool.

    Those imports put RMM under CuPy, and RMM starts with no pool. An RMM that the user has set up
    is left as it is.
    """
    allocator = cupy.cuda.get_allocator()
    try:
        module = importlib.import_module(name)
    finally:
        cupy.cuda.set_allocator(allocator)
    replace_plain_rmm(cupy)
    return module


def replace_plain_rmm(cupy: Any) -> None:
    """Where RAPIDS was imported, by us or by the caller, and still allocates without a pool."""
    resources = sys.modules.get("rmm.mr")
    if not resources:
        return
    if isinstance(resources.get_current_device_resource(), resources.CudaMemoryResource):
        cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
        if (device := cupy.cuda.Device()).attributes.get("MemoryPoolsSupported"):
            kept = int(device.mem_info[1] * RAPIDS_SHARE)
            pool = resources.CudaAsyncMemoryResource(release_threshold=kept)
            resources.set_current_device_resource(pool)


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
