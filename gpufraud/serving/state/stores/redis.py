"""The log in Redis or Valkey, shared by several hosts: a sorted set, scored by position."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import redis

from gpufraud.serving.state.stores.interface import Block, StateLost, StoreError, wait_for

_TIMEOUT_SECONDS = 5
# A dead writer's turn lapses. A slow one's may too, and then its append is refused.
_TURN_MILLISECONDS = 5000
_POSITION_BYTES = 8  # each member starts with its position, since members must differ

_APPEND = """
local last = redis.call('ZRANGE', KEYS[1], '(' .. ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, 1)
if #last > 0 or (ARGV[1] ~= '0' and redis.call('ZCOUNT', KEYS[1], ARGV[1], ARGV[1]) == 0) then
    return 0
end
for at = 2, #ARGV do redis.call('ZADD', KEYS[1], ARGV[1] + at - 1, ARGV[at]) end
return 1
"""
_MERGE = """
if redis.call('ZCOUNT', KEYS[1], ARGV[1], ARGV[2]) ~= tonumber(ARGV[3]) then return 0 end
redis.call('ZREMRANGEBYSCORE', KEYS[1], ARGV[1], ARGV[2])
return redis.call('ZADD', KEYS[1], ARGV[2], ARGV[4])
"""
_UNLOCK = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class RedisStore:
    def __init__(self, url: str, name: str) -> None:
        self._log, self._lock = f"gpufraud:{name}:log", f"gpufraud:{name}:turn"
        self._address = urlsplit(url).netloc.rpartition("@")[2]  # without the password
        with self._failures():
            self._client = redis.Redis.from_url(
                url, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_TIMEOUT_SECONDS
            )
        self._append, self._merge, self._unlock = map(
            self._client.register_script, (_APPEND, _MERGE, _UNLOCK)
        )

    def __str__(self) -> str:
        return f"the state server at {self._address}"

    def read(self, after: int) -> list[Block]:
        with self._failures():
            both = self._client.pipeline()
            both.zcount(self._log, after, "+inf")
            both.zrangebyscore(self._log, f"({after}", "+inf")
            reaches, members = both.execute()
        if after and not reaches:
            raise StateLost(self)
        return [Block(int.from_bytes(m[:_POSITION_BYTES]), m[_POSITION_BYTES:]) for m in members]

    @contextmanager
    def write_lock(self) -> Iterator[None]:
        token = secrets.token_hex(8)

        def take() -> bool:
            return bool(self._client.set(self._lock, token, nx=True, px=_TURN_MILLISECONDS))

        with self._failures():
            wait_for(take, self)
        try:
            yield
        finally:
            with suppress(redis.RedisError):  # it lapses, and what was appended stands
                self._unlock([self._lock], [token])

    def append(self, after: int, blocks: Sequence[bytes]) -> None:
        members = [_member(position, data) for position, data in enumerate(blocks, after + 1)]
        with self._failures():
            appended = self._append([self._log], [after, *members])
        if not appended:
            raise StoreError(f"{self} does not end where this writer last read it")

    def merge(self, positions: Sequence[int], data: bytes) -> bool:
        first, last = positions[0], positions[-1]
        with self._failures():
            return bool(
                self._merge([self._log], [first, last, len(positions), _member(last, data)])
            )

    def flush(self) -> None:
        """The server syncs to disk as its `appendfsync` says."""

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (redis.RedisError, ValueError) as error:
            raise StoreError(f"{self} cannot be used: {str(error)[:200]}") from None


def _member(position: int, data: bytes) -> bytes:
    return position.to_bytes(_POSITION_BYTES) + data
