"""Rules that raised an error. The payment still gets its answer, so this must not go unseen."""

import logging
import threading
import traceback
from collections import Counter

logger = logging.getLogger("bentoml.gpufraud")


class _Failures:
    """Counts them all for the metrics, and logs the first of each kind."""

    def __init__(self) -> None:
        self._counts, self._logged = Counter[str](), set[tuple[str, type]]()
        self._lock = threading.Lock()

    def add(self, rule: str, error: Exception) -> None:
        """Without a `rule`, it was a large call's rules together."""
        with self._lock:
            self._counts[rule] += 1
        if (rule, type(error)) not in self._logged:
            self._logged.add((rule, type(error)))
            if rule:
                what = f"The rule {rule} failed on a payment, and so did not fire"
            else:
                what = "The rules failed on a large call, and were tried on each payment"
            # The error's message may hold a payment's value.
            where = "".join(traceback.format_tb(error.__traceback__))
            logger.error(f"{what}: {type(error).__name__}\n{where}")

    def drained(self) -> Counter[str]:
        with self._lock:
            counts, self._counts = self._counts, Counter()
        return counts


FAILURES = _Failures()
