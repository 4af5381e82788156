"""CSV and its relatives. Arrow parses for every device: cuDF's reader takes no encoding and
cannot say which value is bad."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gpufraud.data.io.header import HEADER_WITHIN, find_header
from gpufraud.data.io.limits import BYTES_PER_CELL, LONGEST_LINE, check_memory
from gpufraud.data.io.raw import Reading, numbered
from gpufraud.data.values import COUNTRY_CODE, MISSING_WORDS
from gpufraud.engine import map_threads
from gpufraud.errors import InputError

_HEAD_CHARACTERS = 1 << 18
_TEXT = pa.dictionary(pa.int32(), pa.string())
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE](-\d+|\+?0?\d))?", re.ASCII)
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?")
_MAYBE_THOUSANDS = re.compile(r"-?\d{1,3}(\.\d{3})?")
_NO_ROW = re.compile(r'[\s,;|"\x1a]*$|```|#|\(?\d+ rows?\b|"?(grand )?total\b', re.IGNORECASE)
_EXACT_BELOW = {pa.float32(): 2**24, pa.float64(): 2**53}

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class _ShortRowError(InputError):
    """A row has fewer fields than the header."""


@dataclass(frozen=True)
class Delimited:
    """A text table, of which only the head has been read."""

    origin: str
    content: Path | pa.Buffer
    encoding: str
    delimiter: str
    header: list[str]
    header_end: int  # in lines
    head: list[list[str]]
    padded: bool  # a space follows each delimiter, which hides quotes from Arrow
    trimmed: bool = False  # rows stop at their last field that is filled

    @classmethod
    def open(cls, origin: str, content: Path | pa.Buffer, encoding: str) -> "Delimited":
        lines = list(_head_lines(origin, content, encoding))
        if lines and "\0" in lines[0]:  # UTF-16 without a mark, or no text at all
            raise UnicodeError
        if not any(line.strip() for line in lines):
            raise InputError(f"{origin} is empty")
        lines[0] = lines[0].removeprefix("\ufeff")

        def width(delimiter: str) -> int:
            rows = filter(None, csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
            return median_high([*map(len, islice(rows, HEADER_WITHIN))] or [0])

        delimiter = max("\t;|,", key=width) if max(map(width, "\t;|")) > 1 else ","
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        place, first = find_header(rows)
        header, head = [name.strip() for name in rows[place]], [r for r in rows[first:] if r]
        if head and len(head[0]) > len(header) and not any(head[0][len(header) :]):
            header += [""] * (len(head[0]) - len(header))
        while head and len(header) > len(head[0]) and not header[-1]:
            header.pop()
        header = numbered(header)
        padded = all(f"{delimiter} " in line for line in lines[ends[place] - 1 :][:2])
        text = cls(origin, content, encoding, delimiter, header, ends[first - 1], head, padded)
        is_short = [len(row) < len(header) and _is_row(row) for row in head[:-1]]
        return text._as_trimmed() if any(is_short) and text._may_be_trimmed() else text

    def read(self, reading: Reading) -> pa.Table:
        wanted = reading.wanted(self.header, self.origin)
        if not wanted or not self.head:
            return pa.table({name: pa.array([], pa.string()) for name in wanted})
        try:
            return self._read(wanted, reading)
        except _ShortRowError:
            if self.trimmed or not self._may_be_trimmed():
                raise
            return self._as_trimmed()._read(wanted, reading)

    def _may_be_trimmed(self) -> bool:
        """A short row has lost a field if others keep their empty ones, or the file just ends."""
        if any(self._is_data(row) and not row[-1] for row in self.head):
            return False
        with _as_text(self.content, self.encoding, errors="replace") as stream:
            last_lines = deque(stream, maxlen=1)
        ends_midway = not last_lines[0].endswith(("\n", "\r"))
        return not ends_midway or any(len(row) < len(self.header) for row in self.head[:-1])

    def _as_trimmed(self) -> "Delimited":
        return replace(self, trimmed=True, head=list(map(self._filled_up, self.head)))

    def _filled_up(self, cells: list[str]) -> list[str]:
        return cells + [""] * (len(self.header) - len(cells)) if _is_row(cells) else cells

    def _read(self, wanted: list[str], reading: Reading) -> pa.Table:
        size = self.content.stat().st_size if isinstance(self.content, Path) else self.content.size
        row_size = sum(len(row) + len("".join(row)) for row in self.head) / len(self.head)
        check_memory(self.origin, size / row_size * len(wanted) * BYTES_PER_CELL)
        whole_rows = filter(self._is_data, self.head)
        samples = dict(zip(self.header, map(set, zip(*whole_rows, strict=True)), strict=False))
        types = {
            name: _TEXT
            if reading.as_text(name)
            else self._quick_type(samples.get(name, set()), name, reading)
            for name in wanted
        }
        texts = (samples.get(name, set()) for name in wanted if types[name] == _TEXT)
        parse = partial(self._parse, keeps_na=reading.keeps_na or any(map(_may_be_codes, texts)))
        try:
            table = parse(types, quickly=True)
        except pa.ArrowInvalid:  # the head was not typical
            return _without_headers(parse(dict.fromkeys(wanted, _TEXT), quickly=False))

        def is_rounded(name: str) -> bool:
            if types[name] not in _EXACT_BELOW or "." in "".join(samples[name]).replace(".0", ""):
                return False
            return (pc.max(table[name]).as_py() or 0) >= _EXACT_BELOW[types[name]]

        # Long whole numbers that first appear after the head must not go through a float.
        checks = zip(wanted, map_threads(is_rounded, wanted), strict=True)
        rounded = {name: _TEXT for name, is_so in checks if is_so}
        table = _without_headers(parse(types | rounded, quickly=True) if rounded else table)
        return table if reading.only is not None else _with_whole_dictionaries(table)

    def line_of(self, row: int) -> int:
        """Found by reading again, since only an error needs it."""
        with _as_text(self.content, self.encoding, errors="replace") as stream:
            reader = self._rows(islice(stream, self.header_end, None))
            ends = (reader.line_num for cells in reader if self._is_data(self._filled_up(cells)))
            return self.header_end + next(islice(ends, row, None), row + 1)

    def _rows(self, lines: Any) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.padded)

    def _is_data(self, cells: list[str]) -> bool:
        return len(cells) == len(self.header) and any(cells) and cells != self.header

    def _quick_type(self, sample: set[str], name: str, reading: Reading) -> pa.DataType:
        """Let Arrow parse a column whose first values are plain. All others are read as text."""
        values = sample.difference(MISSING_WORDS)
        if values and all(map(_PLAIN_TIME.fullmatch, values)):
            return pa.timestamp("us")
        if not values or not all(map(_PLAIN_NUMBER.fullmatch, values)):
            return _TEXT
        if reading.decimal == "," or (
            self.delimiter == ";" and all(map(_MAYBE_THOUSANDS.fullmatch, values))
        ):
            return _TEXT
        large = any(abs(float(value)) > 1e5 for value in values)
        return pa.float64() if large or reading.as_precise(name) else pa.float32()

    def _parse(self, types: dict[str, pa.DataType], quickly: bool, keeps_na: bool) -> pa.Table:
        """On one thread, Arrow can number the rows that it cannot read."""
        ragged: list[Any] = []

        def on_ragged(row: Any) -> str:
            if _NO_ROW.match(row.text):
                return "skip"
            ragged.append(row)
            return "error"

        is_plain = not (self.padded or self.trimmed)
        content, encoding = (self.content, self.encoding) if is_plain else self._rewritten()
        try:
            table = arrow_csv.read_csv(
                pa.input_stream(content),
                arrow_csv.ReadOptions(
                    use_threads=quickly,
                    block_size=LONGEST_LINE,
                    encoding=encoding,
                    skip_rows=self.header_end,
                    column_names=self.header,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=_has_quotes(content),  # which takes a fifth longer
                    invalid_row_handler=None if quickly else on_ragged,
                ),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=MISSING_WORDS,
                    strings_can_be_null=not keeps_na,
                ),
            )
        except pa.ArrowInvalid as error:
            if not quickly and "straddl" in str(error):
                raise _too_long(self.origin) from None
            if not ragged:
                raise
            is_short = ragged[0].actual_columns < len(self.header)
            raise (_ShortRowError if is_short else InputError)(
                f"{self.origin}, line {ragged[0].number} has {ragged[0].actual_columns} fields and "
                f"the header has {len(self.header)}; look for a stray quote or {self.delimiter!r}, "
                "or a file that was cut short"
            ) from None
        if not keeps_na:
            return table
        columns = [_without_missing_words(c) if c.type == _TEXT else c for c in table.columns]
        return pa.table(columns, names=table.column_names)

    def _rewritten(self) -> tuple[pa.Buffer, str]:
        """Without padding and with every field, as Arrow needs it."""
        text = io.StringIO()
        with _as_text(self.content, self.encoding) as stream:
            text.writelines("\n" for _ in islice(stream, self.header_end))
            rows = map(self._filled_up, self._rows(stream)) if self.trimmed else self._rows(stream)
            csv.writer(text, delimiter=self.delimiter).writerows(rows)
        return pa.py_buffer(text.getvalue().encode()), "utf-8"


def _has_quotes(content: Path | pa.Buffer) -> bool:
    with pa.input_stream(content) as stream:
        return any(b'"' in piece for piece in iter(partial(stream.read, 1 << 18), b""))


def _is_row(cells: list[str]) -> bool:
    return not _NO_ROW.match(",".join(cells))


def _without_headers(table: pa.Table) -> pa.Table:
    """Files that were joined end to end repeat their header, which only text columns can hold."""
    if any(kind != _TEXT for kind in table.schema.types):
        return table
    marks = [pc.is_in(table[name], pa.array([name])) for name in table.column_names[-2:]]
    return table.filter(pc.invert(pc.and_(marks[0], marks[-1])))


def _with_whole_dictionaries(table: pa.Table) -> pa.Table:
    """Each block of the file has its own, and inferring roles would merge them again and again."""

    def merged(column: pa.ChunkedArray) -> Any:
        with suppress(pa.ArrowException):  # over 2 GB of text, which may never be used
            return column.combine_chunks() if column.type == _TEXT else column
        return column

    return pa.table(map_threads(merged, table.columns, len(table)), names=table.column_names)


def _may_be_codes(sample: set[str]) -> bool:
    """Looser than the test that gives a column its type, which must still find `NA` there."""
    texts = {text.strip() for text in sample} - (set(MISSING_WORDS) - {"NA"})
    return 2 * sum(bool(COUNTRY_CODE.fullmatch(text.upper())) for text in texts) >= len(texts)


def _without_missing_words(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As Arrow would have read a text column, but for `NA`."""

    def converted(chunk: pa.DictionaryArray) -> pa.Array:
        is_missing = pc.is_in(chunk.dictionary, pa.array(set(MISSING_WORDS) - {"NA"}))
        if not is_missing.true_count:
            return chunk
        codes = pc.if_else(is_missing.take(chunk.indices), None, chunk.indices)
        return pa.DictionaryArray.from_arrays(codes, chunk.dictionary, safe=False)

    return pa.chunked_array(map(converted, column.chunks), _TEXT)


def _as_text(content: Path | pa.Buffer, encoding: str, errors: str = "strict") -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(content), encoding, errors, newline="")


def _head_lines(origin: str, content: Path | pa.Buffer, encoding: str) -> Iterator[str]:
    size = count = 0
    with _as_text(content, encoding) as stream:
        while (size < _HEAD_CHARACTERS or count < 5) and (line := stream.readline(LONGEST_LINE)):
            if len(line) == LONGEST_LINE:
                raise _too_long(origin)
            size, count = size + len(line), count + 1
            yield line


def _too_long(origin: str) -> InputError:
    return InputError(
        f"{origin} has a row of over {LONGEST_LINE >> 20} MB; look for a quote that is never closed"
    )
