"""`build_features`: the features alone, for export or for a model of the user's own."""

import math
import secrets
import time
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpufraud.cluster.backend import backend_for
from gpufraud.data.io.files import check_output, write_table
from gpufraud.data.io.frames import id_column, like_source
from gpufraud.engine import memory_advice
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.selection.pipeline import every_feature
from gpufraud.training.sources import configure, read_training_data, with_side_tables


def build_features(
    source: Any,
    *side_tables: Any,
    data: str | Path | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Any:
    """The id and every feature, for each row of the source in its order. Arguments are `tune`'s.

    Returns a frame, or writes to `out` and returns the Arrow table that was written.

    >>> features = gpufraud.build_features(payments, entity="CUSTOMER_ID")
    >>> len(features) == len(payments)
    True
    """
    progress, hash_key = progress or Progress(), secrets.token_hex(16)
    config, frame = configure(source, data, with_side_tables(options, side_tables))
    if out:
        sides = [side.file for side in config.side_files]
        check_output(Path(out), [*config.files, *sides, *filter(None, [config.labels])])
    with memory_advice(), backend_for(config, progress, searches=False) as backend:
        loaded = read_training_data(config, frame, hash_key, progress, backend=backend)
        featurizer = every_feature(loaded, hash_key, Budget(time.monotonic(), math.inf), progress)
        progress.stage("Building features")
        table = loaded.table
        kept = table.row_of_input >= 0
        columns = backend.export(featurizer, table, table.row_of_input[kept])
    id_name, ids = id_column(table)
    result = pa.table([ids.filter(kept), *columns], names=[id_name, *featurizer.names])
    if not out:
        return like_source(result, source, kept)
    write_table(result, Path(out))
    return result
