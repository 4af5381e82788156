"""The client for a state's URL, which names a primary or the Sentinels that know it."""

from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

_PLAIN = {"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss"}
_SENTINEL, _SENTINEL_PORT = "+sentinel", 26379
SCHEMES = {*_PLAIN, *(own + _SENTINEL for own in _PLAIN)}
_TIMEOUT_SECONDS, _SENTINEL_SECONDS = 5, 0.5


class Server(NamedTuple):
    client: redis.Redis
    address: str  # without the password
    path: str
    archive: str | None


def connect(url: str) -> Server:
    """Nothing is sent yet. Raises `ValueError`."""
    parts = urlsplit(url)
    scheme, options = _PLAIN[parts.scheme.removesuffix(_SENTINEL)], dict(parse_qsl(parts.query))
    user, at, address = parts.netloc.rpartition("@")
    archive, sentinel_password = (options.pop(n, None) for n in ("archive", "sentinel_password"))
    settings: dict[str, Any] = {
        "socket_timeout": _TIMEOUT_SECONDS,
        "socket_connect_timeout": _TIMEOUT_SECONDS,
        # One more try, on a new connection. A block that arrives twice counts once.
        "retry": Retry(NoBackoff(), 1, (redis.ConnectionError, redis.ReadOnlyError)),
    }
    if not parts.scheme.endswith(_SENTINEL):
        own = f"{scheme}://{parts.netloc}{parts.path}?{urlencode(options)}"
        return Server(redis.Redis.from_url(own, **settings), address, parts.path, archive)

    service, _, database = parts.path.lstrip("/").partition("/")
    if not service:
        raise ValueError(f"name the primary, as in {parts.scheme}://HOST:26379,HOST:26379/NAME")
    given = parse_url(f"{scheme}://{user}{at}/{database}?{urlencode(options)}")
    given.pop("connection_class", None)
    tls = {n: own for n, own in given.items() if n.startswith("ssl_")} | {"ssl": scheme == "rediss"}
    briefly = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_SECONDS)
    asking = tls | briefly | {"password": sentinel_password, "retry": Retry(NoBackoff(), 0)}
    hosts = [urlsplit(f"//{own}") for own in address.split(",")]
    places = [(own.hostname or "", own.port or _SENTINEL_PORT) for own in hosts]
    client = Sentinel(places, sentinel_kwargs=asking).master_for(service, **settings | given | tls)
    return Server(client, address, parts.path, archive)
