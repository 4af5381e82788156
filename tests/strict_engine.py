"""An engine on the stand-ins for CuPy and cuDF. XGBoost stays on the CPU."""

import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import strict_arrays
import strict_frames
import xgboost
from strict_arrays import DeviceArray

from gpufraud.engine import Engine, selection


class StandInEngine(Engine):
    on_gpu = True


def _taking_device_arrays(function):
    """As XGBoost does with CuPy's: it reads them in place, and predicts into one."""

    def host(value):
        return value.get() if isinstance(value, DeviceArray) else value

    def call(*arguments, **keywords):
        result = function(*map(host, arguments), **{k: host(v) for k, v in keywords.items()})
        on_device = any(isinstance(value, DeviceArray) for value in arguments)
        return DeviceArray(result) if on_device and isinstance(result, np.ndarray) else result

    return call


@contextmanager
def importable(name, module):
    # mock.patch.dict would also forget every module imported meanwhile.
    real, sys.modules[name] = sys.modules.get(name), module
    try:
        yield
    finally:
        sys.modules.pop(name, None)
        sys.modules.update({name: real} if real else {})


@contextmanager
def stand_in_engine(frame_library="cudf"):
    with ExitStack() as stack:
        stack.enter_context(importable("cudf", strict_frames))
        for owner, name in (
            (xgboost.DMatrix, "__init__"),
            (xgboost.QuantileDMatrix, "__init__"),
            (xgboost.Booster, "inplace_predict"),
        ):
            patched = _taking_device_arrays(getattr(owner, name))
            stack.enter_context(mock.patch.object(owner, name, patched))
        yield StandInEngine("cpu", strict_arrays.xp, frame_library, "a stand-in for a GPU")


@contextmanager
def stand_in_machine():
    """A machine on which `choose_engine` finds the stand-ins, as it would CuPy and cuDF."""
    with (
        stand_in_engine(),
        importable("cupy", strict_arrays.xp),
        mock.patch.object(selection, "gpu_obstacle", return_value=None),
        mock.patch.object(selection, "Engine", lambda _, *rest: StandInEngine("cpu", *rest)),
    ):
        try:
            new_process()
            yield
        finally:
            new_process()


def new_process():
    """Forget the engine that this process chose."""
    selection._gpu_engine.cache_clear()
