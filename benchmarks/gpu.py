"""Every GPU test and benchmark in one call, on simulated data.

Times are of whole commands or include the copies both ways. Each stands beside its peer on the same
machine. It needs the dev dependencies, Polars and CuPy; cuDF is used if it is there.
"""

import argparse
import subprocess
import sys

from common import ROOT, gpufraud, report, scratch

from gpufraud.registry import Registry

ROWS_PER_CUSTOMER = 355  # in the Handbook's simulation


def python(*arguments):
    if subprocess.call([sys.executable, *map(str, arguments)], cwd=ROOT):
        sys.exit(f"{' '.join(map(str, arguments))} failed")


def tests(folder, options):
    python("-m", "gpufraud", "doctor", "--device", options.device)
    python("-m", "pytest", "-q", "-m", "gpu", "--numprocesses=6")


def trials(folder, options):
    """A search of 6 folds at IEEE-CIS's full shape, then the race with a plain script."""
    # 225 days leave six whole months before the holdout.
    shape = "--like", "ieee-cis", "--days", 225, "--customers", round(200_000 * options.size)
    gpufraud("simulate", *shape, "--out", folder)
    on_gpu = "--data", folder, "--device", options.device
    done = gpufraud("tune", "ieee-cis", *on_gpu, "--trials", options.trials, "--json")
    run = done.json
    counts = {"rows": run["rows"], "trials": run["trials"], "folds": run["cv"]["folds"]}
    report("tune, IEEE-CIS's full shape", **counts, seconds=done.seconds)
    for device in dict.fromkeys([options.device, "cpu"]):  # the script on CPUs is a peer too
        report(f"the plain script on {device}")
        seconds = max(1, 45 * options.size)
        python("benchmarks/search.py", "--data", folder, "--device", device, "--seconds", seconds)


def large(folder, options):
    """A whole tune on 50 million rows, and the rate at which it screens candidate features."""
    customers, file = round(50e6 * options.size / ROWS_PER_CUSTOMER), folder / "large.parquet"
    gpufraud("simulate", "--customers", customers, "--terminals", 2 * customers, "--out", file)
    seconds, rates = [], []
    for number, device in enumerate([options.device, "cpu"]):
        same = "--label-delay", "7d", "--trials", 3, "--json"
        done = gpufraud("tune", file, *same, "--device", device, "--name", f"large-{number}")
        run = done.json
        search = Registry().resolve(run["model"]).card.feature_search
        rates.append(search.candidates / search.screening_seconds)
        report(
            f"tune on {device}",
            rows=run["rows"],
            seconds=done.seconds,
            candidates_a_second=rates[-1],
            host_gb=done.gigabytes,
            average_precision=run["holdout"]["average_precision"],
        )
        seconds.append(done.seconds)
    report("  over the CPU", tune=seconds[1] / seconds[0], screening=rates[0] / rates[1])


def windows(folder, options):
    """Building candidates is most of screening them, and Polars is the fastest CPU peer at it."""
    python(
        "benchmarks/windows.py", "--device", options.device, "--rows", round(20e6 * options.size)
    )


PARTS = {part.__name__: part for part in (tests, trials, large, windows)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--size", type=float, default=1, help="the share of the rows to use")
    parser.add_argument("--trials", type=int, default=100, help="of the search of 6 folds")
    parser.add_argument("--device", default="cuda", help="cpu tries the script without a GPU")
    options = parser.parse_args()
    failed = []
    for name in options.only:
        with scratch() as folder:
            try:
                PARTS[name](folder, options)
            except SystemExit as error:  # time on a GPU is dear, so the other parts still run
                failed.append(f"{name}: {error}")
    sys.exit("\n".join(failed) or None)
