"""The command line: parse, call the Python API, print. Commands import the API when they run."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

import gpufraud

STARTED = time.monotonic()  # budgets count from here


@contextmanager
def importing() -> Iterator[None]:
    """Libraries leave no garbage, so the collector need walk them neither now nor at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main() -> None:
    with importing():
        from gpufraud.cli.app import run
    # A verb is imported when it is first named.
    gpufraud.__getattr__ = importing()(gpufraud.__getattr__)  # type: ignore[method-assign]
    run()
