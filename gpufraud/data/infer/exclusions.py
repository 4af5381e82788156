"""Columns that a model should not see unless the user lists them, each with the reason."""

import re

import pyarrow as pa

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.roles import FRAUD_PATTERN, PAYMENT, holds_dates, holds_epoch_times, words
from gpufraud.data.io.raw import Raw
from gpufraud.data.values import ROUNDED_CODE

A_DATE = "a date, or a copy of the time"
_PERSON = (
    r"((customer|client|cust|user|card ?holder|account ?holder|holder|buyer|payer|sender|shopper"
    r"|recipient|receiver|beneficiary|applicant|billing|shipping|delivery|home|card) ?)"
)
_BY_NAME = {
    "a protected attribute": (
        r"(.* )?(gender|sex[eo]?|race|ethnicity|religion|nationality|marital|disability|dob"
        r"|birth\w*|geschlecht|geburts\w+|genero|naissance|nacimiento)( .*)?|alter|edad|idade"
        rf"|{_PERSON}?age( (group|band|range|bucket|(in )?years))?"
    ),
    "a person's name or address": (
        rf"{_PERSON}?((first|last|middle|full|given|family|sur) ?name|first|last|street( \w+)?"
        rf"|(street )?address( line)? ?\d?)|{_PERSON}name|name( on card)?|card ?holder"
        r"|(vor|nach|kunden)name|(karten|konto)inhaber|stra(ss|ß)e|adresse|anschrift|(pre)?nom"
        r"|nombre|apellidos?|direccion"
    ),
    "known only after the decision": (
        rf"({PAYMENT}|(auth|authori[sz]ation|final|review|settlement) )?"
        r"(status|outcome|result|decision|response code)"
        r"|(is |has |was )?(declined|approved|captured|refunded|disputed|reversed|settled)"
        rf"|{PAYMENT}?(is |has |flagged |is flagged )?{FRAUD_PATTERN}( (flag|label))?"
        rf"|{PAYMENT}?({FRAUD_PATTERN}|disputed?|refund(ed)?|decline|failure) "
        r"(reason|date|status|type|code|amount|id|message|scenario|reported|evidence|at)( .*)?"
        r"|(.* )?amount refunded|seller message"
        r"|(new|closing|running|ending) ?bal(ance)?( .*|orig|dest)?"
        r"|(.* )?balance after( .*)?|balance|saldo"
    ),
}


def kept_columns(config: Config) -> set[str]:
    """Those that the config asks for as features."""
    return {*config.keep, *config.categories, config.amount or ""}


def listed_columns(config: Config, names: list[str]) -> set[str]:
    """Those that the config names, if only in a key or an expression."""
    groups = [*config.aggregates, *(config.history or ()), *config.extra_history]
    listed = kept_columns(config)
    listed.update(*config.entities.values(), *config.frequencies, *(g.of + g.by for g in groups))
    listed.update(getattr(group, "where", None) or "" for group in groups)
    sources = " ".join([*config.derived.values(), *config.helpers.values()])
    used = (
        n for n in names if n in sources and re.search(rf"(?<!\w){re.escape(n)}(?!\w)", sources)
    )
    return listed.union(used)


def is_unreadable(column: pa.ChunkedArray) -> bool:
    kind = column.type
    binary = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    return pa.types.is_nested(kind) or any(test(kind) for test in binary)


def reason_to_leave_out(raw: Raw, name: str) -> str | None:
    for reason, pattern in _BY_NAME.items():
        if re.fullmatch(pattern, words(name)):
            return reason
    column = raw.table[name]
    if holds_dates(column) or holds_epoch_times(raw, name):
        return A_DATE
    if columns.is_numeric(column):
        return None
    texts = columns.first_texts(column, 1000)
    if texts and all(re.fullmatch(r"(19|20)\d\d-(0\d|1[012]|[QW]\d\d?)", text) for text in texts):
        return A_DATE  # a month, quarter or week
    if any(map(ROUNDED_CODE.fullmatch, texts)):
        return "long numbers that a spreadsheet has rounded, as in 4.53E+15; export them as text"
    if len(texts) == 1000 and sum(text.count(" ") for text in texts) > 5 * len(texts):
        return "free text"
    return None
