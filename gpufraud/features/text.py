"""Functions of one text value, for derived columns. Each returns None where it finds nothing."""

import inspect
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_PROVIDERS = {
    "google": ("gmail", "googlemail"),
    "microsoft": ("hotmail", "live", "msn", "outlook"),
    "yahoo": ("yahoo", "ymail", "rocketmail"),
    "apple": ("icloud", "mac", "me"),
    "att": ("att", "bellsouth", "sbcglobal", "prodigy"),
    "centurylink": ("centurylink", "embarqmail", "q"),
    "spectrum": ("charter", "roadrunner", "twc"),
    "aol": ("aim", "aol"),
}
_PROVIDER_OF = {name: provider for provider, names in _PROVIDERS.items() for name in names}
_V4_WITHIN_V6 = bytes(10) + b"\xff\xff"
_MAKERS = {
    "samsung": r"samsung|^(sm|gt|sgh|sch)-",
    "motorola": r"moto|^xt\d",
    "huawei": r"huawei|honor|^[a-z]{3}-l\d\d|^hi6",
    "lg": r"^lg|^lm-|^vs\d{3}",
    "xiaomi": r"redmi|^mi |xiaomi",
    "sony": r"^[d-h]\d{4}\b",
    "zte": r"zte|blade|^z\d{3}",
    "alcatel": r"alcatel|^\d{4}[a-z]\b",
    "google": r"pixel|nexus",
    "apple": r"^ios|iphone|ipad|^mac",
    "windows": r"windows|trident",
    "firefox": r"^rv:",
}


def extract(text: str, pattern: str) -> str | None:
    """The pattern's first group, or the whole match if it has none."""
    match = re.search(pattern, text)
    return match and match[1 if match.re.groups else 0]


def email_domain(text: str) -> str:
    return text.rpartition("@")[2].lower()


def email_name(text: str) -> str:
    return email_domain(text).partition(".")[0]


def email_suffix(text: str) -> str | None:
    return email_domain(text).partition(".")[2].rpartition(".")[2] or None


def email_provider(text: str) -> str:
    return _PROVIDER_OF.get(email_name(text), email_name(text))


def ip_prefix(text: str, v4_bits: int = 24, v6_bits: int = 48) -> str | None:
    """The network of an address, such as `203.0.113.0/24`. A whole number is an IPv4 address."""
    with suppress(OSError, ValueError, OverflowError):
        if ":" in text:
            packed = socket.inet_pton(socket.AF_INET6, text).removeprefix(_V4_WITHIN_V6)
        else:
            is_number = text.isdigit()
            packed = int(text).to_bytes(4) if is_number else socket.inet_pton(socket.AF_INET, text)
        family, bits = (socket.AF_INET, v4_bits) if len(packed) == 4 else (socket.AF_INET6, v6_bits)
        dropped = max(8 * len(packed) - bits, 0)
        network = (int.from_bytes(packed) >> dropped << dropped).to_bytes(len(packed))
        return f"{socket.inet_ntop(family, network)}/{bits}"
    return None


def leading_digits(text: str, count: int = 6) -> str | None:
    """A card's BIN, even from `4111 11** **** 1111`."""
    digits = text.replace(" ", "").replace("-", "")[:count]
    return digits if len(digits) == count and digits.isdigit() else None


def device_maker(text: str) -> str | None:
    known = (maker for maker, pattern in _MAKERS.items() if re.search(pattern, text, re.I))
    return next(known, None) or extract(text.lower(), r"[a-z]+")


def product_name(text: str) -> str | None:
    """`mobile safari 11.0` is `mobile safari`."""
    return extract(text.lower(), r"^([^\d/]*[^\d/\s])")


def product_version(text: str) -> str | None:
    """`Mac OS X 10_13_1` is `10.13`."""
    return extract(text.replace("_", "."), r"\d+(?:\.\d+)?")


def lower(text: str) -> str:
    return text.lower()


def length(text: str) -> int:
    return len(text)


def accepts(function: Callable[..., Any], arguments: list[Any]) -> bool:
    """Whether these may follow the text: as many as it takes, each a text or a count as it says."""
    _, *parameters = inspect.signature(function).parameters.values()
    needed = sum(parameter.default is parameter.empty for parameter in parameters)
    return needed <= len(arguments) <= len(parameters) and all(
        type(value) is parameter.annotation and (isinstance(value, str) or value > 0)
        for value, parameter in zip(arguments, parameters, strict=False)
    )


FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(lower, length, extract, email_domain, email_name, email_suffix, email_provider),
        *(ip_prefix, leading_digits, device_maker, product_name, product_version),
    )
}
