"""A worker's small, recurring jobs on the state: indexing the log's tail, merging and compacting.

In the worker they share the interpreter with requests, and make the slowest of those several times
slower. So while they come often, a process of their own does them.
"""

import math
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from gpufraud.serving.state.index.folder import IndexFolder, start_indexer
from gpufraud.serving.state.retention import compact
from gpufraud.serving.state.stores import Store

_OFTEN_SECONDS = 60  # between jobs; rarer ones would not repay the process its start and memory


def run_job(store: Store, folder: IndexFolder, job: str, *arguments: int, apart: bool) -> Any:
    if job == "compact":
        after, until = arguments
        return compact(store, after, until, pauses=not apart)
    return folder.update(wait=False) if job == "update" else folder.merge()


class Jobs:
    """Not thread-safe, but for `stop`."""

    def __init__(self, store: Store) -> None:
        self.may_start = False  # a process
        self._store, self._last = store, dict[str, float]()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, folder: IndexFolder, job: str, *arguments: int) -> Any:
        is_often = time.monotonic() - self._last.get(job, -math.inf) < _OFTEN_SECONDS
        self._last[job] = time.monotonic()
        if self.may_start and (is_often or self._process):
            with suppress(OSError, ValueError):
                return self._ask(folder.path, job, arguments)
            self._end()  # it has died or failed; here the job will work, or say what is wrong
        return run_job(self._store, folder, job, *arguments, apart=False)

    def rest(self) -> None:
        """End the process if it has had no work for a while."""
        if self._process and time.monotonic() - max(self._last.values()) > _OFTEN_SECONDS:
            self._end()

    def stop(self) -> None:
        self.may_start = False
        self._end()

    def _ask(self, path: Path, job: str, arguments: tuple[int, ...]) -> Any:
        pipes = {"stdout": subprocess.PIPE, "stderr": None, "bufsize": 0}
        process = self._process = self._process or start_indexer(self._store, "jobs", **pipes)
        assert process.stdin and process.stdout
        process.stdin.write(orjson.dumps([str(path), job, *arguments]) + b"\n")
        return orjson.loads(process.stdout.readline())

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()  # every job may be cut short at any moment
