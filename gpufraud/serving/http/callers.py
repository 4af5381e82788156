"""Which fields callers send, noted for the promotion gate. Only their names are kept."""

import threading
from collections import deque
from contextlib import suppress
from typing import Any

from gpufraud.registry.usage import SentFields

_LATEST, _FROM_ONE_CALL = 100, 4  # transactions
_MOST_NAMES, _LONGEST_NAME, _LARGEST_TRANSACTION = 5000, 200, 100_000
_INTERVAL_SECONDS = 0.25


class CallerFields:
    def __init__(self, name: str) -> None:
        self._name, self._saved = name, SentFields.load(name)
        self._latest: deque[tuple[str, ...]] = deque(maxlen=_LATEST)
        self._alike, self._has_news, self._stopped = 0, False, threading.Event()
        self._thread = threading.Thread(target=self._loop, name="callers", daemon=True)
        self._thread.start()

    def note(self, transactions: list[dict[str, Any]], body_bytes: int) -> None:
        if body_bytes < _LARGEST_TRANSACTION * len(transactions):
            for names in map(tuple, transactions[:: len(transactions) // _FROM_ONE_CALL + 1]):
                self._alike = self._alike + 1 if self._latest and names == self._latest[-1] else 1
                if self._alike <= _LATEST:  # after that, the latest are all the same
                    self._latest.append(names)
                    self._has_news = True

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _loop(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopped.wait(_INTERVAL_SECONDS)
            if self._has_news:
                self._has_news = False
                self._save()

    def _save(self) -> None:
        first, *others = set(self._latest.copy())
        always = frozenset(name for name in first if len(name) < _LONGEST_NAME).intersection(
            *others
        )
        names = [name for name in set(first).union(*others) if len(name) < _LONGEST_NAME]
        earlier = self._saved.ever if self._saved and len(self._saved.ever) < _MOST_NAMES else ()
        if (fields := SentFields(always, frozenset(names).union(earlier))) != self._saved:
            with suppress(OSError):  # a container's home may be read-only, and has no gate
                fields.save(self._name)
                self._saved = fields
