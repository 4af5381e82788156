"""The log in Redis or Valkey, shared by several hosts: a sorted set, scored by position.

One script checks a writer's cursor, adds its block and returns what others added, so there is no
lock, and a writer that dies holds nobody up. With `?archive=FOLDER` in the URL, compacted and
ingested blocks go to that shared folder, and the server keeps only their headers.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import redis
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

from gpufraud.registry import home
from gpufraud.serving.state.stores.archive import Archive
from gpufraud.serving.state.stores.blocks import HEADER_BYTES, Block, Cursor, Origin, StoreError
from gpufraud.serving.state.stores.interface import PAGE_BYTES, Diverged
from gpufraud.serving.state.stores.redis_client import connect

_OFFLOADED_AT_ONCE = 8  # blocks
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
            self._client, self._address, path, archive = connect(url)
        self._archive = Archive(Path(archive, name)) if archive else None
        server = hashlib.blake2b(f"{self._address}{path}".encode(), digest_size=4)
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

    def append_all(self, blocks: Sequence[tuple[Cursor, bytes]]) -> None:
        with self._failures(), self._client.pipeline() as pipeline:
            for after, data in blocks:
                only_next = int(bool(after.mark))
                values: list[Any] = [*after, only_next, 0, self._put_away(data), only_next]
                pipeline.evalsha(self._exchange.sha, 1, self._log, *values)
            if blocks:
                self._client.script_load(_EXCHANGE)
                pipeline.execute()

    def replace(self, blocks: Sequence[Block], data: bytes) -> bool:
        first, last = blocks[0], blocks[-1]
        member = last.position.to_bytes(_POSITION_BYTES) + self._put_away(data)
        values = first.position, last.position, len(blocks), last.data[:HEADER_BYTES], member
        with self._failures():
            is_replaced = bool(self._replace([self._log], values))
            for block in blocks if is_replaced and self._archive else ():
                if block.origin != Origin.CALL and block.data[:HEADER_BYTES] != data[:HEADER_BYTES]:
                    self._archived().delete(block.data)
        return is_replaced

    def check(self, probe: bool = False) -> None:
        """Always a write, which finds a server that is full or has become a replica."""
        with self._failures():
            if isinstance(pool := self._client.connection_pool, SentinelConnectionPool):
                # The old primary may take writes for seconds more. Without Sentinels, stay on it.
                with suppress(MasterNotFoundError):
                    pool.get_master_address()
            self._client.set(f"{self._log}:probe", 1, ex=60)

    def offload(self) -> None:
        """Those from before the URL had an archive, or from a host whose URL has none."""
        if not self._archive:
            return
        with self._failures():
            client: Any = self._client
            after = done = int(client.get(note := f"{self._log}:offloaded") or 0)
            page = client.zrangebyscore(self._log, f"({after}", "+inf", 0, _OFFLOADED_AT_ONCE)
            for block in map(_block, page):
                if not block.is_current or block.origin == Origin.CALL:  # not compacted yet
                    break
                if len(block.data) > HEADER_BYTES and not self.replace([block], block.data):
                    break
                done = block.position
            if done > after:
                client.set(note, done)

    def memory_used(self) -> float | None:
        told = self._info()
        room = told.get("maxmemory") or told.get("total_system_memory")
        return told["used_memory"] / room if room else None

    def risks(self) -> list[str]:
        told, found = self._info(), []
        if not self._archive:
            found.append("holds the whole log in memory; add ?archive=SHARED_FOLDER to its URL")
        if told.get("maxmemory") and told.get("maxmemory_policy", "").startswith("allkeys"):
            found.append("may evict the log when it is full; set maxmemory-policy noeviction")
        if told.get("aof_enabled") == 0 and not told.get("connected_slaves"):
            found.append("would lose its latest writes in a crash; set appendonly yes")
        return [f"{self} {own}" for own in found]

    def _info(self) -> Any:
        with suppress(redis.RedisError):  # some managed servers do not tell
            return self._client.info()
        return {}

    def _call(
        self, after: Cursor, room: int, files: bool, *written: bytes | int
    ) -> tuple[int, list[Block]]:
        with self._failures():
            position, *members = self._exchange([self._log], [*after, room, int(files), *written])
            if position < 0:
                raise Diverged(self)
            return position, [self._fetched(_block(member), files) for member in members]

    def _archived(self) -> Archive:
        if not self._archive:
            raise StoreError(f"{self} keeps old blocks in a folder; add ?archive=FOLDER to its URL")
        return self._archive

    def _put_away(self, data: bytes) -> bytes:
        """What the server is to hold of a block."""
        if not self._archive or data[1] == Origin.CALL:
            return data
        with self._failures():
            self._check_shared(self._archive)
            self._archive.write(data)
        return data[:HEADER_BYTES]

    def _check_shared(self, archive: Archive) -> None:
        """A host that has not mounted the folder would keep blocks where no other can read them."""
        client: Any = self._client
        if not client.exists(key := f"{self._log}:archive"):
            client.set(key, archive.new_token(), nx=True)
        if not archive.has_token(client.get(key).decode()):
            raise StoreError(
                f"{archive.folder} is not the archive of {self}; mount that one there. If a host "
                "without the mount began an archive, copy its files here"
            )

    def _fetched(self, block: Block, files: bool) -> Block:
        is_whole = len(block.data) != HEADER_BYTES or block.origin == Origin.CALL
        if is_whole or (block.origin == Origin.FILE and not files):
            return block
        return Block(block.position, self._archived().read(block.data))

    @contextmanager
    def _failures(self, subject: object = None) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (redis.RedisError, ValueError, OSError) as error:
            raise StoreError(f"{subject or self} cannot be used: {str(error)[:200]}") from None


def _block(member: bytes) -> Block:
    return Block(int.from_bytes(member[:_POSITION_BYTES]), member[_POSITION_BYTES:])
