"""One transaction a request, under wrk: our service against a stateless one, with the same trees.

Ours computes every feature, and reads and durably writes history, on top of 500,000 answered rows.
The peer is sent the finished features. Latency is over one connection and throughput over
eight. The traffic is the data set's own, repeated after the model's last row; no id is sent twice.

Both services run at once and are warmed up. Then they take turns, so that both see the same
machine, and each figure is the median of its rounds.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from time import time as now

import httpx
import numpy as np
import orjson
import pandas as pd
from common import ROOT, report
from servers import (
    add_arguments,
    as_requests,
    chosen_model,
    read_rows,
    scratch_folder,
    serving,
    shifted,
)

from gpufraud.model.row import RowScorer
from gpufraud.serving.http.bodies import MOST_ITEMS
from gpufraud.serving.state.follower import folder_of
from gpufraud.serving.state.ingest import ingest
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.records import blank, encode, heading
from gpufraud.serving.state.retention import BLOCKS_MERGED
from gpufraud.serving.state.stores import Cursor, Origin, open_store
from gpufraud.serving.versions import resolve

HERE = Path(__file__).resolve().parent
MOST_A_SECOND = 8000
HOT_ROWS = 1_000_000
LARGE_CALLS = 4  # in each round


class Traffic:
    """Hands out rows in time order, without end."""

    def __init__(self, rows, bundle):
        self._rows, self._schema = rows.drop(columns=bundle.schema.label), bundle.schema
        self._time, self._used = int(bundle.log.time[-1]), 0

    def take(self, count):
        parts = []
        while count:
            rows = self._rows[self._used % len(self._rows) :][:count]
            parts.append(shifted(rows, self._schema, self._time, 10**9 + self._used))
            last = parts[-1][self._schema.time[0]].tolist()[-1]
            self._time, self._used = self._schema.clock.parse(last), self._used + len(rows)
            count -= len(rows)
        return pd.concat(parts, ignore_index=True)


def fill_state(served, rows, place=None):
    """Scoring this many rows would take minutes, so ingest them and give each a blank answer."""
    store = open_store(served.name, place)
    ingest(served, store, [rows], None)
    logged = np.concatenate(read_records(store, kinds=["rows"]).layouts("rows"))
    answers = blank(title := heading("answers", 10), len(logged))
    answers["id"], answers["time"], answers["version"] = logged["id"], logged["time"], served.number
    answers["answered_at"] = now() * 1e6
    for block in np.split(answers, range(BLOCKS_MERGED, len(answers), BLOCKS_MERGED)):
        store.append(Cursor(), encode({title: block}, Origin.COMPACTION))
    store.check()
    folder_of(served, store).update(here=True)


def wrk(url, rows, seconds, connections, folder, **flags):
    bodies = folder / "bodies.jsonl"
    bodies.write_bytes(b"\n".join(orjson.dumps({"transactions": [row], **flags}) for row in rows))
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s"]
    command = ["wrk", *options, "-s", HERE / "latency.lua", url, "--", bodies]
    output = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=seconds + 30
    )
    found = json.loads(output.stdout.splitlines()[-1])
    if found["errors"] or found["requests"] >= len(rows) - connections - 1:
        sys.exit(f"wrk had errors, or ran out of rows: {found}")
    rate = found["requests"] / found["microseconds"] * 1e6
    latencies = {f"{name} ms": found[name] / 1000 for name in ("p50", "p99", "max")}
    return latencies | {"requests/s": rate}


def rows_a_second(url, calls):
    """Of the median call, each as large as the service takes."""
    seconds, headers = [], {"Content-Type": "application/json"}
    with httpx.Client(trust_env=False, timeout=60, headers=headers) as client:
        for body in [orjson.dumps({"transactions": rows}) for rows in calls]:
            seconds.append(
                client.post(url, content=body).raise_for_status().elapsed.total_seconds()
            )
    return {"rows/s in large calls": MOST_ITEMS / float(np.median(seconds))}


def peer_rows(bundle, traffic):
    """The finished features of a large call's rows."""
    scorer = RowScorer(bundle, bundle.log)
    rows = as_requests(traffic.take(MOST_ITEMS))
    features = np.array([scorer.features(scorer.parse(row), record=True) for row in rows])
    return orjson.loads(orjson.dumps(features, option=orjson.OPT_SERIALIZE_NUMPY))


def compare(served, rows, arguments, folder):
    bundle, trees, seconds = served.bundle, folder / "trees.json", arguments.seconds
    trees.write_bytes(bundle.trees.document)
    traffic, features = Traffic(rows, bundle), peer_rows(bundle, Traffic(rows, bundle))
    most = seconds * arguments.workers * MOST_A_SECOND
    sent = {
        "peer": lambda count: features * -(-count // len(features)),
        "gpufraud": lambda count: as_requests(traffic.take(count)),
    }

    def alone(name, **flags):
        found = wrk(servers[name].url, sent[name](most), seconds, 1, folder, **flags)
        return {key: found[key] for key in ("p50 ms", "p99 ms", "max ms")}

    def busy(name):
        found = wrk(servers[name].url, sent[name](most), seconds, 8, folder)
        return {"requests/s": found["requests/s"]}

    def large(name):
        calls = [sent[name](MOST_ITEMS) for _ in range(LARGE_CALLS)]
        return rows_a_second(servers[name].url, calls)

    fill_state(served, traffic.take(arguments.state_rows))
    settings = {"GPUFRAUD_MODEL": served.ref, "GPUFRAUD_WORKERS": str(arguments.workers)}
    first = {"transactions": as_requests(traffic.take(1))}
    with serving("bentoml", "serve", first_request=first, cwd=ROOT / "bento", **settings) as server:
        started = {"bentoml serve": {"first score s": server.seconds}}
    first = {"transactions": as_requests(traffic.take(1))}
    with (
        serving(
            *("bentoml", "serve", "stateless_service:Stateless"),
            first_request={"transactions": features[:1]},
            cwd=HERE / "peers",
            PEER_TREES=str(trees),
            PEER_WORKERS=str(arguments.workers),
        ) as peer,
        serving("gpufraud", "serve", served.ref, first_request=first, **settings) as ours,
    ):
        servers = {"peer": peer, "gpufraud": ours}
        results = {name: {"first score s": own.seconds} for name, own in servers.items()}
        for measure in alone, busy, large:
            rounds = [
                {name: measure(name) for name in servers} for _ in range(arguments.rounds + 1)
            ]
            for name in servers:
                results[name] |= medians([own[name] for own in rounds[1:]])
            if measure is alone:
                for key in "p50 ms", "p99 ms":
                    ratios = sorted(own["peer"][key] / own["gpufraud"][key] for own in rounds[1:])
                    spread = {"median": np.median(ratios), "least": ratios[0], "most": ratios[-1]}
                    started[f"times better by round, {key[:3]}"] = spread
                explained = [alone("gpufraud", explain=True) for _ in range(3)]
                results["gpufraud, explain"] = medians(explained)
    return results | started


def medians(rounds):
    return {key: float(np.median([own[key] for own in rounds])) for key in rounds[0]}


def measure_hot_key(served, traffic, folder, seconds=3):
    """One row's keys, a million times in the last days, against keys never seen before."""
    schema, featurizer = served.bundle.schema, served.bundle.featurizer
    row, count, [time] = traffic.take(1), seconds * MOST_A_SECOND, schema.time
    second = 1 if schema.clock.unit else pd.Timedelta(seconds=1)
    needed = [schema.id, time, *featurizer.sources([*featurizer.logged[0], *featurizer.logged[1]])]

    def repeated(rows, first, count):
        steps = np.arange(first, first + count)
        rows = rows.loc[np.zeros(count, int)].reset_index(drop=True)
        return rows.assign(**{schema.id: steps + 2 * 10**9, time: rows[time] + steps * second})

    state = str(folder / "hot")
    fill_state(served, repeated(row[needed], 0, HOT_ROWS), state)
    hot, new = repeated(row, HOT_ROWS, count), repeated(row, HOT_ROWS + count, count)
    keys = featurizer.sources(feature.by[0] for feature in featurizer.history_features)
    new = new.assign(**{key: np.arange(count) + 10**6 for key in keys if row[key].notna().all()})
    first = {"transactions": as_requests(hot[:1]), "dry_run": True}
    with serving("gpufraud", "serve", served.ref, "--state", state, first_request=first) as server:
        return {
            f"gpufraud, {name}": wrk(server.url, as_requests(rows), seconds, 1, folder)
            | {"requests/s": None}
            for name, rows in {"key with 1M rows": hot, "new keys": new}.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--seconds", type=int, default=2, help="For each round.")
    parser.add_argument("--rounds", type=int, default=7, help="After one to warm up.")
    parser.add_argument("--state-rows", type=int, default=500_000)
    parser.add_argument("--workers", type=int, default=1, help="For both services.")
    parser.add_argument("--hot-key", action="store_true", help="Also a key with a million rows.")
    arguments = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("This needs wrk: apt-get install wrk")
    with scratch_folder() as folder:
        served = resolve(chosen_model(arguments, arguments.data, folder))
        rows, bundle = read_rows(arguments.data_set, arguments.data), served.bundle
        results = compare(served, rows, arguments, folder)
        if arguments.hot_key:
            results |= measure_hot_key(served, Traffic(rows, bundle), folder)
    featurizer = bundle.featurizer
    sizes = {"features": len(featurizer.features), "of history": len(featurizer.history_features)}
    report(served.ref, **sizes, trees=len(bundle.trees), rows=len(bundle.log))
    for name, figures in results.items():
        report(name, **{key: value for key, value in figures.items() if value is not None})


if __name__ == "__main__":
    main()
