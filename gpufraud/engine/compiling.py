"""When to use the compiled `kernels`. Results are the same either way."""

import importlib
from typing import Any

from gpufraud.engine.core import Engine

LOADING_SECONDS = 0.5  # to import Numba and read its cache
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
    if _seconds_asked < LOADING_SECONDS:
        return None
    return importlib.import_module("gpufraud.engine.kernels")
