"""Whole commands: start-up, simulating, scoring a file, and memory and time as the data grows."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROOT, gpufraud, report, scratch, timed
from every_command import time_everything

from gpufraud import load
from gpufraud.data.load import load_for_scoring
from gpufraud.engine import CPU
from gpufraud.model.batch import table_features

BOOK_SECONDS = 145  # the Handbook's own simulator, for the same rows on two cores


def fastest(times, *arguments):
    return min((gpufraud(*arguments) for _ in range(times)), key=lambda done: done.seconds)


def startup(folder, options):
    report("tune demo", seconds=gpufraud("tune", "demo").seconds)
    for command in ["--help"], ["tune", "--help"], ["models", "list"]:
        report(" ".join(command), seconds=fastest(5, *command).seconds)


def simulate(folder, options):
    done = fastest(3, "simulate", "--out", folder / "rows.parquet")
    rows = len(pd.read_parquet(folder / "rows.parquet", columns=["TX_FRAUD"]))
    report("simulate", rows=rows, seconds=done.seconds, ratio=BOOK_SECONDS / done.seconds)


def score(folder, options):
    data = options.data or simulated_ieee_cis(folder, options)
    model = gpufraud("tune", "ieee-cis", "--data", data, "--budget", "30s", "--json").json["model"]
    files = [data / f"test_{name}.csv" for name in ("transaction", "identity")]
    ours = fastest(2, "score", model, *files, "--kaggle", "--out", folder / "submission.csv")
    scores = pd.read_csv(folder / "submission.csv")
    ids = pd.read_csv(files[0], usecols=["TransactionID"]).TransactionID
    if not (scores.TransactionID.equals(ids) and scores.isFraud.between(0, 1).all()):
        raise SystemExit("the submission does not hold a probability for each test row")
    bundle = load(model).bundle
    table = load_for_scoring(files, bundle.schema, CPU, bundle.featurizer.hasher, None)
    np.save(folder / "features.npy", np.ascontiguousarray(table_features(bundle, table).T))
    (folder / "trees.json").write_bytes(bundle.trees.document)
    schema = bundle.schema
    used = {*schema.columns, *schema.time, schema.id}
    (folder / "columns.json").write_text(json.dumps(sorted(used)))
    peer = ROOT / "benchmarks/peers/read_and_predict.py", folder, *files
    floor = min(timed(sys.executable, *peer).seconds for _ in "12")
    report("score", rows=len(ids), trees=len(bundle.trees), seconds=ours.seconds, GB=ours.gigabytes)
    report("  only reading and predicting", seconds=floor, ours_over_it=ours.seconds / floor)


def memory(folder, options):
    data = simulated_ieee_cis(folder, options)
    done = gpufraud("tune", "ieee-cis", "--data", data, "--budget", "60s", "--json")
    rows = done.json["rows"]
    report("tune, IEEE-CIS's full shape", rows=rows, seconds=done.seconds, GB=done.gigabytes)


def scale(folder, options):
    runs = []
    for customers in (500, 5000) if options.small else (5000, 50_000):
        sizes = "--customers", customers, "--terminals", 2 * customers
        gpufraud("simulate", *sizes, "--out", folder / "transactions.parquet")
        runs.append(gpufraud("tune", "handbook", "--data", folder, "--trials", 1, "--json"))
        done = runs[-1]
        report("tune, one trial", rows=done.json["rows"], seconds=done.seconds, GB=done.gigabytes)
    few, many = runs
    report("  ratio", seconds=many.seconds / few.seconds, GB=many.gigabytes / few.gigabytes)


def every(folder, options):
    """A small export, and one of a million payments: ten times the demo's."""
    for customers in (1_000,) if options.small else (1_000, 57_000):
        report(f"every command, {customers:,} customers")
        with scratch() as own:
            time_everything(own, customers)


def simulated_ieee_cis(folder, options):
    size = ["--customers", 20_000] if options.small else []
    gpufraud("simulate", "--like", "ieee-cis", *size, "--out", folder)
    return folder


if __name__ == "__main__":
    benchmarks = {f.__name__: f for f in (startup, simulate, score, memory, scale, every)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=benchmarks)
    parser.add_argument("--data", type=Path, help="score: IEEE-CIS's folder; by default simulated")
    parser.add_argument("--small", action="store_true", help="a tenth of the rows")
    options = parser.parse_args()
    for name in options.names:
        with scratch() as folder:
            benchmarks[name](folder, options)
