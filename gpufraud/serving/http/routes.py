"""The service's own calls. An entry in `ROUTES` is all that a new one needs: access, errors,
metrics and the OpenAPI document follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from gpufraud.serving.http import schemas
from gpufraud.serving.http.bodies import read_body

if TYPE_CHECKING:
    from gpufraud.serving.http.worker import Worker


@dataclass(frozen=True)
class Route:
    """A call by POST."""

    summary: str
    request: type[BaseModel]  # a generic one is given the served version's transaction
    answer: type[BaseModel]
    example: Callable[[dict[str, Any]], dict[str, Any]]  # of a body, from one of a transaction
    # From the body to the answer. Where the last argument, `wait`, is false, it runs on the event
    # loop, and must raise `WouldWait` rather than wait for anything.
    handle: Callable[["Worker", bytes, bool], Any]


def _score(worker: "Worker", body: bytes, wait: bool) -> dict[str, Any]:
    request = read_body(body, "transactions", ("explain", "dry_run"))
    answer = worker.live_scorer.score(**request, wait=wait)
    if not request.get("dry_run"):
        worker.caller_fields.note(request["transactions"], len(body))
    return answer


def _label(worker: "Worker", body: bytes, wait: bool) -> dict[str, Any]:
    return worker.live_scorer.label(**read_body(body, "labels"), wait=wait)


ROUTES = {
    "/score": Route(
        "Score transactions and, unless dry_run, record them in history",
        schemas.ScoreRequest,
        schemas.ScoreAnswer,
        lambda transaction: {"transactions": [transaction], "explain": True, "dry_run": True},
        _score,
    ),
    "/label": Route(
        "Report frauds, corrections and declined transactions",
        schemas.LabelRequest,
        schemas.LabelAnswer,
        lambda _: {"labels": [{"id": "example", "fraud": True}]},
        _label,
    ),
}
