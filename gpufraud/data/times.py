"""How a time column is read: decided once from training's values, then stored with the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from gpufraud.data.values import canonical, is_missing, parse_number
from gpufraud.durations import DAY, SECOND, UNITS
from gpufraud.errors import InputError

NO_TIME = -(2**62)
LATEST = 250_000_000_000 * SECOND  # about the year 9900
ISO = "ISO 8601"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH, _MICROSECOND = _EPOCH.replace(tzinfo=None), timedelta(microseconds=1)
_PLAUSIBLE = range(788_918_400 * SECOND, 4_102_444_800 * SECOND)  # 1995 to 2100
_DATES = [
    *(
        mark.join(order).replace("%Y", year)
        for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))
        for mark, year in product("/.-", ("%Y", "%y"))
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y"),
    *("%d %b %y", "%d/%b/%Y", "%B %d %Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%d%b%Y", "%Y%m%d", "%Y %m %d", "%Y年%m月%d日"),
]
_HOURS = (
    *("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S %z", "%H:%M:%S.%f %z", "%H:%M:%S,%f"),
    *("%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%I:%M:%S%p", "%I:%M:%S.%f %p", "%I.%M.%S.%f %p"),
)
_CLOCKS = [
    *("", *(gap + hours for gap in (" ", ", ") for hours in _HOURS)),
    *(":%H:%M:%S", " %H", " %H %M", " %H.%M", " %H.%M.%S"),
    *(":%H:%M:%S %z", "-%H.%M.%S.%f", " %Hh%M", " at %I:%M %p"),
]
_NO_DATE = re.compile(r"'?0[-0/.: T]*Z?'?")  # as databases write a date that is not set
_UNIX = "%b %d %H:%M:%S %Y"
# Hours from UTC. Where an abbreviation is shared, it is the zone in most payments' exports.
_ZONES = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "MSK": 3, "WAT": 1, "SAST": 2, "CAT": 2, "EAT": 3, "IST": 5.5},
    **{"WIB": 7, "ICT": 7, "SGT": 8, "HKT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5},
    **{"ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "EST": -5},
    **{"EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HST": -10},
}
_ZONE = re.compile(rf" \(?({'|'.join(_ZONES)})(?:([-+]\d\d?):?(\d\d)?)?\)?(?= \d{{4}}$|$)")
_FRILLS = re.compile(r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(st|nd|rd|th)\b")
_DIGITS_ONLY = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_DAYS = range(25_569, 55_000)  # 1970 to 2050
_SPREADSHEET_ORIGIN = -25_569 * DAY


class DayOrMonthError(InputError):
    """Each of the `formats` reads every value, and they disagree."""

    def __init__(self, message: str, formats: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.formats = formats


@dataclass(frozen=True)
class Clock:
    unit: str | None = None  # of times given as numbers
    format: str = ISO  # of times given as text
    calendar: bool = True  # false where times count from an unknown origin
    origin: int = 0  # of a spreadsheet's day numbers

    def parse(self, value: Any) -> int:
        """Microseconds since the origin, or NO_TIME for a missing value."""
        is_iso = type(value) is str and self.format == ISO and not self.unit and "-" in value
        if is_iso and (moment := _read(value, ISO)):  # the usual case in a request, quickly
            return _microseconds(moment)
        if is_missing(value):
            return NO_TIME
        if isinstance(value, date):
            return _microseconds(value)
        if self.unit:
            return self._parse_count(value)
        written = str(canonical(value))
        if _NO_DATE.fullmatch(written):
            return NO_TIME
        for text, offset in dict.fromkeys([_without_zone(written), (written, 0)]):
            for pattern in _forms_of(self.format):
                if (moment := _read(text, pattern)) is not None:
                    return _microseconds(moment) - (0 if moment.tzinfo else offset)
        raise ValueError(f"is not a time that exists in the form {self.format}")

    def _parse_count(self, value: Any) -> int:
        count = canonical(value)
        if self.calendar and isinstance(count, str) and (moment := _read(count, ISO)):
            return _microseconds(moment)
        mark = "," if self.origin and "," in str(count) else "."
        number = count if isinstance(count, int) else parse_number(value, mark)
        time = round(number * UNITS[self.unit or "s"])
        if isinstance(value, bool) or abs(time) > LATEST:
            raise ValueError(f"is not a time in the unit {self.unit!r}")
        if self.calendar and self.unit == "ms" and time * 1000 in _PLAUSIBLE:
            raise ValueError("counts seconds, but the model's times count milliseconds")
        if self.origin:  # a day's fraction is not exact
            return self.origin + round(time / SECOND) * SECOND
        return time

    def describe(self, time: int) -> str:
        if self.calendar:
            return (_EPOCH + timedelta(microseconds=time)).date().isoformat()
        return f"day {time // DAY}"


@cache
def _forms_of(pattern: str) -> list[str]:
    """Spreadsheets leave out midnight or seconds, and ISO text means one thing in any file."""
    day = "%Y-%m-%d" if pattern == ISO else re.split(r"(?:,| at)?[ :-]%[HI]", pattern)[0]
    return list(dict.fromkeys((pattern, ISO, *(day + clock for clock in _CLOCKS))))


def _without_zone(text: str) -> tuple[str, int]:
    """The bare time, without quotes or a weekday, and its named zone's distance from UTC."""
    text = _FRILLS.sub("", text.strip().strip("'\"")[:100])
    if not (zone := _ZONE.search(text)):
        return text, 0
    name, hours, minutes = zone.groups()
    offset = int(hours) + int(hours[0] + (minutes or "0")) / 60 if hours else _ZONES[name]
    return text.replace(zone[0], ""), round(offset * UNITS["h"])


def clock_of_numbers(column: str, counts: np.ndarray, unit: str | None) -> Clock:
    """`counts` are some of the column's values."""
    low, typical, high = np.quantile(counts, [0.01, 0.5, 0.99], method="nearest").tolist()
    if not abs(typical) < LATEST:
        raise InputError(f"column {column!r}: {typical:g} is too large for a time in s, ms or us")
    digits = f"{typical:.0f}"
    pattern = _DIGITS_ONLY.get(len(digits), "")
    if not unit and digits[:2] in ("19", "20") and _read(digits, pattern):
        return Clock(format=pattern)
    if unit in ("d", None) and low >= _SPREADSHEET_DAYS.start and high < _SPREADSHEET_DAYS.stop:
        return Clock("d", origin=_SPREADSHEET_ORIGIN)
    fitting = [u for u in ("s", "ms", "us") if round(typical * UNITS[u]) in _PLAUSIBLE]
    if not unit and not fitting:
        raise InputError(
            f"column {column!r} counts time in steps (such as {typical:g}) of an unknown "
            "length; say which with --time-unit s|ms|h|d"
        )
    unit = unit or fitting[0]
    return Clock(unit=unit, calendar=round(typical * UNITS[unit]) in _PLAUSIBLE)


def clock_of_texts(
    column: str, texts: Sequence[str], setting: str = "time_format", like: str = ""
) -> Clock:
    """The one format that reads the column. Values that it cannot read are reported later.

    Where no value shows whether the day or the month comes first, the format `like` decides.
    """
    # A spread of values settles the format without parsing every one several times.
    spread = [_without_zone(text)[0] for text in texts[:: max(1, len(texts) // 20)]]
    if 2 * sum(_read(text, ISO) is not None for text in spread) > len(spread):
        return Clock()
    marks = set("".join(spread))
    patterns = [day + clock for day, clock in product(_DATES, _CLOCKS)] + [_UNIX]
    patterns = [p for p in patterns if marks.issuperset(re.sub(r"%.|\s", "", p))]
    patterns = [p for p in patterns if any(_read(text, p) for text in spread[::3])]
    days = list({text.split(":")[0][:11]: text for text in texts}.values())[:20_000]
    days = [_without_zone(text)[0] for text in days]
    hits = {p: sum(_read(text, p) is not None for text in days + spread) for p in patterns}
    best = [pattern for pattern in hits if hits[pattern] == max(hits.values())]
    if not best:
        raise InputError(
            f"column {column!r} has times like {spread[0][:40]!r} in an unknown form; "
            f"give it with --set {setting}=FORMAT, where %Y, %m, %d, %H, %M and %S stand for the "
            "year, month, day, hour, minute and second, and %b for a month's name"
        )
    if swapped := _with_year_first(best, days, like):
        return Clock(format=swapped)
    if like[:2] in ("%d", "%m"):
        best = [pattern for pattern in best if pattern[:2] == like[:2]] or best
    if any(_read(text, best[0]) != _read(text, other) for other in best[1:] for text in days):
        raise DayOrMonthError(
            f"column {column!r}: no row settles whether {spread[0]!r} has the day or the month "
            f"first; use --set {setting}='{best[0]}' or --set {setting}='{best[1]}'",
            best,
        )
    return Clock(format=best[0])


def _with_year_first(patterns: Sequence[str], texts: Sequence[str], like: str) -> str | None:
    """`24-01-15` also reads as a day in 2015. The field that varies far more is the day."""
    for pattern in patterns:
        swapped = re.sub(r"^%d(.)%m\1%y", r"%y\1%m\1%d", pattern)
        if swapped == pattern:
            continue
        moments = [moment for text in texts if (moment := _read(text, swapped))]
        years, days = {m.year for m in moments}, {m.day for m in moments}
        varies = len(days) > max(6, 2 * len(years)) and min(years) >= 2010
        if len(moments) > 0.99 * len(texts) and (varies or like.startswith("%y")):
            return swapped
    return None


def _read(text: str, pattern: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if pattern == ISO else datetime.strptime(text, pattern)
    except (ValueError, re.error):  # a pattern may name a field twice
        return None


def _microseconds(moment: date) -> int:
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND
