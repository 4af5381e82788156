"""The service's processes: how they start, fail and come back, and what they use of BentoML."""

import inspect
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import httpx
import psutil
import pytest
import serving_kit as kit

import gpufraud
from gpufraud.serving.http.bentoml_internals import replace_dead_workers
from gpufraud.serving.settings import Settings


def decisions_counted(server):
    lines = server.client.get("/metrics").text.splitlines()
    return sum(float(x.split()[-1]) for x in lines if x.startswith("gpufraud_decisions_total"))


def test_services_keep_apart_from_each_other_and_from_the_users_files(home, tmp_path):
    kit.register()
    kit.register()
    gpufraud.unalias("pay@candidate")
    (tmp_path / "queue.py").write_text("open(__file__ + '.ran', 'w')")
    rows = kit.as_requests(kit.later(5))
    port = kit.free_port()
    # Like the installed command, and unlike plain `python -m`, -P does not import from the folder.
    command = [sys.executable, "-P", "-m", "gpufraud", "serve", "pay:2", "--state", "relative"]
    server = kit.Server(
        [*command, f"--port={port}"],
        lambda: "Serving pay:2" in server.log(),
        tmp_path,
        {"BENTOML_CONTAINERIZED": "true"},
    )
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
    with server.running() as first, client as first.client:
        first.client.post("/score", json={"transactions": rows[:3]})
        with kit.service("gpufraud", "serve", "pay") as second:
            second.client.post("/score", json={"transactions": rows[3:4]})
            assert (decisions_counted(first), decisions_counted(second)) == (3, 1)
        with pytest.raises(gpufraud.InputError, match="a running service uses pay:2"):
            gpufraud.delete_model("pay:2")

        (worker,) = psutil.Process(first._process.pid).children()
        worker.kill()
        kit.wait_until(lambda: kit.is_dead(worker))
        # A new connection, since the old one may outlive its worker by a moment.
        url, body = f"{client.base_url}/score", {"transactions": rows[4:]}
        assert httpx.post(url, json=body, timeout=60, trust_env=False).is_success
    assert not (tmp_path / "queue.py.ran").exists() and list((tmp_path / "relative").iterdir())
    assert gpufraud.delete_model("pay:2").model == "pay:2"


@pytest.mark.parametrize("command", ["gpufraud serve pay", "bentoml serve"])
def test_a_worker_that_cannot_start_gives_one_message_and_an_exit(
    home, tmp_path, monkeypatch, command
):
    bundle = kit.register().load()
    monkeypatch.setenv("GPUFRAUD_STATE", str(tmp_path / "state"))
    gpufraud.ingest("pay", kit.later(5))
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "another model of that name"))
    kit.register_bundle(replace(bundle, featurizer=replace(bundle.featurizer, hash_key="x")))
    done = subprocess.run(
        [sys.executable, "-m", *command.split(), "--port", str(kit.free_port())],
        cwd=kit.BENTO,
        env=os.environ | {"GPUFRAUD_WORKERS": "2" if "gpufraud" in command else "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=90,
    )
    assert done.returncode == 2 and "Traceback" not in done.stdout
    assert done.stdout.count("belongs to another model") == 1


def test_an_image_does_not_start_where_its_history_would_be_lost(monkeypatch):
    from gpufraud.serving.service import _start_worker

    monkeypatch.setenv("BENTOML_CONTAINERIZED", "true")
    monkeypatch.setenv("BENTO_PATH", "/home/bentoml/bento")
    with pytest.raises(gpufraud.InputError, match="set GPUFRAUD_STATE to a folder on a volume"):
        _start_worker(Settings(), None)


def test_bentomls_private_names_are_in_one_module_and_have_not_moved():
    package = Path(gpufraud.__file__).parent
    private = re.compile(r"bentoml\._|_bentoml_(impl|sdk)|import circus|from circus")
    users = [file.name for file in package.rglob("*.py") if private.search(file.read_text())]
    assert users == ["bentoml_internals.py"]

    from _bentoml_impl.server import serve_http
    from bentoml._internal.log import configure_server_logging
    from bentoml._internal.utils import circus
    from bentoml._internal.utils.analytics.usage_stats import do_not_track
    from bentoml.serving import create_watcher

    assert {"working_dir", "host", "port"} <= inspect.signature(serve_http).parameters.keys()
    assert callable(configure_server_logging) and callable(do_not_track.cache_clear)
    with mock.patch.object(circus, "Arbiter", circus.Arbiter):
        replace_dead_workers()
        watcher = create_watcher("never started", [])
        watcher.respawn = False
        arbiter = circus.create_standalone_arbiter([watcher])
    assert arbiter.check_delay == 1 and watcher.respawn
