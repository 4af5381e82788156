"""`doctor`'s findings: cuDF's self-check, then the GPU against the CPU."""

import importlib.util
import traceback
from pathlib import Path

from gpufraud.diagnostics.installation import installed_versions
from gpufraud.engine import Engine, choose_engine
from gpufraud.engine.self_check import cudf_faults
from gpufraud.progress import Progress
from gpufraud.record import Record


class Diagnosis(Record):
    versions: dict[str, str | None]  # None where a library is not installed
    device: str  # with its libraries, and why it was chosen
    differences: dict[str, list[str]]  # for each comparison with the CPU; none without a GPU
    healthy: bool


def diagnose(device: str, progress: Progress) -> Diagnosis:
    differences = {}
    arrays = choose_engine(device, frames="pandas")
    if arrays.on_gpu and importlib.util.find_spec("cudf"):
        progress.stage("Comparing frames")
        differences["frames"] = cudf_faults(arrays, afresh=True)
    engine = choose_engine(device)  # by the verdict just reached
    if engine.on_gpu:
        differences |= _compare_with_cpu(engine, progress)
    return Diagnosis(
        versions=installed_versions(),
        device=str(engine),
        differences=differences,
        healthy=not any(differences.values()),
    )


def _compare_with_cpu(engine: Engine, progress: Progress) -> dict[str, list[str]]:
    from gpufraud.diagnostics.gpu_comparison import COMPARISONS

    differences = {}
    for name, compare in COMPARISONS.items():
        progress.stage(f"Comparing {name}")
        try:
            differences[name] = compare(engine)
        except Exception as error:  # a finding, which must not hide the other comparisons
            differences[name] = [f"{type(error).__name__} in {_origin(error)}: {error}"]
    return differences


def _origin(error: Exception) -> str:
    """The last line of gpufraud that ran."""
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if Path(frame.filename).is_relative_to(package)][-1]
    return f"{Path(last.filename).relative_to(package.parent)}:{last.lineno}"
