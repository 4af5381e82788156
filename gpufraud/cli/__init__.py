"""The command line: parse, call the Python API, print. Commands import the API when they run."""

import time

STARTED = time.monotonic()  # budgets count from here


def main() -> None:
    from gpufraud.cli.app import run

    run()
