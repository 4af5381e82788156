"""The ASGI layer before BentoML's app. It checks the caller, and answers the service's own calls
itself, because BentoML's middleware takes several times as long as scoring does."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.types import ASGIApp, Receive, Scope, Send

from gpufraud.serving.http.access import refusal
from gpufraud.serving.http.bodies import write_body

if TYPE_CHECKING:
    from gpufraud.serving.http.worker import Worker

_HEALTH_CHECKS = ("/livez", "/healthz", "/readyz")
# They hold no data and ask for the key, which a browser cannot send before they have loaded.
_PAGES = {
    path: Path(__file__).with_name(file).read_bytes()
    for path, file in (("/", "index.html"), ("/demo", "demo.html"))
}
_PAGE_ASSETS = ("/static_content/swagger-ui.css", "/static_content/swagger-ui-bundle.js")


class Middleware:
    def __init__(self, app: ASGIApp, api_key: str, worker: Callable[[], "Worker"]) -> None:
        self._app, self._api_key, self._worker = app, api_key, worker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _HEALTH_CHECKS:
            return await self._app(scope, receive, send)
        started, path, method = time.perf_counter(), scope["path"], scope["method"]
        refused = refusal(self._api_key, (scope.get("client") or [None])[0], dict(scope["headers"]))
        if refused and not (self._api_key and (path in _PAGES or path in _PAGE_ASSETS)):
            return await _send_error(send, *refused)
        worker = self._worker()
        if path in worker.paths:
            if method != "POST":
                return await _send_error(send, 405, f"{path} takes POST")
            status, body = await worker.answer(path, await _receive(receive, worker.most_bytes))
            await _send(send, status, body)
            return worker.answered(path, status, started)
        if method not in ("GET", "HEAD"):
            return await _send_error(send, 404, f"the calls are {', '.join(worker.paths)}")
        if path in _PAGES:
            return await _send(send, 200, _PAGES[path], b"text/html; charset=utf-8")
        if path == "/docs.json":
            return await _send(send, 200, await asyncio.to_thread(worker.specification))
        if path == "/metrics":
            await asyncio.to_thread(worker.maintenance.count_answers)
        return await self._app(scope, receive, send)


async def _receive(receive: Receive, most_bytes: int) -> bytes:
    """The body, or enough of it to show that it is too large."""
    chunks, size = [], 0
    while size <= most_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            return b""
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if not message.get("more_body"):
            break
    return b"".join(chunks)


async def _send_error(send: Send, status: int, message: str) -> None:
    await _send(send, status, write_body({"error": message}))


async def _send(send: Send, status: int, body: bytes, kind: bytes = b"application/json") -> None:
    headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
