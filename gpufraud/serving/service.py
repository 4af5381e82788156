"""The BentoML service. Only its workers load a model; the process that starts them stays light."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

os.environ["BENTOML_DO_NOT_TRACK"] = "true"

import bentoml
from bentoml._internal.utils.analytics import usage_stats

from gpufraud.errors import InputError
from gpufraud.registry import Registry, Version
from gpufraud.serving.http.middleware import Middleware
from gpufraud.serving.settings import Settings, variable
from gpufraud.serving.state.stores import open_store

if TYPE_CHECKING:
    from gpufraud.serving.http.worker import Worker

# `bentoml serve` has read the variable already, and remembers the answer.
usage_stats.do_not_track.cache_clear()


def create_service(pinned: Any = None) -> Any:
    """`pinned` is a Bento's own `BentoModel`. Without it, the service follows GPUFRAUD_MODEL."""
    settings = Settings.read()
    settings = replace(settings, model="" if pinned else settings.model or _only_name())
    if not pinned:
        _check(settings)
    started: list[Worker] = []

    class Fraud:
        """Scores transactions for fraud, and keeps the history that the scores depend on."""

        model = pinned

        def __init__(self) -> None:
            from gpufraud.serving import versions
            from gpufraud.serving.http.worker import Worker

            version = (
                Version.from_folder(self.model.path)
                if pinned
                else Registry().resolve(settings.model)
            )
            self.worker = Worker(versions.load(version), settings)
            started.append(self.worker)

        # `Middleware` answers these over HTTP; here they describe the calls to BentoML's clients.
        @bentoml.api
        def score(
            self, transactions: list[dict[str, Any]], explain: bool = False, dry_run: bool = False
        ) -> dict[str, Any]:
            return self.worker.live_scorer.score(transactions, explain, dry_run)

        @bentoml.api
        def label(self, labels: list[dict[str, Any]]) -> dict[str, Any]:
            return self.worker.live_scorer.label(labels)

        async def __is_ready__(self) -> bool:
            return not self.worker.live_scorer.outage

        @bentoml.on_shutdown
        def stop(self) -> None:
            self.worker.maintenance.stop()

    class ServiceWithMiddleware(bentoml.Service):
        def to_asgi(self, is_main: bool = True) -> Any:
            return Middleware(super().to_asgi(is_main), settings.api_key, lambda: started[-1])

    return bentoml.service(
        name="gpufraud",
        service_class=ServiceWithMiddleware,
        workers=int(settings.workers),
        http={"host": "0.0.0.0" if settings.api_key else "127.0.0.1"},
    )(Fraud)


def _check(settings: Settings) -> None:
    """Fail once, and not in workers that are started again and again."""
    with open_store(Registry().resolve(settings.model).name, settings.state).write_lock():
        pass


def _only_name() -> str:
    names = Registry().names()
    if len(names) != 1:
        choice = f"one of {', '.join(names)}" if names else "a model, after `gpufraud tune demo`"
        raise InputError(f"set {variable('model')} to {choice}")
    return names[0]
