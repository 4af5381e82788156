"""`build_bento`: one version, the service and a copy of this package, as a BentoML Bento."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import gpufraud
from gpufraud.errors import InputError
from gpufraud.registry import Registry, Version, home
from gpufraud.registry.results import BuiltBento

_SERVICE = '''"""Serves {ref}."""

from gpufraud.serving.service import create_service  # first: it turns usage tracking off

import bentoml

service = create_service(bentoml.models.BentoModel({tag!r}))
'''
_NOT_FOR_SERVING = {"optuna", "python-calamine", "scikit-learn", "xgboost"}


def build_bento(model: str) -> BuiltBento:
    """Build a Bento that is pinned to one version. `bentoml serve TAG` runs it.

    >>> gpufraud.build_bento("payments").bento
    'payments:1-...'
    """
    version = Registry().resolve(model)
    version.load()  # refuse here what the service would refuse
    # BentoML reads its home once a process and imports the service, so it gets its own process.
    # The settings of a service on this machine are not the Bento's.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GPUFRAUD_")}
    environment |= {"BENTOML_HOME": str(home().parent), "BENTOML_DO_NOT_TRACK": "true"}
    # For its other image format, BentoML would pip-install uv into the user's environment.
    environment["BENTOML_ENABLE_FEATURES"] = "no_image"
    build = f"{version.number}-{secrets.token_hex(6)}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        skipped = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(Path(gpufraud.__file__).parent, folder / "gpufraud", ignore=skipped)
        (folder / "service.py").write_text(_SERVICE.format(ref=version.ref, tag=version.tag))
        (folder / "bentofile.yaml").write_text(json.dumps(_bentofile(version)))
        command = [sys.executable, "-m", "bentoml", "build", "--quiet", "--version", build]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        cause = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise InputError(f"BentoML could not build {version.ref}: {cause}")
    return BuiltBento(
        bento=f"{version.name}:{build}", model=version.ref, key_apart=bool(version.key_fingerprint)
    )


def _bentofile(version: Version) -> dict[str, Any]:
    return {
        "service": "service:service",
        "name": version.name,
        "description": f"Fraud scores from the gpufraud model {version.ref}.",
        "exclude": ["__pycache__/"],
        "envs": [{"name": "BENTOML_DO_NOT_TRACK", "value": "true"}],
        "python": {"packages": _pinned_requirements(), "lock_packages": False},
    }


def _pinned_requirements() -> list[str]:
    """The plain install's packages, without the GPU extras, at the versions installed here."""
    pins = []
    for requirement in metadata.requires("gpufraud") or ():
        name, marker = re.split(r"[^\w.-]", requirement)[0], "".join(requirement.partition(";")[1:])
        if "extra" not in marker and name not in _NOT_FOR_SERVING:
            with suppress(metadata.PackageNotFoundError):
                requirement = f"{name}=={metadata.version(name)}{marker}"
            pins.append(requirement)
    return pins
