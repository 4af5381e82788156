"""The Handbook's 12 window features on simulated rows in memory, beside Polars and pandas, or on
the GPU beside our own CPU path. Every peer's values are checked against ours."""

import argparse
from dataclasses import replace

import numpy as np
from common import best_of, report
from peers import window_features

from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.load import load_for_training
from gpufraud.data.simulate import simulate_handbook
from gpufraud.engine import CPU, choose_engine, to_host
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.plan import Plan

ROWS_PER_CUSTOMER = 355
HISTORY = [
    {"of": of, "by": by, "stats": ["count", "mean"], "over": f"{days}d"}
    for days in window_features.WINDOWS
    for of, by in (("amount", "customer"), ("label", "terminal"))
]
CONFIG = Config().updated(
    {
        "entities": {"customer": "CUSTOMER_ID", "terminal": "TERMINAL_ID"},
        "history": HISTORY,
        "label_delay": f"{window_features.DELAY}d",
    }
)


def ours(table):
    plan = Plan(CONFIG, table)
    features = tuple(plan.history_features(plan.entities))
    featurizer = Featurizer(features, plan.derived, "benchmark", CONFIG.delay)
    matrix = featurizer.fitted(table, len(table)).transform(table)
    table.engine.synchronize()
    return matrix


def check(matrix, peer):
    """Polars counts a later row with the same time, so a few rows in 10,000 may differ."""
    for values, name in zip(matrix, peer.columns, strict=True):
        same = np.isclose(values, peer[name].to_numpy(), rtol=1e-5, atol=1e-6, equal_nan=True)
        if same.mean() < 0.9995:
            raise SystemExit(f"{name}: {1 - same.mean():.3%} of the peer's values differ")


def main(rows, device):
    customers = rows // ROWS_PER_CUSTOMER
    source = simulate_handbook(customers=customers, terminals=2 * customers)
    table = load_for_training(CONFIG, source, CPU, Hasher("benchmark")).table
    seconds, matrix = best_of(5 if rows < 5e6 else 1, lambda: ours(table))
    report("12 window features, CPU", rows=len(table), seconds=seconds)
    if device == "cuda":
        on_host = replace(table, engine=choose_engine("cuda"))
        gpu_seconds, gpu_matrix = best_of(3, lambda: ours(on_host))
        if not np.array_equal(to_host(gpu_matrix), matrix, equal_nan=True):
            raise SystemExit("the GPU's features differ from the CPU's")
        report("  GPU, copy to it included", seconds=gpu_seconds, ratio=seconds / gpu_seconds)
        return
    import polars

    frames = polars.from_arrow(source), source.to_pandas()
    frames = frames[0], frames[1].astype({"TX_DATETIME": "datetime64[ns]"})
    peers = ("Polars", window_features.with_polars, 5), ("pandas", window_features.with_pandas, 2)
    for (name, peer, times), frame in zip(peers, frames, strict=True):
        peer_seconds, result = best_of(times, lambda peer=peer, frame=frame: peer(frame))
        check(matrix, result)
        report(f"  {name}", seconds=peer_seconds, ratio=peer_seconds / seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_750_000)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    main(**vars(parser.parse_args()))
