import os
import socket
import subprocess
import sys

import dask
import pytest
from cluster_kit import local_cluster
from distributed import Client, WorkerPlugin

import gpufraud
from gpufraud.cluster import connection
from gpufraud.data.simulate import simulate_handbook
from gpufraud.errors import InputError

OPTIONS = {"entity": "TERMINAL_ID", "label_delay": "7d", "search.max_trees": 20, "folds": 2}


@pytest.fixture(scope="module")
def cluster():
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), local_cluster() as started:
        yield started


@pytest.fixture(scope="module")
def payments():
    return simulate_handbook(days=60, customers=100, terminals=200, seed=0)


class Spy(WorkerPlugin):
    """Counts the folds that a worker bins. With a marker file, the first to bin one dies."""

    name = "spy"

    def __init__(self, marker=None):
        self.marker = marker

    def setup(self, worker):
        from gpufraud.training.search import trials

        self.original, worker.binned = trials.FoldMatrices, 0

        def counted(*arguments):
            if self.marker:
                try:
                    self.marker.touch(exist_ok=False)
                    os._exit(1)
                except FileExistsError:
                    pass
            worker.binned += 1
            return self.original(*arguments)

        trials.FoldMatrices = counted

    def teardown(self, worker):
        from gpufraud.training.search import trials

        trials.FoldMatrices = self.original


def test_workers_bin_once_and_score_as_this_process_does(cluster, payments, home):
    with Client(cluster, set_as_default=False) as client:
        client.register_plugin(Spy())
        address = cluster.scheduler_address
        run = gpufraud.tune(payments, name="there", trials=6, scheduler=address, **OPTIONS)
        assert list(client.run(lambda dask_worker: dask_worker.binned).values()) == [2, 2]
        plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in plugins.values() for name in names if "gpufraud" in name]
    alone = gpufraud.tune(payments, name="here", trials=2, **OPTIONS)
    assert run.card["trials"] == 6
    for there, here in zip(run.card["search"][:2], alone.card["search"], strict=True):
        assert there["scores"] == pytest.approx(here["scores"])


def test_a_lost_worker_does_not_end_the_study(cluster, payments, home, tmp_path):
    with Client(cluster, set_as_default=False) as client:
        client.register_plugin(Spy(tmp_path / "died"))
    run = gpufraud.tune(payments, trials=5, scheduler=cluster.scheduler_address, **OPTIONS)
    assert any("given up" in note for note in run.card["notes"])
    assert len({str(trial["settings"]) for trial in run.card["search"]}) == 5


def test_an_unreachable_scheduler_is_named(payments, home, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # not listening, so it refuses
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Dask scheduler answers at {address}"):
            gpufraud.tune(payments, scheduler=address)


def test_a_cluster_without_workers_is_an_error(payments, home, monkeypatch):
    monkeypatch.setattr(connection, "WORKERLESS_SECONDS", 0)
    with local_cluster(workers=0) as empty, pytest.raises(InputError, match="no workers"):
        gpufraud.tune(payments, scheduler=empty.scheduler_address)


def test_dask_is_needed_only_for_a_cluster():
    script = """
import sys
sys.modules["dask"] = sys.modules["distributed"] = None
import gpufraud
gpufraud.build_features
gpufraud.tune("demo", simulate={"days": 9, "customers": 9, "terminals": 9}, scheduler="unused")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError: --scheduler needs Dask" in done.stderr
