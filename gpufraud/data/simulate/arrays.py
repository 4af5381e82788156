"""Arrow arrays over NumPy memory. `pyarrow.array` would import pandas, which is slow."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def number_array(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """Wrap `values` without a copy; rows where `present` is false are null."""
    validity = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def text_array(
    codes: np.ndarray, words: Sequence[str], present: np.ndarray | None = None
) -> pa.Array:
    """A dictionary array of `words[code]`; rows where `present` is false are null."""
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    dictionary = pa.Array.from_buffers(pa.string(), len(words), buffers)
    return pa.DictionaryArray.from_arrays(number_array(codes.astype(np.int16), present), dictionary)
