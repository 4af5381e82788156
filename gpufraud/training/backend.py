"""Where a run's heavy steps are done. This is one process; `cluster` has the one for Dask."""

from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.load import TrainingData, load_for_training
from gpufraud.data.spelling import Spellings
from gpufraud.data.table import Table
from gpufraud.engine import choose_engine, to_host
from gpufraud.features.featurizer import Featurizer
from gpufraud.progress import Progress
from gpufraud.training.feature_table import FeatureTable
from gpufraud.training.final import FinalFits
from gpufraud.training.search.trials import Validator
from gpufraud.training.search.workers import Threads, Workers


class Backend:
    def read(
        self,
        config: Config,
        frame: Any,
        hasher: Hasher,
        progress: Progress,
        needs_label: bool,
        spellings: Spellings,
    ) -> TrainingData:
        engine = choose_engine(config.device)
        progress.note(f"Device: {engine}.")
        progress.stage("Reading")
        data = load_for_training(config, frame, engine, hasher, needs_label, spellings)
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what the raw table took
        return data

    def workers(self, validator: Validator, config: Config, progress: Progress) -> Workers:
        """What runs the search's trials. The caller closes it."""
        return Threads(validator, config.search)

    def final_fits(self, feature_table: FeatureTable, config: Config) -> FinalFits:
        return FinalFits(feature_table, config)

    def export(self, featurizer: Featurizer, table: Table, rows: np.ndarray) -> list[pa.Array]:
        """The features of these rows as Arrow columns."""
        matrix = to_host(featurizer.transform(table))
        return [pa.array(values[rows], from_pandas=True) for values in matrix]


IN_PROCESS: Backend = Backend()
