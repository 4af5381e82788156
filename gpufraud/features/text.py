"""Functions of one text value, for derived columns. Each returns None where it finds nothing."""

import re

from gpufraud.data.times import Clock
from gpufraud.durations import DAY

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


def days(text: str, time_format: str) -> float:
    """Since 1970. A date in another form is an error, or the feature would vanish in silence."""
    return Clock(format=time_format).parse(text) / DAY


def email_domain(text: str) -> str:
    return text.rpartition("@")[2].lower()


def email_name(text: str) -> str:
    return email_domain(text).partition(".")[0]


def email_suffix(text: str) -> str | None:
    return email_domain(text).partition(".")[2].rpartition(".")[2] or None


def email_provider(text: str) -> str:
    return _PROVIDER_OF.get(email_name(text), email_name(text))


def device_maker(text: str) -> str | None:
    known = (maker for maker, pattern in _MAKERS.items() if re.search(pattern, text, re.I))
    return next(known, None) or extract(text.lower(), r"[a-z]+")


def product_name(text: str) -> str | None:
    """`mobile safari 11.0` is `mobile safari`."""
    return extract(text.lower(), r"^([^\d/]*[^\d/\s])")


def product_version(text: str) -> str | None:
    """`Mac OS X 10_13_1` is `10.13`."""
    return extract(text.replace("_", "."), r"\d+(?:\.\d+)?")


FUNCTIONS = {
    "lower": str.lower,
    "length": len,
    **{
        function.__name__: function
        for function in (
            *(extract, email_domain, email_name, email_suffix, email_provider),
            *(device_maker, product_name, product_version, days),
        )
    },
}
