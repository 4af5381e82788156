"""The OpenAPI document, with the fields of the version being served."""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, create_model

from gpufraud.data.schema import Schema
from gpufraud.durations import UNITS
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import mandatory_fields
from gpufraud.serving.http.routes import ROUTES, Route
from gpufraud.serving.http.schemas import Error, Value
from gpufraud.serving.versions import Served

_ERRORS = {
    "400": "A field is wrong; nothing was recorded",
    "413": "The body or the list is too large",
    "503": "The live state cannot be reached; send the same request again",
}


def specification(served: Served, has_key: bool) -> dict[str, Any]:
    schema = served.bundle.schema
    transaction = _transaction_model(schema)
    example, keys = example_transaction(served.bundle), served.bundle.featurizer.logged[0]
    calls = {
        path: {"post": _call(route, transaction, route.example(example, keys))}
        for path, route in ROUTES.items()
    }
    paths = {
        **calls,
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


def example_transaction(bundle: Bundle) -> dict[str, Any]:
    """Made up, since the bundle holds no raw row."""
    schema, time = bundle.schema, int(bundle.log.time[-1])
    example: dict[str, Any] = {schema.id: "example"} if schema.id else {}
    if schema.clock.unit and not schema.clock.calendar:
        example[schema.time[0]] = time // UNITS[schema.clock.unit] + 1
    else:
        moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time, seconds=1)
        text = moment.strftime("%Y-%m-%d %H:%M:%S")
        example |= zip(schema.time, text.split(" ", len(schema.time) - 1), strict=False)
    for name, spec in schema.columns.items():
        filled = (
            "example" if spec.kind == "category" else 25.0 if name == schema.given_amount else 1
        )
        example[name] = filled if spec.required or name == schema.given_amount else None
    return example | _keys_with_history(bundle)


def _keys_with_history(bundle: Bundle) -> dict[str, int]:
    """Where keys are small numbers, ones in recent use, since a new key's score says little."""
    hashes, found = bundle.featurizer.hasher.integers(np.arange(1000)), dict[str, int]()
    for name in bundle.log.hashes.keys() & bundle.schema.columns.keys():
        is_recent = np.isin(hashes, bundle.log.hashes[name][-10_000:])
        found |= {name: int(is_recent.argmax())} if is_recent.any() else {}
    return found


def _transaction_model(schema: Schema) -> type[BaseModel]:
    meanings = {
        n: "category" if s.kind == "category" else "number" for n, s in schema.columns.items()
    }
    meanings |= dict.fromkeys(schema.time, "the transaction's time")
    roles = {schema.id: "the transaction's id", schema.declined: "whether it was declined"}
    meanings |= {name: meaning for name, meaning in roles.items() if name}
    mandatory, fields = mandatory_fields(schema), dict[str, Any]()
    for name, meaning in meanings.items():  # by alias, since a column's name may be anything
        default = ... if name in mandatory else None
        fields[f"field{len(fields)}"] = Value, Field(default, alias=name, description=meaning)
    return create_model("Transaction", **fields)


def _call(route: Route, transaction: type[BaseModel], example: dict[str, Any]) -> dict[str, Any]:
    request: Any = route.request
    request = request[transaction] if getattr(request, "__parameters__", ()) else request
    errors = {status: {"description": why, **_content(Error)} for status, why in _ERRORS.items()}
    return {
        "summary": route.summary,
        "requestBody": {"required": True, **_content(request, example=example)},
        "responses": {"200": {"description": "Done", **_content(route.answer)}, **errors},
    }


def _content(model: type[BaseModel], **more: Any) -> dict[str, Any]:
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inlined(part: Any) -> Any:
        """A reference would be looked up in the whole document, not in this schema."""
        if isinstance(part, dict) and isinstance(part.get("$ref"), str):
            return inlined(definitions[part["$ref"].rpartition("/")[2]])
        if isinstance(part, dict):
            return {key: inlined(value) for key, value in part.items()}
        return list(map(inlined, part)) if isinstance(part, list) else part

    return {"content": {"application/json": {"schema": inlined(schema), **more}}}
