"""Answering `/score` and `/label` from many threads, a few rows at a time. `recorder` has how a
worker writes in step with the others."""

import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gpufraud.model.policy import DECISIONS
from gpufraud.model.transactions import Transactions
from gpufraud.serving.answers import label_records
from gpufraud.serving.calls import Label, read_labels, read_transactions
from gpufraud.serving.fair_lock import FairLock, TimeSlices
from gpufraud.serving.recorder import Outcome, Part, Recorder
from gpufraud.serving.rules.stored import StoredRules, rule_name
from gpufraud.serving.state.follower import Follower
from gpufraud.serving.state.index.decoding import Row, Rows
from gpufraud.serving.state.index.folder import IndexFolder
from gpufraud.serving.state.index.tail import Behind, Index
from gpufraud.serving.state.reading import pages
from gpufraud.serving.state.records import Tables
from gpufraud.serving.state.stores import Diverged, Store, StoreError, WouldWait, remember
from gpufraud.serving.versions import Served

__all__ = ["LiveScorer", "WouldWait"]

_MOST_ROWS_TOGETHER = 64
_MOST_ROWS_BEFORE_SWITCH, _PAGE_BYTES_BEFORE_SWITCH = 100_000, 1 << 16
Result = TypeVar("Result")


class LiveScorer:
    """Safe to share between threads. A call with `wait=False` raises `WouldWait` rather than wait
    for another thread or for the store."""

    def __init__(self, served: Served, store: Store) -> None:
        store.check(probe=True)
        StoredRules(store).inherit(time.time())
        self.store, self.is_remote, self.follower = store, store.is_remote, Follower(served, store)
        self.outage: str | None = None  # while set, requests fail at once
        self._lock, self._recorder = FairLock(), Recorder(self.follower)
        self._slices = TimeSlices()
        self.written = self._recorder.written
        self._parts: deque[tuple[Part, Future[list[Outcome]]]] = deque()
        self.announce(self.served)
        remember(store)

    @property
    def index(self) -> Index:
        return self.follower.index

    @property
    def served(self) -> Served:
        return self.follower.index.served

    def score(
        self,
        transactions: list[Any],
        explain: bool = False,
        dry_run: bool = False,
        wait: bool = True,
    ) -> dict[str, Any]:
        index = self.index
        parsed = read_transactions(transactions, index.scorer)
        order, first = self._distinct_in_time_order(parsed, wait)
        served, outcomes, rehearsed = index.served, dict[int, Outcome](), list[Rows]()
        for places in map(order.__getitem__, self._slices.of("rows", len(order), whole=not wait)):
            while True:
                part = Part(served, parsed.take(places), explain)
                if answered := self._run(part, rehearsed if dry_run else None, wait):
                    break
                index, earlier, rehearsed = self.index, parsed, []
                served, parsed = index.served, read_transactions(transactions, index.scorer)
                parsed.ids, parsed.id_hashes = earlier.ids, earlier.id_hashes  # perhaps generated
            outcomes.update(zip(places, answered, strict=True))
        if not order and self.outage:
            raise StoreError(self.outage)
        return self._results(served, parsed, first, outcomes, explain)

    def score_soon(self, transactions: list[Any], explain: bool = False) -> Future[dict[str, Any]]:
        """`score` for a small call on an event loop, with no thread of its own to wait in. It
        ends in `WouldWait` if another version has taken over meanwhile."""
        index, answer = self.index, Future[dict[str, Any]]()
        parsed = read_transactions(transactions, index.scorer)
        order, first = self._distinct_in_time_order(parsed, wait=False)
        if not order:
            raise WouldWait

        def finish(done: Future[list[Outcome]]) -> None:
            try:
                if not (outcomes := dict(zip(order, done.result(), strict=False))):
                    raise WouldWait
                answer.set_result(self._results(index.served, parsed, first, outcomes, explain))
            except Exception as error:
                answer.set_exception(error)

        self._slices.note_short_call()
        answer.set_running_or_notify_cancel()  # a caller that hangs up does not undo the write
        part = Part(index.served, parsed.take(order), explain)
        self._queued(part).add_done_callback(finish)
        return answer

    def label(self, labels: list[Any], wait: bool = True) -> dict[str, Any]:
        parsed, unknown = read_labels(labels, self.served.bundle), []
        for part in self._slices.of("labels", len(parsed), whole=not wait):
            unknown += self._locked(partial(self._label, parsed[part], wait), wait)
        return {"accepted": len(parsed) - len(unknown), "unknown": unknown}

    def refresh(self, unless_within: float = 0) -> None:
        """Catch up between requests, unless those have just done so. Works during an outage."""
        if time.monotonic() - self._recorder.last_exchange >= unless_within:
            self._lock.run(self.follower.catch_up, brief=not self.is_remote)

    def read_index(self, read: Callable[[Index], Result]) -> Result:
        """Of the whole log. Requests wait meanwhile."""

        def caught_up() -> Result:
            self.follower.catch_up()
            return read(self.index)

        return self._locked(caught_up, wait=True)

    def keep_transactions(self, keeps: bool) -> None:
        """In what is `written`, for a shadow. Freeing many at once holds requests up."""
        self._recorder.keeps_transactions = keeps

    def announce(self, served: Served) -> None:
        """Have every worker log this version's columns from now on."""
        self.write(self.index.logged_columns.unannounced(served.columns))

    def write(self, tables: Tables) -> None:
        self._lock.run(partial(self.follower.write, tables), brief=not self.is_remote)

    def switch(self, index: Index, folder: IndexFolder) -> None:
        """Answer from a newer index, of any version. Requests wait only for its last few rows."""

        def replace() -> None:
            self.follower.catch_up()  # the old index knows what a failover has lost
            self.follower.replace(index, folder)
            self.follower.catch_up()

        with suppress(Behind, Diverged):  # large calls may have brought many since it was opened
            for blocks in pages(self.store, index.cursor, _PAGE_BYTES_BEFORE_SWITCH, files=False):
                index.apply(blocks, _MOST_ROWS_BEFORE_SWITCH - index.size)
        self._lock.run(replace, brief=not self.is_remote)

    def _locked(self, work: Callable[[], Result], wait: bool) -> Result:
        if self.outage:
            raise StoreError(self.outage)
        if self.is_remote and not wait:
            raise WouldWait
        return self._lock.run(partial(self._guarded, work), wait)

    def _guarded(self, work: Callable[[], Result]) -> Result:
        if self.outage:
            raise StoreError(self.outage)
        try:
            return work()
        except StoreError as error:
            self.outage = str(error)
            raise

    def _distinct_in_time_order(
        self, parsed: Transactions, wait: bool
    ) -> tuple[list[int], list[int]]:
        """The places of the distinct rows, and for each row the place of its first copy."""
        order, first = parsed.time_order(), list(range(len(parsed)))
        if len(set(parsed.id_hashes)) < len(order):
            first = self._locked(lambda: _first_copies(parsed, order, self.index), wait)
            order = [place for place in order if first[place] == place]
        return order, first

    def _results(
        self,
        served: Served,
        parsed: Transactions,
        first: list[int],
        outcomes: dict[int, Outcome],
        explain: bool,
    ) -> dict[str, Any]:
        results, explained = [], dict[int, np.ndarray]()
        documents, number = self.index.summary.documents, served.number
        for place, given_id in enumerate(parsed.ids):
            (version, score, decision, rule), is_repeat, features = outcomes[first[place]]
            result: dict[str, Any] = {
                "id": given_id,
                "score": score,
                "decision": DECISIONS[decision],
                "rule": rule_name(documents, rule) if rule else None,
                "repeat": is_repeat or first[place] != place,
                "reasons": [],
            }
            if version != number:
                result["model"] = f"{served.name}:{version}"
            elif explain and features is not None:
                explained[place] = features
            results.append(result)
        if explained:
            rows, given = np.array([*explained.values()]), [parsed.given[at] for at in explained]
            for at, own in zip(
                explained, served.explainer.reasons_of_rows(rows, given), strict=True
            ):
                results[at]["reasons"] = own
        return {"model": served.ref, "results": results}

    def _run(self, part: Part, rehearsed: list[Rows] | None, wait: bool) -> list[Outcome]:
        """No outcomes, if another version has taken over."""
        if rehearsed is not None:
            return self._locked(partial(self._recorder.rehearse, part, rehearsed, wait), wait)
        if wait:
            return self._queued(part).result()
        return self._locked(partial(self._recorder.answer, [part], wait), wait)[0]

    def _queued(self, part: Part) -> Future[list[Outcome]]:
        if self.outage:
            raise StoreError(self.outage)
        self._parts.append((part, done := Future[list[Outcome]]()))
        self._lock.submit(self._answer_queued)
        return done

    def _answer_queued(self) -> None:
        """Those that came while the store was busy go together, so this often finds none left."""
        parts, futures, rows = list[Part](), [], 0
        while self._parts:
            rows += len(self._parts[0][0].transactions)
            if parts and rows > _MOST_ROWS_TOGETHER:
                break
            part, done = self._parts.popleft()
            parts.append(part)
            futures.append(done)
        try:
            answered = self._guarded(partial(self._recorder.answer, parts, True)) if parts else []
        except Exception as error:
            for done in futures:
                done.set_exception(error)
            return
        for done, outcomes in zip(futures, answered, strict=True):
            done.set_result(outcomes)

    def _label(self, labels: list[Label], wait: bool) -> list[Any]:
        self.follower.catch_up(wait)
        records, unknown = label_records(self.index, labels)
        self.follower.write(records, wait)
        return unknown


def _first_copies(parsed: Transactions, order: list[int], index: Index) -> list[int]:
    """A copy is measured from the rows that history would have by its turn, as in a later call."""
    first, by_id = list(range(len(order))), dict[int, list[tuple[int, Row]]]()
    rows, copies = index.rows_for(parsed), Counter(parsed.id_hashes)
    for place in order:
        if copies[id_hash := parsed.id_hashes[place]] > 1:
            row, earlier = rows[place], by_id.setdefault(id_hash, [])
            known = [*(own for _, own in earlier), *filter(None, [index.find(row)])]
            repeated = row.repeats(known, index.layout.rule_columns) or row
            first[place] = next((at for at, own in earlier if own is repeated), place)
            if first[place] == place:
                earlier.append((place, repeated))
    return first
