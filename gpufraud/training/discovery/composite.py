"""Keys that must prove their worth: columns that may be codes, and combinations of columns.

Where no column names the cardholder, a few together often do. A beam search lengthens the most
promising keys by one column at a time.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gpufraud.config import Discovery
from gpufraud.data.hashing import combine
from gpufraud.engine import Array
from gpufraud.features.inputs import SECONDS, TableInputs
from gpufraud.features.plan import Plan
from gpufraud.training.discovery.candidates import Candidates, Key
from gpufraud.training.discovery.columns import FEWEST_VALUES, Columns
from gpufraud.training.discovery.screening import CandidateBins, Residuals

BEAM, STARTS = 2, 3
MOST_PARTS = 40  # columns to lengthen keys with, besides the keys; by their use to the model
WORTH_OF_A_PART = 0.97  # a longer key must earn its extra column


class KeySearch:
    def __init__(
        self,
        columns: Columns,
        dates: Sequence[str],
        candidates: Candidates,
        bins: CandidateBins,
        settings: Discovery,
    ) -> None:
        self._columns, self._dates, self._settings = columns, dates, settings
        self._candidates, self._bins = candidates, bins
        starts = [(name,) for name in columns.codes]
        self._tried: dict[frozenset[str], Key] = {frozenset(key): key for key in starts}

    def best_keys(
        self,
        residuals: Residuals,
        taken: Sequence[Key],
        importance: Mapping[str, float],
        smallest_gain: float,
        deadline: float,
    ) -> Iterator[tuple[Key, float]]:
        """Keys that are not `taken`, best first, each with the loss that it adds to the others."""
        columns, used = self._columns, set(map(frozenset, taken))
        others = [n for n in columns.names if importance.get(n) and n not in columns.same_as]
        others = sorted(others, key=lambda name: -importance[name])[:MOST_PARTS]
        parts = list(dict.fromkeys([*columns.codes, *self._dates, *others]))
        self._tried |= {frozenset(key): key for key in taken}
        # Coarse columns together describe a kind of payment, which trees can learn by themselves.
        starts = columns.codes[:STARTS]
        while True:
            gains = self._gains(list(self._tried.values()), residuals, deadline)
            for size in range(1, self._settings.max_columns):
                ranked = [key for key in gains if len(key) == size and key[0] in starts]
                ranked.sort(key=lambda key: -gains[key])
                # The finest key's own history is in the model already, so alone it gains nothing.
                beam = ranked[:BEAM] + [key for key in ranked if key[0] == starts[0]][:1]
                longer = [(*key, part) for key in beam for part in parts if part not in key]
                longer = [k for k in longer if self._tried.setdefault(frozenset(k), k) is k]
                gains |= self._gains(longer, residuals, deadline)
            free = [key for key in gains if frozenset(key) not in used]
            best = max(free, key=lambda k: gains[k] * WORTH_OF_A_PART ** len(k), default=None)
            if best is None or gains[best] < smallest_gain:
                return
            used.add(frozenset(best))
            tests = self._candidates.tests_of(best)
            yield (
                best,
                sum(residuals.absorb(self._bins.of[f]) for f in self._bins.build(tests, np.inf)),
            )

    def _gains(self, keys: list[Key], residuals: Residuals, deadline: float) -> dict[Key, float]:
        key_of = {feature: key for key in keys for feature in self._candidates.tests_of(key)}
        built = self._bins.build(key_of, deadline)
        gains: dict[Key, float] = defaultdict(float)
        for feature, gain in zip(
            built, residuals.gains([self._bins.of[f] for f in built]), strict=True
        ):
            gains[key_of[feature]] += max(0.0, gain)
        return gains


def dates_behind_counts(columns: Columns, inputs: TableInputs, plan: Plan) -> list[str]:
    """Add a helper for each column that counts the days since something, such as a card's first
    use. The count grows, but the date stays the same for one card, so it can be part of a key."""
    day = inputs.xp.floor(inputs.numbers(SECONDS) / 86400).astype("int64")
    anchors = [inputs.hashes(name) for name in columns.codes[:2]]
    counts = [n for n in columns.quantities if len(columns.values.get(n, ())) >= FEWEST_VALUES]
    found = inputs.engine.map(
        lambda n: _counts_days(inputs.numbers(n), day, anchors, inputs), counts
    )
    names = [name for name, counts_days in zip(counts, found, strict=True) if counts_days]
    dates = {f"{name}_date": f"col({SECONDS!r}) // 86400 - col({name!r})" for name in names}
    return [name for name, source in dates.items() if plan.add_helper(name, source)]


def _counts_days(numbers: Array, day: Array, anchors: list[Array], inputs: TableInputs) -> bool:
    """If so, `day - numbers` splits a key's rows into fewer groups than `day + numbers` does."""
    xp = inputs.xp
    rows = xp.flatnonzero(~xp.isnan(numbers) & (numbers != 0))
    count = xp.clip(numbers[rows], -1e6, 1e6).astype("int64")

    def groups(anchor: Array, date: Array) -> int:
        return len(inputs.engine.factorize(combine([anchor[rows], 2 * date]))[1])

    return len(rows) >= 100 and any(
        groups(anchor, day[rows] - count) < 0.9 * groups(anchor, day[rows] + count)
        for anchor in anchors
    )
