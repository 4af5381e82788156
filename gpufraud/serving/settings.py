"""The service's settings. They are environment variables, since BentoML starts the workers."""

import os
from dataclasses import dataclass, field, fields

from gpufraud.durations import DAY, parse_duration
from gpufraud.errors import InputError

LABELS_ACCEPTED_FOR = 180 * DAY


@dataclass(frozen=True)
class Settings:
    """Each is read from GPUFRAUD_ and its name in capitals."""

    model: str = ""
    shadow: str = ""
    state: str = field(default="", repr=False)  # a URL may hold a password
    api_key: str = field(default="", repr=False)
    workers: str = "1"
    retention: str = "365d"

    @classmethod
    def read(cls) -> "Settings":
        given = {own.name: os.environ.get(variable(own.name)) for own in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value})

    def __post_init__(self) -> None:
        if not self.workers.isdecimal() or int(self.workers) < 1:
            raise InputError(f"{variable('workers')} is a number from 1, not {self.workers!r}")
        if parse_duration(self.retention) < LABELS_ACCEPTED_FOR:
            raise InputError(f"{variable('retention')} must be 180d or more, for late chargebacks")


def variable(setting: str) -> str:
    return f"GPUFRAUD_{setting.upper()}"
