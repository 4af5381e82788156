"""What the service's tests share: a small trained model, and real servers on this machine."""

import functools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
import redis

import gpufraud
from gpufraud.data.simulate import simulate_handbook
from gpufraud.model.card import Card
from gpufraud.registry import Registry
from gpufraud.serving.maintenance import Maintenance
from gpufraud.serving.monitoring.prometheus import Metrics
from gpufraud.serving.scorer import LiveScorer
from gpufraud.serving.settings import Settings
from gpufraud.serving.state.stores import open_store
from gpufraud.serving.versions import resolve

BENTO = Path(__file__).parent.parent / "bento"
ID, TIME, CARD, LABEL = "TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TX_FRAUD"
TRAINING_DAYS = 50
OPTIONS = {
    "name": "pay",
    "label": LABEL,
    "time": [TIME],
    "id": ID,
    "amount": "TX_AMOUNT",
    "label_delay": "7d",
    "labels_as_of": "final",
    "entities": {"card": [CARD], "terminal": ["TERMINAL_ID"]},
    "discovery.enabled": False,
    "trials": 1,
}
# The second version has no use for the terminal, and needs a column that the first does not log.
OTHER_ENTITIES = {"card": [CARD], "region": ["REGION"]}


@functools.cache
def transactions(days=140, customers=100):
    frame = simulate_handbook(days=days, customers=customers, terminals=2 * customers).to_pandas()
    frame = frame[[ID, TIME, CARD, "TERMINAL_ID", "TX_AMOUNT", LABEL]]
    return frame.assign(REGION="region " + (frame["TERMINAL_ID"] // 2).astype(str))


def days(first, last, frame=None):
    frame = transactions() if frame is None else frame
    day = (frame[TIME] - frame[TIME].min().normalize()).dt.days
    return frame[(day >= first) & (day < last)].reset_index(drop=True)


def later(rows):
    """The first rows after the training data."""
    return days(TRAINING_DAYS, 10_000)[:rows]


@functools.cache
def _trained(variant):
    options = {
        "first": {"ignore": ["REGION"]},
        "second": {"entities": OTHER_ENTITIES, "ignore": ["TERMINAL_ID"]},
        "no ids": {"id": "", "ignore": [ID, "REGION"]},
    }[variant]
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, BENTOML_HOME=home),
        mock.patch.object(Registry, "hash_key", return_value="one key for every variant"),
    ):
        run = gpufraud.tune(days(0, TRAINING_DAYS), **OPTIONS | options)
        return Registry().resolve(run.model).load()


def register(variant="first"):
    """Each variant is trained once in a process."""
    return register_bundle(_trained(variant))


def register_bundle(bundle):
    """These models' holdout is too small to show their worth, so that is taken as shown."""
    with mock.patch.object(Card, "beats_chance", True):
        return Registry().register("pay", bundle)[0]


def as_requests(frame):
    return frame.drop(columns=LABEL).astype({TIME: str}).to_dict("records")


def as_labels(frame):
    return [{"id": own, "fraud": True} for own in frame.loc[frame[LABEL] == 1, ID].tolist()]


def batch_scores(frame, model="pay", labels=None):
    return gpufraud.load(model, live=False).score(frame, labels=labels)["score"].tolist()


def worker(model="pay", **settings):
    """A worker's scorer and maintenance, without HTTP or a thread."""
    settings = Settings(model=model, **settings)
    live_scorer = LiveScorer(resolve(model), open_store("pay", settings.state))
    return live_scorer, Maintenance(live_scorer, settings, Metrics())


def scores(live_scorer, frame, size=1, **flags):
    rows = as_requests(frame) if isinstance(frame, pd.DataFrame) else frame
    calls = (live_scorer.score(rows[at : at + size], **flags) for at in range(0, len(rows), size))
    return [result["score"] for call in calls for result in call["results"]]


def unlabelled(frame):
    return frame.assign(**{LABEL: 0})


def same(expected):
    return pytest.approx(list(expected), abs=1e-9)


def history_features(live_scorer, frame):
    """Scores can hide a wrong feature that no tree looks at."""
    live_scorer.refresh()
    scorer = live_scorer.index.scorer
    return np.array([scorer.features(scorer.parse(row), False) for row in as_requests(frame)])


def assert_same_history(one, other, frame):
    np.testing.assert_array_equal(history_features(one, frame), history_features(other, frame))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A process group that a test starts, kills and starts again on one port."""

    def __init__(self, command, is_ready, cwd=None, environment=None):
        self._command, self._is_ready, self._cwd = command, is_ready, cwd
        self._environment = os.environ | (environment or {})
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115

    def start(self):
        self._process = subprocess.Popen(
            self._command,
            cwd=self._cwd,
            env=self._environment,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        wait_until(lambda: self._process.poll() is not None or self._is_ready())
        assert self._process.poll() is None, self.log()

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def kill(self):
        """`kill -9`, of the workers too; BentoML gives each a process group of its own."""
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self._process.pid)
            family = [parent, *parent.children(recursive=True)]
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            wait_until(lambda: all(is_dead(process) for process in family))
        self._process.wait()

    @contextmanager
    def running(self):
        try:
            self.start()
            yield self
        finally:
            self.kill()
            self._log.close()


def is_dead(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def service(*arguments, cwd=None, **environment):
    """Run `python -m ARGUMENTS --port N`. Gives the server, with an HTTP `client`."""
    port = free_port()
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:

        def is_ready():
            with suppress(httpx.TransportError):
                return client.get("/readyz", timeout=1).is_success

        command = [sys.executable, "-m", *arguments, "--port", str(port)]
        with Server(command, is_ready, cwd, environment).running() as server:
            server.client = client
            yield server


@contextmanager
def redis_server(folder, *more):
    """Gives the server, with its `url`. `more` are further options."""
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if not program:
        assert not os.environ.get("CI"), "CI must install redis-server"
        pytest.skip("needs redis-server or valkey-server")
    port = free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--appendonly", "yes"]

    def is_ready():
        with suppress(redis.RedisError), redis.Redis.from_url(f"redis://127.0.0.1:{port}") as own:
            return own.ping()

    with Server([program, *options, *more, "--dir", str(folder)], is_ready).running() as server:
        server.url, server.port = f"redis://127.0.0.1:{port}", port
        yield server
