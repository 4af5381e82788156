"""A Dask cluster with a worker on each of this machine's GPUs, which only this machine can reach.

It is started by a process of its own. Workers import their parent's main module again, so if the
user's script were the parent, it would need an `if __name__ == "__main__"` guard.
"""

import importlib
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

START_SECONDS, STOP_SECONDS = 120, 10


class CannotStart(RuntimeError):
    """dask-cuda is absent, broken or stuck."""


@contextmanager
def cluster_of_gpus(threads: int) -> Iterator[str]:
    """The scheduler's address. The cluster ends with this block, or when this process dies."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(threads)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C goes to the driver alone, which then closes in order
    )
    assert process.stdin and process.stdout
    grace = 0
    with process:
        try:
            if not select.select([process.stdout], [], [], START_SECONDS)[0]:
                raise CannotStart(f"no workers after {START_SECONDS}s")
            said = process.stdout.readline().strip()
            if not said.startswith("tcp://"):
                raise CannotStart(said or "its process died")
            grace = STOP_SECONDS
            yield said
        finally:
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _serve(threads: int) -> None:
    """Print the address or the error, then run until the driver closes our input."""
    with os.fdopen(os.dup(1), "w") as driver:
        os.dup2(2, 1)  # whatever the libraries print is no answer
        try:
            cluster = importlib.import_module("dask_cuda").LocalCUDACluster(
                threads_per_worker=threads, host="127.0.0.1", dashboard_address="127.0.0.1:0"
            )
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=driver)
            return
        print(cluster.scheduler_address, file=driver)
    with cluster:
        sys.stdin.read()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
