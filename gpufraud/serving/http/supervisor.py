"""What the process that starts the workers does for them, under `gpufraud serve` or BentoML's.

They share a private folder for one run of the service. It holds their metrics, which BentoML would
mix with those of every other service on the same BENTOML_HOME, and the reason if one cannot start.
"""

import atexit
import os
import signal
import sys
import tempfile
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from gpufraud.errors import InputError
from gpufraud.home import home
from gpufraud.registry import Registry
from gpufraud.registry.usage import pinned
from gpufraud.serving.http.bentoml_internals import replace_dead_workers
from gpufraud.serving.settings import Settings, variable

_FOLDER, _SUPERVISOR = variable("run_folder"), variable("supervisor")
_FAILURE = "failure.txt"
_held = ExitStack()


def prepare(settings: Settings) -> None:
    """Before the first worker starts."""
    os.environ[_FOLDER] = _held.enter_context(tempfile.TemporaryDirectory(prefix="gpufraud-"))
    os.environ[_SUPERVISOR] = str(os.getpid())
    # Workers start in another folder, and may be started again after the registry has changed.
    os.environ["BENTOML_HOME"] = str(home().parent)
    if settings.state and "://" not in settings.state:
        os.environ[variable("state")] = str(Path(settings.state).expanduser().absolute())
    with suppress(InputError):  # the first worker reports it
        os.environ[variable("model")] = served_reference(settings)
    for ref in settings.model, settings.shadow:
        if ":" in ref:  # an alias protects its version by itself
            with suppress(InputError, OSError):
                _held.enter_context(pinned(Registry().resolve(ref)))
    replace_dead_workers()
    atexit.register(_exit)


def served_reference(settings: Settings) -> str:
    if settings.model:
        return settings.model
    if len(names := Registry().names()) != 1:
        choice = f"one of {', '.join(names)}" if names else "a model, after `gpufraud tune demo`"
        raise InputError(f"set {variable('model')} to {choice}")
    return names[0]


def finish() -> None:
    """After the last worker has stopped. Raises the error with which one gave up, if any."""
    with _held:
        folder = os.environ.pop(_FOLDER, None)
        if folder and (failure := Path(folder, _FAILURE)).exists():
            raise InputError(failure.read_text("utf-8"))


def _exit() -> None:
    try:
        finish()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        os._exit(2)  # `sys.exit` has no effect this late


def use_own_metrics() -> None:
    """In a worker, before it has any metric."""
    if folder := os.environ.get(_FOLDER):
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder


def give_up(error: Exception) -> NoReturn:
    """In a worker that cannot start: stop the service, which would start it again and again."""
    if not (folder := os.environ.get(_FOLDER)):
        raise error
    reason = str(error) if isinstance(error, InputError) else traceback.format_exc().rstrip()
    partial = Path(folder, f"{os.getpid()}.txt")
    partial.write_text(f"the service cannot start: {reason}", "utf-8")
    partial.replace(Path(folder, _FAILURE))
    # A supervisor that is busy starting workers drops the signal, and gets it from the next one.
    os.kill(int(os.environ[_SUPERVISOR]), signal.SIGTERM)
    os._exit(2)
