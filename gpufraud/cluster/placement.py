"""Where a search's trials run: on the user's cluster, on every local GPU, or in this process."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from gpufraud.cluster.connection import Client, connected
from gpufraud.config import Config
from gpufraud.engine import cluster_of_gpus, gpu_count
from gpufraud.progress import Progress
from gpufraud.training.search.trials import GPU_FITS_AT_ONCE, Validator
from gpufraud.training.search.workers import Threads, Workers


@contextmanager
def cluster_for(config: Config, progress: Progress) -> Iterator[Client | None]:
    """Opened before any data is read, so that a wrong address fails at once."""
    with ExitStack() as stack:
        scheduler = config.search.scheduler
        if not scheduler and config.device != "cpu" and (gpus := gpu_count()) > 1:
            progress.stage(f"Starting a worker on each of {gpus} GPUs")
            try:
                scheduler = stack.enter_context(cluster_of_gpus(GPU_FITS_AT_ONCE))
            except (ImportError, RuntimeError) as error:
                progress.note(f"One of {gpus} GPUs is used, since dask-cuda cannot start: {error}.")
        yield stack.enter_context(connected(scheduler)) if scheduler else None


def workers_for(
    client: Client | None, validator: Validator, config: Config, progress: Progress
) -> closing[Workers]:
    if client is None:
        return closing(Threads(validator, config.search))
    from gpufraud.cluster.trials import ClusterWorkers

    return closing(ClusterWorkers(client, validator, config, progress))
