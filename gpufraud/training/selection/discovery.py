"""Entity discovery: find the columns and combinations whose past predicts fraud.

A model of the plain columns is fitted on early rows. A candidate key is worth what its history,
as known at each moment, takes off that model's loss on later rows. A beam search grows keys one
column at a time; each winner joins the model, so that the next must add something new.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from gpufraud.config import Discovery
from gpufraud.durations import DAY
from gpufraud.engine import Array, Engine
from gpufraud.features.history.batch import History
from gpufraud.features.history.log import FRAUD, LEGIT

Key: TypeAlias = tuple[str, ...]

FEWEST_VALUES = 20  # for a column to start a key
BEAM = 2
BINS = 16
SMALLEST_GAIN = 0.001  # of the loss
# Part steps leave room for a second key that recognises the same cards another way.
LEARNING_RATE = 0.3
RANK_BITS = 26  # the rest of an int64 identifies the key
RANK_MASK = 2**RANK_BITS - 1


@dataclass(frozen=True)
class Candidate:
    """A column as pseudo-random numbers, 0 where missing. They do not depend on the hash key."""

    tokens: Array
    values: int


@dataclass(frozen=True)
class Found:
    key: Key
    gain: float  # the share of the validation loss that it removed


def as_candidate(hashes: Array, engine: Engine, seed: int) -> Candidate:
    xp = engine.xp
    codes, distinct = engine.factorize(hashes)
    tokens = np.random.default_rng(seed).integers(1, 2**36, len(distinct)) << RANK_BITS
    return Candidate(xp.where(distinct == 0, 0, xp.asarray(tokens))[codes], len(distinct))


def is_day_count(numbers: Array, day: Array, anchors: Sequence[Candidate], engine: Engine) -> bool:
    """Whether `day - numbers` is a date that stays fixed for some entity, as a card's first day
    does. Then it splits the entity's rows into fewer groups than `day + numbers` does."""
    xp = engine.xp
    rows = xp.flatnonzero(~xp.isnan(numbers) & (numbers != 0))
    if len(rows) < 100:
        return False
    day, count = day[rows], xp.floor(xp.clip(numbers[rows], -1e6, 1e6)).astype("int64")

    def groups(keys: Array) -> int:
        keys = xp.sort(keys)
        return int((keys[1:] != keys[:-1]).sum())

    tokens = [anchor.tokens[rows] + day for anchor in anchors]
    return any(groups(start - count) < 0.9 * groups(start + count) for start in tokens)


class KeyHistory:
    """What a key's past says about each validation row, reduced to bins."""

    def __init__(self, history: History, rows: Array, amount: Array | None, labels: bool) -> None:
        self._xp = xp = history.xp
        self._rows, self._amount, self.latest_labels = rows, amount, labels
        self._time = history.log.time
        now = self._time[rows]
        self._events: dict[str, tuple[Array, Array, Array]] = {}
        for kind in (FRAUD, LEGIT) if labels else ():
            judged, known = history.outcomes(kind)
            seen, recent = (xp.searchsorted(known, t, side="right") for t in (now, now - 7 * DAY))
            self._events[kind] = judged[: int(seen.max())], seen, recent

    def random_keys(self) -> list[Array]:
        random = np.random.default_rng(0)
        tokens = [random.integers(1, values, len(self._time)) << RANK_BITS for values in (30, 1000)]
        return [self._xp.asarray(key) for key in tokens]

    def bins(self, tokens: Array, present: Array, lone_column: bool) -> list[Array]:
        xp = self._xp
        order = xp.argsort(tokens[self._rows])  # sorted look-ups are several times faster
        views = self._outcomes(tokens, order, lone_column) if self.latest_labels else []
        if lone_column or not self.latest_labels:
            views += self._behaviour(tokens, order)
        unsorted = [xp.empty(len(order), dtype="uint8") for _ in views]
        for target, view in zip(unsorted, views, strict=True):
            target[order] = view.astype("uint8") + 1
        return [view * present[self._rows] for view in unsorted]

    def _outcomes(self, tokens: Array, order: Array, with_recent: bool) -> list[Array]:
        xp, asking = self._xp, tokens[self._rows[order]]
        ever, lately = [], []
        for judged, seen, recent in self._events.values():
            events = xp.sort(tokens[judged] | xp.arange(len(judged)))
            end = events.searchsorted(asking | seen[order])
            ever.append(end - events.searchsorted(asking))
            if with_recent:
                lately.append(end - events.searchsorted(asking | recent[order]))
        return [self._share_bins(*counts) for counts in (ever, lately) if counts]

    def _share_bins(self, frauds: Array, legit: Array) -> Array:
        rows = frauds + legit
        share = sum((frauds > rows * edge) * 1 for edge in (0.05, 0.25, 0.6))
        return self._xp.where(frauds > 0, 3 + 2 * share + (frauds > 1), (rows > 0) * 1 + (rows > 2))

    def _behaviour(self, tokens: Array, order: Array) -> list[Array]:
        xp, rows = self._xp, self._rows[order]
        events = xp.sort(tokens | xp.arange(len(tokens)))
        start, own = events.searchsorted(tokens[rows]), events.searchsorted(tokens[rows] | rows)
        pause = self._time[rows] - self._time[events[own - 1] & RANK_MASK]
        views = [(own > start) * (xp.clip(xp.log2(abs(pause) / 1e7 + 1), 0, 20) // 2 + 1)]
        if self._amount is not None:
            totals = xp.cumsum(self._amount[events & RANK_MASK]) - self._amount[events & RANK_MASK]
            usual = (totals[own] - totals[start]) / xp.maximum(own - start, 1)
            ratio = xp.log2((self._amount[rows] + 1e-3) / (abs(usual) + 1e-3))
            views.append((own > start) * (xp.clip(2 * ratio, -4, 6) // 1 + 5))
        return views


class Residuals:
    """The validation rows' loss, and how much of it a binned feature can remove."""

    def __init__(self, margin: Array, label: Array, engine: Engine) -> None:
        self._xp, self._label = engine.xp, label
        self._half = (engine.xp.arange(len(label)) >= len(label) // 2) * BINS
        self._set(margin)

    def _set(self, margin: Array) -> None:
        xp = self._xp
        self._margin, score = margin, 1 / (1 + xp.exp(-margin))
        self._push, self._curve = self._label - score, score * (1 - score)
        self.loss = float((xp.logaddexp(0, margin) - self._label * margin).sum())

    def _sums(self, bins: Array) -> tuple[Array, Array, Array]:
        """For each half of the rows and each bin: push, curvature and the step they suggest."""
        cells = self._half + bins
        push, curve = (
            self._xp.bincount(cells, weights=weights, minlength=2 * BINS).reshape(2, BINS)
            for weights in (self._push, self._curve)
        )
        return push, curve, self._xp.clip(push / (curve + 3), -2, 2)

    def gain(self, bins: Array) -> Array:
        """Each half's steps are tried on the other half, so that chance gains nothing."""
        push, curve, step = self._sums(bins)
        tried = step[::-1] / 2
        return (tried * push - tried**2 * curve / 2).sum()

    def absorb(self, bins: Array) -> None:
        push, curve, _ = self._sums(bins)
        step = self._xp.clip(push.sum(axis=0) / (curve.sum(axis=0) + 3), -2, 2)
        self._set(self._margin + LEARNING_RATE * step[bins])


class KeySearch:
    def __init__(
        self,
        columns: Mapping[str, Candidate],
        past: KeyHistory,
        residuals: Residuals,
        engine: Engine,
        deadline: float,
    ) -> None:
        self._columns, self._past, self._residuals = dict(columns), past, residuals
        self._engine, self._deadline = engine, deadline
        self._bins: dict[Key, list[Array]] = {}
        self._tried: set[frozenset[str]] = set()
        # Any key's past reflects the amount and the season. Random keys take that gain first.
        for control in past.random_keys():
            for bins in past.bins(control, control != 0, lone_column=True) * 6:
                residuals.absorb(bins)
        self._measure([(n,) for n, column in columns.items() if column.values >= FEWEST_VALUES])

    def strongest_columns(self, count: int) -> list[str]:
        gains = self._gains(list(self._bins))
        return [key[0] for key in sorted(gains, key=lambda key: -gains[key])[:count]]

    def add_column(self, name: str, column: Candidate) -> None:
        """One more column to lengthen keys with."""
        self._columns[name] = column

    def run(self, settings: Discovery, known: Sequence[Key]) -> list[Found]:
        self._measure(known)
        for key in known:
            self._absorb(key)
        whole_loss = self._residuals.loss
        removed: dict[Key, float] = {}
        for _ in range(3 * settings.max_entities):
            gains = self._gains(list(self._bins))
            for size in range(1, settings.max_columns):
                beam = sorted((key for key in gains if len(key) == size), key=lambda k: -gains[k])
                longer = [(*key, n) for key in beam[:BEAM] for n in self._columns if n not in key]
                gains |= self._gains(self._measure(longer))
            # A longer key must earn its extra column.
            best = max(gains, key=lambda key: gains[key] * 0.97 ** len(key), default=None)
            loss = self._residuals.loss
            if best is None or gains[best] < max(SMALLEST_GAIN * loss, 4):
                break
            # A lone column stays in the race, or its own longer keys would take its place.
            self._absorb(best, again=len(best) == 1)
            if best not in known:
                removed[best] = removed.get(best, 0) + (loss - self._residuals.loss) / whole_loss
            if len(removed) == settings.max_entities:
                break
        return [Found(key, gain) for key, gain in removed.items()]

    def _absorb(self, key: Key, again: bool = True) -> None:
        for bins in self._bins.get(key, ()) if again else self._bins.pop(key):
            self._residuals.absorb(bins)

    def _gains(self, keys: list[Key]) -> dict[Key, float]:
        def gain(key: Key) -> float:
            return sum(max(0.0, float(self._residuals.gain(bins))) for bins in self._bins[key])

        return {key: gain(key) for key in keys}

    def _measure(self, keys: Sequence[Key]) -> list[Key]:
        """Bin the keys not yet tried, while there is time."""
        fresh = list(
            {frozenset(k): k for k in keys[::-1] if frozenset(k) not in self._tried}.values()
        )
        self._tried.update(map(frozenset, fresh))

        def measure(key: Key) -> list[Array] | None:
            if len(key) > 1 and time.monotonic() > self._deadline:
                return None
            first, *rest = (self._columns[name].tokens for name in key)
            return self._past.bins(sum(rest, first), first != 0, len(key) == 1)

        measured = zip(fresh[::-1], self._engine.map(measure, fresh[::-1]), strict=True)
        new = {key: bins for key, bins in measured if bins}
        self._bins |= new
        return list(new)
