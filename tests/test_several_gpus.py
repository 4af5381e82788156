"""The cluster that a machine with several GPUs gets, with CPU workers in dask-cuda's place."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil

from gpufraud.cluster import backend
from gpufraud.config import Config
from gpufraud.data.simulate import simulate_handbook
from gpufraud.progress import Progress
from gpufraud.training.backend import IN_PROCESS

DASK_CUDA = """
import os, pathlib, distributed

def LocalCUDACluster(**options):
    print("a library's chatter")
    pathlib.Path("cluster.pid").write_text(str(os.getpid()))
    return distributed.LocalCluster(n_workers=2, **options)
"""
SCRIPT_WITHOUT_A_GUARD = """
import gpufraud, gpufraud.cluster.backend

print("started")
gpufraud.cluster.backend.gpu_count = lambda: 2
quick = {"trials": 2, "max_trees": 10, "folds": 2, "label_delay": "3d"}
quick["history"] = [{"of": "label", "stats": "mean"}]
run = gpufraud.tune("parts", entity="TERMINAL_ID", **quick)
print(run.model, *run.card.notes, sep="\\n")
"""


def test_a_plain_script_tunes_on_parts_with_every_gpu(tmp_path, home):
    payments = simulate_handbook(days=40, customers=60, terminals=100, seed=0).to_pandas()
    (tmp_path / "parts").mkdir()
    for number in range(2):
        payments.iloc[number::2].to_parquet(tmp_path / "parts" / f"{number}.parquet", index=False)
    (tmp_path / "dask_cuda.py").write_text(DASK_CUDA)
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_A_GUARD)
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.stdout.startswith("started\nparts:1\n"), done.stderr
    assert "started" not in done.stderr
    assert "2 parts are read by the Dask workers" in done.stdout
    assert "Trials run on 2 Dask workers" in done.stdout
    group = int((tmp_path / "cluster.pid").read_text())
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            assert os.getpgid(process.pid) != group or process.status() == psutil.STATUS_ZOMBIE


def test_a_broken_dask_cuda_leaves_one_gpu(tmp_path, monkeypatch):
    (tmp_path / "dask_cuda.py").write_text("raise OSError('no NVML')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(backend, "gpu_count", lambda: 2)
    with backend.backend_for(Config(), progress := Progress()) as chosen:
        assert chosen is IN_PROCESS
    assert progress.notes == [
        "One of 2 GPUs is used, since dask-cuda cannot start: OSError: no NVML."
    ]


def test_no_cluster_is_started_without_work_for_it(monkeypatch):
    monkeypatch.setattr(backend, "gpu_count", lambda: 2)
    for config, searches in (Config(device="cpu"), True), (Config(), False):
        with backend.backend_for(config, progress := Progress(), searches) as chosen:
            assert chosen is IN_PROCESS and not progress.notes
