"""Several workers under load, with duplicates, labels, a promotion and a `kill -9` on the way.

For the full size: GPUFRAUD_SOAK_ROWS=100000 pytest tests/test_soak.py
"""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import httpx
import numpy as np
import pandas as pd
import pytest
from serving_kit import (
    ID,
    as_labels,
    as_requests,
    batch_scores,
    days,
    redis_server,
    register,
    service,
    transactions,
    wait_until,
)

import gpufraud
from gpufraud.data.load import load_for_scoring
from gpufraud.engine import CPU
from gpufraud.model.batch import merged_log
from gpufraud.registry import Registry
from gpufraud.serving.state.live_log import live_log, read_records
from gpufraud.serving.state.stores import open_store

ROWS, CLIENTS, PROBES = int(os.environ.get("GPUFRAUD_SOAK_ROWS", 5000)), 4, 200


@pytest.fixture(params=["sqlite", "redis"])
def store_server(request, home, tmp_path, monkeypatch):
    if request.param == "sqlite":
        yield None
    else:
        with redis_server(tmp_path) as server:
            monkeypatch.setenv("GPUFRAUD_STATE", server.url)
            yield server


class Load:
    """Clients that send the rows in order, and send again whatever got no answer."""

    def __init__(self, url, rows):
        self.answers, self.failures, self._is_promoted = {}, 0, False
        self._half = len(rows) // 2
        self._url, self._requests = url, as_requests(rows)
        self._frauds = {label["id"] for label in as_labels(rows)}
        cuts = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 12], len(rows)))
        self._calls = iter(list(pairwise([0, *cuts[cuts < len(rows)].tolist(), len(rows)])))

    def run(self, seed):
        chance = random.Random(seed)
        with httpx.Client(base_url=self._url, timeout=60, trust_env=False) as client:
            for start, stop in self._calls:
                if start > self._half:  # leave rows for the second version, however slow it is
                    self._wait_for_second_version(client)
                for _ in range(1 + (chance.random() < 0.1)):
                    answer = self._post(client, "/score", transactions=self._requests[start:stop])
                    for result in answer["results"]:
                        assert (
                            self.answers.setdefault(result["id"], result["score"])
                            == result["score"]
                        )
                frauds = [
                    {"id": r["id"], "fraud": True}
                    for r in answer["results"]
                    if r["id"] in self._frauds
                ]
                if frauds:
                    assert self._post(client, "/label", labels=frauds)["unknown"] == []

    def _wait_for_second_version(self, client):
        if not self._is_promoted:
            wait_until(lambda: self._post(client, "/score", transactions=[])["model"] == "pay:2")
            self._is_promoted = True

    def _post(self, client, path, **body):
        for _ in range(1200):
            try:
                answer = client.post(path, json=body)
                if answer.status_code != 503:
                    return answer.raise_for_status().json()
            except httpx.TransportError:
                pass
            self.failures += 1
            time.sleep(0.05)
        raise TimeoutError("the service did not come back")


def test_the_history_at_the_end_is_the_one_that_batch_computes(store_server):
    register()
    second = register("second")
    rows = days(50, 10_000, transactions(customers=max(100, ROWS // 100)))[: ROWS + PROBES]
    rows, probes = rows[:-PROBES].assign(**{ID: np.arange(ROWS) + 10**8}), rows[-PROBES:]
    probes = probes.assign(**{ID: np.arange(PROBES) + 10**9})

    with (
        service("gpufraud", "serve", "pay", "--workers", "2") as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        gpufraud.ingest(second.ref, rows[:10])  # from here on, its columns are logged too
        load = Load(server.client.base_url, rows)
        clients = [pool.submit(load.run, seed) for seed in range(CLIENTS)]

        def reach(share):
            wait_until(
                lambda: len(load.answers) > share * ROWS or any(c.done() for c in clients), 600
            )

        reach(0.1)
        Registry().promote(second)
        reach(0.6)
        assert load.failures == 0
        server.kill()
        answered = dict(load.answers)
        stored = gpufraud.decisions("pay").set_index("id")["score"].to_dict()
        assert answered.items() <= stored.items() and len(answered) < ROWS
        server.start()
        for client in clients:
            client.result()
        body = {"transactions": as_requests(probes), "dry_run": True}
        probed = [
            result["score"] for result in server.client.post("/score", json=body).json()["results"]
        ]
        if store_server:
            store_server.kill()
            assert server.client.post("/score", json=body).status_code == 503
            wait_until(lambda: server.client.get("/readyz").status_code == 503)
            store_server.start()

    log = gpufraud.decisions("pay")
    assert dict(zip(log["id"], log["score"], strict=True)) == load.answers and len(log) == ROWS
    assert set(log["version"]) == {1, 2}
    arrived = pd.concat([rows[:10], rows.set_index(ID).loc[log["id"]].reset_index()])
    assert probed == pytest.approx(batch_scores(pd.concat([arrived, probes]))[-PROBES:], abs=1e-9)

    bundle = second.load()
    live = live_log(bundle, second.number, read_records(open_store("pay"))).log
    table = load_for_scoring([arrived], bundle.schema, CPU, bundle.featurizer.hasher)
    batch = merged_log(bundle.log, bundle.featurizer.log(table), table)[0]
    np.testing.assert_equal(
        vars(live) | {"verdicts": set(live.verdicts.row)},
        vars(batch) | {"verdicts": set(batch.verdicts.row)},
    )
    for ref in "pay:1", "pay:2":
        found = gpufraud.monitor(ref)["batch"]
        assert found["different"] == 0 and found["compared"] > found["overtaken"]
