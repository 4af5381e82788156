"""All that we use of BentoML's private names. A test fails here first when one of them moves."""

from contextlib import suppress
from typing import Any

_CHECK_SECONDS = 1  # between looks for dead workers; BentoML's own is 10


def reread_tracking_setting() -> None:
    """`bentoml serve` reads BENTOML_DO_NOT_TRACK before our code runs, and remembers it."""
    from bentoml._internal.utils.analytics.usage_stats import do_not_track

    do_not_track.cache_clear()


def replace_dead_workers() -> None:
    """Promptly, and in a container too, where BentoML would leave the port open and unanswered."""
    from bentoml._internal.utils import circus
    from circus.exc import ConflictError

    class Arbiter(circus.Arbiter):
        def __init__(self, watchers: list[Any], **options: Any) -> None:
            for watcher in watchers:
                watcher.respawn = True
            super().__init__(watchers, **options | {"check_delay": _CHECK_SECONDS})

        async def manage_watchers(self) -> None:
            # Only when needed, since a request to stop is dropped meanwhile.
            if any(len(own.get_active_processes()) < own.numprocesses for own in self.watchers):
                with suppress(ConflictError):  # it is starting or stopping
                    await super().manage_watchers()

    circus.Arbiter = Arbiter  # type: ignore[misc]


def serve(service: Any, import_name: str, folder: str, host: str, port: int) -> None:
    """The steps of `bentoml serve`. Workers start in `folder`, and import from it first."""
    from _bentoml_impl.server import serve_http
    from bentoml._internal.log import configure_server_logging

    configure_server_logging()
    service.inject_config()
    serve_http(import_name, working_dir=folder, host=host, port=port)
