"""Where live state is kept: a log of numbered blocks, in SQLite or in Redis.

A model's name remembers the state that it is served from, so that a command which is given none,
or a mistyped one, does not work on an empty state as if all were well.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from gpufraud.errors import InputError
from gpufraud.registry import home
from gpufraud.serving.settings import Settings, variable
from gpufraud.serving.state.stores.blocks import Block, Cursor, Origin, StoreError
from gpufraud.serving.state.stores.interface import Diverged, StateLost, Store, WouldWait

__all__ = ["Block", "Cursor", "Diverged", "Origin", "StateLost", "Store", "StoreError", "WouldWait"]

_PASSWORD = re.compile(r"(?<=://)[^/]*@|\b\w*password=[^&]*&?")


def open_store(name: str, place: str | None = None) -> Store:
    """A model name's log, which the first write creates. `place` is a folder or a URL; by default
    the configured one, or else the one that the name remembers."""
    place = place or Settings.read().state or _remembered(name) or _default()
    scheme, is_url, _ = place.partition("://")
    if not is_url:
        from gpufraud.serving.state.stores.sqlite import SqliteStore

        return SqliteStore(Path(place).expanduser(), name)
    from gpufraud.serving.state.stores.redis import RedisStore
    from gpufraud.serving.state.stores.redis_client import SCHEMES

    if scheme not in SCHEMES:
        raise InputError(f"{variable('state')} is a folder or a redis:// URL, not {scheme}://")
    return RedisStore(place, name)


def store_to_serve(name: str, place: str | None) -> Store:
    """A service that is given no place keeps to the default one if the name has a state there, so
    that one trial on a scratch state cannot redirect the next start."""
    default = open_store(name, _default())
    return default if not place and default.exists() else open_store(name, place)


def existing_store(name: str, place: str | None = None) -> Store | None:
    """None, if the name has no live state yet. An error, if it has one that is not there."""
    store = open_store(name, place)
    if store.exists():
        return store
    default = open_store(name, _default())
    used = _remembered(name) or (default.place if default.exists() else "")
    if not used:
        return None
    way_on = f"leave out --state and {variable('state')} to use that one"
    if used == _public(store.place):
        way_on = "restore it, or name another with --state"
    raise InputError(
        f"{store} holds nothing of {name!r}, whose live state is at {used}; {way_on}. To start "
        "anew, run `gpufraud serve` on the new place first"
    )


def required_store(name: str, place: str | None = None) -> Store:
    if store := existing_store(name, place):
        return store
    raise InputError(
        f"{open_store(name, place)} holds nothing of {name!r}; serve the model first, or name its "
        f"state with --state or {variable('state')}"
    )


def last_used(store: Store) -> Store | None:
    """The state that the name remembers, if that is another one and still there."""
    place = _remembered(store.name)
    other = open_store(store.name, place) if place and place != _public(store.place) else None
    return other if other and other.exists() else None


def remember(store: Store) -> None:
    """Make this the name's state. A password is not kept."""
    note, place = _note(store.name), _public(store.place)
    if _remembered(store.name) != place:
        with suppress(OSError):  # a container's home may be read-only
            for folder in home(), note.parent:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = note.with_name(f".{note.name}.{os.getpid()}")
            draft.touch(0o600)
            draft.write_text("" if place == _default() else place)
            draft.replace(note)


def _default() -> str:
    return str((home() / "state").resolve())


def _note(name: str) -> Path:
    return home() / "states-in-use" / name


def _remembered(name: str) -> str:
    """An empty note means the default place, since the home may be copied or moved."""
    try:
        return _note(name).read_text() or _default()
    except OSError:
        return ""


def _public(place: str) -> str:
    return _PASSWORD.sub("", place)
