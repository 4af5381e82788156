"""The service's own calls. An entry in `ROUTES` is all that a new one needs: access, errors,
metrics and the OpenAPI document follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from gpufraud.errors import InputError
from gpufraud.serving.http import schemas
from gpufraud.serving.http.bodies import read_body, read_fields
from gpufraud.serving.lookup.explain import explain
from gpufraud.serving.lookup.history import history
from gpufraud.serving.lookup.results import EntityHistory, Explanation
from gpufraud.serving.state.stores import WouldWait

if TYPE_CHECKING:
    from gpufraud.serving.http.worker import Worker


@dataclass(frozen=True)
class Route:
    """A call by POST, so that no value is in a URL, which proxies log."""

    summary: str
    request: type[BaseModel]  # a generic one is given the served version's transaction
    answer: type[BaseModel]
    # Of a body, from one of a transaction and from the columns that history is kept by.
    example: Callable[[dict[str, Any], list[str]], dict[str, Any]]
    # From the body to the answer. Where the last argument, `wait`, is false, it runs on the event
    # loop, and must return a `Future` or raise `WouldWait` rather than wait for anything.
    handle: Callable[["Worker", bytes, bool], Any]


def _score(worker: "Worker", body: bytes, wait: bool) -> Any:
    request = read_body(body, "transactions", ("explain", "dry_run"))
    scorer, is_dry_run = worker.live_scorer, request.pop("dry_run", False)
    if scorer.is_remote and not wait and not is_dry_run:
        answer: Any = scorer.score_soon(**request)
    else:
        answer = scorer.score(**request, dry_run=is_dry_run, wait=wait)
    if not is_dry_run:
        worker.caller_fields.note(request["transactions"], len(body))
    return answer


def _label(worker: "Worker", body: bytes, wait: bool) -> dict[str, Any]:
    return worker.live_scorer.label(**read_body(body, "labels"), wait=wait)


def _explain(worker: "Worker", body: bytes, wait: bool) -> Explanation:
    if not wait:
        raise WouldWait
    return explain(worker.live_scorer, read_fields(body, "id")["id"])


def _history(worker: "Worker", body: bytes, wait: bool) -> EntityHistory:
    if not wait:
        raise WouldWait
    request = read_fields(body, "entity", ("limit",))
    if not isinstance(request["entity"], dict):
        raise InputError("the field 'entity' must be an object of columns and their values")
    limit = request.get("limit", schemas.LISTED_PAYMENTS)
    return history(worker.live_scorer, request["entity"], limit)


ROUTES = {
    "/score": Route(
        "Score transactions and, unless dry_run, record them in history",
        schemas.ScoreRequest,
        schemas.ScoreAnswer,
        lambda transaction, _: {"transactions": [transaction], "explain": True, "dry_run": True},
        _score,
    ),
    "/label": Route(
        "Report frauds, corrections and declined transactions",
        schemas.LabelRequest,
        schemas.LabelAnswer,
        lambda *_: {"labels": [{"id": "example", "fraud": True}]},
        _label,
    ),
    "/explain": Route(
        "Look up why a payment was decided as it was",
        schemas.ExplainRequest,
        schemas.ExplainAnswer,
        lambda *_: {"id": "example"},
        _explain,
    ),
    "/history": Route(
        "Look up an entity's payments, and the entities linked to it",
        schemas.HistoryRequest,
        schemas.HistoryAnswer,
        lambda transaction, keys: {"entity": {n: transaction.get(n) or 0 for n in keys[:1]}},
        _history,
    ),
}
