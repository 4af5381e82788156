"""Checks on the simulators' arguments."""

from numbers import Integral

from gpufraud.errors import InputError

MAX_DAYS = 10_000  # day counts are stored in 16 bits
MAX_POPULATION = 2**31 - 1  # ids are stored in 32 bits


def check_arguments(days: int, seed: int, **populations: int) -> None:
    """Raise InputError, naming the argument, unless each is a whole number in its range."""
    _check_whole("days", days, 1, MAX_DAYS)
    _check_whole("seed", seed, 0, 2**64 - 1)
    for name, size in populations.items():
        _check_whole(name, size, 1, MAX_POPULATION)


def _check_whole(name: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
