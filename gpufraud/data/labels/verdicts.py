"""Which lines of a labels file are frauds: known by their values, or else asked."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data import columns
from gpufraud.data.infer.names import (
    FRAUD_PATTERN,
    as_setting,
    mentions,
    some,
)
from gpufraud.data.io.raw import Raw
from gpufraud.data.schema import Schema
from gpufraud.data.values import ANY_VALUE, Level, parse_label, plain_word
from gpufraud.errors import InputError

MOST_REASONS = 100
_VERDICT_WORDS = rf"(is ?)?{FRAUD_PATTERN}|verdict|label|outcome|target|class|disputed|confirmed"
_REVERSED_WORDS = r"not?|non|false|revers\w+|withdrawn|won|cancel\w+|refund\w*|score|alert\w*"
REASON_WORDS = r"reasons?|category|type|code|grund|motif|motivo"
_STATUS_WORDS = r"status|state|outcome|result|resolution|decision|verdict|label|disposition"
# Visa's and Mastercard's reason codes for fraud are 10.x and these 48xx.
_FRAUD_REASONS = rf"{FRAUD_PATTERN}|unauthori[sz]ed|stolen|counterfeit|10 \d|48(37|40|49|63|70|71)"
_OTHER_REASONS = (
    r"not|non|no|false|friendly|duplicate|cancel\w+|defective|unacceptable|won|withdrawn"
    r"|revers\w+|legit\w*|genuine|cleared"
)


def find_verdict(
    raw: Raw, names: Sequence[str], schema: Schema
) -> tuple[str | None, tuple[str, ...]]:
    """Of these columns, the one with the verdict, and its values that mean fraud.

    There is no column where every line is a fraud, and no values where verdicts are plain words.
    """
    given = tuple(schema.fraud_values)
    values = {name: found for name in names if (found := _values(raw.table[name]))}
    plain = [name for name in values if are_verdicts(values[name], schema)]
    wanted = set(map(plain_word, given))
    if known := raw.find(schema.verdict or "") or raw.find(schema.label or ""):
        is_plain = known in plain and wanted.isdisjoint(values[known])
        if is_plain or given:
            return known, () if is_plain else given
        if known in values:
            raise _which_values(raw, known, values[known])
    holding = [name for name in values if wanted.intersection(values[name])]
    if holding := [name for name in holding if name not in plain]:
        return _only(raw, holding), given
    named = [n for n in plain if mentions(n, _VERDICT_WORDS) and not mentions(n, _REVERSED_WORDS)]
    worded = [n for n in plain if any(mentions(str(v), "fraud|legit\\w*") for v in values[n])]
    tiers = [n for n in named if mentions(n, r"(is ?)?fraud\w*")], worded, named
    if any(tiers):
        return _only(raw, next(tier for tier in tiers if tier)), ()
    if ANY_VALUE in given:
        return None, ()
    reasons = [name for name in values if name not in plain and _are_reasons(name, values[name])]
    reasons.sort(
        key=lambda name: (not mentions(name, "reasons?"), not mentions(name, REASON_WORDS))
    )
    if reasons and not all(_means_fraud(value, surely=True) for value in values[reasons[0]]):
        raise _which_values(raw, reasons[0], values[reasons[0]])
    if not reasons and (flags := [name for name in plain if len(values[name]) > 1]):
        raise InputError(
            f"{raw.origin}: {' or '.join(map(repr, flags))} may say which lines are frauds. If "
            f"true means fraud, name it is_fraud or tune with {as_setting('verdict', flags[0])}; "
            "if false does, add --set fraud_values=false; if every line is a fraud, remove "
            "it or tune with --set 'fraud_values=*'"
        )
    return None, ()


def _values(column: pa.ChunkedArray) -> Counter[Level]:
    """With their counts; none for a column with too many to be verdicts or reasons."""
    counts = Counter[Level]()
    if not pa.types.is_nested(column.type) and len(pc.unique(column)) <= MOST_REASONS:
        for entry in column.drop_null().value_counts().to_pylist():
            counts[plain_word(entry["values"])] += entry["counts"]
    counts.pop(None, None)
    return counts


def are_verdicts(values: Iterable[Level], schema: Schema) -> bool:
    try:
        return bool([parse_label(value, [], schema.unknown_values) for value in values])
    except ValueError:
        return False


def _are_reasons(name: str, values: Counter[Level]) -> bool:
    if mentions(name, "fraud (type|category|code|reason)|currency|country|card|merchant|mcc|auth"):
        return False
    texts = [value for value in values if isinstance(value, str)]
    if any(mentions(text, f"{_FRAUD_REASONS}|{_OTHER_REASONS}") for text in texts):
        return True
    is_named = mentions(name, f"{REASON_WORDS}|{_STATUS_WORDS}|{FRAUD_PATTERN}")
    return is_named and len(values) > 1 and not mentions(name, "id|amount|fee|ref|number|no")


def _means_fraud(value: Level, surely: bool = False) -> bool:
    is_fraud = mentions(str(value), _FRAUD_REASONS)
    if surely and mentions(str(value), "charge ?back"):  # for any reason
        return not mentions(str(value), _OTHER_REASONS)
    return is_fraud and not mentions(str(value), r"(not|non|no|false|friendly) ?(\w+ )?fraud\w*")


def _which_values(raw: Raw, name: str, values: Counter[Level]) -> InputError:
    shown = some((f"{columns.shown(v)} ({count:,})" for v, count in values.most_common()), 12)
    likely = sorted(str(value) for value in values if _means_fraud(value))
    example = as_setting("fraud_values", likely) if likely else "--set 'fraud_values=[...]'"
    return InputError(
        f"{raw.origin}: the column {name!r} holds {shown}. Say which mean fraud when you tune, "
        f"as in {example}; with * as the value, every line does. For a model that is tuned "
        "already, add a true/false column is_fraud"
    )


def _only(raw: Raw, names: list[str]) -> str:
    if len(names) > 1:
        raise InputError(
            f"{raw.origin}: the verdict could be {' or '.join(map(repr, names))}; say which, as "
            f"in {as_setting('verdict', names[0])}"
        )
    return names[0]
