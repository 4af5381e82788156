"""Find the roles that the user did not give, from column names and values."""

import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.amounts import is_derived_amount
from gpufraud.data.infer.dates import DATE_WORDS, holds_dates, is_date, mostly
from gpufraud.data.infer.names import (
    FRAUD_PATTERN,
    MOMENT,
    PAYMENT,
    mentions,
    no_such_column,
    the_columns,
    words,
)
from gpufraud.data.infer.questions import Questions
from gpufraud.data.io.raw import Raw
from gpufraud.data.values import ANY_VALUE, ROUNDED_CODE, parse_label, parse_number
from gpufraud.errors import InputError

_BEGUN = r"(start(ed)?|creat(ed?|ion)|init(iated|iation)?|occurred|request(ed)?|auth(ori[sz]\w+)?)"
_ZONE = r"( (utc|gmt|local|ms|epoch|unix))?"
_MONEY = (
    r"(amount|amt|betrag|umsatz|montant|importe?|importo|bedrag|valor|monto|kwota|belopp|tutar"
    r"|сумма|金额|金額)"
)
# The first pattern that the words of any fitting column match decides.
_PATTERNS = {
    "label": [
        rf"{PAYMENT}?(is ?|confirmed )?fraud(ulent)?( ?(flag|label|ind|indicator|bool))?",
        rf"(is |has )?({FRAUD_PATTERN}|disputed)( flag)?|{PAYMENT}?(label|class)|target",
        rf"(.* )?(is|has)?{FRAUD_PATTERN}( .*)?",
    ],
    "time": [
        rf"{PAYMENT}({MOMENT}|date trans time){_ZONE}",
        rf"{PAYMENT}(date|time|datum|zeit(punkt)?){_ZONE}",
        rf"date ?time{_ZONE}|time ?stamp{_ZONE}|dt|ts|zeit(punkt|stempel)",
        rf"{PAYMENT}?{_BEGUN} ?({MOMENT}|date|time|on)?{_ZONE}",
        rf"(date|time|datum|zeit|fecha|data|dia){_ZONE}",
        r"(time ?)?step|(unix|epoch) ?(time(stamp)?)?",
    ],
    "id": [
        rf"(?!order){PAYMENT}(id|uuid|key|number|num|no|nr|nummer|ref|reference)",
        r"id|uuid|id (de )?(transa[cz]|opera[ctz])\w+|(transactie|operation) ?(id|nummer)",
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
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.IGNORECASE)


def may_have_role(name: str) -> bool:
    patterns = (pattern for tiers in _PATTERNS.values() for pattern in tiers)
    return mentions(name, DATE_WORDS) or any(re.fullmatch(p, words(name)) for p in patterns)


def resolve_roles(
    raw: Raw, config: Config, needs_label: bool = True, questions: Questions | None = None
) -> Config:
    """The config with its label, time, id and amount settled, in the file's spelling.

    A role that is in doubt is left empty and added to the caller's `questions`.
    """
    if questions is None:
        with Questions() as own_questions:
            return resolve_roles(raw, config, needs_label, own_questions)
    given: dict[str, list[Any]] = {
        "label": [config.label],
        "time": config.time,
        "id": [config.id],
        "amount": [config.amount],
    }
    found: dict[str, list[str]] = {role: [] for role in given}
    for role, names in given.items():
        with questions.noted():
            is_derived = role == "amount" and is_derived_amount(config)
            found[role] = [n if is_derived else _spelt(raw, n, role) for n in names if n]
    needed = {"label": needs_label and not config.labels, "time": True}
    for role in [role for role, names in given.items() if not any(names)]:
        taken = {name for names in found.values() for name in names}
        taken.update(raw.find(n or "") or "" for n in (*config.ignore, config.label_time))
        with questions.noted():
            # An empty name says that the file has no such column.
            if "" not in given[role] and not (role == "label" and config.labels):
                found[role] = _infer(raw, role, [name for name in raw.names if name not in taken])
            if needed.get(role) and not found[role]:
                raise _not_found(raw, role)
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


def _not_found(raw: Raw, role: str) -> InputError:
    def as_label(name: str) -> float:
        values = columns.first_texts(raw.table[name], 6)
        is_named = mentions(name, f"{FRAUD_PATTERN}|status|outcome|result|reason|flag")
        return (1 < len(values) < 6) + (len(values) == 2) + _is_verdict(raw, name) + 2 * is_named

    def as_time(name: str) -> float:
        return 2 * is_date(raw, name) + mentions(name, f"{DATE_WORDS}|step|day|hour|row|index")

    other, likelihood = {
        "label": (
            " (for a status, with --set fraud_values=[...]), or --labels with a chargeback file",
            as_label,
        ),
        "time": (" (a row number will do if the rows are in order, with --time-unit s)", as_time),
    }[role]
    return InputError(
        f"{raw.origin}: cannot tell which column is the {role}; use --{role}{other}; "
        f"{the_columns(raw.names, likelihood)}"
    )


def _spelt(raw: Raw, name: str, role: str) -> str:
    own = raw.find(name)
    if own is None:
        raise no_such_column(name, raw.names, f"{raw.origin}, --{role}")
    return own


def _infer(raw: Raw, role: str, names: list[str]) -> list[str]:
    names = [name for name in names if not mentions(name, _NEVER[role])]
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
    clocks = [name for name in texts if mostly(raw.table[name], _TIME_OF_DAY.fullmatch)]
    names = [name for name in names if name not in clocks]
    clocks = [name for name in clocks if re.search(_CLOCK_WORDS, words(name))]
    dated = [name for name in names if holds_dates(raw.table[name])]
    named = _named("time", names)
    counted = [[name for name in tier if _is_quantity(raw, name)] for tier in named]
    # A number called "time" may be the hour or a duration, so dates come before small numbers.
    telling = [[n for n in tier if is_date(raw, n) or _is_moment_count(raw, n)] for tier in named]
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


def _is_moment_count(raw: Raw, name: str) -> bool:
    """Epoch times, and dates such as 20240131."""
    return mostly(raw.table[name], re.compile(r"((19|20)\d{6}|\d{9,})(\.\d*)?").fullmatch)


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

    return columns.is_numeric(raw.table[name]) or mostly(raw.table[name], is_number)


def _nearly_unique(raw: Raw, name: str) -> bool:
    """A column that repeats often names something else, and would make rows look like retries."""
    head = raw.table[name][:200_000]
    if pa.types.is_nested(head.type) or raw.table[name].null_count:
        return False
    # Ids that a spreadsheet has rounded are still the ids, and reading them says what happened.
    rounded = any(map(ROUNDED_CODE.fullmatch, columns.first_texts(head, 5)))
    # Reused ids and an order's items repeat an id that is plainly the transaction's.
    least = 0.25 if re.fullmatch(_PATTERNS["id"][0], words(name)) else 0.9
    values = len(pc.unique(head))
    if rounded or values > least * len(head):
        return True
    # Exports that overlap repeat whole rows, and those count once.
    rows = raw.table[: len(head)]
    plain = [field.name for field in rows.schema if not pa.types.is_nested(field.type)]
    return values > 0.25 * len(head) and values > least * len(rows.group_by(plain).aggregate([]))
