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
    """Serve a model over HTTP until the process is stopped.

    An alias in `model` or `shadow` is followed as it moves. `state` is a folder or a Redis URL.
    If a worker cannot start, the service stops and this raises `InputError`.

    >>> gpufraud.serve("payments", shadow="payments@candidate")  # doctest: +SKIP
    >>> gpufraud.serve("payments:9")
    Traceback (most recent call last):
    gpufraud.errors.InputError: there is no payments:9; payments has versions 1, 2 ...
    """
    settings = Settings.read()
    if not is_local(host) and not settings.api_key:
        raise InputError(f"set {variable('api_key')} to serve other machines on {host}")
    # Workers would find these too, but a second later.
    Registry().resolve(model).verify()
    shadow = shadow or settings.shadow
    if "@" in shadow:  # the alias may be unset: a promotion must not stop the next start
        Registry().versions(shadow.partition("@")[0])
    elif shadow:
        Registry().resolve(shadow)
    host = "127.0.0.1" if host == "localhost" else host
    _check_address(host, port)
    given = {"model": model, "workers": workers, "shadow": shadow, "state": state}
    os.environ.update({variable(name): str(v) for name, v in given.items() if v is not None})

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
