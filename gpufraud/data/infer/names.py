"""What a column's name says, and messages that list columns."""

import difflib
import json
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

from gpufraud.data.columns import shown
from gpufraud.errors import InputError

MOST_LISTED = 20
PAYMENT = (
    r"((transaction|trans|tran|txn|trx|tx|payment|charge|order|purchase|event|transfer"
    r"|transaktions?) ?)"
)
FRAUD_PATTERN = (
    r"(fraud(ulent|e)?|frode|betrug(sfall)?|charge ?back|charged ?back|cbk?|laundering|scam)"
)
MOMENT = r"(date ?time|time ?stamp|dttm|dt|ts|at)"
_PARTY = (
    r"(card|cc|customer|cust|client|user|account|acct|merchant|merch|terminal|device|store|shop"
    r"|seller|sender|recipient|receiver|initiator|payer|payee|agent|wallet|phone)"
)
_IDENTIFIER = re.compile(
    rf"(.* )?({_PARTY} ?(id|no|nr|num|number)|pan|iban|msisdn|phone|ssn|(karten|konto|kunden)"
    rf" ?(nummer|nr))|({_PARTY} )?(account|card)|customer|user|merchant|terminal|initiator"
    r"|sender|recipient|receiver"
)


@lru_cache(maxsize=1 << 15)
def words(name: str) -> str:
    """In lower case, without accents or punctuation."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).lower()))


def mentions(name: str, pattern: str) -> bool:
    return bool(pattern and re.search(rf"\b({pattern})\b", words(name)))


def is_identifier(name: str) -> bool:
    """Its numbers name a card or a person, and measure nothing."""
    return bool(_IDENTIFIER.fullmatch(words(name)))


def no_such_column(name: str, known: list[str], setting: str) -> InputError:
    def likeness(other: str) -> float:
        return difflib.SequenceMatcher(None, words(name), words(other)).ratio()

    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else the_columns(known, likeness)
    return InputError(f"{setting}: there is no column {name!r}; {hint}")


def the_columns(names: list[str], likelihood: Callable[[str], float]) -> str:
    """For a message: the likeliest first, since a long list is cut short."""
    likeliest = sorted(names, key=likelihood, reverse=True)
    return f"the columns are {some(map(shown, likeliest), MOST_LISTED)}"


def some(names: Iterable[str], most: int = 15) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if every[most:] else "")


def as_setting(key: str, value: str | Iterable[str]) -> str:
    """The `--set` that a user can paste into a shell, whatever marks the values have."""

    def in_yaml(text: str) -> str:
        is_plain = re.fullmatch(r"[^\W\d][\w ./-]*|[1-9]\d*|0", text) and text.lower() != "null"
        return text if is_plain else json.dumps(text, ensure_ascii=False)

    text = in_yaml(value) if isinstance(value, str) else f"[{', '.join(map(in_yaml, value))}]"
    return f"--set {shlex.quote(f'{key}={text}')}"
