"""What one raw value means. Files apply these to distinct values, the service to each field."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeAlias

Level: TypeAlias = int | str | None  # a category's canonical value

MISSING_WORDS = (
    *("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "\\N", "<NA>", "NaT"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "(null)", "-", "--", "?"),
    *("0000-00-00", "0000-00-00 00:00:00", "00/00/0000", "00.00.0000"),  # a database's "no date"
)
ROUNDED_CODE = re.compile(r"\d([.,]\d+)?E\+[12]\d")  # as a spreadsheet shows a long number
# Text that `canonical` returns as it is, so that Arrow can pass over millions of ids.
ALREADY_CANONICAL = (
    r"^(0\d+|[A-Za-z][\w #.,@:/-]{4,}\w|[A-Za-z]\d+|\d[\w-]*[A-Za-z][\w-]*"
    r"|\d{1,3}(\.\d{1,3}){3}(/\d\d?)?)$"
)
COUNTRY_CODE = re.compile(r"[A-Z]{2}")  # among these, NA is Namibia or North America
ANY_VALUE = "*"  # in `fraud_values`
LARGEST = 3.4e38  # XGBoost works in float32

_MISSING = frozenset(MISSING_WORDS)
_is_canonical = re.compile(ALREADY_CANONICAL, re.ASCII).fullmatch
_WHOLE = re.compile(r"(-?0|-?[1-9]\d{0,38})(?:\.0+)?", re.ASCII)
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "\u200b\ufeff")
_GROUPED_CARD = re.compile(r"[1-9]\d{3}([ -])\d{4,6}(\1\d{3,5}){1,3}|[1-9]\d{0,2}([ ,.]\d{3}){4,6}")
_TRUTH = {"true": 1, "false": 0}
_CURRENCY = (
    r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₦]|EUR|USD|GBP|CHF|CAD|AUD|INR|JPY|BRL|IDR|SEK|NOK|DKK|PLN|CZK"
    r"|HUF|MXN|ZAR|NGN|KES|KSh|Ksh|UGX|TZS|GHS|PHP|CNY|SGD|HKD|NZD|AED|Rp|Rs\.?|kr|zł|Kč)"
)
_MONEY = re.compile(rf"([-+]?)\s*{_CURRENCY}?\s*([-+]?)([\d.,'\s]+?)\s*{_CURRENCY}?(-?)")
_BOOKED = re.compile(r"([^A-Za-z]{1,40}?|[A-Z]{3} ?[^A-Za-z]{1,40}?) ?(CR|DR|DB|Cr|Dr|cr|dr)\.?")
_DIGITS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:(?:,\d\d)*[,'\s]\d{3})+)(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.'\s]\d{3})+)(?:,\d*)?"),
}
# With the words for true and false of spreadsheets in other languages.
_FRAUD_WORDS = frozenset(
    {1, "t", "yes", "y", "fraud", "fraudulent", "chargeback", "ja", "j", "oui", "sí", "si", "sim"}
    | {"wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "fraude", "betrug"}
)
_LEGIT_WORDS = frozenset(
    {0, "f", "no", "n", "legit", "legitimate", "genuine", "normal", "ok", "nein", "non", "não"}
    | {"falsch", "faux", "falso", "onwaar", "nee", "nao", "valid", "clean", "good"}
    | {
        f"{no}{gap}{word}"
        for no in ("no", "non", "not")
        for gap in ("", " ", "_", "-", " - ")
        for word in ("fraud", "fraudulent")
    }
)
_DECLINED_WORDS = re.compile(r"declined?|rejected|blocked|refused|denied|t|yes|y|1")


def tidy(text: str) -> str:
    """One spelling for what looks the same: composed accents, plain spaces and no padding."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS)
    return text.strip("\0").strip()


def is_missing(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and value.strip() in _MISSING)


def canonical(value: Any) -> Level:
    """`7`, `7.0` and `"7"` are one value. `"007"` is another."""
    if type(value) is int or (type(value) is str and len(value) < 64 and _is_canonical(value)):
        return value
    if is_missing(value):
        return None
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str | float | Decimal) and not hasattr(value, "isoformat"):
        raise ValueError("is neither text nor a number")
    text = tidy(str(value))
    if "E+" in text and ROUNDED_CODE.fullmatch(text):
        raise ValueError("is a long number that a spreadsheet has rounded; export it as text")
    if text.startswith('="') and text.endswith('"'):  # how exports keep Excel from rounding it
        text = text[2:-1]
    if 16 < len(text) < 26 and _GROUPED_CARD.fullmatch(text):
        text = re.sub(r"\D", "", text)
    whole = _WHOLE.fullmatch(text)
    return int(whole[1]) if whole else _TRUTH.get(text.lower(), text)


def na_as_code(value: Any) -> Level:
    """Of a value that is missing in other columns, what it is among country codes."""
    return "NA" if isinstance(value, str) and value.strip() == "NA" else None


def parse_number(value: Any, decimal: str = ".") -> float:
    """A finite number, or NaN for a missing value."""
    if is_missing(value):
        return math.nan
    try:
        number = _parse_text(tidy(value), decimal) if isinstance(value, str) else float(value)
    except (TypeError, ValueError):
        form = " with a decimal comma" if decimal == "," else ""
        raise ValueError(f"is not a number{form}") from None
    except OverflowError:
        number = math.inf
    if not abs(number) <= LARGEST:
        raise ValueError("is too large to be a real value")
    return number


def _parse_text(text: str, decimal: str) -> float:
    text = text.removesuffix("%").rstrip()
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if booked := _BOOKED.fullmatch(text):  # a debit is money spent, and a credit money returned
        return abs(_parse_text(booked[1], decimal)) * (-1 if booked[2][0] in "Cc" else 1)
    if text.startswith("(") and text.endswith(")"):
        return -abs(_parse_text(text[1:-1].strip("() ")[:400], decimal))
    money = _MONEY.fullmatch(text.replace("\N{MINUS SIGN}", "-")) if len(text) < 64 else None
    if money and _DIGITS[decimal].fullmatch(money[3]):
        digits = re.sub(rf"[^\d{decimal}]", "", money[3]).replace(",", ".")
        return -float(digits) if "-" in (money[1], money[2], money[4]) else float(digits)
    if "_" in text or (decimal == "," and "." in text):
        raise ValueError(text)
    return float(text.replace(decimal, "."))  # exponents, and infinities for the caller to refuse


def parse_label(value: Any, fraud_values: Sequence[str], unknown_values: Sequence[str]) -> float:
    """1 for fraud, 0 for legitimate, NaN for unknown."""
    word = plain_word(value)
    if word is None or word in map(plain_word, unknown_values):
        return math.nan
    if fraud_values:
        return float(ANY_VALUE in fraud_values or word in map(plain_word, fraud_values))
    if word in _FRAUD_WORDS or word in _LEGIT_WORDS:
        return float(word in _FRAUD_WORDS)
    raise ValueError("is not a label")


def is_declined(value: Any, declined_values: Sequence[str] = ()) -> bool:
    if declined_values:
        return plain_word(value) in map(plain_word, declined_values)
    return bool(_DECLINED_WORDS.fullmatch(str(plain_word(value))))


def plain_word(value: Any) -> Level:
    """A label's or a status's value, whatever its letter case, quotes or final period."""
    level = canonical(
        value.strip().strip("'").removesuffix(".") if isinstance(value, str) else value
    )
    return level.lower() if isinstance(level, str) else level
