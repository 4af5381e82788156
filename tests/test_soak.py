"""Several workers under load, with retries, reused ids, wrong clocks, early and late labels,
expiry, a promotion and a `kill -9` on the way.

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
    LABEL,
    TIME,
    as_requests,
    batch_scores,
    days,
    redis_server,
    register,
    scores,
    service,
    transactions,
    wait_until,
    worker,
)

import gpufraud
from gpufraud.data.load import load_for_scoring
from gpufraud.engine import CPU
from gpufraud.model.batch import merged_log
from gpufraud.registry import Registry
from gpufraud.serving.state.live_log import StoredHistory
from gpufraud.serving.state.stores import open_store

ROWS, CLIENTS, PROBES = int(os.environ.get("GPUFRAUD_SOAK_ROWS", 3000)), 4, 200
EXPIRING, DELAY = 700, pd.Timedelta(days=7)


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
        reported = (rows[TIME] + DELAY).astype(str)  # as batch takes it to be
        self._labels = [
            {"id": own, "fraud": True, "label_time": at} if fraud else None
            for own, at, fraud in zip(rows[ID].tolist(), reported, rows[LABEL], strict=True)
        ]
        cuts = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 12], len(rows)))
        self._calls = iter(list(pairwise([0, *cuts[cuts < len(rows)].tolist(), len(rows)])))

    def run(self, seed):
        chance = random.Random(seed)
        with httpx.Client(base_url=self._url, timeout=60, trust_env=False) as client:
            for start, stop in self._calls:
                if start > self._half:  # leave rows for the second version, however slow it is
                    self._wait_for_second_version(client)
                labels, is_early = [*filter(None, self._labels[start:stop])], chance.random() < 0.5
                if labels and is_early:
                    assert self._post(client, "/label", labels=labels)["accepted"] == 0
                for retry in range(1 + (chance.random() < 0.1)):
                    answer = self._post(client, "/score", transactions=self._requests[start:stop])
                    for row, result in enumerate(answer["results"], start):
                        first = result["id"], result["score"]
                        assert self.answers.setdefault(row, first) == first
                        assert result["repeat"] or not retry
                if labels and not is_early:
                    assert self._post(client, "/label", labels=labels)["unknown"] == []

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


def decisions():
    log = gpufraud.decisions("pay")
    return list(zip(log["id"].tolist(), log["score"].tolist(), strict=True))


def traffic():
    """Rows in the order sent, and later ones. No two have one time, so arrival does not matter."""
    rows = days(50, 10_000, transactions(customers=max(100, ROWS // 100))).drop_duplicates(TIME)
    rows, probes = rows[: EXPIRING + ROWS].copy(), rows[EXPIRING + ROWS :][:PROBES]
    ids, place = np.arange(len(rows)) + 10**8, np.arange(len(rows))
    is_reused = (place % 9 == 0) & (rows[LABEL] == 0)
    rows[ID] = np.where(is_reused, place % 5, ids)
    rows.loc[(place // 40) % 25 == 24, TIME] += pd.Timedelta(days=2000)
    return rows[:EXPIRING], rows[EXPIRING:], probes.assign(**{ID: np.arange(PROBES) + 10**9})


def test_the_history_at_the_end_is_the_one_that_batch_computes(store_server, monkeypatch):
    register()
    second = register("second")
    old, rows, probes = traffic()
    gpufraud.ingest(second.ref, old[:10])  # from here on, its columns are logged too
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 400 * 86400)
        scores(worker()[0], old)
    gpufraud.ingest("pay", old)  # their labels

    with (
        service("gpufraud", "serve", "pay", "--workers", "2") as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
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
        answered = set(dict(load.answers).values())
        assert answered <= set(decisions()) and len(load.answers) < ROWS
        server.start()
        for client in clients:
            client.result()
        body = {"transactions": as_requests(probes), "dry_run": True}
        probed = [
            result["score"] for result in server.client.post("/score", json=body).json()["results"]
        ]
        wait_until(lambda: len(decisions()) < ROWS + EXPIRING // 2)
        if store_server:
            store_server.kill()
            assert server.client.post("/score", json=body).status_code == 503
            wait_until(lambda: server.client.get("/readyz").status_code == 503)
            store_server.start()

    assert sorted(decisions()[-ROWS:]) == sorted(load.answers.values())
    assert set(gpufraud.decisions("pay")["version"]) == {1, 2}
    arrived = pd.concat([old, rows])
    assert probed == pytest.approx(batch_scores(pd.concat([arrived, probes]))[-PROBES:], abs=1e-9)

    bundle = second.load()
    history = StoredHistory(bundle, second.number, open_store("pay"))
    history.segments()
    live = history.live_log().log
    table = load_for_scoring([arrived], bundle.schema, CPU, bundle.featurizer.hasher)
    batch = merged_log(bundle.log, bundle.featurizer.log(table), table)[0]
    np.testing.assert_equal(
        vars(live) | {"verdicts": set(live.verdicts.row)},
        vars(batch) | {"verdicts": set(batch.verdicts.row)},
    )
    for ref in "pay:1", "pay:2":
        found = gpufraud.monitor(ref)["batch"]
        assert found["different"] == 0 and found["compared"] > found["overtaken"]
