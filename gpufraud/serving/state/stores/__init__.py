"""Where live state is kept: a log of numbered blocks, in SQLite or in Redis."""

from pathlib import Path

from gpufraud.errors import InputError
from gpufraud.registry import home
from gpufraud.serving.settings import Settings, variable
from gpufraud.serving.state.stores.interface import Block, StateLost, Store, StoreError

__all__ = ["Block", "StateLost", "Store", "StoreError", "open_store"]

_REDIS_SCHEMES = {"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss"}


def open_store(name: str, place: str | None = None) -> Store:
    """A model name's log. `place` is a folder or a URL; by default, the configured one."""
    place = Settings.read().state if place is None else place
    scheme, is_url, rest = place.partition("://")
    if not is_url:
        from gpufraud.serving.state.stores.sqlite import SqliteStore

        folder = Path(place).expanduser() if place else home() / "state"
        return SqliteStore(folder / f"{name}.sqlite")
    if scheme not in _REDIS_SCHEMES:
        raise InputError(f"{variable('state')} is a folder or a redis:// URL, not {scheme}://")
    from gpufraud.serving.state.stores.redis import RedisStore

    return RedisStore(f"{_REDIS_SCHEMES[scheme]}://{rest}", name)
