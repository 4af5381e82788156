"""Every row's features, brought from the workers a batch at a time."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpufraud.cluster.shuffle import gathered
from gpufraud.cluster.table import PartitionedTable
from gpufraud.features.featurizer import Featurizer

BATCH_VALUES = 1 << 24


def feature_columns(
    featurizer: Featurizer, table: PartitionedTable, rows: np.ndarray
) -> list[pa.ChunkedArray]:
    """The features of these rows, mapped from a temporary file rather than held in memory."""
    blocks = table.feature_blocks(featurizer, np.arange(len(table)))
    schema = pa.schema([(name, pa.float32()) for name in featurizer.names])
    step = BATCH_VALUES // max(1, len(schema))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = str(Path(folder) / "features.arrow")
        with pa.ipc.new_file(file, schema) as writer:
            for first in range(0, len(rows), step):
                matrix = gathered(blocks.rows(rows[first : first + step]))
                columns = [pa.array(values, from_pandas=True) for values in matrix]
                writer.write_batch(pa.record_batch(columns, schema))
        return pa.ipc.open_file(pa.memory_map(file)).read_all().columns
