"""`doctor`: what is installed, which device is used, and whether it agrees with the CPU."""

import platform
import re
import traceback
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from gpufraud import __version__
from gpufraud.engine import Engine, choose_engine
from gpufraud.progress import Progress

_LIBRARIES = (
    *("numpy", "pandas", "pyarrow", "xgboost", "optuna", "bentoml"),
    *("cupy", "cudf", "cuml", "dask-cuda"),
)
_BUILD = re.compile(r"-(cu\d+|cuda\d+x|cpu)$")


@dataclass(frozen=True)
class Diagnosis:
    versions: dict[str, str | None]  # None where a library is not installed
    device: str  # with its libraries, and why it was chosen
    differences: dict[str, list[str]]  # for each comparison with the CPU; none without a GPU

    @property
    def healthy(self) -> bool:
        return not any(self.differences.values())


def doctor(device: str = "auto", progress: Progress | None = None) -> Diagnosis:
    """On a GPU, also compares features, predictions and a short training with the CPU's."""
    engine = choose_engine(device)
    differences = compare_with_cpu(engine, progress or Progress()) if engine.on_gpu else {}
    return Diagnosis(installed_versions(), str(engine), differences)


def compare_with_cpu(engine: Engine, progress: Progress) -> dict[str, list[str]]:
    from gpufraud.diagnostics.gpu_comparison import COMPARISONS

    differences = {}
    for name, compare in COMPARISONS.items():
        progress.stage(f"Comparing {name}")
        try:
            differences[name] = compare(engine)
        except Exception as error:  # a finding, which must not hide the other comparisons
            differences[name] = [f"{type(error).__name__} in {_origin(error)}: {error}"]
    return differences


def installed_versions() -> dict[str, str | None]:
    found: dict[str, list[str]] = {}
    for package in metadata.distributions():
        name = (package.metadata["Name"] or "").lower().replace("_", "-")
        if (library := _BUILD.sub("", name)) in _LIBRARIES:
            # Two builds of one library overwrite each other's files, so every one is shown.
            build = "" if name == library else f" ({name})"
            found.setdefault(library, []).append(package.version + build)
    versions = {name: ", ".join(dict.fromkeys(found.get(name, ()))) or None for name in _LIBRARIES}
    return {"gpufraud": __version__, "python": platform.python_version(), **versions}


def _origin(error: Exception) -> str:
    """The last line of gpufraud that ran."""
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if Path(frame.filename).is_relative_to(package)][-1]
    return f"{Path(last.filename).relative_to(package.parent)}:{last.lineno}"
