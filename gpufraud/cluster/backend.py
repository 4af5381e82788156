"""The choice between the user's cluster, every local GPU and this process; and Dask's backend."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.cluster import export
from gpufraud.cluster.connection import Client, connected
from gpufraud.cluster.local import CannotStart, cluster_of_gpus
from gpufraud.cluster.table import PartitionedTable
from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.inputs import Frames
from gpufraud.data.io.files import list_parts
from gpufraud.data.load import TrainingData
from gpufraud.data.spelling import Spellings
from gpufraud.data.table import Table
from gpufraud.engine import gpu_count
from gpufraud.features.featurizer import Featurizer
from gpufraud.progress import Progress
from gpufraud.training.backend import IN_PROCESS, Backend
from gpufraud.training.boosting import GPU_FITS_AT_ONCE
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.final import FinalFits
from gpufraud.training.search.trials import Validator
from gpufraud.training.search.workers import Workers


@contextmanager
def backend_for(config: Config, progress: Progress, searches: bool = True) -> Iterator[Backend]:
    """Opened before any data is read, so that a wrong address fails at once."""
    with ExitStack() as stack:
        scheduler = config.search.scheduler
        gpus = 0 if scheduler or config.device == "cpu" else gpu_count()
        if gpus > 1 and (searches or len(list_parts(config.files)) > 1):
            progress.stage(f"Starting a worker on each of {gpus} GPUs")
            try:
                scheduler = stack.enter_context(cluster_of_gpus(GPU_FITS_AT_ONCE))
            except CannotStart as error:
                progress.note(f"One of {gpus} GPUs is used, since dask-cuda cannot start: {error}.")
        yield DaskBackend(stack.enter_context(connected(scheduler))) if scheduler else IN_PROCESS


class DaskBackend(Backend):
    """Trials run on the workers, and data that comes in parts stays there."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def read(
        self,
        config: Config,
        frame: Any,
        hasher: Hasher,
        progress: Progress,
        needs_label: bool,
        spellings: Spellings,
    ) -> TrainingData:
        frames = frame if isinstance(frame, Frames) else Frames(frame)
        from_files = frames.transactions is None
        if from_files and len(parts := list_parts(config.files)) > 1:
            from gpufraud.cluster.reading import load_partitioned

            return load_partitioned(
                self.client, parts, config, frames, hasher, progress, needs_label, spellings
            )
        if from_files and config.search.scheduler:
            progress.note("The data is not in parts, so this process builds the features.")
        return super().read(config, frame, hasher, progress, needs_label, spellings)

    def workers(self, validator: Validator, config: Config, progress: Progress) -> Workers:
        from gpufraud.cluster.trials import ClusterWorkers

        return ClusterWorkers(self.client, validator, config, progress)

    def final_fits(self, feature_table: FeatureTable, config: Config) -> FinalFits:
        if not isinstance(feature_table.table, PartitionedTable):
            return super().final_fits(feature_table, config)
        from gpufraud.cluster.fits import ClusterFits

        return ClusterFits(feature_table, feature_table.table, config)

    def export(self, featurizer: Featurizer, table: Table, rows: np.ndarray) -> list[pa.Array]:
        if not isinstance(table, PartitionedTable):
            return super().export(featurizer, table, rows)
        return export.feature_columns(featurizer, table, rows)
