"""Dates before the transaction, such as an account's opening, as the days that have passed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.dates import clock_as_saved, clock_like
from gpufraud.data.infer.names import as_setting, words
from gpufraud.data.io.raw import Raw
from gpufraud.data.times import NO_TIME, Clock, DayOrMonthError
from gpufraud.durations import DAY, UNITS
from gpufraud.errors import InputError

AGE_PREFIX = "days_since_"
_NOW = "col('<seconds>') / 86400 - "


def age_of(raw: Raw, name: str, sample: Raw, clock: Clock, config: Config) -> Clock | None:
    """The date's clock, if it comes before the transactions. One that is later on some rows was
    filled in afterwards, and would leak. `sample` has the date beside the transactions' time."""
    if not clock.calendar:
        return None
    times = columns.read_times(*columns.joined_time(sample, config.time), clock)
    try:
        own = clock_like(raw, name, clock, config.date_format)
    except DayOrMonthError as error:  # it matters only if one reading makes this an earlier date
        if any(_is_earlier(sample, name, Clock(format=form), times) for form in error.formats):
            raise
        return None
    except InputError:
        return None
    if not own.calendar or not _is_earlier(sample, name, own, times):
        return None
    try:
        columns.read_times(raw, name, own)
    except InputError as error:
        raise InputError(f"{error}; correct it, or use {as_setting('ignore', [name])}") from None
    return own


def with_ages(config: Config, dates: Mapping[str, Clock], taken: Raw) -> Config:
    """The config with a derived column for each date."""
    ages = {AGE_PREFIX + words(n).replace(" ", "_"): _age(n, dates[n]) for n in sorted(dates)}
    ages = {name: source for name, source in ages.items() if not taken.find(name)}
    return config.updated({"derived": ages | config.derived})


def is_age(name: str, expression: str) -> bool:
    """Whether `with_ages` made this derived column."""
    return name.startswith(AGE_PREFIX) and expression.startswith(_NOW)


def in_known_forms(raw: Raw, dates: Mapping[str, Clock]) -> Raw:
    """A scored file with its dates as the model reads them. One that is no date is refused here,
    where its line is known."""
    table = raw.table
    for name, clock in dates.items():
        if not (own := raw.find(name)):
            continue
        saved = clock_as_saved(raw, own, clock)
        times = columns.read_times(raw, own, saved)
        if saved != clock:
            moments = pa.array(times, pa.timestamp("us"), mask=times == NO_TIME)
            counts = (times - clock.origin) / UNITS[clock.unit or "s"]
            column = pa.array(counts, mask=times == NO_TIME) if clock.unit else moments
            table = table.set_column(raw.names.index(own), own, column)
    return replace(raw, table=table)


def _age(name: str, clock: Clock) -> str:
    if not clock.unit:
        return f"{_NOW}days(col({name!r}), {clock.format!r})"
    if clock.origin:
        return f"{_NOW}(col({name!r}) - {-clock.origin // DAY})"
    return f"{_NOW}col({name!r}) / {DAY // UNITS[clock.unit]}"


def _is_earlier(sample: Raw, name: str, clock: Clock, times: np.ndarray) -> bool:
    def parsed(value: object) -> int:
        with suppress(ValueError):
            return clock.parse(value)
        return NO_TIME

    dates = columns.parse_each(sample, name, parsed, np.int64)
    ages = (times - dates)[dates != NO_TIME]
    if len(ages) <= len(dates) // 10 or (ages < -DAY).mean() >= 0.01:
        return False
    # The time in another zone or year, or cut to its hour or day, is no age.
    is_cut = not (dates[dates != NO_TIME] % UNITS["h"]).any()
    if not is_cut and not (ages % (UNITS["h"] // 2)).any() and np.ptp(ages) <= 2 * DAY:
        return False
    if np.median(ages) > DAY:
        return True
    # A sign-up may be minutes old.
    is_copy = is_cut or np.ptp(ages) <= UNITS["h"]
    return bool(np.median(ages) > 0 and (ages < 0).mean() < 0.01 and not is_copy)
