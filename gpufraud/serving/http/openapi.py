"""The OpenAPI document, with the fields of the version being served."""

from datetime import UTC, datetime, timedelta
from typing import Any

from gpufraud.data.schema import Schema
from gpufraud.durations import UNITS
from gpufraud.model.parsing import mandatory_fields
from gpufraud.model.policy import DECISIONS
from gpufraud.serving.http.bodies import MOST_ITEMS
from gpufraud.serving.versions import Served

_ID = {"type": ["integer", "string"]}
_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
_VALUE = {"type": ["number", "string", "boolean", "null"]}
_ERRORS = {
    "400": "A field is wrong; nothing was recorded",
    "413": "The body or the list is too large",
    "503": "The live state cannot be reached; send the same request again",
}


def specification(served: Served, has_key: bool) -> dict[str, Any]:
    schema = served.bundle.schema
    example = example_transaction(schema, int(served.bundle.log.time[-1]))
    meanings = {
        n: "category" if s.kind == "category" else "number" for n, s in schema.columns.items()
    }
    meanings |= dict.fromkeys(schema.time, "the transaction's time")
    roles = {schema.id: "the transaction's id", schema.declined: "whether it was declined"}
    meanings |= {name: meaning for name, meaning in roles.items() if name}
    fields = {name: {**_VALUE, "description": meaning} for name, meaning in meanings.items()}
    reason = _object(about=_TEXT, text=_TEXT, feature=_TEXT, contribution=_NUMBER)
    result = _object(
        id=_ID, score=_NUMBER, decision={"enum": DECISIONS}, reasons=_list(reason), model=_TEXT
    )
    transaction = {
        "type": "object",
        "properties": fields,
        "required": sorted(mandatory_fields(schema)),
    }
    label = _object(id=_ID, fraud=_FLAG, label_time=_VALUE, declined=_FLAG) | {"required": ["id"]}
    paths = {
        "/score": _call(
            "Score transactions and, unless dry_run, record them in history",
            _request("transactions", transaction, explain=_FLAG, dry_run=_FLAG),
            {"transactions": [example], "explain": True, "dry_run": True},
            _object(model=_TEXT, results=_list(result)),
        ),
        "/label": _call(
            "Report frauds, corrections and declined transactions",
            _request("labels", label),
            {"labels": [{"id": "example", "fraud": True}]},
            _object(accepted={"type": "integer"}, unknown=_list(_ID)),
        ),
        "/readyz": {"get": {"security": [], "responses": {"200": {"description": "Ready"}}}},
        "/metrics": {"get": {"responses": {"200": {"description": "Prometheus metrics"}}}},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": f"gpufraud: {served.name}", "version": served.ref},
        "paths": paths,
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}] if has_key else [],
    }


def example_transaction(schema: Schema, time: int) -> dict[str, Any]:
    """Made up, since the bundle holds no raw row."""
    example: dict[str, Any] = {schema.id: "example"} if schema.id else {}
    if schema.clock.unit and not schema.clock.calendar:
        example[schema.time[0]] = time // UNITS[schema.clock.unit] + 1
    else:
        moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time, seconds=1)
        text = moment.strftime("%Y-%m-%d %H:%M:%S")
        example |= zip(schema.time, text.split(" ", len(schema.time) - 1), strict=False)
    for name, spec in schema.columns.items():
        filled = "example" if spec.kind == "category" else 25.0 if name == schema.amount else 1
        example[name] = filled if spec.required or name == schema.amount else None
    return example


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _list(item: Any) -> dict[str, Any]:
    return {"type": "array", "items": item}


def _request(name: str, item: Any, **flags: Any) -> dict[str, Any]:
    items = {name: _list(item) | {"maxItems": MOST_ITEMS}}
    return _object(**items, **flags) | {"required": [name], "additionalProperties": False}


def _call(summary: str, request: Any, example: Any, answer: Any) -> dict[str, Any]:
    def content(schema: Any, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema, **more}}}

    errors = {s: {"description": d, **content(_object(error=_TEXT))} for s, d in _ERRORS.items()}
    return {
        "post": {
            "summary": summary,
            "requestBody": {"required": True, **content(request, example=example)},
            "responses": {"200": {"description": "Done", **content(answer)}, **errors},
        }
    }
