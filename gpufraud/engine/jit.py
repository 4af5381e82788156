"""Compiling with Numba, and reading its cache quickly. Importing this imports Numba."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _QuickCache(FunctionCache):
    """Numba's own first imports all that compiling could need, SciPy's linear algebra included.
    That is over half of its start, and machine code from the cache needs only the runtime."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except (AttributeError, OSError, TypeError):  # another Numba may be laid out otherwise
            return super().load_overload(signature, context)


class _GivingUp(event.Listener):
    """Ends a background compile between two of its passes, once the process is waiting to exit.
    A daemon thread could be in LLVM while that is unloaded, and crash the exit."""

    def on_start(self, _: Any) -> None:
        if threading.current_thread().name == "compile" and not threading.main_thread().is_alive():
            raise SystemExit

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:run_pass", _GivingUp())


def compiled(function: Callable[..., Any], signature: str | None = None, **options: Any) -> Any:
    """It releases the interpreter lock. With a `signature`, it is compiled now and for no other."""
    dispatcher = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # no folder for the cache can be written
        dispatcher._cache = _QuickCache(function)
    if signature:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    return dispatcher
