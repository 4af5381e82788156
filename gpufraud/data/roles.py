"""Find the roles that the user did not give, from column names and values."""

import difflib
import re
from typing import Any

import pyarrow.compute as pc

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.files import Raw
from gpufraud.errors import InputError

_PAYMENT = r"((transaction|trans|txn|trx|tx|payment|charge|order|purchase|event) )"
# The first pattern that any column's words match decides.
_PATTERNS = {
    "label": [
        rf"{_PAYMENT}?(is )?fraud(ulent)?( (flag|label|ind|indicator))?",
        r"(is |has )?(chargeback|disputed)|label|class|target",
    ],
    "time": [
        rf"{_PAYMENT}?(date ?time|time ?stamp|dt|ts|created( at)?|date trans time)( utc)?",
        rf"{_PAYMENT}?(date|time)( utc)?",
        r"step|unix time",
    ],
    "id": [rf"{_PAYMENT}(id|number|num|no|ref|reference)", r"id|uuid"],
    "amount": [rf"{_PAYMENT}?(amount|amt)( \w+)?", rf"{_PAYMENT}?(value|price|total)"],
}


def words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def may_have_role(name: str) -> bool:
    return any(re.fullmatch(p, words(name)) for patterns in _PATTERNS.values() for p in patterns)


def no_such_column(name: str, known: list[str], setting: str) -> InputError:
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"the columns are {', '.join(known[:20])}"
    return InputError(f"{setting}: there is no column {name!r}; {hint}")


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
            raise InputError(f"{raw.origin}: cannot tell which column is the {role}; use --{role}")
    single = {role: names[0] if names else "" for role, names in found.items() if role != "time"}
    return config.updated({**single, "time": found["time"]})


def _spelt(raw: Raw, name: str, role: str) -> str:
    own = raw.find(name)
    if own is None:
        raise no_such_column(name, raw.names, f"{raw.origin}, --{role}")
    return own


def _infer(raw: Raw, role: str, names: list[str]) -> list[str]:
    matches: list[str] = []
    for pattern in _PATTERNS[role]:
        matches = matches or [name for name in names if re.fullmatch(pattern, words(name))]
    if role == "time":
        matches = matches or [name for name in names if columns.is_moment(raw.table[name])]
        by_kind = {words(name).removesuffix(" utc").rpartition(" ")[2]: name for name in matches}
        if len(matches) == 2 and set(by_kind) == {"date", "time"}:
            return [by_kind["date"], by_kind["time"]]
    if role == "id":
        matches = [name for name in matches if _nearly_unique(raw, name)]
    if len(matches) > 1:
        choices = " or ".join(map(repr, matches))
        raise InputError(f"{raw.origin}: the {role} could be {choices}; say which with --{role}")
    return matches


def _nearly_unique(raw: Raw, name: str) -> bool:
    """A column that repeats often names something else, and would make rows look like retries."""
    head = raw.table[name][:200_000]
    return not head.null_count and len(pc.unique(head)) > 0.9 * len(head)
