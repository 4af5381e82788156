"""Choosing between cuDF and pandas on a GPU, with the stand-ins in place of one."""

import json
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import strict_arrays
import strict_frames
from strict_engine import importable, new_process, stand_in_machine

import gpufraud
from gpufraud.data.simulate import simulate_handbook
from gpufraud.engine import choose_engine, selection, self_check, to_host
from gpufraud.errors import InputError
from gpufraud.registry import Registry


@pytest.fixture
def machine(home):
    with stand_in_machine():
        yield


def install_cudf(source, folder, monkeypatch):
    (folder / "cudf.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    del sys.modules["cudf"]


def broken(folder, monkeypatch):
    install_cudf("raise AttributeError('numpy has no row_stack\\nand so on')", folder, monkeypatch)
    return "it cannot be imported (AttributeError: numpy has no row_stack)"


def wrong(folder, monkeypatch):
    """It compares keys as floats."""

    def duplicated(self, **keywords):
        return strict_frames._wrapped(self._inner.astype("float64").duplicated(**keywords))

    monkeypatch.setattr(strict_frames.DataFrame, "duplicated", duplicated, raising=False)
    return "finding duplicates differs from pandas"


def raising(folder, monkeypatch):
    monkeypatch.setattr(strict_frames.DataFrame, "merge", lambda *_, **__: 1 / 0, raising=False)
    return "joining fails on"


@pytest.mark.parametrize("fault", [broken, wrong])
def test_a_faulty_cudf_still_ends_in_a_registered_model(fault, machine, tmp_path, monkeypatch):
    said = fault(tmp_path, monkeypatch)
    payments = simulate_handbook(days=40, customers=60, terminals=100, seed=0)
    quick = {"trials": 1, "max_trees": 10, "folds": 2, "label_delay": "3d"}
    run = gpufraud.tune(payments, entity="TERMINAL_ID", **quick)
    (note,) = (note for note in Registry().resolve(run.model).card.notes if "cuDF" in note)
    assert "(pandas, CuPy)" in note and said in note and "gpufraud doctor" in note
    assert "\n" not in note


def test_a_verdict_lasts_until_a_version_changes(machine, tmp_path, monkeypatch):
    assert choose_engine().frame_library == "cudf"
    said = raising(tmp_path, monkeypatch)
    new_process()
    assert choose_engine().frame_library == "cudf"
    monkeypatch.setattr(strict_frames, "__version__", "99.1", raising=False)
    new_process()
    assert said in choose_engine().reason


def test_a_check_that_killed_its_process_is_not_repeated(machine, home):
    choose_engine()
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        (file,) = home.rglob("self-checks/*.json")
    file.write_text(json.dumps({"running": ended.pid}))
    new_process()
    assert "died" in choose_engine().reason


def test_a_full_card_is_not_held_against_cudf(machine):
    with mock.patch.object(strict_frames.DataFrame, "groupby", side_effect=MemoryError):
        assert choose_engine().frame_library == "pandas"
    new_process()
    assert choose_engine().frame_library == "cudf"


def test_the_setting_forces_either_choice(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFRAUD_FRAMES", "pandas")
    assert str(choose_engine()) == "cpu (pandas, CuPy): found a stand-in"
    monkeypatch.setenv("GPUFRAUD_FRAMES", "cudf")
    wrong(tmp_path, monkeypatch)
    assert choose_engine().frame_library == "cudf"
    new_process()
    broken(tmp_path, monkeypatch)
    with pytest.raises(InputError, match="GPUFRAUD_FRAMES=cudf, but cuDF cannot be imported"):
        choose_engine()
    monkeypatch.setenv("GPUFRAUD_FRAMES", "polars")
    with pytest.raises(InputError, match="auto, cudf or pandas"):
        choose_engine()


@pytest.mark.parametrize("imported_by_the_caller", [False, True])
def test_importing_cudf_leaves_both_libraries_a_pool(
    imported_by_the_caller, machine, tmp_path, monkeypatch
):
    cuda, plain = strict_arrays.xp.cuda, type("Plain", (), {})
    allocators, resources = ["the pool of CuPy"], [plain()]
    card = SimpleNamespace(id=0, attributes={"MemoryPoolsSupported": 1}, mem_info=(0, 800))
    monkeypatch.setattr(cuda, "Device", lambda: card)
    monkeypatch.setattr(cuda, "get_allocator", lambda: allocators[-1])
    monkeypatch.setattr(cuda, "set_allocator", allocators.append)
    monkeypatch.setattr(selection, "open_xgboost_pool", lambda _: False)
    rmm = SimpleNamespace(
        CudaMemoryResource=plain,
        CudaAsyncMemoryResource=dict,
        get_current_device_resource=lambda: resources[-1],
        set_current_device_resource=resources.append,
    )
    source = "from strict_frames import *; import cupy; cupy.cuda.set_allocator('RMM')"
    install_cudf(source, tmp_path, monkeypatch)
    with importable("rmm.mr", rmm):
        if imported_by_the_caller:
            import cudf  # noqa: F401
        assert choose_engine().frame_library == "cudf"
    assert "RMM" in allocators and allocators[-1] == "the pool of CuPy"
    assert resources[1:] == [{"release_threshold": 100}]


@pytest.mark.parametrize("driver", [False, True])
def test_gpu_advice_is_for_machines_with_a_gpu(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(selection, "gpu_obstacle", selection.gpu_obstacle.__wrapped__)
    monkeypatch.setattr(selection, "_has_nvidia_driver", lambda: driver)
    assert ("pip install" in str(choose_engine())) == driver
    with pytest.raises(InputError, match="pip install"):
        choose_engine("cuda")


def test_frames_agree_with_pandas(engine):
    assert self_check.compare_frames(engine) == []


def test_equal_payments_have_no_deviation(engine):
    prices = np.round(np.random.default_rng(0).uniform(1, 500, 200), 2)
    key, values = np.tile(np.arange(201), 8), np.tile([*prices, 107.95], 8)
    values[0] += 8
    found = to_host(engine.group_std(engine.xp.asarray(key), engine.xp.asarray(values)))
    assert found[0] == pytest.approx(8**0.5) and not found[1:].any()
