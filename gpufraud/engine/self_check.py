"""Whether this cuDF can be trusted: it must answer as pandas does, on small awkward tables.

The verdict is remembered for each set of library versions and card.
"""

import hashlib
import json
import os
import platform
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpufraud import __version__
from gpufraud.engine.core import CPU, Engine, to_host
from gpufraud.engine.frame_operations import OPERATIONS, awkward_tables
from gpufraud.engine.memory import import_rapids
from gpufraud.home import home

_LIBRARIES = ("cudf", "rmm", "cupy", "numba", "numpy", "pandas", "pyarrow")
RELATIVE_TOLERANCE = 1e-9  # sums are taken in another order


def cudf_faults(engine: Engine, afresh: bool = False) -> list[str]:
    """What is wrong with cuDF beside this engine's arrays, each fault in a few words."""
    try:
        import_rapids("cudf", engine.xp)
        file = _verdict_file(engine)
    except Exception as error:  # a mismatched install can raise anything
        return [f"it cannot be imported ({first_line(error)})"]
    if not afresh and (faults := _remembered(file)) is not None:
        return faults
    # A crash in native code leaves this behind, so the next run does not meet it again.
    _remember(file, {"running": os.getpid()})
    try:
        faults = compare_frames(replace(engine, frame_library="cudf"))
    finally:
        with suppress(OSError):
            file.unlink()
    if not any("MemoryError" in fault for fault in faults):  # the card may be free next time
        _remember(file, {"faults": faults})
    return faults


def compare_frames(engine: Engine) -> list[str]:
    """The operations in which the engine's frames raise, or differ from pandas."""
    faults, tables = [], awkward_tables()
    for name, operation in OPERATIONS.items():
        for shape, columns in tables.items():
            expected = operation(CPU, columns)
            try:
                found = [to_host(answer) for answer in operation(engine, columns)]
            except Exception as error:
                faults.append(f"{name} fails on {shape} ({first_line(error)})")
                break
            if not all(map(_same, found, map(to_host, expected))):
                faults.append(f"{name} differs from pandas on {shape}")
                break
    return faults


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:200]


def _same(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.shape != expected.shape or (found.size and found.dtype.kind != expected.dtype.kind):
        return False
    if expected.dtype.kind == "f":
        return np.allclose(found, expected, RELATIVE_TOLERANCE, atol=0, equal_nan=True)
    return np.array_equal(found, expected)


def _verdict_file(engine: Engine) -> Path:
    cuda = engine.xp.cuda
    card = cuda.runtime.getDeviceProperties(cuda.Device().id)["name"]
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES]
    setup = [__version__, platform.python_version(), versions, card, list(OPERATIONS)]
    digest = hashlib.sha256(repr([setup, cuda.runtime.driverGetVersion()]).encode())
    return home() / "self-checks" / f"{digest.hexdigest()[:16]}.json"


def _remembered(file: Path) -> list[str] | None:
    import psutil

    try:
        verdict = json.loads(file.read_text())
    except (OSError, ValueError):
        return None
    if "running" in verdict and not psutil.pid_exists(verdict["running"]):
        return ["the process that last checked it died"]
    return verdict.get("faults")


def _remember(file: Path, verdict: dict[str, object]) -> None:
    with suppress(OSError):  # in a read-only home, the check runs every time
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(verdict))
