"""Who may call: anyone with the API key or, where there is none, this machine."""

import hashlib
import hmac
import ipaddress
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

_FORWARDING = frozenset(
    {b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip", b"via"}
)


def refusal(key: str, client: str | None, headers: Mapping[bytes, bytes]) -> tuple[int, str] | None:
    """The status and message for a caller that may not pass."""
    if key:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        # Digests have one length, so the comparison does not reveal the key's.
        given, wanted = (hashlib.sha256(text).digest() for text in (token.strip(), key.encode()))
        if hmac.compare_digest(given, wanted) and scheme.lower() == b"bearer":
            return None
        if token.strip() and scheme.lower() == b"bearer":
            return 401, "wrong key; it must be the service's GPUFRAUD_API_KEY"
        return 401, "send the API key in the header Authorization: Bearer KEY"
    # A local proxy makes every caller look local, and so does a web page in a local browser.
    page = headers.get(b"origin")
    if is_local(client) and _FORWARDING.isdisjoint(headers) and (not page or _is_local_page(page)):
        return None
    return 403, "without GPUFRAUD_API_KEY, only direct calls from this machine are served"


@lru_cache(maxsize=64)
def is_local(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_local_page(origin: bytes) -> bool:
    try:
        return is_local(urlsplit(origin.decode("latin-1")).hostname)
    except ValueError:
        return False
