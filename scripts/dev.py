"""Set up a checkout and run it, with nothing but Python 3.11 or later and pip.

python scripts/dev.py install        only install into .venv, which every task does first
python scripts/dev.py demo           simulate transactions, then tune and register a model
python scripts/dev.py test           run the tests; further arguments go to pytest
python scripts/dev.py lint           run ruff, mypy and import-linter
python scripts/dev.py dependencies   check the GPU extras and the lower bounds
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "install": [],
    "demo": [["gpufraud", "tune", "demo"]],
    "test": [["pytest", "--numprocesses=auto", "--dist=loadfile"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
    "dependencies": [["python", "scripts/check_dependencies.py"]],
}


def run(program: str, *arguments: str) -> None:
    environment = {**os.environ, "UV_PROJECT_ENVIRONMENT": str(ENVIRONMENT)}
    environment.pop("VIRTUAL_ENV", None)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles its imports anew
    if failed := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT, env=environment):
        sys.exit(failed)


def install() -> None:
    """Install the locked versions into .venv, keeping whatever else is there."""
    if not shutil.which("uv", path=PROGRAMS):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        run("python", "-m", "pip", "install", "--quiet", "uv")
    options = ["--quiet", "--frozen", "--inexact", "--python", str(PROGRAMS / "python")]
    if os.environ.get("CI"):  # most modules are never imported, and the rest compile on first use
        options.append("--no-compile-bytecode")
    run("uv", "sync", *options)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("gpufraud needs Python 3.11 or later")
    print("Installing into .venv...", file=sys.stderr)
    install()
    for command in TASKS[sys.argv[1]]:
        run(*command, *sys.argv[2:])
