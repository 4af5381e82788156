"""A block of the log: what one write added, under a header with a checksum.

Format 1 had no header but its number. Such blocks are read as they are, and get one when they are
compacted.
"""

import os
import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from gpufraud.errors import InputError

FORMAT = 2
_HEADER = struct.Struct("<BB8sI")  # format, origin, mark, checksum
HEADER_BYTES = _HEADER.size


class StoreError(InputError):
    """The store cannot be used, so nothing can be scored. Over HTTP this is a 503."""


class Origin(IntEnum):
    CALL = 0  # workers apply it at once
    FILE = 1  # a part of a large ingest, which workers get through the index
    COMPACTION = 2


class Cursor(NamedTuple):
    """How far a reader has come. After a failover a position may hold another block than it did,
    and the mark shows that."""

    position: int = 0
    mark: bytes = b""  # without one, any block will do


class Block(NamedTuple):
    position: int  # counted from 1; a compacted block has the position and mark of its last part
    data: bytes  # only the header, for a block from a file that was not asked for

    @property
    def is_current(self) -> bool:
        return self.data[0] != 1

    @property
    def origin(self) -> int:
        return self.data[1] if self.is_current else Origin.COMPACTION

    @property
    def cursor(self) -> Cursor:
        mark = self.data[2:10] if self.is_current else zlib.crc32(self.data).to_bytes(8)
        return Cursor(self.position, mark)

    def contents(self) -> memoryview:
        data = memoryview(self.data)
        if len(data) >= HEADER_BYTES:
            number, origin, mark, checksum = _HEADER.unpack_from(data)
            if checksum == _checksum(origin, mark, data[HEADER_BYTES:]):
                if number == FORMAT:
                    return data[HEADER_BYTES:]
                raise self.damaged()
        if data[0] > FORMAT:
            raise InputError(
                f"the live state has format {data[0]} and this gpufraud reads up to {FORMAT}; "
                "upgrade gpufraud"
            )
        if self.is_current:
            raise self.damaged()
        return data[1:]

    def damaged(self) -> StoreError:
        return StoreError(
            f"block {self.position} of the live state is damaged; restore the state from a backup, "
            "or delete that block and ingest the rows that it held"
        )


def sealed(contents: bytes, origin: int = Origin.CALL, mark: bytes = b"") -> bytes:
    mark = mark or os.urandom(8)
    return _HEADER.pack(FORMAT, origin, mark, _checksum(origin, mark, contents)) + contents


def _checksum(origin: int, mark: bytes, contents: bytes | memoryview) -> int:
    return zlib.crc32(contents, zlib.crc32(mark, origin))
