"""Every GPU test and benchmark, on simulated data.

Needs CuPy and XGBoost's CUDA build, but neither cuDF nor BentoML.
"""

import argparse
import subprocess
import sys
import time

from common import ROOT, gpufraud, report, scratch

GPU_TESTS = [f"tests/test_{n}.py" for n in ("gpu", "features", "history_batch", "expressions")]


def python(*arguments):
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT)


def main(size, trials):
    began = time.perf_counter()
    with scratch() as folder:
        tests = python("-m", "pytest", "-q", "-m", "gpu", "--numprocesses=6", *GPU_TESTS)
        # 225 days leave six whole months before the holdout.
        shape = "--like", "ieee-cis", "--days", 225, "--customers", round(200_000 * size)
        gpufraud("simulate", *shape, "--out", folder)
        if tests.wait():
            return "the GPU tests failed"
        on_gpu = "--data", folder, "--device", "cuda"
        done = gpufraud("tune", "ieee-cis", *on_gpu, "--trials", trials, "--json")
        run = done.json
        counts = {"rows": run["rows"], "trials": run["trials"], "folds": run["cv"]["folds"]}
        report("tune, IEEE-CIS's full shape", **counts, seconds=done.seconds)
        failed = python("benchmarks/search.py", *on_gpu, "--seconds", 45).wait()
    rows = round(100e6 * size)
    failed |= python("benchmarks/windows.py", "--device", "cuda", "--rows", rows).wait()
    report("everything", seconds=time.perf_counter() - began)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="the share of the rows to use")
    parser.add_argument("--trials", type=int, default=30, help="of the whole tune")
    sys.exit(main(**vars(parser.parse_args())))
