"""One worker process of the service: its scorer, its maintenance, and the answers to its calls."""

import asyncio
import gc
import logging
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from gpufraud.errors import InputError
from gpufraud.serving.http.bodies import MOST_BYTES, TooLarge, write_body
from gpufraud.serving.http.callers import CallerFields
from gpufraud.serving.http.openapi import specification
from gpufraud.serving.http.routes import ROUTES
from gpufraud.serving.maintenance import Maintenance
from gpufraud.serving.monitoring.prometheus import Metrics
from gpufraud.serving.scorer import LiveScorer
from gpufraud.serving.settings import Settings
from gpufraud.serving.state.stores import StoreError, WouldWait, store_to_serve
from gpufraud.serving.versions import Served

_THREADS = 64  # for calls that wait; more of them share each round trip to the store
_SMALL_BYTES, _FEW_OBJECTS = 1 << 16, 9  # such a call is answered on the event loop, if it can be
logger = logging.getLogger("bentoml.gpufraud")


class Worker:
    most_bytes, paths = MOST_BYTES, tuple(ROUTES)

    def __init__(self, served: Served, settings: Settings) -> None:
        metrics, self._has_key = Metrics(), bool(settings.api_key)
        self._latency = lru_cache(metrics.latency.labels)
        self.live_scorer = LiveScorer(served, store_to_serve(served.name, settings.state))
        self.maintenance = Maintenance(self.live_scorer, settings, metrics)
        self.maintenance.start()
        self.caller_fields = CallerFields(served.name)
        self._pool = ThreadPoolExecutor(_THREADS, "call")
        # Neither the collector nor another thread may hold a request for milliseconds.
        gc.freeze()
        gc.set_threshold(300, 0, 100_000)  # maintenance collects in full, when it frees an index
        sys.setswitchinterval(0.0002)
        logger.info(f"Serving {served.ref}, with live history in {self.live_scorer.store}")

    async def answer(self, path: str, body: bytes) -> tuple[int, bytes]:
        """The status and body for a POST. The event loop never waits, so nor do health checks."""
        handle = ROUTES[path].handle
        try:
            if len(body) < _SMALL_BYTES and body.count(b"{") <= _FEW_OBJECTS:
                with suppress(WouldWait):
                    if isinstance(answer := handle(self, body, False), Future):
                        answer = await asyncio.wrap_future(answer)
                    return 200, write_body(answer)
            written = self._pool.submit(lambda: write_body(handle(self, body, True)))
            return 200, await asyncio.wrap_future(written)
        except StoreError as error:
            return 503, write_body({"error": str(error)})
        except InputError as error:
            return 413 if isinstance(error, TooLarge) else 400, write_body({"error": str(error)})

    def answered(self, path: str, status: int, started: float) -> None:
        self._latency(path, status).observe(time.perf_counter() - started)

    def specification(self) -> bytes:
        return write_body(specification(self.live_scorer.served, self._has_key))

    def stop(self) -> None:
        self._pool.shutdown()
        self.caller_fields.stop()
        self.maintenance.stop()
