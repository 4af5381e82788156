"""The only package that imports cuDF, CuPy, cuML or RMM, or asks which device is in use.

Frames (cuDF or pandas) and arrays (CuPy or NumPy) are chosen independently. All other code is
written against the API that each pair shares, and reaches the differences through an `Engine`.
"""

from gpufraud.engine.compiling import kernels_for
from gpufraud.engine.core import (
    CPU,
    Array,
    Engine,
    Frame,
    Result,
    Scalars,
    as_integers,
    cores,
    map_threads,
    to_host,
)
from gpufraud.engine.memory import memory_advice
from gpufraud.engine.selection import choose_engine, estimator_class, gpu_count, gpu_obstacle

__all__ = [
    "CPU",
    "Array",
    "Engine",
    "Frame",
    "Result",
    "Scalars",
    "as_integers",
    "choose_engine",
    "cores",
    "estimator_class",
    "gpu_count",
    "gpu_obstacle",
    "kernels_for",
    "map_threads",
    "memory_advice",
    "to_host",
]
