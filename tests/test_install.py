"""The built wheel holds all that the package needs away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_the_wheel_tunes_its_demo_preset_outside_the_checkout(home, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    presets = {path.name for path in (site / "gpufraud" / "configs").iterdir()}
    assert presets == {path.name for path in (ROOT / "configs").iterdir()}

    script = """
import gpufraud
run = gpufraud.tune("demo", trials=1, simulate={"days": 60, "customers": 100, "terminals": 200})
print(run.model, gpufraud.config.PRESETS)
"""
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert printed == f"demo:1 {site / 'gpufraud' / 'configs'}\n"
