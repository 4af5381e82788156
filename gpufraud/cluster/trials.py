"""Trials on Dask workers. Each gets the development rows once, and bins its folds once."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import WorkerPlugin, get_worker

from gpufraud.cluster.connection import Client, Future, WorkLost, result
from gpufraud.config import Config
from gpufraud.engine import CPU, choose_engine
from gpufraud.progress import Progress
from gpufraud.training.search.trials import Trial, Validator
from gpufraud.training.search.workers import Pending, Threads

MOST_LOST_TRIALS = 3  # in a row; beyond that, the fault is not in a trial's settings


class Folds(WorkerPlugin):
    """The scheduler hands a plugin to every worker, those that join or restart later too."""

    def __init__(self, validator: Validator, config: Config) -> None:
        self._validator, self._config = validator.on(CPU), config

    def setup(self, worker: Any) -> None:
        validator = self._validator.on(choose_engine(self._config.device, "pandas"))
        self.threads = Threads(validator, self._config.search, worker.state.nthreads)

    def teardown(self, worker: Any) -> None:
        if hasattr(self, "threads"):
            self.threads.close(wait=False)  # this is the worker's event loop


def _trials_at_once(plugin: str, dask_worker: Any) -> int:
    return dask_worker.plugins[plugin].threads.count


def _run_trial(
    plugin: str, settings: Mapping[str, Any], bars: Sequence[float], scheduler_deadline: float
) -> Trial:
    worker: Any = get_worker()
    seconds = scheduler_deadline - (time.time() + worker.scheduler_delay)
    threads = worker.plugins[plugin].threads
    return threads.submit(settings, bars, time.monotonic() + seconds).result()


class ClusterWorkers:
    def __init__(
        self, client: Client, validator: Validator, config: Config, progress: Progress
    ) -> None:
        self._client, self._progress = client, progress
        self._plugin, self._lost = f"gpufraud-folds-{uuid.uuid4().hex}", 0
        try:
            client.register_plugin(Folds(validator, config), name=self._plugin)
        except Exception:
            self.close()  # or the scheduler would hand it to every later worker
            raise
        counts = client.run(_trials_at_once, self._plugin, on_error="ignore")
        self.count = max(1, sum(counts.values()))
        # Hosts' clocks differ, but every worker knows how far its own is from the scheduler's.
        self._to_scheduler_time = client.run_on_scheduler(lambda: time.time()) - time.monotonic()
        progress.note(f"Trials run on {len(counts)} Dask workers, {self.count} at a time.")

    def submit(
        self, settings: Mapping[str, Any], bars: Sequence[float], deadline: float
    ) -> Pending:
        arguments = self._plugin, settings, bars, deadline + self._to_scheduler_time
        return _Submitted(self, settings, self._client.submit(_run_trial, *arguments, pure=False))

    def outcome(self, settings: Mapping[str, Any], future: Future) -> Trial:
        """Dask starts a lost worker's trial again. One that keeps killing workers is given up."""
        try:
            trial = result(future)
        except WorkLost:
            self._lost += 1
            if self._lost >= MOST_LOST_TRIALS:
                raise
            self._progress.note("A trial was given up, since the workers that ran it died.")
            return Trial(dict(settings), "lost")
        self._lost = 0
        return trial

    def close(self) -> None:
        if self._client.status == "running":
            self._client.unregister_worker_plugin(self._plugin)


@dataclass(frozen=True)
class _Submitted:
    workers: ClusterWorkers
    settings: Mapping[str, Any]
    future: Future

    def result(self) -> Trial:
        return self.workers.outcome(self.settings, self.future)
