"""`gpufraud doctor`, with the stand-in in place of a GPU."""

import json

import numpy as np
import pytest
import strict_arrays
import strict_frames
from strict_engine import new_process, stand_in_machine
from typer.testing import CliRunner

from gpufraud.cli.app import app
from gpufraud.diagnostics import gpu_comparison


@pytest.fixture
def gpu(monkeypatch, home):
    monkeypatch.setattr(
        gpu_comparison, "COMPARISONS", {"features": gpu_comparison.feature_differences}
    )
    with stand_in_machine():
        yield


def test_without_a_gpu_it_gives_versions_and_the_reason():
    result = CliRunner().invoke(app, ["doctor", "--device", "cpu", "--json"])
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert report["versions"]["numpy"] == np.__version__
    assert (report["device"], report["differences"]) == ("cpu (pandas, NumPy): as asked", {})


def test_a_device_that_computes_wrongly_fails_with_the_features_name(gpu, monkeypatch):
    monkeypatch.setitem(strict_arrays._DIFFERENT, "arcsin", lambda x: np.arcsin(x) * 1.00001)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "latitude_longitude_distance_by_customer_2d differs" in result.stdout


def test_a_device_that_crashes_fails_with_the_place(gpu, monkeypatch):
    monkeypatch.setattr(strict_arrays, "LACKING_FUNCTIONS", {"log1p"})
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "AttributeError in gpufraud/features/expressions.py" in result.stdout


def test_it_repeats_the_self_check_and_replaces_the_verdict(gpu, monkeypatch):
    monkeypatch.setattr(gpu_comparison, "COMPARISONS", {})
    assert "Frames: GPU and CPU agree" in CliRunner().invoke(app, ["doctor"]).stdout
    new_process()
    monkeypatch.setattr(strict_frames.DataFrame, "merge", lambda *_, **__: 1 / 0, raising=False)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "(pandas, CuPy)" in result.stdout and "  joining fails on" in result.stdout
