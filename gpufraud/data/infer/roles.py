"""Find the roles that the user did not give, from column names and values."""

import difflib
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.io.raw import Raw
from gpufraud.data.values import ANY_VALUE, ROUNDED_CODE, parse_label, parse_number
from gpufraud.errors import InputError

PAYMENT = (
    r"((transaction|trans|tran|txn|trx|tx|payment|charge|order|purchase|event|transfer"
    r"|transaktions?) ?)"
)
FRAUD_PATTERN = (
    r"(fraud(ulent|e)?|frode|betrug(sfall)?|charge ?back|charged ?back|cbk?|laundering|scam)"
)
_MOMENT = r"(date ?time|time ?stamp|dttm|dt|ts|at)"
_BEGUN = r"(start(ed)?|creat(ed?|ion)|init(iated|iation)?|occurred|request(ed)?|auth(ori[sz]\w+)?)"
_ZONE = r"( (utc|gmt|local|ms|epoch|unix))?"
_MONEY = r"(amount|amt|betrag|umsatz|montant|importe?|importo|bedrag|valor|monto|kwota|belopp)"
# The first pattern that the words of any fitting column match decides.
_PATTERNS = {
    "label": [
        rf"{PAYMENT}?(is ?|confirmed )?fraud(ulent)?( ?(flag|label|ind|indicator|bool))?",
        rf"(is |has )?({FRAUD_PATTERN}|disputed)( flag)?|{PAYMENT}?(label|class)|target",
        rf"(.* )?(is|has)?{FRAUD_PATTERN}( .*)?",
    ],
    "time": [
        rf"{PAYMENT}({_MOMENT}|date trans time){_ZONE}",
        rf"{PAYMENT}(date|time|datum|zeit(punkt)?){_ZONE}",
        rf"date ?time{_ZONE}|time ?stamp{_ZONE}|dt|ts|zeit(punkt|stempel)",
        rf"{PAYMENT}?{_BEGUN} ?({_MOMENT}|date|time|on)?{_ZONE}",
        rf"(date|time|datum|zeit|fecha|data|dia){_ZONE}",
        r"(time ?)?step|(unix|epoch) ?(time(stamp)?)?",
    ],
    "id": [
        rf"(?!order){PAYMENT}(id|uuid|key|number|num|no|nr|nummer|ref|reference)",
        r"id|uuid|id (de )?transac\w+",
        r"(order|receipt|record|rec|auth) ?(id|number|num|no)|(psp )?ref(erence)?( (no|number))?"
        r"|(beleg|buchungs|vorgangs) ?(nummer|nr)",
    ],
    "amount": [
        rf"{PAYMENT}?{_MONEY}",
        rf"{PAYMENT}?{_MONEY} (in )?(\w{{3}}|cents|minor( units)?|local)",
        rf"{PAYMENT}?(value|price|total)|(total|gross|bill(ed|ing)|{_BEGUN}) {_MONEY}|gross",
        rf"(.* )?{_MONEY}( .*)?",
    ],
}
# Words of columns that speak of a role without having it.
_ASIDE = (
    r"avg|average|mean|median|std|max|min|sum|count|cnt|num|ratio|rate|log|prev\w*|prior|past|last"
    r"|hist\w*|\d+[hd]"
)
_NEVER = {
    "label": rf"{_ASIDE}|flagged|pred\w*|score|risk\w*|rules?|suspect\w*|model|alert\w*|merchant"
    r"|customer|user|card|account|device|ip",
    "time": rf"{FRAUD_PATTERN}|birth\w*|dob|geburt\w*|sign ?up|regist\w+|open\w*|join\w*|exp"
    r"|expir\w+|disputed?|refund\w*|label|report\w*|updated?|modified|last|first|due|since",
    "id": "",
    "amount": rf"{_ASIDE}|{FRAUD_PATTERN}|refund\w*|disputed?|fees?|tax|limit|balance|discount",
}
_CLOCK_WORDS = r"time|uhrzeit|zeit|hora|heure|ora|tijd"
_DATE_PARTS = ("year", "month", "day")
_PARTY = (
    r"(card|cc|customer|cust|client|user|account|acct|merchant|merch|terminal|device|store|shop"
    r"|seller|sender|recipient|receiver|initiator|payer|payee|agent|wallet|phone)"
)
_IDENTIFIER = re.compile(
    rf"(.* )?({_PARTY} ?(id|no|nr|num|number)|pan|iban|msisdn|phone|ssn|(karten|konto|kunden)"
    rf" ?(nummer|nr))|({_PARTY} )?(account|card)|customer|user|merchant|terminal|initiator"
    r"|sender|recipient|receiver"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d"
    rf"|\d\d?[ -]?{_MONTH}[ -]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T,:].*)?"
    r"|\d\d?:\d\d:\d\d(\.\d+)?"
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.IGNORECASE)


@lru_cache(maxsize=1 << 15)
def words(name: str) -> str:
    """In lower case, without accents or punctuation."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).lower()))


def _mentions(name: str, pattern: str) -> bool:
    return bool(pattern and re.search(rf"\b({pattern})\b", words(name)))


def may_have_role(name: str) -> bool:
    return any(re.fullmatch(p, words(name)) for patterns in _PATTERNS.values() for p in patterns)


def is_identifier(name: str) -> bool:
    """Its numbers name a card or a person, and measure nothing."""
    return bool(_IDENTIFIER.fullmatch(words(name)))


def holds_dates(column: pa.ChunkedArray) -> bool:
    if columns.is_moment(column):
        return True
    return not columns.is_numeric(column) and _mostly(column, _DATE.fullmatch)


def _mostly(column: pa.ChunkedArray, test: Any) -> bool:
    texts = columns.first_texts(column, 20)
    return 2 * sum(bool(test(text)) for text in texts) > len(texts)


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
            taken = {name for names in found.values() for name in names}
            taken.update(raw.find(n or "") or "" for n in (*config.ignore, config.label_time))
            found[role] = _infer(raw, role, [name for name in raw.names if name not in taken])
    for role in ("time",) if config.labels or not needs_label else ("label", "time"):
        if not found[role]:
            other = {
                "label": " (for a status, with --set fraud_values=[...]), or --labels with a "
                "chargeback file",
                "time": " (a row number will do if the rows are in order, with --time-unit s)",
            }[role]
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
    label = single["label"]
    if label and not config.fraud_values and holds_dates(raw.table[label]):
        # A column of chargeback dates says both which rows are frauds and when that was known.
        dated = {"fraud_values": [ANY_VALUE], "blank_is_legitimate": True, "label_time": label}
        config = config.updated(dated)
    return config.updated(
        {**single, **lists, **others, "time": found["time"], "entities": entities}
    )


def _spelt(raw: Raw, name: str, role: str) -> str:
    own = raw.find(name)
    if own is None:
        raise no_such_column(name, raw.names, f"{raw.origin}, --{role}")
    return own


def _infer(raw: Raw, role: str, names: list[str]) -> list[str]:
    names = [name for name in names if not _mentions(name, _NEVER[role])]
    if role == "time":
        return _infer_time(raw, names)
    fits = {"label": _is_verdict, "id": _nearly_unique, "amount": _is_quantity}[role]
    named = _named(role, names)
    tiers = [[name for name in tier if fits(raw, name)] for tier in named]
    if role == "label":  # reading a plainly named one will say what is wrong with its values
        dates = [name for name in named[2] if holds_dates(raw.table[name])]
        tiers = [tiers[0], named[0], *tiers[1:], named[1], dates]
    matches = next(filter(None, tiers), [])
    return _only(raw, role, matches)


def _named(role: str, names: list[str]) -> list[list[str]]:
    return [[name for name in names if re.fullmatch(p, words(name))] for p in _PATTERNS[role]]


def _only(raw: Raw, role: str, matches: list[str]) -> list[str]:
    matches = matches + [twin for name in matches if (twin := raw.find(f"{name}.1"))]
    if len(matches) > 1:
        choices = " or ".join(map(repr, matches[:10]))
        raise InputError(f"{raw.origin}: the {role} could be {choices}; say which with --{role}")
    return matches


def _infer_time(raw: Raw, names: list[str]) -> list[str]:
    texts = [name for name in names if not columns.is_numeric(raw.table[name])]
    clocks = [name for name in texts if _mostly(raw.table[name], _TIME_OF_DAY.fullmatch)]
    names = [name for name in names if name not in clocks]
    clocks = [name for name in clocks if re.search(_CLOCK_WORDS, words(name))]
    dated = [name for name in names if holds_dates(raw.table[name])]
    named = _named("time", names)
    counted = [[name for name in tier if _is_quantity(raw, name)] for tier in named]
    # A number called "time" may be the hour or a duration, so dates come before small numbers.
    telling = [[n for n in tier if n in dated or _is_moment_count(raw, n)] for tier in named]
    by_words = {words(name): name for name in names}
    if not any(telling) and all(part in by_words for part in _DATE_PARTS):
        hours = [by_words[part] for part in ("hour", "minute") if part in by_words]
        clock = clocks[:1] or (hours if "hour" in by_words else [])
        return [*map(by_words.__getitem__, _DATE_PARTS), *clock]
    found = next(filter(None, [*telling, dated, *counted, *named]), [])
    if len(found) > 1 and (precise := [name for name in found if _has_hours(raw, name)]):
        found = precise if all(_same_days(raw, precise[0], name) for name in found) else found
    if not (found := _only(raw, "time", found)) or found[0] not in dated:
        return found
    if _has_hours(raw, day := found[0]):
        return found
    likely = [name for tier in (*named, dated) for name in tier if name in dated]
    if finer := [n for n in likely if _has_hours(raw, n) and _same_days(raw, day, n)]:
        return finer[:1]
    if len(clocks) > 1:  # "Trans Date" goes with "Trans Time", not with "Post Time"
        clocks = [n for n in clocks if words(n).split()[:-1] == words(day).split()[:-1]]
    return found + clocks[:1]


def _has_hours(raw: Raw, name: str) -> bool:
    texts = columns.first_texts(raw.table[name], 20)
    return any(re.search(r"\d:\d\d", re.sub(r"\b0?0:00(:00)?", "", text)) for text in texts)


def _same_days(raw: Raw, one: str, other: str) -> bool:
    rows = raw.table.select([one]).append_column("", raw.table[other])
    pairs = rows.take(list(range(0, len(rows), len(rows) // 200 + 1))).to_pylist()
    same = sum(len({re.split("[ T]", str(v))[0] for v in pair.values()}) == 1 for pair in pairs)
    return 2 * same > len(pairs)  # not all, since their time zones may differ


def holds_epoch_times(raw: Raw, name: str) -> bool:
    """Of 13 digits or more, they would be taken for account numbers."""
    return _mentions(name, rf"{_MOMENT}|time|date") and _mostly(
        raw.table[name], re.compile(r"1\d{12}(\d{3})*(\.0)?").fullmatch
    )


def _is_moment_count(raw: Raw, name: str) -> bool:
    """Epoch times, and dates such as 20240131."""
    return _mostly(raw.table[name], re.compile(r"((19|20)\d{6}|\d{9,})(\.\d*)?").fullmatch)


def _is_verdict(raw: Raw, name: str) -> bool:
    try:
        return bool([parse_label(t, [], []) for t in columns.first_texts(raw.table[name], 200)])
    except ValueError:
        return False


def _is_quantity(raw: Raw, name: str) -> bool:
    def is_number(text: str) -> bool:
        for mark in ".,":
            with suppress(ValueError):
                return parse_number(text, mark) is not None
        return bool(re.fullmatch(r"\D{0,4}\d[\d., ]*\D{0,4}", text))  # in an unknown currency

    return columns.is_numeric(raw.table[name]) or _mostly(raw.table[name], is_number)


def _nearly_unique(raw: Raw, name: str) -> bool:
    """A column that repeats often names something else, and would make rows look like retries."""
    head = raw.table[name][:200_000]
    if pa.types.is_nested(head.type) or raw.table[name].null_count:
        return False
    # Ids that a spreadsheet has rounded are still the ids, and reading them says what happened.
    rounded = any(map(ROUNDED_CODE.fullmatch, columns.first_texts(head, 5)))
    return rounded or len(pc.unique(head)) > 0.9 * len(head)
