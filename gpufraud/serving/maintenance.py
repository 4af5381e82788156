"""Everything that a request should not wait for, in a thread of its own."""

import gc
import threading
from collections import deque
from collections.abc import Callable

from gpufraud.durations import parse_duration
from gpufraud.errors import InputError
from gpufraud.registry import Registry
from gpufraud.serving.monitoring.prometheus import Metrics
from gpufraud.serving.scorer import LiveScorer, Written
from gpufraud.serving.settings import Settings
from gpufraud.serving.shadow import Shadow
from gpufraud.serving.state.index import Index, logger
from gpufraud.serving.state.records import heading
from gpufraud.serving.state.retention import BLOCKS_MERGED, compact, due_horizon, remove_expired
from gpufraud.serving.state.stores import StateLost, StoreError
from gpufraud.serving.versions import resolve

INTERVAL_SECONDS = 0.25
MOST_EXTENSIONS = 50_000  # each costs a few kilobytes until the index is built anew


class Maintenance:
    def __init__(self, live_scorer: LiveScorer, settings: Settings, metrics: Metrics) -> None:
        """The version follows `settings.model`; without one, it is fixed."""
        self._live_scorer, self._settings, self._metrics = live_scorer, settings, metrics
        self._shadow: Shadow | None = None
        self._for_shadow: deque[Written] = deque()
        self._compacted = live_scorer.index.position  # reading it all again would hold up requests
        self._is_lost = self._awaits_shadow = False
        self._errors: dict[str, str] = {}
        self._stopped, self._counting = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._loop, name="maintenance", daemon=True)

    def start(self) -> None:
        self._attempt(self._follow_shadow)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        self._attempt(self._score_in_shadow)
        self._attempt(self._live_scorer.store.flush)

    def run_once(self) -> None:
        self._attempt(self._check_store)
        if not self._live_scorer.outage:
            following = self._follow, self._follow_shadow
            for job in self._score_in_shadow, *following, self._compact, self._expire:
                self._attempt(job)

    def count_answers(self) -> None:
        with self._counting:
            requests = _drained(self._live_scorer.written)
            self._metrics.count(requests, self._live_scorer.index.served)
            self._for_shadow.extend(requests if self._settings.shadow else ())

    def _score_in_shadow(self) -> None:
        # A request is queued just after its position is taken, so stop one short.
        settled = self._live_scorer.index.position - 1
        self.count_answers()
        requests = _drained(self._for_shadow)
        if self._shadow and (scores := self._shadow.score(requests, settled)):
            self._live_scorer.write(heading("shadows"), scores)

    def _loop(self) -> None:
        while not self._stopped.wait(INTERVAL_SECONDS):
            self.run_once()

    def _attempt(self, job: Callable[[], None]) -> None:
        """A failed job is logged once and tried again; requests go on meanwhile."""
        name = job.__name__.strip("_")
        try:
            job()
            self._errors.pop(name, None)
        except Exception as error:
            self._metrics.upkeep_failures.labels(name).inc()
            if self._errors.get(name) != str(error):
                logger.error(f"{name} failed: {error}", exc_info=not isinstance(error, InputError))
            self._errors[name] = str(error)

    def _check_store(self) -> None:
        if self._is_lost:  # new writers could make the log as long again, with other rows
            return
        try:
            self._live_scorer.store.flush()
            self._live_scorer.refresh()
        except StoreError as error:
            self._live_scorer.outage, self._is_lost = str(error), isinstance(error, StateLost)
            raise
        self._live_scorer.outage = None

    def _follow(self) -> None:
        index, ref = self._live_scorer.index, self._settings.model
        served = index.served
        try:
            served = resolve(ref, served) if ref else served
        finally:  # a broken alias must not stop the current version's rebuilds
            if served is not index.served or _is_due(index):
                self._live_scorer.announce(served)
                self._live_scorer.switch(Index(served, self._live_scorer.store))
                gc.collect()  # quick now, with hardly any recent rows to walk
        if served is not index.served:
            logger.info(f"Now serving {served.ref}")

    def _follow_shadow(self) -> None:
        if not self._settings.shadow:
            return
        shadow, production = self._shadow, self._live_scorer.index.served
        name, _, alias = self._settings.shadow.partition("@")
        if alias and name == production.name and alias not in Registry().aliases(name):
            if not self._awaits_shadow:
                logger.warning(f"Nothing scores in shadow until there is a {name}@{alias}")
            self._awaits_shadow = True
            self._replace_shadow(None)
            return
        self._awaits_shadow = False
        try:
            served = resolve(self._settings.shadow, shadow.index.served if shadow else None)
            if served.name != production.name:
                raise InputError(f"the shadow {served.ref} is no version of {production.name}")
        except InputError:
            self._replace_shadow(None)
            raise
        if served.number == production.number:
            self._replace_shadow(None)
        elif not shadow or served is not shadow.index.served or _is_due(shadow.index):
            self._live_scorer.announce(served)
            self._replace_shadow(Shadow(served, self._live_scorer.store))

    def _replace_shadow(self, new: Shadow | None) -> None:
        old, self._shadow = self._shadow, new
        if old:
            old.index.release()

    def _compact(self) -> None:
        if self._live_scorer.index.position - self._compacted >= BLOCKS_MERGED:
            self._compacted = compact(self._live_scorer.store, self._compacted)

    def _expire(self) -> None:
        index = self._live_scorer.index
        bundle, retention = index.served.bundle, parse_duration(self._settings.retention)
        horizon = None if index.is_outdated else due_horizon(index.live, bundle, retention)
        if horizon is not None:
            self._live_scorer.write(heading("expiries"), [(horizon,)])
            logger.warning(
                f"Live rows before {bundle.schema.clock.describe(horizon)} have expired. Lifetime "
                "windows no longer count those that are not in the model's training data."
            )
            remove_expired(self._live_scorer.store, horizon, bundle)


def _is_due(index: Index) -> bool:
    return index.is_outdated or index.extensions > MOST_EXTENSIONS


def _drained(queue: deque[Written]) -> list[Written]:
    return [queue.popleft() for _ in range(len(queue))]
