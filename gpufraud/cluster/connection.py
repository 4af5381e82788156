"""Reaching a cluster, and waiting for its results without waiting for ever."""

import importlib.util
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from threading import Event
from typing import Any, TypeAlias

from gpufraud.errors import InputError

Client: TypeAlias = Any  # these two are from `distributed`, which is optional and slow to import
Future: TypeAlias = Any

CONNECT_SECONDS = 3
WORKERLESS_SECONDS = 30  # enough for a nanny to restart its worker


class WorkLost(InputError):
    """Every worker that took a task died of it."""


@contextmanager
def connected(scheduler: Any) -> Iterator[Client]:
    """A client of the scheduler at an address, or of a cluster object."""
    if not importlib.util.find_spec("distributed"):
        raise InputError('--scheduler needs Dask; install it with pip install ".[dask]"')
    import dask
    from distributed import Client

    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {scheduler} ({str(error).splitlines()[0]}); give the "
            "address that `dask scheduler` prints, such as tcp://HOST:8786"
        ) from None
    # Row lists and look-up tables travel with the tasks, so that Dask can redo lost work.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "10GB"}):
        require_workers(client)
        yield client


def require_workers(client: Client) -> None:
    gives_up = time.monotonic() + WORKERLESS_SECONDS
    while not client.nthreads():
        if time.monotonic() > gives_up:
            raise InputError(
                f"the cluster has had no workers for {WORKERLESS_SECONDS}s; start some with "
                f"`dask worker {client.scheduler.address}`, or `dask cuda worker` on GPUs"
            )
        time.sleep(0.2)


def result(future: Future) -> Any:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        # Not `result(timeout)`, which would abandon a transfer that takes longer.
        done = Event()
        future.add_done_callback(lambda _: done.set())
        while not (future.done() or done.wait(1)):
            require_workers(future.client)
        return future.result()
    except KilledWorker:
        raise WorkLost(
            "workers keep dying at the same task, most likely for lack of memory; give them "
            "more, add workers, or cut the data into smaller parts"
        ) from None
    except (CancelledError, CommClosedError):
        raise InputError(
            "the Dask scheduler was lost. Finished trials are kept: run the same command to go on"
        ) from None
