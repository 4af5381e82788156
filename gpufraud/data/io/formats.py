"""One file to an Arrow table, whatever its format. Each library is imported when it is needed."""

import codecs
import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from itertools import islice, zip_longest
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json
import pyarrow.parquet as parquet

from gpufraud.data.io import limits
from gpufraud.data.io.delimited import Delimited
from gpufraud.data.io.encoding import UNICODE, encoding_of
from gpufraud.data.io.header import find_header
from gpufraud.data.io.raw import Raw, Reading, numbered
from gpufraud.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_DATA_SUFFIXES = {
    ".csv",
    ".tsv",
    ".jsonl",
    ".ndjson",
    ".zip",
    *PARQUET_SUFFIXES,
    *_SPREADSHEETS,
    *_CODECS,
}
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt)\s*:?\s*", re.IGNORECASE)


def data_files(names: Sequence[PurePath]) -> list[Any]:
    """Of a folder's or archive's files, those that are not hidden, markers or notes."""
    shown = [name for name in names if not any(part[0] in "._~" for part in name.parts)]
    return sorted([name for name in shown if name.suffix.lower() in _DATA_SUFFIXES] or shown)


def read_file(path: Path, reading: Reading) -> list[Raw]:
    """The file's table, or those of an archive."""
    with _explained(str(path), reading):
        if path.suffix.lower() != ".zip":
            return [_read(str(path), path, reading)]
        with _opened_archive(str(path), path) as archive:
            names = {PurePath(i.filename): i for i in archive.infolist() if not i.is_dir()}
            return [
                _read(f"{path}/{name}", pa.py_buffer(archive.read(names[name])), reading)
                for name in data_files(list(names))
            ]


def plain(table: pa.Table) -> pa.Table:
    """With a warehouse's rarer types as the common ones, and a record's fields as columns."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()

    def converted(column: pa.ChunkedArray) -> pa.ChunkedArray:
        kind = column.type
        if pa.types.is_decimal(kind):  # through text, which is the one exact way
            return column.cast(pa.string()).cast(pa.float64() if kind.scale else pa.string())
        if pa.types.is_duration(kind):
            return pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
        if pa.types.is_float16(kind):
            return column.cast(pa.float32())
        as_text = pa.types.is_time(kind) or pa.types.is_string_view(kind)
        return column.cast(pa.string()) if as_text else column

    names = [name.strip() for name in table.column_names]
    return pa.table([converted(column) for column in table.columns], names=names)


@contextmanager
def _explained(origin: str, reading: Reading) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (
        *(pa.ArrowException, OSError, ValueError, LookupError, RuntimeError, EOFError),
        *(csv.Error, zlib.error, zipfile.BadZipFile),
    ) as error:
        if _is_undecodable(error):
            raise InputError(
                f"{origin} is not {reading.encoding} text; save it as CSV UTF-8, or give its "
                "encoding, as in --set encoding=cp1251 or encoding=shift_jis"
            ) from None
        raise InputError(f"{origin} cannot be read: {str(error)[:200]}") from None


def _is_undecodable(error: Exception) -> bool:
    if isinstance(error, UnicodeEncodeError):  # of the file's name
        return False
    return isinstance(error, UnicodeError) or "UTF8" in str(error)


def _read(origin: str, content: Path | pa.Buffer, reading: Reading) -> Raw:
    name = PurePath(origin.lower())
    if name.suffix in _CODECS:
        content, name = _unpacked(origin, content, _CODECS[name.suffix]), name.with_suffix("")
    start = pa.input_stream(content).read(64)
    if name.suffix in PARQUET_SUFFIXES or start.startswith(b"PAR1\x15"):
        return Raw(origin, _read_parquet(origin, content, reading))
    if name.suffix in _SPREADSHEETS:
        return _read_spreadsheet(origin, content, reading)
    if name.suffix in _JSON or re.match(rb'\s*(\[\s*)?\{\s*"', start):
        table = plain(_read_json(origin, content))
        return Raw(origin, table.select(reading.wanted(table.column_names, origin)))
    encoding = encoding_of(content, reading.encoding)
    text = Delimited.open(origin, content, encoding)

    def place(row: int) -> str:
        return f"{origin}, line {text.line_of(row)}, row {row + 1}"

    raw = Raw(origin, _without_filler(text.read(reading)), place, text.delimiter == ";")
    if encoding in UNICODE or reading.encoding not in UNICODE:
        return raw
    remark = f"{origin} is read as {encoding} text; if its names look wrong, set `encoding`."
    return replace(raw, encoding=encoding, remarks=(remark,))


def _read_json(origin: str, content: Path | pa.Buffer) -> pa.Table:
    """A record on each line, or a list of records. Arrow refuses a field that is a number in one
    record and text in another, as "" is."""
    import orjson

    data = pa.input_stream(content).read().removeprefix(codecs.BOM_UTF8)
    limits.check_memory(origin, 5 * len(data))
    if data.lstrip()[:1] == b"[":
        records = orjson.loads(data)
    else:
        with suppress(pa.ArrowInvalid):
            return arrow_json.read_json(pa.BufferReader(data))
        records = [orjson.loads(line) for line in data.splitlines() if line.strip()]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{origin} must hold one JSON object for each transaction")
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: _as_column([record.get(name) for record in records]) for name in names})


def _as_column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # numbers and text in one column
        return pa.array([None if value is None else str(value) for value in values])


def _opened_archive(origin: str, file: Path | io.BytesIO) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if len(members) > limits.MOST_ARCHIVED_FILES:
        raise InputError(f"{origin} holds over {limits.MOST_ARCHIVED_FILES:,} files; unpack it")
    unpacked = sum(member.file_size for member in members)
    limits.check_expansion(origin, sum(member.compress_size for member in members), unpacked)
    limits.check_memory(origin, 2 * unpacked)
    return archive


def _unpacked(origin: str, content: Path | pa.Buffer, codec: str) -> pa.Buffer:
    packed, whole = pa.input_stream(content, compression=None), bytearray()
    stream = pa.CompressedInputStream(packed, codec)
    while piece := stream.read(1 << 24):
        whole += piece
        limits.check_expansion(origin, packed.tell(), len(whole))
        limits.check_memory(origin, len(whole))
    return pa.py_buffer(whole)


def _read_parquet(origin: str, content: Path | pa.Buffer, reading: Reading) -> pa.Table:
    file = parquet.ParquetFile(content)
    schema = file.schema_arrow
    wanted = reading.wanted(schema.names, origin)
    records = [f.name for f in schema if pa.types.is_struct(f.type) and f.name not in wanted]
    limits.check_memory(origin, file.metadata.num_rows * len(wanted) * limits.BYTES_PER_CELL)
    table = plain(file.read(wanted + records))
    return table.select(reading.wanted(table.column_names, origin))


def _read_spreadsheet(origin: str, content: Path | pa.Buffer, reading: Reading) -> Raw:
    """The sheet with the most rows."""
    from python_calamine import CalamineError, CalamineWorkbook

    file = io.BytesIO(pa.input_stream(content).read())
    if zipfile.is_zipfile(file):
        _opened_archive(origin, file)
    file.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(file)
        sheet = max(map(book.get_sheet_by_name, book.sheet_names), key=lambda sheet: sheet.height)
        rows = sheet.to_python()
    except CalamineError as error:
        raise InputError(f"{origin} cannot be read as a spreadsheet: {error}") from None
    if not rows:
        raise InputError(f"{origin} is empty")
    above, below = find_header(rows)
    header, body = rows[above], rows[below:]
    names = numbered([_cell_text(cell).strip() for cell in header])
    cells = dict(zip_longest(names, zip(*body, strict=True), fillvalue=()))
    table = pa.table({name: _cells(cells[name]) for name in reading.wanted(names, origin)})
    first = (sheet.start or (0, 0))[0] + below + 1

    def place(row: int) -> str:
        filled = (at for at, cells in enumerate(body) if any(cell != "" for cell in cells))
        return f"{origin}, row {first + next(islice(filled, row, None), row)}"

    remark = f"Of {len(book.sheet_names)} sheets, only the longest is read: {sheet.name}."
    return Raw(
        origin, _without_filler(table), place, remarks=(remark,) * bool(book.sheet_names[1:])
    )


def _cells(cells: Sequence[Any]) -> pa.Array:
    if all(cell == "" or (type(cell) in (int, float) and abs(cell) < 1e15) for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array([_cell_text(cell) or None for cell in cells], pa.string())


def _cell_text(cell: Any) -> str:
    if type(cell) not in (int, float):
        return str(cell)
    # A spreadsheet keeps 15 digits. Written as it shows them, longer numbers are known as damaged.
    return f"{cell:.14E}" if abs(cell) >= 1e15 else str(cell).removesuffix(".0")


def _without_filler(table: pa.Table) -> pa.Table:
    """Without empty rows, and a last row of totals."""
    if table.num_columns and all(column.null_count for column in table.columns):
        table = table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))
    if len(table) and _TOTAL.fullmatch(str(table.column(0)[-1].as_py())):
        return table[:-1]
    return table
