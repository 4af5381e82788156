"""Files and frames to Arrow tables, and back.

Arrow parses for every device: cuDF's reader takes no encoding and cannot say which value is bad.
"""

import csv
import io
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from gpufraud.data.values import MISSING_WORDS
from gpufraud.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
_HEAD_BYTES = 1 << 18
_TEXT = pa.dictionary(pa.int32(), pa.string())
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?")


@dataclass(frozen=True)
class Raw:
    """Columns as their source holds them, with the source's name for messages."""

    origin: str
    table: pa.Table

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def find(self, name: str) -> str | None:
        """This source's spelling of a column: `id-08` is `id_08`."""
        if name in self.names:
            return name
        return next((own for own in self.names if loose(own) == loose(name)), None)

    def column(self, name: str) -> pa.ChunkedArray:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.origin} has no column {name!r}")
        return self.table[found]


def loose(name: str) -> str:
    return re.sub(r"[-_\s]+", "_", name.strip().lower())


@dataclass(frozen=True)
class Reading:
    """What is known about the columns before a file is opened."""

    encoding: str = "utf-8"
    only: Collection[str] | None = None
    as_text: Collection[str] = ()
    as_precise: Callable[[str], bool] = lambda name: True  # else float32 is enough

    def wanted(self, names: Sequence[str]) -> list[str]:
        only = None if self.only is None else set(map(loose, self.only))
        # Unnamed columns are the row numbers that pandas and R write.
        named = [n for n in names if n.strip() and not re.match(r"Unnamed: \d|__index_level", n)]
        return [name for name in named if only is None or loose(name) in only]


def read_source(source: Any, reading: Reading) -> Raw:
    """Read a file, a folder of parts, a list of parts or a data frame."""
    if isinstance(source, str | Path):
        source = [source]
    if not isinstance(source, list | tuple):
        return Raw("the data frame", _from_frame(source, reading))
    parts = list_parts(source)
    tables = [_read_file(part, reading) for part in parts]
    return Raw(", ".join(map(str, source)), stack_parts(parts, tables))


def list_parts(sources: Sequence[str | Path]) -> list[Path]:
    return [part for given in sources for part in _parts(Path(given))]


def stack_parts(parts: list[Path], tables: list[pa.Table]) -> pa.Table:
    for part, table in zip(parts, tables, strict=True):
        if odd := set(table.column_names) ^ set(tables[0].column_names):
            raise InputError(f"{part} and {parts[0]} differ in the column {min(odd)!r}")
    return _stack([t for t in tables if len(t)] or tables[:1])


def _parts(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    parts = [p for p in sorted(path.rglob("*")) if p.is_file() and p.name[0] not in "._"]
    if not parts:
        raise InputError(f"the folder {path} holds no data files")
    return parts


def _stack(tables: list[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    columns = {}
    for name in tables[0].column_names:
        pieces = [table[name] for table in tables]
        types = {piece.type for piece in pieces}
        if len(types) > 1:
            shared = pa.float64() if all(map(pa.types.is_floating, types)) else pa.string()
            pieces = [piece.cast(shared) for piece in pieces]
        columns[name] = pa.chunked_array([chunk for piece in pieces for chunk in piece.chunks])
    return pa.table(columns)


def _from_frame(frame: Any, reading: Reading) -> pa.Table:
    if type(frame).__module__.startswith("cudf"):
        frame = frame.to_arrow(preserve_index=False)  # or its index would become a feature
    elif hasattr(frame, "to_arrow"):
        frame = frame.to_arrow()
    if isinstance(frame, pa.Table):
        return frame.select(reading.wanted(frame.column_names))
    if not hasattr(frame, "columns"):
        raise InputError(f"expected a path or a data frame, not {type(frame).__name__}")
    own = {str(name): name for name in frame.columns}
    _check_unique(list(map(str, frame.columns)), "the data frame")
    columns = {}
    for name in reading.wanted(list(own)):
        try:
            columns[name] = pa.array(frame[own[name]], from_pandas=True)
        except (pa.ArrowException, OverflowError):  # numbers and text in one column
            columns[name] = pa.array(frame[own[name]].astype("string"), from_pandas=True)
    return pa.table(columns)


def _check_unique(names: list[str], origin: str) -> None:
    named = [name for name in names if name.strip()]
    if len(set(named)) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise InputError(f"{origin} has two columns named {twice!r}; rename or remove one")


def _read_file(path: Path, reading: Reading) -> pa.Table:
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            file = parquet.ParquetFile(path)
            return file.read(reading.wanted(file.schema_arrow.names))
        return _read_csv(path, reading)
    except (pa.ArrowException, OSError, UnicodeError, LookupError, csv.Error) as error:
        if isinstance(error, MemoryError):
            raise
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{path} is not {reading.encoding} text; save it as CSV UTF-8, or give its "
                "encoding, as in --set encoding=cp1252"
            ) from None
        raise InputError(f"{path} cannot be read: {str(error)[:300]}") from None


def _read_csv(path: Path, reading: Reading) -> pa.Table:
    with io.TextIOWrapper(pa.input_stream(path), reading.encoding, newline="") as stream:
        lines = stream.readlines(_HEAD_BYTES)
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty")
    lines[0] = lines[0].removeprefix("\ufeff")
    delimiter = max(",;\t|", key=next(line for line in lines if line.strip()).count)
    header, *head = filter(None, csv.reader(lines, delimiter=delimiter))
    _check_unique(header, str(path))
    wanted = reading.wanted(header)
    as_text = set(map(loose, reading.as_text))
    samples = dict(zip(header, zip(*head, strict=False), strict=False))
    types = {
        name: _TEXT if loose(name) in as_text else _quick_type(samples.get(name, ()), name, reading)
        for name in wanted
    }

    def read(column_types: dict[str, pa.DataType], threads: bool = True) -> pa.Table:
        return arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(
                use_threads=threads, block_size=1 << 22, encoding=reading.encoding
            ),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=column_types,
                include_columns=wanted,
                null_values=MISSING_WORDS,
                strings_can_be_null=True,
            ),
        )

    try:
        table = read(types)
    except pa.ArrowInvalid:
        # The head was not typical. As text, and on one thread, errors can name their row.
        table = read(dict.fromkeys(wanted, _TEXT), threads=False)
    return table.rename_columns([name.strip() for name in table.column_names])


def _quick_type(sample: Sequence[str], name: str, reading: Reading) -> pa.DataType:
    """Let Arrow parse a column whose first values are plain. All others are read as text."""
    values = set(sample).difference(MISSING_WORDS)
    if values and all(map(_PLAIN_TIME.fullmatch, values)):
        return pa.timestamp("us")
    if not values or not all(map(_PLAIN_NUMBER.fullmatch, values)):
        return _TEXT
    large = any(abs(float(value)) > 1e5 for value in values)
    return pa.float64() if large or reading.as_precise(name) else pa.float32()


def check_output(path: Path, inputs: Sequence[str | Path] = ()) -> None:
    if path.suffix.lower() not in (".csv", *PARQUET_SUFFIXES):
        raise InputError(f"{path}: the output's name must end in .csv or .parquet")
    if path.exists() and any(Path(i).exists() and path.samefile(i) for i in inputs):
        raise InputError(f"{path} is one of the inputs; choose another name for the output")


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
        table = pa.table([_inert(column) for column in table.columns], names=names)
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
    return pc.replace_substring_regex(column, r"^([=@\t\r]|[-+].*[^\w.-])", r"'\1")
