"""Spans of time. Inside the package every time and span is a whole number of microseconds."""

import re

from gpufraud.errors import InputError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
UNITS = {"us": 1, "ms": 1000, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
LONGEST = 36_500 * DAY


def parse_duration(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(us|ms|s|m|h|d|w)\s*", text)
    span = round(float(match[1]) * UNITS[match[2]]) if match else 0
    if not 0 < span <= LONGEST:
        raise InputError(f"{text!r} is not a duration; write it like 90s, 15m, 12h or 30d")
    return span
