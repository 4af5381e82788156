"""The log in Redis or Valkey, shared by several hosts: a sorted set, scored by position.

One script checks a writer's cursor, adds its block and returns what others added, so there is no
lock, and a writer that dies holds nobody up. With `?archive=FOLDER` in the URL, compacted and
ingested blocks go to that shared folder, and the server keeps only their headers.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from gpufraud.registry import home
from gpufraud.serving.state.stores.blocks import HEADER_BYTES, Block, Cursor, Origin, StoreError
from gpufraud.serving.state.stores.interface import PAGE_BYTES, Diverged

SCHEMES = {"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss"}
_TIMEOUT_SECONDS = 5
_POSITION_BYTES = 8  # each member starts with its position, since members must differ

# Returns the new block's position, or 0, or -1 for a cursor that does not fit; then a page.
_EXCHANGE = """
local after, mark, room, files, data, only_next = unpack(ARGV)
if mark ~= '' then
    local own = redis.call('ZRANGE', KEYS[1], after, after, 'BYSCORE')[1]
    if not own or (own:byte(9) ~= 1 and own:sub(11, 18) ~= mark) then return {-1} end
end
local found, left = {0}, tonumber(room)
while left > 0 do
    local page = redis.call('ZRANGE', KEYS[1], '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, 16)
    for _, member in ipairs(page) do
        if left <= 0 then break end
        local is_cut = files == '0' and member:sub(9, 10) == '\\2\\1'
        found[#found + 1] = is_cut and member:sub(1, 22) or member
        -- A header alone stands for a block in the archive.
        left = left - ((#member == 22 and not is_cut) and 500000 or is_cut and 10000 or #member)
        after = string.format('%d', (struct.unpack('>I8', member)))
    end
    if #page < 16 then break end
end
if data and (only_next == '0' or #found == 1) then
    found[1] = (redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or 0) + 1
    redis.call('ZADD', KEYS[1], found[1], struct.pack('>I8', found[1]) .. data)
end
return found
"""
_REPLACE = """
local first, last, count, head, member = unpack(ARGV)
local own = redis.call('ZRANGE', KEYS[1], last, last, 'BYSCORE')[1]
if not own or own:sub(9, 22) ~= head then return 0 end
if redis.call('ZCOUNT', KEYS[1], first, last) ~= tonumber(count) then return 0 end
redis.call('ZREMRANGEBYSCORE', KEYS[1], first, last)
return redis.call('ZADD', KEYS[1], last, member)
"""


class RedisStore:
    is_remote = True

    def __init__(self, url: str, name: str) -> None:
        self.name, self.place, self._log = name, url, f"gpufraud:{name}:log"
        with self._failures("the state server"):
            parts = urlsplit(url)
            self._address = parts.netloc.rpartition("@")[2]  # without the password
            options = dict(parse_qsl(parts.query))
            archive = options.pop("archive", None)
            self._client = redis.Redis.from_url(
                f"{SCHEMES[parts.scheme]}://{parts.netloc}{parts.path}?{urlencode(options)}",
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                # One more try, on a new connection. A block that arrives twice counts once.
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError, redis.ReadOnlyError)),
            )
        self._archive = Path(archive, name) if archive else None
        server = hashlib.blake2b(f"{self._address}{parts.path}".encode(), digest_size=4)
        self.index_folder = home() / "index" / f"{name}-{server.hexdigest()}"
        self._exchange, self._replace = map(self._client.register_script, (_EXCHANGE, _REPLACE))

    def __str__(self) -> str:
        return f"the state server at {self._address}"

    def exists(self) -> bool:
        with self._failures():
            return bool(self._client.exists(self._log))

    def read(self, after: Cursor, most_bytes: int = PAGE_BYTES, files: bool = True) -> list[Block]:
        return self._call(after, most_bytes, files)[1]

    def append(
        self, after: Cursor, data: bytes, only_next: bool = False, wait: bool = True
    ) -> tuple[int, list[Block]]:
        room = PAGE_BYTES if after.mark or only_next else 0
        return self._call(after, room, False, self._put_away(data), int(only_next))

    def replace(self, blocks: Sequence[Block], data: bytes) -> bool:
        first, last = blocks[0], blocks[-1]
        member = last.position.to_bytes(_POSITION_BYTES) + self._put_away(data)
        values = first.position, last.position, len(blocks), last.data[:HEADER_BYTES], member
        with self._failures():
            is_replaced = bool(self._replace([self._log], values))
            for block in blocks if is_replaced and self._archive else ():
                if block.origin != Origin.CALL and block.data[:HEADER_BYTES] != data[:HEADER_BYTES]:
                    self._file(block.data).unlink(missing_ok=True)
        return is_replaced

    def check(self, probe: bool = False) -> None:
        """Always a write, which finds a server that is full or has become a replica."""
        with self._failures():
            self._client.set(f"{self._log}:probe", 1, ex=60)

    def _call(
        self, after: Cursor, room: int, files: bool, *written: bytes | int
    ) -> tuple[int, list[Block]]:
        with self._failures():
            position, *members = self._exchange([self._log], [*after, room, int(files), *written])
            if position < 0:
                raise Diverged(self)
            blocks = [
                Block(int.from_bytes(member[:_POSITION_BYTES]), member[_POSITION_BYTES:])
                for member in members
            ]
            return position, [self._fetched(block, files) for block in blocks]

    def _file(self, data: bytes) -> Path:
        if not self._archive:
            raise StoreError(f"{self} keeps old blocks in a folder; add ?archive=FOLDER to its URL")
        name = data[2:HEADER_BYTES].hex()  # the mark and the checksum
        return self._archive / name[:2] / name

    def _put_away(self, data: bytes) -> bytes:
        """What the server is to hold of a block."""
        if not self._archive or data[1] == Origin.CALL:
            return data
        with self._failures():
            path = self._file(data)
            for folder in self._archive, path.parent:
                folder.mkdir(mode=0o700, exist_ok=True)
            draft = path.with_suffix(f".{os.urandom(4).hex()}")
            with os.fdopen(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        return data[:HEADER_BYTES]

    def _fetched(self, block: Block, files: bool) -> Block:
        is_whole = len(block.data) != HEADER_BYTES or block.origin == Origin.CALL
        if is_whole or (block.origin == Origin.FILE and not files):
            return block
        return Block(block.position, self._file(block.data).read_bytes())

    @contextmanager
    def _failures(self, subject: object = None) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (redis.RedisError, ValueError, OSError) as error:
            raise StoreError(f"{subject or self} cannot be used: {str(error)[:200]}") from None
