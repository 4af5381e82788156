"""Where trials run: threads of this process."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any, Protocol

from gpufraud.config import Search
from gpufraud.engine import cores
from gpufraud.training.boosting import GPU_FITS_AT_ONCE
from gpufraud.training.search.trials import Trial, Validator

CORES_PER_TRIAL = 4


class Pending(Protocol):
    def result(self) -> Trial: ...


class Workers(Protocol):
    count: int

    def submit(
        self, settings: Mapping[str, Any], bars: Sequence[float], deadline: float
    ) -> Pending:
        """Start a trial, which stops itself at `deadline` on this process's monotonic clock."""

    def close(self) -> None: ...


class Threads:
    """One trial cannot fill a GPU or many cores, so several share them, and the folds."""

    def __init__(self, validator: Validator, search: Search, threads: int = 0) -> None:
        self._threads = threads = threads or cores()
        on_gpu = validator.examples.engine.on_gpu
        usual = min(GPU_FITS_AT_ONCE, threads) if on_gpu else max(1, threads // CORES_PER_TRIAL)
        self.count = search.parallel or usual
        self._validator, self._closed = validator, Event()
        self._pool = ThreadPoolExecutor(self.count)

    def submit(
        self, settings: Mapping[str, Any], bars: Sequence[float], deadline: float
    ) -> Pending:
        def should_stop() -> bool:
            return self._closed.is_set() or time.monotonic() > deadline

        threads = max(1, self._threads // self.count)
        return self._pool.submit(self._validator.run, settings, bars, threads, should_stop)

    def close(self, wait: bool = True) -> None:
        self._closed.set()
        self._pool.shutdown(wait, cancel_futures=True)
