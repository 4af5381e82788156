"""The ASGI layer before BentoML's app. It checks the caller, and answers the two calls itself,
because BentoML's middleware takes several times as long as scoring does."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.types import ASGIApp, Receive, Scope, Send

from gpufraud.serving.http.access import refusal
from gpufraud.serving.http.bodies import write_body

if TYPE_CHECKING:
    from gpufraud.serving.http.worker import Worker

_CALLS = ("/score", "/label")
_HEALTH_CHECKS = ("/livez", "/healthz", "/readyz")
# BentoML's own page is the same, but loads Google Tag Manager.
_PAGE = b"""<!DOCTYPE html><meta charset="utf-8"><title>gpufraud</title>
<link rel="stylesheet" href="static_content/swagger-ui.css"><div id="docs"></div>
<script src="static_content/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "docs.json", dom_id: "#docs", validatorUrl: null})</script>"""
_DEMO = Path(__file__).with_name("demo.html").read_bytes()


class Middleware:
    def __init__(self, app: ASGIApp, api_key: str, worker: Callable[[], "Worker"]) -> None:
        self._app, self._api_key, self._worker = app, api_key, worker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _HEALTH_CHECKS:
            return await self._app(scope, receive, send)
        started, path, headers = time.perf_counter(), scope["path"], dict(scope["headers"])
        client = (scope.get("client") or [None])[0]
        refused = refusal(self._api_key, client, headers)
        if path == "/demo" and (not refused or refused[0] == 401):
            # A browser shows a 401's body too. The page holds no data, and asks for the key.
            return await _send(send, 401 if refused else 200, _DEMO, b"text/html; charset=utf-8")
        if refused:
            return await _send_json(send, refused[0], {"error": refused[1]})
        worker = self._worker()
        if path in _CALLS and scope["method"] != "POST":
            return await _send_json(send, 405, {"error": f"{path} takes POST"})
        if path in _CALLS:
            body = await _receive(receive, worker.most_bytes)
            status, document = worker.answer(path, body)
            await _send_json(send, status, document)
            return worker.metrics.latency.labels(path, status).observe(
                time.perf_counter() - started
            )
        if path == "/docs.json":
            return await _send_json(send, 200, worker.specification())
        if path == "/":
            return await _send(send, 200, _PAGE, b"text/html; charset=utf-8")
        if scope["method"] not in ("GET", "HEAD"):
            return await _send_json(send, 404, {"error": f"the calls are {' and '.join(_CALLS)}"})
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


async def _send_json(send: Send, status: int, document: Any) -> None:
    await _send(send, status, write_body(document), b"application/json")


async def _send(send: Send, status: int, body: bytes, content_type: bytes) -> None:
    headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
