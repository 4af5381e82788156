"""A worker's memory, start and waits as the live state grows, on SQLite.

The state is filled by `ingest`. While each disturbance runs, a caller sends a payment every 5 ms.
The promotion is to a version whose index must be built from the whole log. Filling takes most of
the time, so `--keep` holds a state of each size for later runs.
"""

import argparse
import os
import shutil
import time
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import orjson
import pandas as pd
from common import report
from latency import wrk
from servers import add_arguments, as_requests, chosen_model, read_rows, scratch_folder, serving
from state_kit import (
    Caller,
    DenseTraffic,
    command,
    connect,
    peak_memory,
    post,
    wait_until_warm,
    workers_of,
)

import gpufraud
from gpufraud.registry import Registry
from gpufraud.serving.state.follower import folder_of
from gpufraud.serving.state.records import blank, encode, heading
from gpufraud.serving.state.stores import Cursor, Origin, open_store
from gpufraud.serving.versions import resolve

ROWS_AT_ONCE, INGESTED, LABELS, EXPIRING = 5_000_000, 100_000, 20_000, 200_000
ALIAS = "benchmark"


def size_of(path):
    return sum(own.stat().st_blocks for own in [path, *path.rglob("*")]) * 512


def fill(served, traffic, rows):
    began, first = time.perf_counter(), traffic.used
    while traffic.used < rows:
        gpufraud.ingest(served.ref, traffic.export(min(ROWS_AT_ONCE, rows - traffic.used)))
    loaded = traffic.used - first
    return {"ingest rows/s": loaded / (time.perf_counter() - began)} if loaded else {}


def add_old_answers(store):
    """Before all others, as the first year's would be."""
    answers = blank(title := heading("answers", 10), 1000)
    answers["answered_at"], answers["id"], answers["given_id"] = 1, 1, b"0"
    for _ in range(EXPIRING // len(answers)):
        store.append(Cursor(), encode({title: answers}, Origin.COMPACTION))


@contextmanager
def service(served, traffic, *options, retention="36500d"):
    Registry().promote(Registry().resolve(served.ref), ALIAS)
    first = orjson.loads(traffic.bodies(1)[0])
    arguments = "gpufraud", "serve", f"{served.name}@{ALIAS}", *options
    with serving(*arguments, first_request=first, GPUFRAUD_RETENTION=retention) as server:
        yield server


def disturbances(served, traffic, server, folder, promotes):
    schema, export, labels = served.bundle.schema, folder / "export.parquet", folder / "labels.csv"
    rows = traffic.export(INGESTED)
    rows.to_parquet(export)
    rows[[schema.id]][-LABELS:].to_csv(labels, index=False)
    large = traffic.bodies(5, 1000)

    jobs = {
        "ingest": lambda: command("ingest", served.ref, export),
        "labels": lambda: command("ingest", served.ref, "--labels", labels),
        "1,000 rows": lambda: [post(connect(server.url), body) for body in large],
    }
    calls = 6000 + (4000 + traffic.used // 250) * promotes
    caller, waits = Caller(server.url, traffic.bodies(calls)), {}
    for name, job in jobs.items():
        with caller.calling():
            job()
        waits[f"{name} ms"] = caller.longest * 1000
    if promotes:
        featurizer = replace(served.bundle.featurizer, delay=served.bundle.featurizer.delay + 1)
        version, _ = Registry().register(served.name, replace(served.bundle, featurizer=featurizer))
        with caller.calling():
            began = time.perf_counter()
            Registry().promote(version, ALIAS)
            while version.ref.encode() not in caller.last and time.perf_counter() < began + 280:
                time.sleep(0.05)
            waits["promotion s"] = time.perf_counter() - began
        waits["promotion ms"] = caller.longest * 1000
        shutil.rmtree(folder_of(resolve(version.ref), open_store(served.name)).path)
    return waits


def measure(served, traffic, folder, promotes):
    """Latency is the best of four seconds, taken in turn with a service on an empty state."""
    with service(served, traffic) as server, peak_memory(*workers_of(server.url)) as peak:
        warming = wait_until_warm(*workers_of(server.url))
        with service(served, traffic, "--state", folder / "empty") as other:
            runs = [
                [wrk(own.url, rows, 1, 1, folder)["p50 ms"] for own in (server, other)]
                for rows in (as_requests(traffic.take(3000)) for _ in range(4))
            ]
        waits = disturbances(served, traffic, server, folder, promotes)
    p50, empty_p50 = map(min, zip(*runs, strict=True))
    figures = {"ready s": server.seconds, "warming s": warming, "GB": peak[0]}
    return figures | {"p50 ms": p50, "empty p50 ms": empty_p50} | waits


def measure_empty(served, traffic, folder):
    """A version's first start, which indexes its training rows; and then expiry, which goes a page
    at a time whatever the state's size."""
    state = "--state", folder / "empty"
    add_old_answers(open_store(served.name, str(folder / "empty")))
    with service(served, traffic, *state) as first:
        bodies = traffic.bodies(1500)
    with (
        service(served, traffic, *state, retention="365d") as server,
        (caller := Caller(server.url, bodies)).calling(),
    ):
        time.sleep(5)
    figures = {"first start s": first.seconds, "ready s": server.seconds}
    return figures | {"expiry ms": caller.longest * 1000}


def score_ms(served, traffic):
    """Of a model that has been in use for a while. The rows are not stored, so none is used up."""
    warnings.filterwarnings("ignore", ".* are new to the model")  # the traffic has made-up keys
    model, used, figures = gpufraud.load(served.ref), traffic.used, {}
    for size, calls in (1, 40), (1000, 9), (100, 9), (10, 9):
        times = []
        for _ in range(calls):
            rows, began = traffic.take(size), time.perf_counter()
            model.score(rows)
            times.append(time.perf_counter() - began)
        figures[f"Model.score of {size:,}, ms"] = pd.Series(times[calls // 2 :]).median() * 1000
        traffic.used = used
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10, 50])
    parser.add_argument("--promote-at", type=float, nargs="*", default=[1])
    parser.add_argument("--keep", type=Path, help="A folder for the states; needs --model.")
    parser.add_argument("--only-fill", action="store_true")
    arguments = parser.parse_args()
    with scratch_folder() as folder:
        served = resolve(chosen_model(arguments, arguments.data, folder))
        rows = read_rows(arguments.data_set, arguments.data)
        if not arguments.only_fill:
            report(
                "no live row", **measure_empty(served, DenseTraffic(rows, served.bundle), folder)
            )
        for millions in arguments.millions:
            state = folder / "state"
            if arguments.keep:
                state = arguments.keep / f"{arguments.data_set}-{millions:g}m"
            os.environ["GPUFRAUD_STATE"] = str(state)
            store, note = open_store(served.name), state / "rows.txt"
            store.check()  # creates it
            traffic = DenseTraffic(rows, served.bundle)
            traffic.used = int(note.read_text()) if note.exists() else 0
            try:
                figures = fill(served, traffic, int(millions * 1e6))
                index = folder_of(served, store)
                figures |= {"log MB": size_of(state / f"{served.name}.sqlite") / 1e6}
                figures |= {"index MB": size_of(index.path) / 1e6, "segments": len(index.paths())}
                if not arguments.only_fill:
                    figures |= score_ms(served, traffic)
                    figures |= measure(served, traffic, folder, millions in arguments.promote_at)
            finally:
                note.write_text(str(traffic.used))
            report(f"{millions:g} million rows", **figures)


if __name__ == "__main__":
    main()
