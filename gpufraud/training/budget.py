"""The wall time that a command may take."""

import math
import time
from dataclasses import dataclass

from gpufraud.config import Search
from gpufraud.durations import SECOND, parse_duration


@dataclass(frozen=True)
class Budget:
    started: float  # on the monotonic clock
    seconds: float  # infinite when a number of trials is asked for, so that no clock decides

    @classmethod
    def of(cls, search: Search, started: float) -> "Budget":
        return cls(started, math.inf if search.trials else parse_duration(search.budget) / SECOND)

    @property
    def deadline(self) -> float:
        return self.started + self.seconds

    def spent(self) -> float:
        return time.monotonic() - self.started

    def left(self) -> float:
        return self.seconds - self.spent()

    def after_share(self, share: float) -> float:
        """The moment at which this share of the time left will be gone."""
        return time.monotonic() + share * self.left()
