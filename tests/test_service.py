"""A real `bentoml serve`, called over HTTP."""

import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import bentoml
import pandas as pd
import psutil
import pytest
from serving_kit import (
    BENTO,
    CARD,
    ID,
    LABEL,
    as_labels,
    as_requests,
    days,
    later,
    register,
    service,
    wait_until,
)

import gpufraud
from gpufraud.home import home as gpufraud_home
from gpufraud.registry.usage import SentFields
from gpufraud.serving.http.access import refusal
from gpufraud.serving.http.bodies import MOST_BYTES, MOST_ITEMS
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.stores import Cursor, open_store

CARD_NUMBER = 4111_1111_1111_1111
ROW = as_requests(later(1))[0] | {ID: "refused"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mock.patch.dict(os.environ, BENTOML_HOME=str(tmp_path_factory.mktemp("home"))):
        register()
        with service("bentoml", "serve", cwd=BENTO) as running:
            yield running


def test_rows_sent_one_at_a_time_get_the_scores_of_the_score_command(server, tmp_path):
    rows = days(50, 60)  # longer than the label delay, so the posted labels come to count
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-m", "gpufraud", "score", "pay", "rows.csv", "--out", "out.csv"]
    subprocess.run([*command, "--explain"], cwd=tmp_path, check=True)
    expected = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)

    results = []
    for text in pd.read_csv(tmp_path / "rows.csv", dtype=str).to_dict("records"):
        is_fraud = text.pop(LABEL) == "1"
        answer = server.client.post("/score", json={"transactions": [text], "explain": True}).json()
        results += answer["results"]
        if is_fraud:
            after_the_delay = str(pd.Timestamp(text["TX_DATETIME"]) + pd.Timedelta(days=7))
            label = {"id": text[ID], "fraud": True, "label_time": after_the_delay}
            posted = server.client.post("/label", json={"labels": [label]})
            assert posted.json() == {"accepted": 1, "unknown": []}

    assert answer["model"] == "pay:1" and len(results) > 1000 and as_labels(rows)
    assert [r["id"] for r in results] == expected[ID].astype(str).tolist()
    assert [r["score"] for r in results] == pytest.approx(expected["score"].tolist(), abs=1e-6)
    assert [r["decision"] for r in results] == expected["decision"].tolist()
    texts = ["; ".join(reason["text"] for reason in r["reasons"]) for r in results]
    assert texts == expected["reasons"].tolist() and any(texts)


def nested(depth):
    return '{"transactions": [{"extra": ' + "[" * depth + "]" * depth + "}]}"


def with_bad_row(**fields):
    return json.dumps({"transactions": [ROW, ROW | {ID: "other"} | fields]})


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/score", "{", 400, "not JSON"),
        ("/score", "[]", 400, "'transactions'"),
        ("/score", '{"transactions": [7]}', 400, "transactions[0]"),
        ("/score", json.dumps({"transactions": [ROW], "dryrun": True}), 400, "'dryrun'"),
        ("/score", json.dumps({"transactions": [ROW], "dry_run": "no"}), 400, "'dry_run'"),
        ("/score", json.dumps({"transactions": [{ID: 1}]}), 400, "is absent"),
        ("/score", with_bad_row(TX_AMOUNT="abc"), 400, "transactions[1]: the field 'TX_AMOUNT'"),
        ("/score", with_bad_row(TX_AMOUNT=float("inf")), 400, "'TX_AMOUNT'"),
        ("/score", with_bad_row(CUSTOMER_ID=[1]), 400, "'CUSTOMER_ID'"),
        ("/score", with_bad_row(TX_DATETIME="2018-02-30"), 400, "'TX_DATETIME'"),
        ("/score", with_bad_row(TX_DATETIME="1970-01-01"), 400, "'TX_DATETIME' is outside"),
        ("/score", with_bad_row(TX_DATETIME="9000-01-01"), 400, "'TX_DATETIME' is outside"),
        ("/score", with_bad_row(TRANSACTION_ID=None), 400, "'TRANSACTION_ID'"),
        ("/score", with_bad_row(TRANSACTION_ID="x" * 500), 400, "'TRANSACTION_ID'"),
        ("/score", with_bad_row(TRANSACTION_ID="\ud800"), 400, "'TRANSACTION_ID'"),
        ("/score", with_bad_row(TRANSACTION_ID=7.4537604221431e22), 400, "more digits than"),
        ("/score", with_bad_row(CUSTOMER_ID=4.111111111111111e18), 400, "'CUSTOMER_ID' has more"),
        ("/score", with_bad_row(CUSTOMER_ID="9" * 80_000), 400, "longer than 1,024"),
        ("/score", with_bad_row(TX_AMOUNT="?").replace('"?"', "9" * 80_000), 400, "1,024"),
        ("/label", '{"labels": [{"id": 7.4537604221431e22, "fraud": true}]}', 400, "more digits"),
        ("/score", nested(20), 400, "nested"),
        ("/score", nested(100_000), 400, "nested"),
        ("/score", json.dumps({"transactions": [ROW] * (MOST_ITEMS + 1)}), 413, "1,000 items"),
        ("/score", with_bad_row(extra="x" * MOST_BYTES), 413, "MiB"),
        ("/label", '{"labels": [{"id": 0, "fraud": true}, {"id": 1}]}', 400, "labels[1]"),
        ("/label", '{"labels": [{"id": 0, "fraud": "maybe"}]}', 400, "'fraud'"),
        ("/label", '{"labels": [{"fraud": true}]}', 400, "'id'"),
    ],
    ids=lambda value: str(value)[-30:].encode("ascii", "replace").decode(),
)
def test_a_bad_request_is_named_and_records_nothing(server, path, body, status, words):
    store = open_store("pay")
    before = read_records(store).position
    answer = server.client.post(path, content=body)
    assert answer.status_code == status and words in answer.json()["error"]
    assert read_records(store).position == before


def test_ids_beyond_64_bits_stay_apart_and_come_back_as_sent(server):
    first = 74537604221431003881865
    rows = [ROW | {ID: first, "TX_AMOUNT": 5}, ROW | {ID: first + 1, "TX_AMOUNT": 5000}]
    small, large = (
        server.client.post("/score", json={"transactions": [row]}).json()["results"][0]
        for row in rows
    )
    assert (small["id"], large["id"]) == (first, first + 1) and small["score"] < large["score"]
    labels = [{"id": own, "fraud": False} for own in (str(first), first + 1)]
    assert server.client.post("/label", json={"labels": labels}).json()["unknown"] == []


def test_the_gate_learns_which_fields_callers_send(server):
    rows = [as_requests(later(1))[0] | {ID: f"without {n}"} for n in range(3)]
    del rows[1]["REGION"]
    assert server.client.post("/score", json={"transactions": rows}).is_success
    wait_until(lambda: (sent := SentFields.load("pay")) and "REGION" not in sent.always)
    assert CARD in SentFields.load("pay").always and "REGION" in SentFields.load("pay").ever


def test_health_checks_do_not_wait_for_the_store(server):
    [file] = gpufraud_home().glob("state/pay.sqlite")
    body = {"transactions": [ROW | {ID: "waiting"}]}
    with closing(sqlite3.connect(file)) as other, ThreadPoolExecutor() as pool:
        other.execute("BEGIN IMMEDIATE")
        waiting = pool.submit(server.client.post, "/score", json=body)
        for _ in range(30):
            assert server.client.get("/livez").is_success and not waiting.done()
        other.rollback()
        assert waiting.result().is_success


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
def test_on_a_full_disk_it_is_not_ready_until_there_is_room(server):
    (worker,) = psutil.Process(server._process.pid).children()
    body, usual = {"transactions": [ROW | {ID: "no room"}]}, worker.rlimit(psutil.RLIMIT_FSIZE)
    worker.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
    try:
        assert server.client.post("/score", json=body).status_code == 503
        assert [server.client.get(path).status_code for path in ("/readyz", "/livez")] == [503, 200]
    finally:
        worker.rlimit(psutil.RLIMIT_FSIZE, usual)
    wait_until(lambda: server.client.get("/readyz").is_success)
    assert not server.client.post("/score", json=body).json()["results"][0]["repeat"]


def test_the_documented_examples_work(server):
    paths = server.client.get("/docs.json").json()["paths"]
    bodies = {
        p: paths[p]["post"]["requestBody"]["content"]["application/json"]
        for p in ("/score", "/label")
    }
    for path, body in bodies.items():
        assert server.client.post(path, json=body["example"]).status_code == 200
    assert CARD in bodies["/score"]["schema"]["properties"]["transactions"]["items"]["required"]
    page = server.client.get("/").text
    assert "docs.json" in page and "https:" not in page
    assert server.client.get("/static_content/swagger-ui-bundle.js").is_success


def test_bentomls_own_client_can_call_it(server):
    with bentoml.SyncHTTPClient(str(server.client.base_url)) as client:
        assert client.score(transactions=[ROW], dry_run=True)["results"][0]["id"] == ROW[ID]


def test_metrics_count_answers_and_nothing_holds_a_card_number(server):
    def counted():
        lines = server.client.get("/metrics").text.splitlines()
        return sum(float(x.split()[-1]) for x in lines if x.startswith("gpufraud_decisions_total"))

    before = counted()
    row = as_requests(days(70, 71))[0] | {CARD: CARD_NUMBER, "TX_AMOUNT": None}
    for body in row, row, row | {"TX_AMOUNT": f"card {CARD_NUMBER}"}:
        server.client.post("/score", json={"transactions": [body]})
    assert counted() == before + 1
    metrics = server.client.get("/metrics").text
    for name in (
        "request_seconds_bucket",
        "score_bucket",
        'missing_values_total{feature="TX_AMOUNT"',
    ):
        assert f"gpufraud_{name}" in metrics
    stored = b"".join(block.data for block in open_store("pay").read(Cursor(), 1 << 30))
    for spelling in str(CARD_NUMBER).encode(), CARD_NUMBER.to_bytes(8, "little"):
        assert spelling not in stored + metrics.encode() + server.log().encode()


def test_without_a_key_only_this_machine_is_served(server):
    assert "listening on http://127.0.0.1:" in server.log()
    for header in {"X-Forwarded-For": "127.0.0.1"}, {"Origin": "https://shop.example"}:
        assert server.client.post("/label", json={"labels": []}, headers=header).status_code == 403
    assert refusal("", "192.0.2.1", {})[0] == 403
    with pytest.raises(gpufraud.InputError, match="GPUFRAUD_API_KEY"), mock.patch.dict(os.environ):
        gpufraud.serve("pay", host="0.0.0.0")


def test_with_a_key_every_call_but_the_health_checks_needs_it(home, tmp_path):
    register()
    with service("gpufraud", "serve", "pay", cwd=tmp_path, GPUFRAUD_API_KEY="sesame") as server:
        client, body = server.client, {"transactions": [ROW]}
        for wrong in {}, {"Authorization": "Bearer sesam"}, {"Authorization": "Basic sesame"}:
            assert client.post("/score", json=body, headers=wrong).status_code == 401
        assert {client.get(p).status_code for p in ("/metrics", "/docs.json")} == {401}
        assert client.get("/livez").is_success
        right = {"Authorization": "Bearer sesame", "X-Forwarded-For": "192.0.2.1"}
        assert client.post("/score", json=body, headers=right).json()["model"] == "pay:1"


def test_serving_turns_tracking_off_and_loads_no_training_code():
    script = """
import sys
from bentoml._internal.utils.analytics.usage_stats import do_not_track
assert not do_not_track()
import gpufraud.serving.service, gpufraud.serving.http.worker
assert do_not_track()
assert not {"xgboost", "optuna", "gpufraud.training"} & set(sys.modules)
"""
    environment = os.environ | {"BENTOML_DO_NOT_TRACK": "false"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
