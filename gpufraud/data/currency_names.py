"""How currencies are written, and the check that later amounts are in training's only one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpufraud.data.values import canonical

CODES = (
    "AED ARS AUD BDT BGN BHD BOB BRL BTC CAD CHF CLP CNY COP CRC CZK DKK DOP DZD EGP ETB ETH EUR "
    "GBP GEL GHS GTQ HKD HRK HUF IDR ILS INR IQD IRR ISK JOD JPY KES KRW KWD KZT LBP LKR MAD MXN "
    "MYR NGN NOK NPR NZD OMR PEN PHP PKR PLN PYG QAR RMB RON RSD RUB RWF SAR SEK SGD THB TND TRY "
    "TWD TZS UAH UGX USD UYU UZS VND XAF XOF ZAR ZMW"
).replace(" ", "|")
MARK = re.compile(rf"{CODES}|[A-Z]{{0,2}}[$€£¥₹₩₽₺₦]")  # beside an amount's digits
CURRENCY = re.compile(rf"{MARK.pattern}|(\w+ )?(DOLLAR|EURO|POUND|YEN|YUAN|RUPEE|PESO|FRANC)S?")
_ANY_CODE = re.compile(r"[A-Z]{3}|\d{1,3}")
_CODES_OF_SIGN = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP",
    "¥": "JPY CNY RMB",
    **{"US$": "USD", "R$": "BRL", "€": "EUR", "£": "GBP", "₹": "INR"},
    **{"₩": "KRW", "₽": "RUB", "₺": "TRY", "₦": "NGN"},
}


@dataclass(frozen=True)
class SoleCurrency:
    """The one currency of training's amounts. Without a rate, no other can be weighed."""

    name: str
    amount: str  # the column whose values may carry a sign or a code
    column: str | None = None  # that names each row's currency; later rows need not have it
    sign: str | None = None  # that training's amounts carried

    @property
    def checks(self) -> dict[str, Callable[[Any], None]]:
        """By column, a function that raises `ValueError` for a value in another currency."""
        named = {self.column: self._check_name} if self.column else {}
        return {self.amount: self._check_amount, **named}

    def _check_amount(self, value: Any) -> None:
        if isinstance(value, str) and (mark := MARK.search(value)) and mark[0] != self.sign:
            self._check_name(mark[0])

    def _check_name(self, value: Any) -> None:
        if value == self.name:  # the usual case in a request, quickly
            return
        own, other = self.name, str(canonical(value)).upper()
        if other.lstrip("0") == own.lstrip("0") or _is_sign(own, other) or _is_sign(other, own):
            return
        if CURRENCY.fullmatch(other) or _ANY_CODE.fullmatch(other):
            raise ValueError(
                f"is not in {own}, the only currency that the model knows; convert the amount, or "
                f"tune with --set 'rates={{{own}: 1, {other}: RATE}}'"
            )


def _is_sign(sign: str, code: str) -> bool:
    return code in _CODES_OF_SIGN.get(sign, "").split()
