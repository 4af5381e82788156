"""Tune on a data set that none of the cluster's memory-capped workers could hold.

.venv/bin/python benchmarks/cluster.py [--size small|large]

The driver's memory for each row is the growth of its peak from a quarter of the parts to all.
"""

import argparse
import logging
import resource
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
from common import gpufraud, in_fresh_process, report, scratch
from distributed import Client, LocalCluster

from gpufraud.data.simulate import simulate_handbook

# Days of Handbook transactions, parts, workers, and each worker's cap in gigabytes.
SIZES = {"small": (183, 32, 4, 1.0), "large": (732, 96, 8, 2.0)}
EXTRA_COLUMNS, VARYING_COLUMNS = 160, 20


def write_parts(folder, days, parts):
    """The Handbook's transactions, made as wide as a processor's export.

    Some of the added fields are noise, and the rest never vary, so that cleaning drops them.
    """
    table, rng = simulate_handbook(days=days), np.random.default_rng(0)
    step = -(-len(table) // parts)
    for number in range(parts):
        part = table.slice(number * step, step)
        for column in range(EXTRA_COLUMNS):
            values = 16 if column < VARYING_COLUMNS else 1
            noise = rng.integers(values, size=len(part)).astype(np.float32)
            part = part.append_column(f"field_{column}", pa.array(noise))
        parquet.write_table(part, folder / f"part-{number:03}.parquet")


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def report_run(name, run):
    figures = {key: run.json["holdout"][key] for key in ("roc_auc", "average_precision")}
    report(name, seconds=run.seconds, driver_peak_gb=run.gigabytes, **figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="small")
    days, parts, workers, cap = SIZES[parser.parse_args().size]
    with scratch() as folder:
        (data := folder / "parts").mkdir()
        in_fresh_process(write_parts, data, days, parts)
        (quarter := folder / "quarter").mkdir()
        for part in sorted(data.iterdir())[::4]:
            (quarter / part.name).hardlink_to(part)
        tune = ["--entity", "CUSTOMER_ID", "--entity", "TERMINAL_ID", "--json"]
        tune += ["--label-delay", "7d", "--trials", 2, "--device", "cpu"]
        for setting in ("max_trees=60", "folds=2", "driver_rows=50000"):
            tune += ["--set", setting]
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=int(cap * 1e9),
            silence_logs=logging.ERROR,  # of spilling; a lost worker is counted below
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )
        with cluster, Client(cluster) as client:
            started = set(client.nthreads())
            on_cluster = [*tune, "--scheduler", cluster.scheduler_address]
            report_run("a quarter on the cluster", fewer := gpufraud("tune", quarter, *on_cluster))
            spread = gpufraud("tune", data, *on_cluster, "--name", "whole")
            peaks = client.run(peak_gigabytes)
        held = spread.json["rows"] * EXTRA_COLUMNS * 4 / 1e9
        report("data", rows=spread.json["rows"], parts=parts, gigabytes_as_float32=held)
        lost = len(started.difference(peaks))
        report("workers", count=workers, cap_gb=cap, highest_peak_gb=max(peaks.values()), lost=lost)
        report_run("tune on the cluster", spread)
        growth = (spread.gigabytes - fewer.gigabytes) / (spread.json["rows"] - fewer.json["rows"])
        report("the driver", bytes_for_each_row=round(1e9 * growth))
        report_run("tune in one process", alone := gpufraud("tune", data, *tune, "--name", "alone"))
    ratios = {"time": spread.seconds / alone.seconds, "memory": spread.gigabytes / alone.gigabytes}
    report("cluster's driver over one process", **ratios)
    if held <= cap:
        sys.exit("one worker could hold this data")


if __name__ == "__main__":
    main()
