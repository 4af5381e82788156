"""Choosing the device and its libraries, and saying why."""

import importlib
import importlib.util
import json
import os
import shutil
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from gpufraud.engine.core import CPU, Engine
from gpufraud.engine.memory import import_rapids, open_xgboost_pool, replace_plain_rmm
from gpufraud.engine.self_check import cudf_faults, first_line
from gpufraud.errors import InputError

FRAMES_VARIABLE = "GPUFRAUD_FRAMES"
_INSTALL = 'in a clone, run pip install ".[cu13]" (".[cu12]" for a CUDA 12 driver)'


def choose_engine(device: str = "auto", frames: str | None = None) -> Engine:
    """The engine for a device. On a GPU, `frames` is auto, cudf or pandas.

    It defaults to $GPUFRAUD_FRAMES, and then to auto: cuDF, if that passes its self-check.
    """
    frames = frames or os.environ.get(FRAMES_VARIABLE) or "auto"
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device is auto, cpu or cuda, not {device!r}")
    if frames not in ("auto", "cudf", "pandas"):
        raise InputError(f"{FRAMES_VARIABLE} is auto, cudf or pandas, not {frames!r}")
    if device == "cpu":
        return CPU
    if not (obstacle := gpu_obstacle()):
        return _gpu_engine(frames)
    if device == "cuda":
        raise InputError(f"--device cuda cannot be used: {obstacle}")
    return replace(CPU, reason=obstacle if _has_nvidia_driver() else "found no GPU")


@cache
def _gpu_engine(frames: str) -> Engine:
    cupy = importlib.import_module("cupy")
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    engine = Engine("cuda", cupy, "pandas", f"found {card}", open_xgboost_pool(cupy))
    if frames == "cudf":
        try:
            import_rapids("cudf", cupy)
        except Exception as error:
            raise InputError(
                f"{FRAMES_VARIABLE}=cudf, but cuDF cannot be imported ({first_line(error)})"
            ) from error
        return replace(engine, frame_library="cudf")
    if frames == "pandas" or not importlib.util.find_spec("cudf"):
        with suppress(Exception):  # the caller's RAPIDS may be the broken one being avoided
            replace_plain_rmm(cupy)
        return engine
    if faults := cudf_faults(engine):
        why = f"cuDF is not used: {faults[0]}. To report it, send the output of `gpufraud doctor`"
        return replace(engine, reason=f"{engine.reason}. {why}")
    return replace(engine, frame_library="cudf")


def _has_nvidia_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or Path("/proc/driver/nvidia").exists()


@cache
def gpu_obstacle() -> str | None:
    """Why no GPU can be used, or None if one can."""
    if not importlib.util.find_spec("cupy"):
        return f"CuPy is not installed; {_INSTALL}"
    try:
        if not importlib.import_module("cupy").cuda.is_available():
            return "CuPy finds no CUDA device"
    except (ImportError, RuntimeError) as error:
        return f"CuPy cannot start ({first_line(error)})"
    import xgboost

    # XGBoost falls back to the CPU with only a warning, so ask what it really used.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        probe = xgboost.train({"device": "cuda"}, xgboost.DMatrix(np.eye(2), label=[0, 1]), 1)
    if json.loads(probe.save_config())["learner"]["generic_param"]["device"] == "cpu":
        return f"XGBoost {xgboost.__version__} cannot use this GPU or driver; {_INSTALL}"
    return None


def gpu_count() -> int:
    return 0 if gpu_obstacle() else importlib.import_module("cupy").cuda.runtime.getDeviceCount()


def estimator_class(engine: Engine, cpu: str, cuml: str | None) -> type:
    """The class with one of these dotted names: cuML's where the engine has RAPIDS."""
    if cuml and engine.frame_library == "cudf":  # cuML imports cuDF, and shares its faults
        module, _, name = f"cuml.{cuml}".rpartition(".")
        with suppress(Exception):  # not installed, or broken
            return getattr(import_rapids(module, engine.xp), name)
    module, _, name = cpu.rpartition(".")
    return getattr(importlib.import_module(module), name)
