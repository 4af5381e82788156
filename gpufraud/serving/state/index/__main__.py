"""The indexer, a worker's process for one large job on an index, or for many small `jobs`."""

import os
import signal
import sys
import threading
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import orjson

from gpufraud.errors import InputError
from gpufraud.serving.state.index.folder import LAYOUT, IndexFolder
from gpufraud.serving.state.index.jobs import run_job
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.stores import Store, open_store


def _end_with_the_worker() -> None:
    os.read(0, 1)
    os._exit(1)


def _folder(store: Store, path: str) -> IndexFolder:
    return IndexFolder(store, Layout.parse(Path(path, LAYOUT).read_bytes()), None, Path(path))


def _do_jobs(store: Store) -> None:
    folder_at = lru_cache(maxsize=2)(partial(_folder, store))  # a worker's, and its shadow's
    with suppress(InputError, OSError):  # the worker then does the job itself, and reports it
        for path, *job in map(orjson.loads, sys.stdin.buffer):
            result = run_job(store, folder_at(path), *job, apart=True)
            os.write(1, orjson.dumps(result) + b"\n")


def main(name: str, job: str, path: str = "") -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback when the service is interrupted
    os.nice(5)  # requests come first
    if job == "jobs":
        _do_jobs(open_store(name))
        return
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    folder = _folder(open_store(name), path)
    if job == "verify":
        folder.verify()
    elif job == "update":
        folder.update(here=True)
    else:
        folder.tidy(here=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except InputError as error:
        sys.exit(str(error))
