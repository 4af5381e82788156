"""Checking a request's body before anything is scored or recorded."""

import json
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import orjson

from gpufraud.data.times import NO_TIME
from gpufraud.data.values import canonical, parse_label
from gpufraud.durations import DAY, SECOND
from gpufraud.errors import InputError
from gpufraud.model.bundle import Bundle
from gpufraud.model.row import RowScorer, Transaction, read_field
from gpufraud.serving.state.records import DECLINED_VERDICT, FRAUD_VERDICT, LEGIT_VERDICT

MOST_BYTES = 8 << 20
MOST_ITEMS = 1000
MOST_DEPTH = 8
LONGEST_ID = 128
_YEAR = 366 * DAY
Item = TypeVar("Item")


class TooLarge(InputError):
    """Over HTTP this is a 413."""


@dataclass(frozen=True)
class Label:
    id: Any  # as given
    id_hash: int
    time: int
    verdict: int


def read_body(body: bytes, items: str, flags: tuple[str, ...] = ()) -> dict[str, Any]:
    """A JSON object with a list of objects under `items`, and perhaps some true or false flags."""
    try:
        document = _decoded(body)
    except RecursionError:
        raise InputError(f"the body is nested more than {MOST_DEPTH} deep") from None
    except ValueError:
        raise InputError("the body is not JSON") from None
    if not isinstance(document, dict) or not isinstance(document.get(items), list):
        raise InputError(f"the body must be an object with a list in the field {items!r}")
    if len(document[items]) > MOST_ITEMS:
        raise TooLarge(f"the field {items!r} may hold {MOST_ITEMS:,} items; send the rest apart")
    for name in document.keys() - {items}:
        if name not in flags:  # a misspelt dry_run would otherwise be recorded
            raise InputError(f"the field {name[:60]!r} is not one of {', '.join((items, *flags))}")
        if not isinstance(document[name], bool):
            raise InputError(f"the field {name!r} must be true or false")
    if body.count(b"{") + body.count(b"[") > MOST_DEPTH:
        _check_depth(document)
    return document


def _decoded(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return json.loads(body)  # slower, but reads the NaN that Python clients write


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(MOST_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise InputError(f"the body is nested more than {MOST_DEPTH} deep")


def _each(items: list[Any], name: str, read: Callable[[Mapping[str, Any]], Item]) -> list[Item]:
    results = []
    for place, item in enumerate(items):
        try:
            if not isinstance(item, dict):
                raise InputError("must be an object")
            results.append(read(item))
        except InputError as error:
            raise InputError(f"{name}[{place}]: {error}") from None
    return results


def plausible_times(bundle: Bundle, horizon: int) -> range:
    """A time outside is a mistake, such as the wrong unit, and would distort its keys' history."""
    first, last = int(bundle.log.time[0]), int(bundle.log.time[-1])
    if bundle.schema.clock.calendar:
        latest = max(last, int(time.time() * SECOND)) + _YEAR
    else:
        latest = last + 20 * _YEAR
    return range(max(first - _YEAR, horizon), latest)


def implausible(bundle: Bundle, times: range) -> str:
    describe = bundle.schema.clock.describe
    return f"is outside {describe(times.start)} to {describe(times.stop)}, which history can hold"


def read_transactions(items: list[Any], scorer: RowScorer, horizon: int) -> list[Transaction]:
    bundle = scorer.bundle
    schema, times = bundle.schema, plausible_times(bundle, horizon)

    def read(given: Mapping[str, Any]) -> Transaction:
        transaction = scorer.parse(given)
        if transaction.event.time not in times:
            raise InputError(f"the field {' '.join(schema.time)!r} {implausible(bundle, times)}")
        if schema.id:
            transaction.id = read_field(schema.id, transaction.given[schema.id], _echoed)
        else:
            transaction.id = str(uuid.uuid4())
            transaction.id_hash = bundle.featurizer.hasher.level(transaction.id)
        return transaction

    return _each(items, "transactions", read)


def read_labels(items: list[Any], bundle: Bundle) -> list[Label]:
    schema = bundle.schema
    verdict_of = partial(parse_label, fraud_values=[], unknown_values=[])

    def read(given: Mapping[str, Any]) -> Label:
        level = read_field("id", given.get("id"), canonical)
        if level is None:
            raise InputError("the field 'id' is absent or empty")
        fraud, declined = (read_field(n, given.get(n), verdict_of) for n in ("fraud", "declined"))
        if declined != 1 and fraud != fraud:
            raise InputError("the field 'fraud' must be true or false, unless 'declined' is true")
        known = NO_TIME
        if schema.label_clock:
            known = read_field("label_time", given.get("label_time"), schema.label_clock.parse)
            if known > (times := plausible_times(bundle, NO_TIME)).stop:
                raise InputError(f"the field 'label_time' {implausible(bundle, times)}")
        verdict = DECLINED_VERDICT if declined == 1 else FRAUD_VERDICT if fraud else LEGIT_VERDICT
        own_id = read_field("id", given["id"], _echoed)
        return Label(own_id, bundle.featurizer.hasher.level(level), known, verdict)

    return _each(items, "labels", read)


def _echoed(given_id: Any) -> Any:
    try:
        if len(orjson.dumps(given_id)) <= LONGEST_ID:
            return given_id
    except TypeError:
        pass
    raise ValueError(f"must be a number, or valid text of under {LONGEST_ID} bytes")
