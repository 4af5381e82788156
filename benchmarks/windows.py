"""Window features of simulated rows in memory: the Handbook's 12, and 100 over five keys as the
feature search builds them. The peer is the faster of two ways to write them in Polars, chosen for
each key, and every peer's values are checked against ours.

`seconds` are on the clock, with every core, and `cpu` is summed over the cores; both are of the
best call. `first` is the first call of a fresh process, in which ours loads its compiled loops.
"""

import argparse
from dataclasses import replace

import numpy as np
import pyarrow as pa
from common import best_of, best_with_cpu, in_fresh_process, report

from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.load import load_for_training
from gpufraud.data.simulate import simulate_handbook
from gpufraud.engine import CPU, choose_engine, to_host
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.plan import Plan

ROWS_PER_CUSTOMER = 355
REPEATS = 3
# Each key, and the column whose values it counts.
KEYS = {
    "customer": "terminal",
    "terminal": "customer",
    "device": "customer",
    "address": "device",
    "region": "device",
}
HANDBOOK = [
    {"of": of, "by": by, "stats": ["count", "mean"], "over": f"{days}d"}
    for of, by in (("amount", "customer"), ("label", "terminal"))
    for days in (1, 7, 30)
]


def candidates(key, other):
    specs = [
        {"stats": "count", "over": ["1h", "1d", "7d", "30d"]},
        {"of": "amount", "stats": "sum", "over": "1d"},
        {"of": "amount", "stats": "mean", "over": ["7d", "30d"]},
        {"of": "amount", "stats": ["std", "max"], "over": "30d"},
        {"of": "amount", "stats": "ratio", "over": ["30d", "all"]},
        {"of": "amount", "stats": ["last", "since_first", "since_last"]},
        {"of": other, "stats": ["is_new", "distinct"]},
        {"of": "label", "stats": "sum", "over": "30d"},
        {"of": "label", "stats": "mean", "over": ["7d", "30d", "all"]},
    ]
    return [spec | {"by": key} for spec in specs]


def payments(rows):
    """With keys of 100 to 100,000 values. Polars would count a later row with the same time, so
    each row gets a time of its own."""
    customers = rows // ROWS_PER_CUSTOMER
    source = simulate_handbook(customers=customers, terminals=2 * customers)
    customer, terminal = (source[name].to_numpy() for name in ("CUSTOMER_ID", "TERMINAL_ID"))
    random, size = np.random.default_rng(0), len(source)
    time = source["TX_DATETIME"].to_numpy().astype("datetime64[us]") + np.arange(size)
    return pa.table(
        {
            "time": time,
            "amount": source["TX_AMOUNT"],
            "fraud": source["TX_FRAUD"],
            "customer": customer,
            "terminal": terminal,
            "device": customer * 3 + random.integers(4, size=size),
            "address": customer * 20 + random.integers(25, size=size),
            "region": terminal % 100,
        }
    )


def load(source, history):
    """The table, and the function that builds these features of it."""
    settings = {"entities": {key: key for key in KEYS}, "history": history, "label_delay": "7d"}
    config = Config().updated(settings | {"id": ""})

    def ours(table):
        plan = Plan(config, table)
        features = tuple(plan.history_features(plan.entities))
        featurizer = Featurizer(features, plan.derived, "benchmark", config.delay)
        matrix = featurizer.fitted(table, len(table)).transform(table)
        table.engine.synchronize()
        return matrix

    return load_for_training(config, source, CPU, Hasher("benchmark")).table, ours


def check(matrix, columns):
    for place, (values, column) in enumerate(zip(matrix, columns, strict=True)):
        same = np.isclose(values, column.to_numpy(), rtol=1e-4, atol=1e-3, equal_nan=True)
        if same.mean() < 0.9995:
            raise SystemExit(f"feature {place}: {1 - same.mean():.3%} of the peer's values differ")


def our_first_call(source, history):
    table, ours = load(source, history)
    return best_of(1, lambda: ours(table))[0]


def polars_first_call(source, jobs):
    import polars
    from peers import polars_windows as peer

    frame = polars.from_arrow(source)
    return best_of(1, lambda: peer.build(frame, jobs))[0]


def polars_seconds(source, keys, matrix):
    """`keys` has each key, the peer's name for its features, and the column that it counts."""
    import polars
    from peers import polars_windows as peer

    frame, jobs = polars.from_arrow(source), []
    for key, name, other in keys:
        ways = [(way(key), getattr(peer, name), other) for way in (peer.Grouped, peer.Sorted)]
        seconds = [best_of(2, lambda job=job: peer.build(frame, [job]))[0] for job in ways]
        report(f"    Polars on {key} alone", grouped=seconds[0], sorted=seconds[1])
        jobs.append(ways[int(np.argmin(seconds))])
    seconds, cpu, frames = best_with_cpu(REPEATS, lambda: peer.build(frame, jobs))
    check(matrix, [column for part in frames for column in part])
    return seconds, cpu, in_fresh_process(polars_first_call, source, jobs)


def compare(source, history, keys, device):
    table, ours = load(source, history)
    seconds, cpu, matrix = best_with_cpu(REPEATS, lambda: ours(table))
    first = in_fresh_process(our_first_call, source, history)
    report(f"{len(matrix)} window features", rows=len(table), seconds=seconds, cpu=cpu, first=first)
    peer, peer_cpu, peer_first = polars_seconds(source, keys, matrix)
    report("  Polars", seconds=peer, cpu=peer_cpu, first=peer_first)
    report("  over ours", seconds=peer / seconds, cpu=peer_cpu / cpu, first=peer_first / first)
    if device == "cuda":
        # With pandas frames the table stays on the host, so each call copies its columns over.
        on_host = replace(table, engine=choose_engine("cuda", "pandas"))
        gpu, from_gpu = best_of(REPEATS, lambda: to_host(ours(on_host)))
        if not np.array_equal(from_gpu, matrix, equal_nan=True):
            raise SystemExit("the GPU's features differ from the CPU's")
        report("  GPU, both copies included", seconds=gpu, over_polars=peer / gpu)
    return seconds, matrix


def main(rows, device, pandas):
    source = payments(rows)
    keys = [("customer", "spending", "terminal"), ("terminal", "risk", "customer")]
    seconds, matrix = compare(source, HANDBOOK, keys, device)
    if pandas:
        from peers import pandas_windows

        frame = source.to_pandas()
        peer, columns = best_of(REPEATS, lambda: pandas_windows.build(frame))
        check(matrix, columns)
        report("  pandas", seconds=peer, ratio=peer / seconds)
    history = [spec for key, other in KEYS.items() for spec in candidates(key, other)]
    compare(source, history, [(key, "candidates", other) for key, other in KEYS.items()], device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_750_000)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--pandas", action="store_true", help="also time pandas, which is slow")
    main(**vars(parser.parse_args()))
