"""Every GPU test and benchmark, on simulated data, in under eight minutes on an H100.

Needs CuPy and XGBoost's CUDA build, but neither cuDF nor BentoML.
"""

import argparse
import subprocess
import sys

from common import ROOT, gpufraud, report, scratch

GPU_TESTS = [f"tests/test_{n}.py" for n in ("gpu", "features", "history_batch", "expressions")]


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, check=True)


def tests(size):
    python("-m", "pytest", "-q", "-m", "gpu", "--numprocesses=6", *GPU_TESTS)


def windows(size):
    python("benchmarks/windows.py", "--device", "cuda", "--rows", round(100e6 * size))


def search(size):
    customers = round(200_000 * size)
    python("benchmarks/search.py", "--device", "cuda", "--seconds", 60, "--customers", customers)


def trials(size):
    with scratch() as folder:
        # 225 days leave six whole months before the holdout.
        shape = "--like", "ieee-cis", "--days", 225, "--customers", round(200_000 * size)
        gpufraud("simulate", *shape, "--out", folder)
        done = gpufraud(
            "tune", "ieee-cis", "--data", folder, "--device", "cuda", "--trials", 100, "--json"
        )
    run = done.json
    counts = {"rows": run["rows"], "trials": run["trials"], "folds": run["cv"]["folds"]}
    report("tune, IEEE-CIS's full shape", **counts, seconds=done.seconds)


if __name__ == "__main__":
    steps = {step.__name__: step for step in (tests, windows, search, trials)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    parser.add_argument("--size", type=float, default=1, help="the share of the rows to use")
    options = parser.parse_args()
    for name in options.only:
        steps[name](options.size)
