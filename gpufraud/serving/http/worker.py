"""One worker process of the service: its scorer, its maintenance, and its two calls."""

import gc
import sys
from typing import Any

from gpufraud.errors import InputError
from gpufraud.serving.http.bodies import MOST_BYTES, TooLarge, read_body
from gpufraud.serving.http.openapi import specification
from gpufraud.serving.maintenance import Maintenance
from gpufraud.serving.monitoring.prometheus import Metrics
from gpufraud.serving.scorer import LiveScorer
from gpufraud.serving.settings import Settings
from gpufraud.serving.state.index import logger
from gpufraud.serving.state.stores import StoreError, open_store
from gpufraud.serving.versions import Served


class Worker:
    most_bytes = MOST_BYTES

    def __init__(self, served: Served, settings: Settings) -> None:
        self.metrics, self._has_key = Metrics(), bool(settings.api_key)
        self.live_scorer = LiveScorer(served, open_store(served.name, settings.state))
        self.maintenance = Maintenance(self.live_scorer, settings, self.metrics)
        self.maintenance.start()
        # Neither the collector nor the maintenance thread may hold a request for milliseconds.
        gc.freeze()
        gc.set_threshold(300, 0, 100_000)  # maintenance collects in full, when it frees an index
        sys.setswitchinterval(0.0002)
        logger.info(f"Serving {served.ref}, with live history in {self.live_scorer.store}")

    def answer(self, path: str, body: bytes) -> tuple[int, dict[str, Any]]:
        """The status and document for a POST to /score or /label."""
        try:
            if len(body) > MOST_BYTES:
                raise TooLarge(f"the body may have {MOST_BYTES >> 20} MiB; send fewer items")
            if path == "/label":
                return 200, self.live_scorer.label(**read_body(body, "labels"))
            return 200, self.live_scorer.score(
                **read_body(body, "transactions", ("explain", "dry_run"))
            )
        except StoreError as error:
            return 503, {"error": str(error)}
        except InputError as error:
            return 413 if isinstance(error, TooLarge) else 400, {"error": str(error)}

    def specification(self) -> dict[str, Any]:
        return specification(self.live_scorer.index.served, self._has_key)
