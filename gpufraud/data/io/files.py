"""Files, folders and frames to Arrow tables, and back."""

import csv
import io
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, takewhile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from gpufraud.config import in_home
from gpufraud.data.columns import whole_if_possible
from gpufraud.data.io.formats import PARQUET_SUFFIXES, data_files, plain, read_file
from gpufraud.data.io.limits import check_memory
from gpufraud.data.io.raw import Raw, Reading, loose
from gpufraud.engine import map_threads
from gpufraud.errors import InputError


def read_source(source: Any, reading: Reading) -> Raw:
    """Read a file, a folder of parts, a list of parts or a data frame."""
    if isinstance(source, Raw):
        return source
    if isinstance(source, str | Path):
        source = [source]
    if not isinstance(source, list | tuple) or not all(
        isinstance(s, str | PathLike) for s in source
    ):
        return Raw("the data frame", _from_frame(source, reading))
    origin, paths = ", ".join(map(str, source)), list_parts(source)
    parts: list[Raw] = []
    sizes = [path.stat().st_size for path in paths]
    for place, path in enumerate(paths):
        parts += [_with_partition(part, path, reading) for part in read_file(path, reading)]
        if place == 0 and parts and len(parts[0].table) > 1000:  # it tells what the rest needs
            check_memory(origin, parts[0].table.nbytes * (2 * sum(sizes) / sizes[0] - 1))
    if not parts:
        raise InputError(f"{origin} holds no data files")
    starts = [0, *accumulate(len(part.table) for part in parts)]

    def place_of(row: int) -> str:
        number = bisect_right(starts, row) - 1
        return parts[number].place(row - starts[number])

    table = stack_parts([part.origin for part in parts], [part.table for part in parts])
    remarks = tuple(dict.fromkeys(remark for part in parts for remark in part.remarks))
    return Raw(origin, table, place_of, parts[0].semicolons, remarks, parts[0].encoding)


def list_parts(sources: Sequence[str | Path]) -> list[Path]:
    return [part for given in sources for part in _parts(in_home(given))]


def _parts(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device; save the data as a file")
        return [path]
    names = [p.relative_to(path) for p in path.rglob("*") if p.is_file() and p.stat().st_size]
    if not (parts := data_files(names)):
        raise InputError(f"the folder {path} holds no data files")
    return [path / part for part in parts]


def _with_partition(raw: Raw, path: Path, reading: Reading) -> Raw:
    """Spark and Hive keep a column's value in a folder's name, as in `country=DE`."""
    folders = takewhile(lambda folder: "=" in folder, reversed(path.parent.parts))
    values, table = dict(folder.split("=", 1) for folder in folders), raw.table
    for name in reading.wanted([name for name in values if not raw.find(name)], raw.origin):
        value = None if values[name] == "__HIVE_DEFAULT_PARTITION__" else values[name]
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return replace(raw, table=table)


def stack_parts(parts: Sequence[str | Path], tables: list[pa.Table]) -> pa.Table:
    filled = [Raw(str(p), table) for p, table in zip(parts, tables, strict=True) if len(table)]
    if len(filled) < 2:
        return filled[0].table if filled else tables[0]
    first, columns = filled[0], {}
    for part in filled:
        if odd := set(map(loose, part.names)) ^ set(map(loose, first.names)):
            raise InputError(f"{part.origin} and {first.origin} differ in the column {min(odd)!r}")
    for name in first.names:
        columns[name] = _stacked([part.column(name) for part in filled])
    return pa.table({name: column for name, column in columns.items() if column is not None})


def _stacked(pieces: list[pa.ChunkedArray]) -> pa.ChunkedArray | None:
    types = {p.type for p in pieces if p.null_count < len(p)} or {pieces[0].type}
    if len(types) == 1:
        (shared,) = types
    elif any(map(pa.types.is_nested, types)):
        return None  # lists are never used
    else:
        shared = pa.float64() if all(map(pa.types.is_floating, types)) else pa.string()

    def converted(piece: pa.ChunkedArray) -> list[pa.Array]:
        if piece.null_count == len(piece):
            return [pa.nulls(len(piece), shared)]
        return (whole_if_possible(piece) if shared == pa.string() else piece).cast(shared).chunks

    return pa.chunked_array([chunk for piece in pieces for chunk in converted(piece)], shared)


def _from_frame(frame: Any, reading: Reading) -> pa.Table:
    if type(frame).__module__.startswith("cudf"):
        frame = frame.to_arrow(preserve_index=False)  # or its index would become a feature
    elif hasattr(frame, "to_arrow"):
        frame = frame.to_arrow()
    if isinstance(frame, pa.Table):
        frame = plain(frame)
        return frame.select(reading.wanted(frame.column_names, "the data frame"))
    if not hasattr(frame, "columns"):
        raise InputError(f"expected a path or a data frame, not {type(frame).__name__}")
    names = list(frame.columns)
    own = {str(name): name for name in names}
    wanted = reading.wanted(list(map(str, names)), "the data frame")
    return plain(pa.table({name: _from_series(frame[own[name]]) for name in wanted}))


def _from_series(series: Any) -> pa.Array:
    is_numpy = isinstance(series.dtype, np.dtype)  # then Arrow is far quicker with the bare values
    try:
        return pa.array(series.values if is_numpy else series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text in one column
        return pa.array(series.astype("string"), from_pandas=True)


def check_output(path: Path, inputs: Sequence[str | Path] = ()) -> None:
    if path.suffix.lower() not in (".csv", *PARQUET_SUFFIXES):
        raise InputError(f"{path}: the output's name must end in .csv or .parquet")
    for given in map(in_home, inputs):
        if given.is_dir() and path.resolve().is_relative_to(given.resolve()):
            raise InputError(f"{path} would be a part of the input {given}; write it elsewhere")
        if path.exists() and given.exists() and path.samefile(given):
            raise InputError(f"{path} is one of the inputs; choose another name for the output")
    if path.is_dir():
        raise InputError(f"{path} is a folder; choose another name for the output")


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A scratch path that replaces `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from None


def write_table(table: pa.Table, path: Path) -> None:
    check_output(path)
    with written_whole(path) as partial:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            parquet.write_table(table, partial)
            return
        names = _inert(pa.array(table.column_names)).to_pylist()
        table = pa.table(map_threads(_inert, table.columns, len(table)), names=names)
        with partial.open("wb") as file:
            header = io.StringIO()
            csv.writer(header, lineterminator="\n").writerow(names)
            file.write(header.getvalue().encode())
            arrow_csv.write_csv(table, file, arrow_csv.WriteOptions(include_header=False))


def _inert(column: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    firsts = pc.unique(pc.utf8_slice_codeunits(column, 0, 1)).drop_null().to_pylist()
    if set(firsts).isdisjoint("=@\t\r-+"):  # the pattern takes several times as long
        return column
    return pc.replace_substring_regex(column, r"(?s)^([=@\t\r]|[-+].*[^\w.-])", r"'\1")
