"""gpufraud as its users reach it: the command line, HTTP and the top-level names.

`scripts/freeze_release.py` records a release through these, and the tests replay it through them.
Nothing here may import a submodule of gpufraud, so that moving one cannot change what is checked.
"""

import base64
import importlib
import io
import json
import lzma
import os
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import httpx
import pandas as pd
import psutil
import pytest
import redis

RELEASED = Path(__file__).parent / "released"
RELEASES = sorted(path.parent for path in RELEASED.glob("*/recorded.json.xz"))
REDIS_SERVER = shutil.which("valkey-server") or shutil.which("redis-server")
NAME, ID, TIME, LABEL = "payments", "TRANSACTION_ID", "TX_DATETIME", "TX_FRAUD"
SIDE_FILE = "terminals.csv"


def read_json(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def write_json(path, value):
    path.write_bytes(lzma.compress(json.dumps(value, indent=1).encode()))


def unpack(archive, folder="."):
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(folder)


def run(*arguments):
    """`python -m gpufraud ARGUMENTS`, in this process to save its start-up."""
    # A command that starts alone hides scikit-learn from XGBoost; later tests need both whole.
    sklearn, _ = map(importlib.import_module, ["sklearn", "xgboost"])
    out, error, code = io.StringIO(), io.StringIO(), 0
    words = ["gpufraud", *map(str, arguments)]
    with mock.patch.object(sys, "argv", words), redirect_stdout(out), redirect_stderr(error):
        try:
            runpy.run_module("gpufraud", run_name="__main__")
        except SystemExit as stop:
            code = stop.code or 0
        finally:
            sys.modules["sklearn"] = sklearn
    return subprocess.CompletedProcess(words, code, out.getvalue(), error.getvalue())


def cli(*arguments):
    """What a command prints. It must succeed."""
    done = run(*arguments)
    assert done.returncode == 0, (done.args, done.stdout, done.stderr)
    return done.stdout


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json"))


def records(frame):
    """Rows as JSON holds them, with every digit."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def scored(model, file):
    """The rows that `gpufraud score` writes for a file and the side file."""
    cli("score", model, file, SIDE_FILE, "--out", "scores.parquet")
    return records(pd.read_parquet("scores.parquet"))


def decision_log(state):
    cli("decisions", NAME, "--state", state, "--out", "decisions.parquet")
    return records(pd.read_parquet("decisions.parquet").astype({"answered_at": str}))


def requests(file):
    """A file's transactions as a caller sends them, with the side file merged in."""
    return records(pd.read_csv(file).merge(pd.read_csv(SIDE_FILE), how="left"))


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def answers(client, transactions, size=25, **flags):
    """Each transaction's result, with the `model` that gave it."""
    calls = (
        post(client, "/score", transactions=transactions[at : at + size], **flags)
        for at in range(0, len(transactions), size)
    )
    return [{"model": call["model"], **result} for call in calls for result in call["results"]]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


def wait_for_version(client, model, transaction):
    probe = {"transactions": [transaction], "dry_run": True}
    wait_until(lambda: post(client, "/score", **probe)["model"] == model)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _running(command, is_ready):
    environment = os.environ | {"BENTOML_DO_NOT_TRACK": "true"}
    with tempfile.TemporaryFile("a+") as log:
        process = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        try:
            wait_until(lambda: process.poll() is not None or is_ready())
            log.seek(0)
            assert process.poll() is None, log.read()
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                for member in family:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
                wait_until(lambda: all(map(is_dead, family)))
            process.wait()


def is_dead(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def service(*arguments):
    """`gpufraud serve ARGUMENTS` on loopback, until it is killed. Gives an HTTP client."""
    port = _free_port()
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:

        def is_ready():
            with suppress(httpx.TransportError):
                return client.get("/readyz", timeout=1).is_success

        command = [sys.executable, "-m", "gpufraud", "serve", *arguments, "--port", str(port)]
        with _running(command, is_ready):
            yield client


def need_redis():
    if not REDIS_SERVER:
        assert not os.environ.get("CI"), "CI must install redis-server"
        pytest.skip("needs redis-server or valkey-server")


@contextmanager
def redis_server():
    """An empty server on loopback. Gives its URL."""
    port = _free_port()
    url = f"redis://127.0.0.1:{port}"

    def is_ready():
        with suppress(redis.RedisError), redis.Redis.from_url(url) as client:
            return client.ping()

    command = [REDIS_SERVER, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with _running(command, is_ready):
        yield url


def dump_redis(url):
    """The commands that make the lasting keys again on any server, with arguments in base 64."""
    commands = []
    with redis.Redis.from_url(url) as client:
        for key in sorted(key for key in client.scan_iter() if client.ttl(key) == -1):
            match client.type(key):
                case b"zset":
                    members = client.zrange(key, 0, -1, withscores=True)
                    commands += [("ZADD", key, repr(at).encode(), item) for item, at in members]
                case b"hash":
                    commands += [("HSET", key, *item) for item in client.hgetall(key).items()]
                case b"string":
                    commands.append(("SET", key, client.get(key)))
                case kind:
                    raise NotImplementedError(f"{key} is a {kind}")
    return [[name, *(base64.b64encode(a).decode() for a in rest)] for name, *rest in commands]


def restore_redis(url, commands):
    with redis.Redis.from_url(url) as client:
        for name, *arguments in commands:
            client.execute_command(name, *map(base64.b64decode, arguments))
