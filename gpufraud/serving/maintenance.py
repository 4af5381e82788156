"""Everything that a request should not wait for.

One thread watches the store, so that an outage shows at once. Another does the jobs that may take
long, such as indexing the log for a new version. A third reads the index into memory. Each holds up
requests while it runs Python, so they first look cheaply whether there is anything to do.
"""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gpufraud.durations import SECOND, parse_duration
from gpufraud.errors import InputError
from gpufraud.registry import Registry
from gpufraud.registry.location import ledger_file
from gpufraud.serving.answers import Written
from gpufraud.serving.monitoring.prometheus import Metrics
from gpufraud.serving.rules.stored import own_documents
from gpufraud.serving.scorer import LiveScorer
from gpufraud.serving.settings import Settings
from gpufraud.serving.shadow import Shadow
from gpufraud.serving.state.follower import MOST_APPLIED, Follower, folder_of, opened
from gpufraud.serving.state.index.folder import logger
from gpufraud.serving.state.index.jobs import Jobs
from gpufraud.serving.state.index.segments import Segment
from gpufraud.serving.state.index.tail import Index
from gpufraud.serving.state.index.warming import warming
from gpufraud.serving.state.live_log import unlogged
from gpufraud.serving.state.records import document, heading, table
from gpufraud.serving.state.retention import BLOCKS_MERGED, COMPACTED, EXPIRED, expire
from gpufraud.serving.state.stores import StateLost
from gpufraud.serving.versions import Served, resolve

INTERVAL_SECONDS, WATCH_SECONDS = 0.25, 0.05
LONGEST_TAIL = 5000  # rows; each costs a worker a few kilobytes until it is in a segment
_COUNT_SECONDS, _THOROUGH_SECONDS, _COLLECTION_SECONDS, _EXPIRY_SECONDS = 1, 5, 60, 3600
_UNCOMPACTED = 100  # the latest blocks, which workers may still be reading


class Maintenance:
    def __init__(self, live_scorer: LiveScorer, settings: Settings, metrics: Metrics) -> None:
        """The version follows `settings.model`; without one, it is fixed."""
        self._live_scorer, self._settings, self._metrics = live_scorer, settings, metrics
        self._shadow: Shadow | None = None
        self._for_shadow: deque[Written] = deque(maxlen=50_000)
        self._is_lost = self._awaits_shadow = False
        self._compacted, self._expired = -1, 0  # positions
        self._next_expiry = self._next_check = self._next_count = self._next_thorough = 0.0
        self._next_collection = 0.0
        self._jobs, self._seen = Jobs(live_scorer.store), list[Any]()
        live_scorer.keep_transactions(bool(settings.shadow))
        self._fresh_seconds = 0.0  # for so long after a request, catching up is needless
        self._warmed: Sequence[Segment] = ()
        self._errors: dict[str, str] = {}
        self._stopped, self._counting = threading.Event(), threading.Lock()
        self._threads = [
            threading.Thread(target=self._loop, args=job, name="maintenance", daemon=True)
            for job in (
                (self._watch, WATCH_SECONDS),
                (self._work, INTERVAL_SECONDS),
                (self._warm, INTERVAL_SECONDS),
            )
        ]
        _prepare(live_scorer.index)

    def start(self) -> None:
        for risk in self._live_scorer.store.risks():
            logger.warning(risk)
        self._attempt(self._follow_shadow)
        self._jobs.may_start, self._fresh_seconds = True, WATCH_SECONDS
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(timeout=5)  # an index may be half built; the next start goes on with it
        self._jobs.stop()
        if not any(thread.is_alive() for thread in self._threads):
            self._attempt(self._score_in_shadow)
        self._attempt(self._live_scorer.store.check)

    def run_once(self) -> None:
        self._next_thorough = 0
        self._attempt(self._check_store)
        self._attempt(self.count_answers)
        self._work()

    def count_answers(self) -> None:
        with self._counting:
            self._next_count = time.monotonic() + _COUNT_SECONDS
            requests = _drained(self._live_scorer.written)
            self._metrics.count(requests, self._live_scorer.served)
            self._for_shadow.extend(requests if self._settings.shadow else ())

    def _loop(self, job: Callable[[], None], seconds: float) -> None:
        while not self._stopped.wait(seconds):
            job()

    def _watch(self) -> None:
        if self._live_scorer.outage or time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + INTERVAL_SECONDS
            self._attempt(self._check_store)
            if time.monotonic() >= self._next_count:
                self._attempt(self.count_answers)
        else:
            self._attempt(self._catch_up)

    def _work(self) -> None:
        jobs = [self._score_in_shadow] if self._settings.shadow else []
        if self._may_have_changed():
            jobs += self._follow, self._index, self._follow_shadow
        for job in *jobs, self._compact, self._live_scorer.store.offload, self._expire:
            if not self._live_scorer.outage:
                self._attempt(job)
        self._jobs.rest()

    def _may_have_changed(self) -> bool:
        """The aliases, the rules or the index. A sign may be missed, so at times it says yes."""
        followers = self._live_scorer.follower, *([self._shadow.follower] if self._shadow else [])
        signs: list[Any] = [own_documents(followers[0].index.summary.documents)]
        with suppress(OSError):  # a Bento has no ledger
            signs.append(ledger_file().stat().st_mtime_ns)
        for own in followers:
            with suppress(OSError):
                signs.append(list(own.folder.path.iterdir()))
        has_work = any(
            own.index.size >= LONGEST_TAIL or own.index.skipped or own.retired for own in followers
        )
        is_due = self._errors or time.monotonic() >= self._next_thorough
        if not (has_work or is_due or signs != self._seen):
            return False
        self._seen, self._next_thorough = signs, time.monotonic() + _THOROUGH_SECONDS
        return True

    def _warm(self) -> None:
        if (segments := self._live_scorer.index.segments) is not self._warmed:
            done, self._warmed = self._warmed, segments
            for _ in warming(segments, done):
                if self._stopped.is_set():
                    return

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

    def _catch_up(self) -> None:
        self._live_scorer.refresh(unless_within=WATCH_SECONDS)

    def _check_store(self) -> None:
        live_scorer = self._live_scorer
        if self._is_lost:  # new writers could make the log as long again, with other rows
            return
        outage = live_scorer.outage
        try:
            live_scorer.store.check(probe=bool(outage))
            live_scorer.refresh(unless_within=0 if outage else self._fresh_seconds)
        except InputError as error:
            live_scorer.outage, self._is_lost = str(error), isinstance(error, StateLost)
            raise
        if outage:
            live_scorer.outage = None

    def _score_in_shadow(self) -> None:
        self.count_answers()
        requests = _drained(self._for_shadow)
        if self._shadow:
            self._live_scorer.write(table(heading("shadows"), self._shadow.score(requests)))

    def _follow(self) -> None:
        live_scorer, ref = self._live_scorer, self._settings.model
        served = self._with_rules(resolve(ref, live_scorer.served) if ref else live_scorer.served)
        if served is not live_scorer.served:
            live_scorer.announce(served)
            folder = folder_of(served, live_scorer.store)
            folder.update()
            folder.tidy(wait=True)
            index = opened(served, folder)
            _prepare(index)
            live_scorer.switch(index, folder)
            logger.info(f"Now serving {served.ref}")

    def _with_rules(self, served: Served) -> Served:
        live_scorer = self._live_scorer
        return served.with_rules(live_scorer.store, live_scorer.index.summary.documents)

    def _index(self) -> None:
        follower = self._live_scorer.follower
        if index := _newer_index(follower, self._jobs):
            self._live_scorer.switch(index, follower.folder)
        self._release(follower)
        if self._shadow:
            if index := _newer_index(self._shadow.follower, self._jobs):
                self._shadow.follower.replace(index)
            self._release(self._shadow.follower)

    def _release(self, follower: Follower) -> None:
        """An index is freed without the collector, which is needed for a version and for litter."""
        while follower.retired:
            is_other_version = follower.retired[0].served is not follower.index.served
            follower.retired.popleft().release()
            if is_other_version or time.monotonic() >= self._next_collection:
                self._next_collection = time.monotonic() + _COLLECTION_SECONDS
                gc.collect()  # quick now, with hardly any recent rows to walk

    def _follow_shadow(self) -> None:
        if not self._settings.shadow:
            return
        shadow, production = self._shadow, self._live_scorer.served
        name, _, alias = self._settings.shadow.partition("@")
        if alias and name == production.name and alias not in Registry().aliases(name):
            if not self._awaits_shadow:
                logger.warning(f"Nothing scores in shadow until there is a {name}@{alias}")
            self._awaits_shadow = True
            self._replace_shadow(None)
            return
        self._awaits_shadow = False
        try:
            served = resolve(self._settings.shadow, shadow.served if shadow else None)
            if served.name != production.name:
                raise InputError(f"the shadow {served.ref} is no version of {production.name}")
        except InputError:
            self._replace_shadow(None)
            raise
        if served.number == production.number:
            self._replace_shadow(None)
        elif not shadow or (served := self._with_rules(served)) is not shadow.served:
            self._replace_shadow(served)

    def _replace_shadow(self, served: Served | None) -> None:
        old, self._shadow = self._shadow, None
        if old:
            old.follower.index.release()
        if served:
            self._live_scorer.announce(served)
            self._shadow = Shadow(served, self._live_scorer.store)

    def _compact(self) -> None:
        """Its first pass also gives the blocks of format 1 the current format."""
        live_scorer, index = self._live_scorer, self._live_scorer.index
        after, end = index.summary.documents.get(COMPACTED, 0), index.cursor.position
        if self._compacted != after or end - after >= BLOCKS_MERGED + _UNCOMPACTED:
            self._compacted, until = (
                after,
                end - (_UNCOMPACTED if end - after > BLOCKS_MERGED else 0),
            )
            reached = self._jobs.run(live_scorer.follower.folder, "compact", after, until)
            if reached > after:
                live_scorer.write(document(COMPACTED, reached))

    def _expire(self) -> None:
        if time.monotonic() < self._next_expiry:
            return
        live_scorer = self._live_scorer
        noted = live_scorer.index.summary.documents.get(EXPIRED, {}).get("position", 0)
        after = max(noted, self._expired)
        before = int(time.time() * SECOND) - parse_duration(self._settings.retention)
        self._expired, has_removed = expire(live_scorer.store, after, before)
        if has_removed:
            live_scorer.write(document(EXPIRED, {"position": self._expired, "before": before}))
        elif self._expired == after:
            self._next_expiry = time.monotonic() + _EXPIRY_SECONDS
            live_scorer.follower.folder.delete_idle_others()


def _prepare(index: Index) -> None:
    """Unpack the trees now, and not in the first request; and say what the version lacks."""
    served = index.served
    served.explainer.reasons(np.zeros(len(served.bundle.featurizer.features), np.float32))
    problems = served.rules.at(index.summary.documents).problems if served.rules else {}
    for name, why in problems.items():
        logger.error(f"The rule {name} does not apply with {served.ref}: {why}")
    if columns := unlogged(index.layout, index.segments):
        logger.warning(
            f"{served.ref} needs {', '.join(columns)}, which some live rows lack; its history is "
            f"incomplete until `gpufraud ingest {served.ref}`"
        )


def _newer_index(follower: Follower, jobs: Jobs) -> Index | None:
    """One with a shorter tail or fewer segments, if there is such. One worker of a host writes
    them, whichever comes first."""
    index, folder = follower.index, follower.folder
    folder.touch()
    is_newest = folder.indexed() <= index.segments[-1].summary.position
    if (index.size >= LONGEST_TAIL and is_newest) or folder.indexed() < index.skipped:
        jobs.run(folder, "update")
    folder.tidy(merge=partial(jobs.run, folder, "merge"))
    if folder.paths() == [segment.path for segment in index.segments]:
        return None
    return opened(index.served, folder, max(MOST_APPLIED, index.size))


def _drained(queue: deque[Written]) -> list[Written]:
    return [queue.popleft() for _ in range(len(queue))]
