"""Requests' and answers' JSON: its limits, and numbers that keep all their digits."""

import json
from typing import Any

import orjson

from gpufraud.errors import InputError

MOST_BYTES = 8 << 20
MOST_ITEMS = 1000
MOST_DEPTH = 8
# With digits as 0, and all else but points and quotes as spaces, a long number is easy to find.
_SHAPE = bytes(48 if c in b"0123456789" else c if c in b'."' else 32 for c in range(256))
_LONG = 19  # digits; fewer always fit in 64 bits


class TooLarge(InputError):
    """Over HTTP this is a 413."""


class LongNumber(str):
    """The digits of a whole JSON number beyond 64 bits. It is read as text and echoed as given."""


def read_body(body: bytes, items: str, flags: tuple[str, ...] = ()) -> dict[str, Any]:
    """A JSON object with a list of objects under `items`, and perhaps some true or false flags."""
    document = _document(body)
    if not isinstance(document, dict) or not isinstance(document.get(items), list):
        raise InputError(f"the body must be an object with a list in the field {items!r}")
    if len(document[items]) > MOST_ITEMS:
        raise TooLarge(f"the field {items!r} may hold {MOST_ITEMS:,} items; send the rest apart")
    for name in document.keys() - {items}:
        if name not in flags:  # a misspelt dry_run would otherwise be recorded
            raise InputError(f"the field {name[:60]!r} is not one of {', '.join((items, *flags))}")
        if not isinstance(document[name], bool):
            raise InputError(f"the field {name!r} must be true or false")
    # The body and its list are two levels, and each item is one bracket.
    if body.count(b"{") + body.count(b"[") > max(MOST_DEPTH, len(document[items]) + 2):
        _check_depth(document)
    return document


def read_fields(body: bytes, required: str, optional: tuple[str, ...] = ()) -> dict[str, Any]:
    """A JSON object with these fields and no others."""
    document = _document(body)
    if not isinstance(document, dict) or required not in document:
        raise InputError(f"the body must be an object with the field {required!r}")
    if unknown := document.keys() - (known := (required, *optional)):
        raise InputError(f"the field {min(unknown)[:60]!r} is not one of {', '.join(known)}")
    return document


def write_body(document: Any) -> bytes:
    return orjson.dumps(document, _plain, orjson.OPT_PASSTHROUGH_SUBCLASS)


def _plain(value: Any) -> Any:
    return orjson.Fragment(str(value)) if isinstance(value, LongNumber) else dict(value)


def _document(body: bytes) -> Any:
    if len(body) > MOST_BYTES:
        raise TooLarge(f"the body may have {MOST_BYTES >> 20} MiB; send fewer items")
    try:
        return _decoded(body)
    except RecursionError:
        raise InputError(f"the body is nested more than {MOST_DEPTH} deep") from None
    except ValueError:
        raise InputError("the body is not JSON") from None


def _decoded(body: bytes) -> Any:
    if b" " + b"0" * _LONG not in body.translate(_SHAPE):  # orjson would round it to a float
        try:
            return orjson.loads(body)
        except orjson.JSONDecodeError:
            pass  # the slower parser reads the NaN that Python clients write
    return json.loads(body, parse_int=_whole_number)


def _whole_number(digits: str) -> int | LongNumber:
    fits = len(digits) <= 20 and -(2**63) <= int(digits) < 2**63
    return int(digits) if fits else LongNumber(digits)


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(MOST_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise InputError(f"the body is nested more than {MOST_DEPTH} deep")
