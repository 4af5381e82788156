"""The features that columns of these kinds allow: a standard set, and more for the search to try.

Features come in families, whose names the card and the report use.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice, permutations, product
from typing import TypeAlias

import numpy as np

from gpufraud.durations import DAY, parse_duration
from gpufraud.features.feature import Feature
from gpufraud.features.plan import Plan, unique
from gpufraud.training.discovery.columns import Columns

Key: TypeAlias = tuple[str, ...]
Families: TypeAlias = dict[str, list[Feature]]

WINDOWS = ("10s", "1m", "10m", "1h", "6h", "1d", "3d", "7d", "14d", "30d", "90d", "365d")
USUAL_WINDOWS = ("1h", "1d", "7d", "30d", "10m", "90d", "1m", "365d", "10s")  # the first that fit
LEADING_KEYS = 6  # these get the standard set; others get their fraud share
WIDER_KEYS = 4
MOST_KEYS, MOST_NUMBERS, MOST_AGREEMENTS = 12, 14, 10
BUSY_ROWS = 10
LIFETIME, RECENT_FRAUD = "lifetime totals", "recent fraud"
HABITS = 8  # categories in which a key's habits are followed


def windows_for(time: np.ndarray) -> list[str]:
    """Those no finer than the times' own step, that fit into the data several times."""
    gaps = np.diff(time)
    step = gaps[gaps > 0].min() if gaps.any() else 0
    return [w for w in WINDOWS if step <= parse_duration(w) <= (time[-1] - time[0]) / 3]


class Candidates:
    def __init__(self, plan: Plan, columns: Columns, windows: Sequence[str]) -> None:
        self._plan, self._columns, self._amount = plan, columns, plan.amount
        self._windows = windows
        self._usual = [window for window in USUAL_WINDOWS if window in windows][:3]

    def standard(self, entities: Mapping[str, Key]) -> Families:
        """What an experienced analyst builds before looking at any result."""
        keys, usual, amount = _keys(entities)[:LEADING_KEYS], self._usual, [self._amount]
        habits = self._columns.categories[:HABITS]
        busy = [key for key in keys if self._is_busy(key.by[0])][:WIDER_KEYS]
        families = {
            "velocity": _history(keys, ["count"], usual) + _history(keys, ["since_last"]),
            # These only grow, so a month later they hold values that no tree has seen.
            LIFETIME: _history(keys, ["count", "since_first"]),
            "spending": [
                *_history(keys, ["sum", "max"], usual, amount),
                *_history(keys, ["ratio", "zscore"], of=amount),
            ],
            "links": _history(keys, ["is_new", "distinct"], of=_lone_columns(keys)),
            "known frauds": _labels(keys, ["sum", "since_last"]),
            RECENT_FRAUD: [
                *_labels(busy, ["streak"]),
                *_labels(busy, ["since_first"], ["30d", "60d"]),
                *_labels(busy, ["sum", "mean"], ["1d", "7d", "14d", "30d"]),
            ],
            "habits": [
                *_history(keys[:1], ["share"], of=habits),
                *_history(_unnamed(zip(habits)), ["ratio"], of=amount),
            ],
            "agreement": list(self._agreements(MOST_AGREEMENTS)),
            "other role": list(self._other_roles(keys, ["all"])),
            "distance": list(self._distances(keys[:1])),
        }
        return self._usable(families)

    def wider(self, entities: Mapping[str, Key]) -> Families:
        """What helps as a whole on some data and harms on other data."""
        keys, amount = _keys(entities)[:WIDER_KEYS], [self._amount]
        families = {
            "spending trends": [
                *_history(keys, ["count"], ["1h", "1d", "7d", "30d"]),
                *_history(keys, ["sum"], ["1d"], amount),
                *_history(keys, ["mean"], ["1d", "7d", "30d"], amount),
                *_history(keys, ["std"], ["7d", "30d"], amount),
                *_history(keys, ["ratio", "zscore"], ["30d"], amount),
                *_history(keys, ["trend", "std_trend"], ["3d", "7d", "14d"], amount),
            ],
        }
        return self._usable(families)

    def further(self, entities: Mapping[str, Key], importance: Mapping[str, float]) -> Families:
        """Everything else, for the keys and numbers that the present model leans on most."""
        columns, amount, windows = self._columns, [self._amount], [*self._windows, "all"]
        keys = sorted(_keys(entities), key=lambda key: -importance.get(key.entity, 0))
        keys, leading, usual = keys[:MOST_KEYS], keys[:WIDER_KEYS], [*self._usual, "all"]
        lone = _lone_columns(_keys(entities))[:LEADING_KEYS]
        categories = [*columns.categories, *columns.possible_keys][: 2 * HABITS]
        numbers = self._strongest(importance)[:MOST_NUMBERS]
        pairs, groups = _unnamed(combinations(lone, 2)), _unnamed(zip(categories))
        within = _unnamed(product(lone[:WIDER_KEYS], categories[:HABITS]))
        days = [w for w in windows if w == "all" or parse_duration(w) >= DAY]
        neighbours = [replace(key, besides=n) for key in keys for n in lone if n not in key.by]
        families = {
            "ratios": list(self._ratios(numbers)),
            "velocity": [
                *_history(keys, ["count"], windows),
                *_history(keys, ["since_last", "since_first"]),
            ],
            "known frauds": [
                *_labels(keys, ["sum", "mean"], days),
                *_labels(groups, ["mean"], days),  # a category's number of frauds tells the date
                *_labels(keys, ["count", "rate", "streak", "since_first", "since_last"]),
            ],
            "spending": [
                *_history(leading, ["sum", "mean", "max", "ratio", "trend"], windows, amount),
                # A key's smallest amount ever hardly changes, so it would only name the key.
                *_history(leading, ["min"], self._windows, amount),
                *_history(keys, ["last", "change", "max_ratio", "ratio", "std"], of=amount),
            ],
            "links": [
                *_history(keys, ["distinct", "share"], usual, lone),
                *_history(pairs, ["since_first", "since_last", "count"]),
            ],
            "neighbours": _labels(neighbours, ["mean"]),
            "habits": [
                *_history(leading, ["share", "is_new", "distinct"], of=categories),
                *_history([*within, *groups], ["ratio", "zscore"], of=amount),
                *_history([*within, *groups], ["count"], usual[:2]),
                *_history(within, ["since_last"]),
            ],
            "usual values": _history(leading, ["mean", "std", "ratio", "change"], of=numbers),
            "agreement": list(self._agreements(None)),
            "other role": list(self._other_roles(keys, usual)),
            "distance": list(self._distances(leading)),
        }
        return self._usable(families)

    def ratios(self, importance: Mapping[str, float], most: int) -> list[Feature]:
        """Of the strongest quantities. Each may gain too little to be found alone."""
        sizes = [name for name in self._strongest(importance) if self._columns.is_size(name)]
        pairs = [(earlier, name) for at, name in enumerate(sizes) for earlier in sizes[:at]]
        return [ratio for pair in pairs[:most] for ratio in islice(self._ratios(pair), 1)]

    def _strongest(self, importance: Mapping[str, float]) -> list[str]:
        numbers = [name for name in self._columns.quantities if importance.get(name, 0) > 0]
        return sorted(numbers, key=lambda name: -importance[name])[: 2 * MOST_NUMBERS]

    def tests_of(self, key: Key) -> list[Feature]:
        """The features by which a key that is no entity yet is judged."""
        keys = _keys({"+".join(key): key})
        tests = self._plan.computable(_labels(keys, ["mean"], ["all", "7d"][: 1 + (len(key) == 1)]))
        if len(key) == 1 or not tests:
            tests += _history(keys, ["since_last"]) + _history(keys, ["ratio"], of=[self._amount])
        return list(map(self._plan.in_one_currency, tests))

    def _is_busy(self, column: str) -> bool:
        """Whether a key has enough rows for its reports to be cut into windows."""
        values = self._columns.values.get(column)
        return values is None or values.counts.sum() >= BUSY_ROWS * len(values)

    def _usable(self, families: Families) -> Families:
        plan = self._plan
        usable = {n: plan.computable(map(plan.in_one_currency, own)) for n, own in families.items()}
        return {name: unique(features) for name, features in usable.items() if features}

    def _derived(self, name: str, source: str, *columns: str) -> Iterator[Feature]:
        if self._plan.add_helper(name, source.format(*(f"col({c!r})" for c in columns))):
            yield Feature("row", of=(name,))

    def _ratios(self, numbers: Sequence[str]) -> Iterator[Feature]:
        """Trees can only approximate a ratio or a difference, in many steps."""
        sizes = sorted(name for name in numbers if self._columns.is_size(name))
        for top, bottom in combinations(sizes, 2):
            yield from self._derived(f"{top}_per_{bottom}", "({} + 0.5) / ({} + 0.5)", top, bottom)
            if (top in self._columns.values) == (bottom in self._columns.values):  # both count
                yield from self._derived(f"{top}_less_{bottom}", "{} - {}", top, bottom)

    def _agreements(self, most: int | None) -> Iterator[Feature]:
        for first, second in self._columns.vocabularies[:most]:
            yield from self._derived(f"{first}_matches_{second}", "{} == {}", first, second)

    def _other_roles(self, keys: Sequence[Feature], windows: Sequence[str]) -> Iterator[Feature]:
        by_column = {key.by[0]: key for key in keys if len(key.by) == 1}
        pairs = [pair for pair in self._columns.vocabularies if set(pair) <= set(by_column)]
        for own, other in (order for pair in pairs for order in permutations(pair)):
            key = [replace(by_column[own], seen_as=(other,))]
            yield from _history(key, ["count"], windows)
            yield from _history(key, ["since_last"])
            yield from _history(key, ["sum", "ratio"], windows, [self._amount])
            yield from _labels(key, ["mean"])

    def _distances(self, keys: Sequence[Feature]) -> Iterator[Feature]:
        places = self._columns.places
        for here, there in combinations(places, 2):
            name = f"km_from_{here[0]}_to_{there[0]}"
            yield from self._derived(name, "distance({}, {}, {}, {})", *here, *there)
        for key, place, stat in product(keys, places, ("distance", "speed")):
            yield replace(key, stat=stat, of=place)


def _keys(entities: Mapping[str, Key]) -> list[Feature]:
    """Each key as a feature that lacks only its statistic."""
    return [Feature("history", by=by, entity=name) for name, by in entities.items()]


def _unnamed(keys: Iterable[Key]) -> list[Feature]:
    return [Feature("history", by=by) for by in keys if len(set(by)) == len(by)]


def _lone_columns(keys: Sequence[Feature]) -> list[str]:
    return [key.by[0] for key in keys if len(key.by) == 1]


def _history(
    keys: Sequence[Feature],
    stats: Sequence[str],
    windows: Sequence[str] = ("all",),
    of: Sequence[str | None] | None = None,
) -> list[Feature]:
    subjects: list[Key] = [()] if of is None else [(name,) for name in of if name]
    return [
        replace(key, stat=stat, over=window, of=subject)
        for key, subject, stat, window in product(keys, subjects, stats, windows)
        if not set(subject) & set(key.by)
    ]


def _labels(
    keys: Sequence[Feature], stats: Sequence[str], windows: Sequence[str] = ("all",)
) -> list[Feature]:
    return [replace(feature, kind="label") for feature in _history(keys, stats, windows)]
