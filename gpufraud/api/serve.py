"""`serve`: run the BentoML service until it is stopped."""

import os
import socket

from gpufraud.errors import InputError
from gpufraud.registry import Registry
from gpufraud.serving.http.access import is_local
from gpufraud.serving.settings import Settings, variable


def serve(
    model: str,
    port: int = 3000,
    host: str = "127.0.0.1",
    workers: int | None = None,
    shadow: str | None = None,
    state: str | None = None,
) -> None:
    """An alias in `model` or `shadow` is followed as it moves. `state` is a folder or Redis URL."""
    given = {"model": model, "workers": workers, "shadow": shadow, "state": state}
    os.environ.update({variable(name): str(v) for name, v in given.items() if v is not None})
    settings = Settings.read()
    if not is_local(host) and not settings.api_key:
        raise InputError(f"set {variable('api_key')} to serve other machines on {host}")
    host = "127.0.0.1" if host == "localhost" else host
    _check_address(host, port)
    Registry().resolve(model).verify()  # or workers would fail, and be started again and again
    if settings.shadow:  # its alias may be unset: a promotion must not stop the next start
        Registry().resolve(settings.shadow.partition("@")[0])

    from gpufraud.serving.http.entry import run

    run(host, port)


def _check_address(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error}); use --port or --host"
        ) from None
