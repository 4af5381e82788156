"""Which versions of the libraries that matter are installed."""

import platform
import re
from importlib import metadata

from gpufraud import __version__

_LIBRARIES = (
    *("numpy", "pandas", "pyarrow", "xgboost", "optuna", "bentoml"),
    *("cupy", "cudf", "cuml", "rmm", "numba", "numba-cuda", "dask-cuda"),
)
_BUILD = re.compile(r"-(cu\d+|cuda\d+x|cpu)$")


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
