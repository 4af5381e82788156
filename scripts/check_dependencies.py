"""Check what pyproject.toml and uv.lock promise. It needs the package index, but no GPU.

    python scripts/dev.py dependencies [--import-rapids EXTRA]

- Each GPU extra gives RAPIDS versions that work together, on each Python, locked or not.
- gpufraud works with every dependency at its lower bound.

`--import-rapids` instead installs one extra from the lock, several GB, and imports RAPIDS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
CUDA_OF_EXTRA = {"cu12": 12, "cu13": 13}

Pins = dict[str, Version]


def uv(*arguments: object) -> str:
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"uv {' '.join(command[4:])} failed")
    return done.stdout


def exported(extra: str) -> str:
    plain = "--no-hashes", "--no-annotate", "--no-header", "--no-emit-project", "--no-dev"
    return uv("export", "--frozen", "--extra", extra, *plain)


def resolved(extra: str, python: str) -> str:
    """What an install that ignores the lock gets today."""
    target = "--python-version", python, "--python-platform", "x86_64-manylinux_2_28"
    plain = "--no-annotate", "--no-header", "--python", sys.executable
    return uv("pip", "compile", "pyproject.toml", "--extra", extra, *target, *plain)


def pins(requirements: str, python: str) -> Pins:
    linux = {"sys_platform": "linux", "platform_machine": "x86_64", "python_version": python}
    linux["python_full_version"] = f"{python}.0"
    return {
        each.name: Version(next(iter(each.specifier)).version)
        for each in map(Requirement, requirements.splitlines())
        if not each.marker or each.marker.evaluate(linux)
    }


def clashes(found: Pins, cuda: int, python: str) -> Iterator[str]:
    """The known ways in which RAPIDS fails although its own requirements are met."""
    rapids = [f"cudf-cu{cuda}", f"cuml-cu{cuda}", f"rmm-cu{cuda}", "dask-cuda"]
    if absent := [name for name in (*rapids, f"cupy-cuda{cuda}x") if name not in found]:
        yield f"{', '.join(absent)} not installed"
        return
    if len({found[name].release[:2] for name in rapids}) > 1:
        yield "RAPIDS packages of different releases"
    if found["numpy"] >= Version("2.5"):
        yield f"NumPy {found['numpy']} lacks row_stack, which numba-cuda calls"
    for name in *rapids, "numba", "numba-cuda", "llvmlite":
        if name in found and found[name].is_prerelease:
            yield f"{name} {found[name]} is a pre-release"
    built_for = 13 if found["xgboost"] >= Version("3.3") else 12
    if built_for != (12 if python == "3.11" else cuda):
        yield f"XGBoost {found['xgboost']} is built for CUDA {built_for}"


def check_gpu_extras() -> None:
    uv("lock", "--check", "--python", sys.executable)
    problems = []
    for extra, cuda in CUDA_OF_EXTRA.items():
        locked = exported(extra)
        for python in PYTHONS:
            for origin, text in ("locked", locked), ("unlocked", resolved(extra, python)):
                found = clashes(pins(text, python), cuda, python)
                problems += [f"{extra}, {origin}, Python {python}: {each}" for each in found]
    if problems:
        sys.exit("\n".join(problems))
    print("The GPU extras resolve to versions that work together.")


def run_in_new_environment(install: list[object], *arguments: object) -> None:
    with tempfile.TemporaryDirectory() as folder:
        python = Path(folder, "environment", "bin", "python")
        uv("venv", "--python", sys.executable, python.parents[1])
        uv("pip", "install", "--python", python, "--no-compile", *install)
        own = {"PYTHONPATH": str(ROOT), "BENTOML_HOME": folder, "BENTOML_DO_NOT_TRACK": "true"}
        if subprocess.call([python, *map(str, arguments)], cwd=folder, env=os.environ | own):
            sys.exit(f"{' '.join(map(str, arguments))} failed")


def check_lower_bounds() -> None:
    lowest = ["--resolution", "lowest-direct", "--only-binary", ":all:", "-r", "pyproject.toml"]
    extras = ["--extra", "dask", "--extra", "lightgbm"]
    run_in_new_environment([*lowest, *extras], ROOT / "scripts" / "smoke_test.py")
    print("gpufraud works at the lower bounds.")


def import_rapids(extra: str) -> None:
    install = ["--no-deps", *exported(extra).splitlines()]
    run_in_new_environment(install, "-c", "import cudf, cuml, cupy, dask_cuda, xgboost")
    print(f"RAPIDS imports from the locked {extra}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--import-rapids", choices=CUDA_OF_EXTRA, metavar="EXTRA")
    if chosen := parser.parse_args().import_rapids:
        import_rapids(chosen)
    else:
        check_gpu_extras()
        check_lower_bounds()
