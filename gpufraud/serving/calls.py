"""Checking a call's transactions or labels before anything is scored or recorded."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from gpufraud.data.times import NO_TIME
from gpufraud.data.values import canonical, parse_label
from gpufraud.durations import DAY, SECOND
from gpufraud.errors import InputError
from gpufraud.model.bundle import Bundle
from gpufraud.model.parsing import read_each, read_field
from gpufraud.model.row import RowScorer
from gpufraud.model.transactions import Transactions
from gpufraud.serving.state.records import (
    ACCEPTED_VERDICT,
    DECLINED_VERDICT,
    FRAUD_VERDICT,
    LEGIT_VERDICT,
)

LONGEST_ID = 128
_YEAR = 366 * DAY


@dataclass(frozen=True)
class Label:
    id: Any  # as given
    id_hash: int
    time: int  # NO_TIME, if none was given
    verdicts: list[int]


def plausible_times(bundle: Bundle) -> range:
    """A time outside is a mistake, such as the wrong unit, and would distort its keys' history."""
    first, last = int(bundle.log.time[0]), int(bundle.log.time[-1])
    if bundle.schema.clock.calendar:
        latest = max(last, int(time.time() * SECOND)) + _YEAR
    else:
        latest = last + 20 * _YEAR
    return range(first - _YEAR, latest)


def implausible(bundle: Bundle, times: range) -> str:
    describe = bundle.schema.clock.describe
    return f"is outside {describe(times.start)} to {describe(times.stop)}, which history can hold"


def read_transactions(items: list[Any], scorer: RowScorer) -> Transactions:
    bundle, parsed = scorer.bundle, scorer.parser.parse_many(items)
    schema, times, own_times = bundle.schema, plausible_times(bundle), iter(parsed.times)

    def check(given: Mapping[str, Any]) -> None:
        if next(own_times) not in times:
            raise InputError(f"the field {' '.join(schema.time)!r} {implausible(bundle, times)}")
        if schema.id:
            read_field(schema.id, given[schema.id], _echoed)

    if schema.id:
        parsed.ids = [given[schema.id] for given in parsed.given]
    else:
        parsed.ids = [str(uuid.uuid4()) for _ in items]
        parsed.id_hashes = list(map(bundle.featurizer.hasher.level, parsed.ids))
    if items and not (
        min(parsed.times) in times and max(parsed.times) in times and _can_echo(parsed.ids)
    ):
        read_each(parsed.given, "transactions", check)  # it names the place
    return parsed


def read_labels(items: list[Any], bundle: Bundle) -> list[Label]:
    clock, times = bundle.schema.label_clock or bundle.schema.clock, plausible_times(bundle)
    verdict_of = partial(parse_label, fraud_values=[], unknown_values=[])

    def read(given: Mapping[str, Any]) -> Label:
        level = read_field("id", given.get("id"), canonical)
        if level is None:
            raise InputError("the field 'id' is absent or empty")
        fraud, declined = (read_field(n, given.get(n), verdict_of) for n in ("fraud", "declined"))
        verdicts = [FRAUD_VERDICT if fraud else LEGIT_VERDICT] if fraud == fraud else []
        if declined == declined:
            verdicts.append(DECLINED_VERDICT if declined else ACCEPTED_VERDICT)
        if not verdicts:
            raise InputError("the field 'fraud' must be true or false, unless 'declined' is given")
        known = read_field("label_time", given.get("label_time"), clock.parse)
        if known != NO_TIME and known > times.stop:
            raise InputError(f"the field 'label_time' {implausible(bundle, times)}")
        own_id = read_field("id", given["id"], _echoed)
        return Label(own_id, bundle.featurizer.hasher.level(level), known, verdicts)

    return read_each(items, "labels", read)


def _echoed(given_id: Any) -> Any:
    if not _can_echo([given_id]):
        raise ValueError(f"must be a number, or valid text of under {LONGEST_ID} bytes")
    return given_id


def _can_echo(ids: list[Any]) -> bool:
    try:
        return max(map(len, map(orjson.dumps, ids))) <= LONGEST_ID
    except TypeError:
        return False
