"""Dates before the transaction, such as an account's opening, as the days that have passed."""

from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from gpufraud.config import Config
from gpufraud.data import columns
from gpufraud.data.infer.exclusions import A_DATE, listed_columns, reason_to_leave_out
from gpufraud.data.infer.roles import holds_dates, words
from gpufraud.data.io.raw import Raw
from gpufraud.data.schema import clock_like, infer_clock
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.durations import DAY
from gpufraud.errors import InputError

AGE_PREFIX = "days_since_"
MOST_DATES = 300_000  # different ones in a column; each is parsed in Python


def with_ages(raw: Raw, config: Config) -> Config:
    """The config with a derived column for each. A date that is later on some rows was filled in
    afterwards, and would leak."""
    dated = [name for name in raw.names if name not in config.time and holds_dates(raw.table[name])]
    taken = {config.id, config.label, config.label_time, *config.ignore}
    taken.update(listed_columns(config, dated))
    dated = [n for n in dated if n not in taken and reason_to_leave_out(raw, n) == A_DATE]
    if not dated:
        return config
    rows = np.arange(0, len(raw.table), _step(raw))
    sample = Raw(raw.origin, raw.table.select([*config.time, *dated]).take(rows))
    ages = {}
    for name in dated:
        feature = AGE_PREFIX + words(name).replace(" ", "_")
        with suppress(InputError):  # then it is left out and named, like any other date
            if not raw.find(feature) and (own := _clock_of_age(raw, sample, name, config)):
                ages[feature] = f"col('<seconds>') / 86400 - days(col({name!r}), {own.format!r})"
    return config.updated({"derived": ages | config.derived})


def _clock_of_age(raw: Raw, sample: Raw, name: str, config: Config) -> Clock | None:
    time = columns.joined_time(sample, config.time)
    clock = infer_clock(*time, config)
    if not clock.calendar or len(pc.unique(raw.table[name])) > MOST_DATES:
        return None
    own = clock_like(raw, name, Clock(format=clock.format), config)
    dates = columns.read_times(raw, name, own)[:: _step(raw)]
    return own if _is_earlier(dates, columns.read_times(*time, clock)) else None


def _step(raw: Raw) -> int:
    return len(raw.table) // 2000 + 1


def _is_earlier(dates: np.ndarray, times: np.ndarray) -> bool:
    ages = (times - dates)[dates != NO_TIME]
    filled = len(ages) > len(dates) // 10
    return bool(filled and (ages < -DAY).mean() < 0.01 and np.median(ages) > DAY)
