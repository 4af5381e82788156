"""Results in the form that the caller's data came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.data.table import Table


def id_column(table: Table) -> tuple[str, Any]:
    """The id under its own name, or `row`, counted from 0."""
    ids = table.input_ids
    if ids is None or not table.schema.id:
        return "row", pa.array(np.arange(len(table.row_of_input)))
    is_coded = pa.types.is_dictionary(ids.type)
    return table.schema.id, ids.cast(ids.type.value_type) if is_coded else ids


def like_source(result: pa.Table, source: Any, kept: np.ndarray | None = None) -> Any:
    """A cuDF frame for a cuDF source and a pandas frame otherwise, with the source's index."""
    is_frame = hasattr(source, "iloc")
    on_device = is_frame and type(source).__module__.startswith("cudf")
    frame = type(source).from_arrow(result) if on_device else result.to_pandas()
    if is_frame:
        frame.index = source.index if kept is None else source.index[kept]
    return frame


def feature_frame(matrix: np.ndarray, names: Sequence[str], table: Table, source: Any) -> Any:
    """A matrix with one feature a row and the table's order, as a frame in the source's order."""
    columns = [pa.array(values[table.row_of_input], from_pandas=True) for values in matrix]
    return like_source(pa.table(columns, names=list(names)), source)
