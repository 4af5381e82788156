"""The time of a look-up over HTTP, on a large live state in SQLite.

The state is filled by `ingest`. Then some cards' payments are served among other traffic, so that
each listed payment has its answer in another block of the log. Timing starts once the index's
background merge has ended. `--keep` takes a state that benchmarks/state.py has kept.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import orjson
from common import report
from servers import add_arguments, as_requests, chosen_model, read_rows, scratch_folder
from state import fill, service
from state_kit import DenseTraffic, connect, workers_of

from gpufraud.serving.versions import resolve

CARDS, ROUNDS, ROWS_A_CALL, LOOK_UPS = 10, 50, 500, 100


def call(connection, path, body):
    connection.request("POST", path, orjson.dumps(body))
    answer = connection.getresponse()
    document = orjson.loads(answer.read())
    assert answer.status == 200, document
    return document


def timed(name, connection, path, bodies):
    seconds, sizes = [], []
    for body in (bodies * LOOK_UPS)[:LOOK_UPS]:
        began = time.perf_counter()
        sizes.append(call(connection, path, body).get("payments", 1))
        seconds.append(time.perf_counter() - began)
    p50, p95, longest = 1000 * np.percentile(seconds, [50, 95, 100])
    report(name, **{"p50 ms": p50, "p95 ms": p95, "max ms": longest, "payments": np.median(sizes)})


def wait_for_merges(worker):
    for _ in range(2):  # one may follow the first check of the files
        time.sleep(1)
        while worker.children():
            time.sleep(0.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--millions", type=float, default=10)
    parser.add_argument("--keep", type=Path, help="A folder for the state; needs --model.")
    arguments = parser.parse_args()
    with scratch_folder() as folder:
        served = resolve(chosen_model(arguments, arguments.data, folder))
        traffic = DenseTraffic(read_rows(arguments.data_set, arguments.data), served.bundle)
        state = arguments.keep or folder / "state"
        os.environ["GPUFRAUD_STATE"], note = str(state), state / "rows.txt"
        traffic.used = int(note.read_text()) if note.exists() else 0
        fill(served, traffic, int(arguments.millions * 1e6))
        card = next(n for n in served.bundle.log.hashes if n in served.bundle.schema.columns)
        cards = list(dict.fromkeys(traffic.take(1000)[card].tolist()))
        with service(served, traffic) as server:
            connection, results = connect(server.url), []
            for _ in range(ROUNDS):
                rows = as_requests(traffic.take(ROWS_A_CALL))
                for row, own in zip(rows, cards[:CARDS], strict=False):
                    row[card] = own
                results += call(connection, "/score", {"transactions": rows})["results"]
            note.write_text(str(traffic.used))
            wait_for_merges(*workers_of(server.url))
            connection = connect(server.url)  # the server has closed the idle one
            for name, is_approved in ("explain a review", False), ("explain an approval", True):
                ids = [
                    own["id"] for own in results if (own["decision"] == "approve") == is_approved
                ]
                timed(name, connection, "/explain", [{"id": own} for own in ids[::-1][:LOOK_UPS]])
            for name, own in (
                ("history, served", cards[:CARDS]),
                ("history, ingested", cards[CARDS:]),
            ):
                timed(name, connection, "/history", [{"entity": {card: value}} for value in own])


if __name__ == "__main__":
    main()
