"""When to use the compiled `kernels`. Results are the same either way."""

import importlib
from functools import cache
from pathlib import Path
from typing import Any

from gpufraud.engine.core import Engine

LOADING_SECONDS = 0.3  # to import Numba and read its cache
COMPILING_SECONDS = 4.0  # once after installation, when there is no cache
SMALL_JOB_SECONDS = 0.005

_seconds_asked = 0.0


def kernels_for(engine: Engine, seconds: float) -> Any | None:
    """The kernels, for a job on which they would save about this long; None for array code.

    A process loads them once its jobs would have saved what loading costs, so a small command
    never pays for them.
    """
    global _seconds_asked
    if engine.on_gpu or seconds < SMALL_JOB_SECONDS:
        return None
    _seconds_asked += seconds
    if _seconds_asked < seconds_to_load(Path(__file__).with_name("kernels.py")):
        return None
    return importlib.import_module("gpufraud.engine.kernels")


@cache
def seconds_to_load(source: Path) -> float:
    """For the compiled functions that this file defines."""
    indexes = (source.parent / "__pycache__").glob(f"{source.stem}.*.nbi")
    # An upgrade leaves the old version's cache behind.
    is_cached = any(index.stat().st_mtime >= source.stat().st_mtime for index in indexes)
    return LOADING_SECONDS if is_cached else COMPILING_SECONDS
