"""Columns that a model should not see unless the user lists them, each with the reason."""

import re
from statistics import median

import pyarrow as pa

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.amounts import amount_columns
from gpufraud.data.infer.dates import is_date
from gpufraud.data.infer.names import FRAUD_PATTERN, PAYMENT, mentions, words
from gpufraud.data.io.raw import Raw
from gpufraud.data.values import ROUNDED_CODE

A_DATE = "a date, or a copy of the time"
PROTECTED = "a protected attribute"
AFTER_DECISION = "known only after the decision"
_PERSON = (
    r"((customer|client|cust|user|card ?holder|account ?holder|holder|buyer|payer|sender|shopper"
    r"|recipient|receiver|beneficiary|applicant|billing|shipping|delivery|home|card) ?)"
)
_BY_NAME = {
    PROTECTED: (
        r"(.* )?(gender|sex[eo]?|race|ethnicity|religion|nationality|marital|disability|dob"
        r"|birth\w*|geschlecht|geburts\w+|genero|naissance|nacimiento|nascimento|nascita"
        r"|geboorte\w+|yob|\w+gender|geslacht|sesso|female|male|married|ethnic\w*|citizenship"
        r"|salutation|anrede|civilite)( .*)?|alter|edad|idade|leeftijd"
        rf"|(?!(card|delivery|shipping|billing|home) age){_PERSON}?age"
        r"( (group|band|range|bucket|(in )?years))?"
    ),
    "a person's name or address": (
        rf"{_PERSON}?((first|last|middle|full|given|family|sur) ?name|first|last|street( \w+)?"
        rf"|(street )?address( line)? ?\d?)|{_PERSON}name|name( on card)?|card ?holder"
        r"|(vor|nach|kunden)name|(karten|konto)inhaber|stra(ss|ß)e|adresse|anschrift|(pre)?nom"
        r"|nombre|apellidos?|direccion"
    ),
    AFTER_DECISION: (
        rf"({PAYMENT}|(auth|authori[sz]ation|final|review|settlement) )?"
        r"(status|outcome|result|decision|response code)"
        r"|outcome (type|reason|.*status|.*message)"
        r"|(is |has |was )?(declined|approved|paid|captured|refunded|disputed|reversed|settled)"
        rf"|{PAYMENT}?(is |has |flagged |is flagged )?{FRAUD_PATTERN}( (flag|label))?"
        rf"|{PAYMENT}?({FRAUD_PATTERN}|disputed?|refund(ed)?|decline|failure) "
        r"(reason|date|status|type|code|amount|id|message|scenario|reported|evidence|at)( .*)?"
        r"|(.* )?amount refunded|seller message"
        r"|(new|closing|running|ending) ?bal(ance)?( .*|orig|dest)?"
        r"|(.* )?balance after( .*)?|balance|saldo"
    ),
}
_OUTCOME = (
    rf"{FRAUD_PATTERN}|charge ?backs|disput\w+|refund(ed|s)?|revers(al|ed)|declined|clawback"
    r"|representment|write ?off|written off"
)
# With these, a name speaks of other transactions, of a forecast or of terms.
_NOT_THIS_OUTCOME = (
    r"prev\w*|prior|past|last|hist\w*|earlier|before|since|lifetime|total|count|cnt|num|n|sum|avg"
    r"|mean|rate|ratio|pct|\d+[hdwmy]?|days?|score|risk\w*|prob\w*|pred\w*|model|rules?|alert\w*"
    r"|suspect\w*|check|policy|eligible|protect\w*|merchant|customer|user|card|account|device|ip"
    r"|email|list\w*|neighbou?rs?"
)
# The result of comparing an attribute with a record says nothing of the attribute.
_CHECK = r"(mis)?match(e[sd])?|verified$"
# One payment is declined once, so these count the payer's earlier tries.
_EARLIER_TRIES = r"attempts|tries|retries|today|yesterday|recent(ly)?"
_SEXES = {"male", "female"}, {"man", "woman"}, {"mr", "mrs"}, {"mr", "ms"}, {"herr", "frau"}
_AGED_PERSON = (
    r"\w*holder|insured|driver|owner|applicant|claimant|patient|borrower|person|buyer|payer"
    r"|spouse|employee|victim"
)
_AGED_THING = (
    r"account|acct|card|device|vehicle|car|policy|domain|e ?mail|phone|sim|address|ip|merchant"
    r"|store|business|company|session|cookie|token|profile|wallet|credit|loan|order|claim|file"
    r"|delivery|shipping|property|building|password|relationship"
)


def kept_columns(config: Config) -> set[str]:
    """Those that the config asks for as features."""
    return {*config.keep, *config.categories, *amount_columns(config)}


def listed_columns(config: Config, names: list[str]) -> set[str]:
    """Those that the config names, if only in a key or an expression."""
    groups = [*config.aggregates, *(config.history or ()), *config.extra_history]
    listed = kept_columns(config)
    listed.update(*config.entities.values(), *config.frequencies, *(g.of + g.by for g in groups))
    for group in (*(config.history or ()), *config.extra_history):
        listed.update(filter(None, (group.where, group.seen_as, group.besides)), group.comparing)
    sources = " ".join([*config.derived.values(), *config.helpers.values()])
    used = (
        n for n in names if n in sources and re.search(rf"(?<!\w){re.escape(n)}(?!\w)", sources)
    )
    return listed.union(used)


def is_unreadable(column: pa.ChunkedArray) -> bool:
    kind = column.type
    binary = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    return pa.types.is_nested(kind) or any(test(kind) for test in binary)


def reason_to_leave_out(raw: Raw, name: str, own_name: str | None = None) -> str | None:
    """`own_name` is the column's name in its side table, if it had to be renamed."""
    column, said = raw.table[name], own_name or name
    is_check = mentions(said, _CHECK) and len(columns.first_texts(column, 6)) < 6
    for reason, pattern in _BY_NAME.items():
        is_spared = (is_check and reason == PROTECTED) or _is_age_of_a_thing(said, column)
        if re.fullmatch(pattern, words(said)) and not is_spared:
            return reason
    if mentions(said, _OUTCOME) and not mentions(said, f"{_NOT_THIS_OUTCOME}|{_EARLIER_TRIES}"):
        return AFTER_DECISION
    if not is_check and _is_age_of_a_person(said, column):
        return PROTECTED
    if is_date(raw, name):
        return A_DATE
    if columns.is_numeric(column):
        return None
    texts = columns.first_texts(column, 1000)
    if len(texts) < 10 and any(pair <= set(map(words, texts)) for pair in _SEXES):
        return PROTECTED
    if texts and all(re.fullmatch(r"(19|20)\d\d-(0\d|1[012]|[QW]\d\d?)", text) for text in texts):
        return A_DATE  # a month, quarter or week
    if any(map(ROUNDED_CODE.fullmatch, texts)):
        return "long numbers that a spreadsheet has rounded, as in 4.53E+15; export them as text"
    if len(texts) == 1000 and sum(text.count(" ") for text in texts) > 5 * len(texts):
        return "free text"
    return None


def _is_age_of_a_person(name: str, column: pa.ChunkedArray) -> bool:
    """Where the name does not say whose age it is, the values do: adults' ages in years."""
    if not mentions(name, "age") or _is_age_of_a_thing(name, column):
        return False
    if mentions(name, _AGED_PERSON):
        return True
    if mentions(name, _AGED_THING):
        return False
    years = _first_numbers(column)
    return mentions(name, _PERSON) or (bool(years) and 18 <= median(years) <= 80)


def _is_age_of_a_thing(name: str, column: pa.ChunkedArray) -> bool:
    """A `customer_age` that is mostly in the hundreds counts an account's days."""
    if not mentions(name, "age"):
        return False
    in_other_units = mentions(name, "days?|months?|weeks?|hours?|minutes?|mins?|seconds?|secs?")
    return in_other_units or median(_first_numbers(column) or [0]) > 120


def _first_numbers(column: pa.ChunkedArray) -> list[float]:
    """Of a band such as `26 to 30`, its start."""
    found = (re.search(r"\d+", text) for text in columns.first_texts(column, 200))
    return [float(number[0]) for number in found if number]
