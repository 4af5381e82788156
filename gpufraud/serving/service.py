"""The BentoML service. Only its workers load a model; the process that starts them stays light."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

os.environ["BENTOML_DO_NOT_TRACK"] = "true"

import bentoml

from gpufraud.errors import InputError
from gpufraud.registry import Registry, Version
from gpufraud.serving.http import bentoml_internals, supervisor
from gpufraud.serving.http.middleware import Middleware
from gpufraud.serving.settings import Settings

if TYPE_CHECKING:
    from gpufraud.serving.http.worker import Worker

bentoml_internals.reread_tracking_setting()


def create_service(pinned: Any = None) -> Any:
    """`pinned` is a Bento's own `BentoModel`. Without it, the service follows GPUFRAUD_MODEL."""
    settings = Settings.read()
    started: list[Worker] = []
    supervisor.use_own_metrics()

    class Fraud:
        """Scores transactions for fraud, and keeps the history that the scores depend on."""

        model = pinned

        @bentoml.on_deployment
        def prepare() -> None:  # BentoML calls it on the class
            supervisor.prepare(Settings.read())

        def __init__(self) -> None:
            try:
                self.worker = _start_worker(settings, self.model.path if pinned else None)
            except Exception as error:
                supervisor.give_up(error)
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
            self.worker.stop()

    class ServiceWithMiddleware(bentoml.Service):
        def to_asgi(self, is_main: bool = True) -> Any:
            return Middleware(super().to_asgi(is_main), settings.api_key, lambda: started[-1])

    return bentoml.service(
        name="gpufraud",
        service_class=ServiceWithMiddleware,
        workers=int(settings.workers),
        http={"host": "0.0.0.0" if settings.api_key else "127.0.0.1"},
    )(Fraud)


def _start_worker(settings: Settings, pinned_folder: str | None) -> "Worker":
    from gpufraud.features.history.live_timeline import KERNEL
    from gpufraud.serving import versions
    from gpufraud.serving.http.worker import Worker

    if not settings.state and os.environ.keys() >= {"BENTOML_CONTAINERIZED", "BENTO_PATH"}:
        raise InputError(
            "live history would be lost with this container; set GPUFRAUD_STATE to a folder on a "
            "volume, or to a redis:// URL"
        )
    ref = "" if pinned_folder else supervisor.served_reference(settings)
    version = Version.from_folder(pinned_folder) if pinned_folder else Registry().resolve(ref)
    served = versions.load(version)
    if served.bundle.trees.prepare_to_serve(len(served.bundle.featurizer.features)):
        KERNEL.load(wait=0.5)  # Numba is there already
    return Worker(served, replace(settings, model=ref))
