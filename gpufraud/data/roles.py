"""Find the roles that the user did not give, from column names and values."""

import difflib
import re
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.raw import Raw
from gpufraud.data.values import ROUNDED_CODE
from gpufraud.errors import InputError

PAYMENT = (
    r"((transaction|trans|txn|trx|tx|payment|charge|order|purchase|event|transfer|transaktions?) ?)"
)
# The first pattern that any column's words match decides.
_PATTERNS = {
    "label": [
        rf"{PAYMENT}?(is ?|confirmed )?fraud(ulent)?( (flag|label|ind|indicator|bool))?",
        r"(is |has )?(chargeback|disputed)( flag)?|label|class|target|betrug|fraude",
    ],
    "time": [
        rf"{PAYMENT}(date ?time|time ?stamp|dt|ts|date trans time)( utc)?",
        rf"{PAYMENT}(date|time)( utc)?",
        rf"{PAYMENT}?(date ?time|time ?stamp|dt|ts|created( (at|date|on))?|zeitpunkt)( utc)?",
        r"(date|time|datum|uhrzeit|zeit|fecha|hora|heure)( utc)?",
        r"step|unix time",
    ],
    "id": [
        rf"(?!order){PAYMENT}(id|number|num|no|nr|ref|reference)",
        r"id|uuid",
        r"(order|receipt) ?(id|number|no)|reference|belegnummer",
    ],
    "amount": [
        rf"{PAYMENT}?(amount|amt)|(betrag|montant|importe|importo|bedrag)( eur)?",
        rf"{PAYMENT}?(amount|amt)( (?!refunded)\w+)?",
        rf"{PAYMENT}?(value|price|total)",
    ],
}
_CLOCK_WORDS = ("time", "uhrzeit", "zeit", "hora", "heure")
_PARTY = (
    r"(card|cc|customer|cust|client|user|account|acct|merchant|terminal|device|store|shop|seller"
    r"|sender|recipient|receiver|payer|payee|agent|wallet|phone)"
)
_IDENTIFIER = re.compile(
    rf"(.* )?({_PARTY} ?(id|no|nr|num|number)|pan|iban|msisdn|phone|ssn|kartennummer)"
)
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Z][a-z]{2,8}[ -]\d{2,4}|[A-Z][a-z]{2,8} \d\d?, \d{4})([ T,].*)?"
    r"|\d\d?:\d\d:\d\d(\.\d+)?"
)


@lru_cache(maxsize=1 << 15)
def words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def may_have_role(name: str) -> bool:
    return any(re.fullmatch(p, words(name)) for patterns in _PATTERNS.values() for p in patterns)


def is_identifier(name: str) -> bool:
    """Its numbers name a card or a person, and measure nothing."""
    return bool(_IDENTIFIER.fullmatch(words(name)))


def holds_dates(column: pa.ChunkedArray) -> bool:
    if columns.is_numeric(column) or pa.types.is_nested(column.type):
        return False
    texts = [] if columns.is_moment(column) else columns.first_texts(column, 20)
    return columns.is_moment(column) or 2 * sum(bool(_DATE.fullmatch(t)) for t in texts) > len(
        texts
    )


def no_such_column(name: str, known: list[str], setting: str) -> InputError:
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else _listed(known)
    return InputError(f"{setting}: there is no column {name!r}; {hint}")


def _listed(names: list[str]) -> str:
    return f"the columns are {', '.join(map(columns.shown, names[:20]))}"


def resolve_roles(raw: Raw, config: Config, needs_label: bool = True) -> Config:
    """The config with its label, time, id and amount settled, in the file's spelling."""
    given: dict[str, list[Any]] = {
        "label": [config.label],
        "time": config.time,
        "id": [config.id],
        "amount": [config.amount],
    }
    found = {
        role: [_spelt(raw, name, role) for name in names if name] for role, names in given.items()
    }
    for role in found:
        # An empty name says that the file has no such column.
        if not found[role] and "" not in given[role] and not (role == "label" and config.labels):
            taken = {name for names in found.values() for name in names}.union(config.ignore)
            found[role] = _infer(raw, role, [name for name in raw.names if name not in taken])
    for role in ("time",) if config.labels or not needs_label else ("label", "time"):
        if not found[role]:
            other = ", or --labels with a chargeback file" if role == "label" else ""
            raise InputError(
                f"{raw.origin}: cannot tell which column is the {role}; use --{role}{other}; "
                f"{_listed(raw.names)}"
            )
    single = {role: names[0] if names else "" for role, names in found.items() if role != "time"}
    chosen = [name for names in found.values() for name in names]
    if twice := [name for name in chosen if chosen.count(name) > 1]:
        raise InputError(f"{raw.origin}: the column {twice[0]!r} is given two roles")

    def own(names: list[str]) -> list[str]:
        return [n if n in config.derived | config.helpers else raw.find(n) or n for n in names]

    lists = {key: own(getattr(config, key)) for key in ("categories", "ignore", "keep")}
    entities = {name: own(parts) for name, parts in config.entities.items()}
    others = {key: own([n])[0] for key in ("label_time", "declined") if (n := getattr(config, key))}
    return config.updated(
        {**single, **lists, **others, "time": found["time"], "entities": entities}
    )


def _spelt(raw: Raw, name: str, role: str) -> str:
    own = raw.find(name)
    if own is None:
        raise no_such_column(name, raw.names, f"{raw.origin}, --{role}")
    return own


def _infer(raw: Raw, role: str, names: list[str]) -> list[str]:
    matches: list[str] = []
    for pattern in _PATTERNS[role]:
        named = [name for name in names if re.fullmatch(pattern, words(name))]
        matches = matches or [n for n in named if role != "id" or _nearly_unique(raw, n)]
    if role == "time":
        others = [name for name in names if not re.search("birth|dob|geburt", words(name))]
        matches = matches or [name for name in others if holds_dates(raw.table[name])]
        clocks = [name for name in others if _is_time_of_day(raw, name)]
        if len(days := [name for name in matches if name not in clocks]) == len(clocks) == 1:
            first = raw.table[days[0]][:1].cast(pa.string())[0].as_py() or ""
            return days if re.search(r"\d:\d\d", first.replace("00:00:00", "")) else days + clocks
    if len(matches) > 1:
        choices = " or ".join(map(repr, matches))
        raise InputError(f"{raw.origin}: the {role} could be {choices}; say which with --{role}")
    return matches


def _is_time_of_day(raw: Raw, name: str) -> bool:
    if not set(words(name).split()).intersection(_CLOCK_WORDS):
        return False
    first = raw.table[name][:1].to_pylist()
    return bool(first and re.match(r"\s*\d\d?:\d\d", str(first[0])))


def _nearly_unique(raw: Raw, name: str) -> bool:
    """A column that repeats often names something else, and would make rows look like retries."""
    head = raw.table[name][:200_000]
    if pa.types.is_nested(head.type) or head.null_count > len(head) // 100:
        return False
    # Ids that a spreadsheet has rounded are still the ids, and reading them says what happened.
    rounded = any(map(ROUNDED_CODE.fullmatch, columns.first_texts(head, 5)))
    return rounded or len(pc.unique(head)) > 0.9 * len(head)
