"""What the benchmarks share: timed commands, scratch registries and result tables."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Finished:
    seconds: float
    gigabytes: float  # peak resident memory
    stdout: str
    cpu: float  # seconds, summed over the cores

    @property
    def json(self):
        return json.loads(self.stdout)


def timed(*command, may_fail=False) -> Finished:
    """Run a whole command, start-up included."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        out.seek(0), err.seek(0)
        if status and not (may_fail and os.waitstatus_to_exitcode(status) == 1):
            sys.exit(f"{' '.join(map(str, command))} failed:\n{err.read()}")
        return Finished(seconds, usage.ru_maxrss / 1e6, out.read(), usage.ru_utime + usage.ru_stime)


def gpufraud(*arguments) -> Finished:
    return timed(sys.executable, "-m", "gpufraud", *arguments)


def best_of(times, work):
    """The shortest time of several calls, and the last result."""
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def best_with_cpu(times, work):
    """`best_of`, with the least CPU seconds second. Other programs disturb those less."""
    used = []

    def counted():
        began = time.process_time()
        result = work()
        used.append(time.process_time() - began)
        return result

    seconds, result = best_of(times, counted)
    return seconds, min(used), result


def in_fresh_process(work, *arguments):
    """For a first call, or for work that would raise the peak memory which children start from."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


@contextmanager
def scratch():
    """A folder for files, with an empty registry in it."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BENTOML_HOME"] = str(Path(folder) / "home")
        yield Path(folder)


def report(name, **figures):
    shown = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in figures.items())
    print(f"{name:<38}", " | ".join(shown), flush=True)
