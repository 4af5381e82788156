"""Which columns a side table shares with the transactions, by values first and names second."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import PurePath

import pyarrow as pa

from gpufraud.config import Config, SideFile
from gpufraud.data.infer.dates import is_date
from gpufraud.data.infer.keys import Overlap, distinct_keys, may_be_key, overlap
from gpufraud.data.infer.names import (
    as_setting,
    is_identifier,
    mentions,
    no_such_column,
    words,
)
from gpufraud.data.io.raw import Raw, loose
from gpufraud.errors import InputError

MOST_KEYS_TRIED = 5  # of a side table's columns, those with the most values
_KEY_WORDS = r"( ?(id|no|nr|num|number|key|code|ref))?$"


class NoKeyError(InputError):
    """A side table shares no key with the columns so far; a later one may bring it."""


@dataclass(frozen=True)
class _Match:
    key: str
    own_key: str
    is_named: bool
    values: int  # of the side table's column
    met: Overlap

    @property
    def is_sure(self) -> bool:
        return self.is_named or not self.met.by_chance


@dataclass(frozen=True)
class KeyFinder:
    sample: Raw  # some transactions, with the columns of the side tables so far
    sources: Mapping[str, Raw]  # where each of those columns is, whole
    config: Config

    def keys(
        self, raw: Raw, given: SideFile, setting: str
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The transactions' key and the table's own. `setting` is the table's place in a config."""
        key = tuple(spelt(self.sample, name, f"{setting}.key") for name in given.key or ())
        own = tuple(spelt(raw, name, f"{setting}.own_key") for name in given.own_key or ())
        if key and not own and all(map(raw.find, key)):
            own = tuple(raw.find(name) or name for name in key)
        if key and len(key) == len(own):
            return key, own
        roles = {self.config.label, self.config.amount, *self.config.time}
        keys = key or [name for name in self.sample.names if name not in roles]
        keys = [name for name in keys if may_be_key(self.sample.table[name])]
        own_keys = own or [name for name in raw.names if may_be_key(raw.table[name])]
        match = self._best_match(raw, keys, own_keys, setting)
        twins = [n for n in own_keys if n != match.own_key and self.sample.find(n) in keys]
        # A terminal's number may be unique only within its merchant.
        if twins and has_repeats(raw, [match.own_key]) and not date_columns(raw):
            for parts in (*([match.own_key, twin] for twin in twins), [match.own_key, *twins]):
                if not has_repeats(raw, parts):
                    others = (self.sample.find(name) or name for name in parts[1:])
                    return (match.key, *others), tuple(parts)
        return (match.key,), (match.own_key,)

    def _best_match(
        self, raw: Raw, keys: Sequence[str], own_keys: Sequence[str], setting: str
    ) -> _Match:
        sampled = cache(lambda name: distinct_keys(self.sample.table[name]))
        own_values = cache(lambda name: distinct_keys(raw.table[name]))
        every = cache(lambda name: distinct_keys(self.sources[name].table[name]))
        named = [(key, own) for own in own_keys for key in keys if _are_namesakes(key, own, raw)]
        named.sort(key=lambda pair: (pair[0] != self.config.id, not is_identifier(pair[0])))
        for key, own in named:  # the usual case, which needs no look at other columns
            met = overlap(sampled(key), own_values(own))
            if met.shared and len(own_values(own)) == len(raw.table):
                return _Match(key, own, True, len(raw.table), met)
        varied = sorted(own_keys, key=lambda name: -len(own_values(name)))[:MOST_KEYS_TRIED]
        pairs = [
            (key, own)
            for own in varied
            for key in keys
            if key == self.config.id or overlap(sampled(key), own_values(own)).shared
        ]
        matches = [
            _Match(k, o, (k, o) in named, len(own_values(o)), overlap(every(k), own_values(o)))
            for k, o in dict.fromkeys(named + pairs)
        ]
        matches = sorted(
            filter(_is_convincing, matches),
            key=lambda m: (m.is_sure, m.values, m.is_named, m.met.similarity),
            reverse=True,
        )
        if not matches and named:  # refused later, if indeed no transaction has a row
            return _Match(*named[0], True, 0, Overlap(0, 0, 0, False))
        if not matches:
            raise NoKeyError(
                f"{raw.origin} has no column whose values match a column of {self.sample.origin}; "
                f"name the two with --set {setting}.key=COLUMN --set {setting}.own_key=ITS_COLUMN"
            )
        best = matches[0]
        rivals = [
            m.key
            for m in matches
            if m.own_key == best.own_key and 1.5 * m.met.similarity > best.met.similarity
        ]
        if len(rivals) > 1 and not best.is_named:
            raise InputError(
                f"{raw.origin}: its {best.own_key!r} matches {' and '.join(map(repr, rivals))}; "
                f"say which to join by, as in {as_setting(f'{setting}.key', best.key)}"
            )
        return best


def owner_of(key: str) -> str:
    """`customer` for `CustomerID`."""
    return re.sub(_KEY_WORDS, "", words(key))


def spelt(raw: Raw, name: str, setting: str) -> str:
    if own := raw.find(name):
        return own
    raise NoKeyError(str(no_such_column(name, raw.names, f"{raw.origin}, {setting}")))


def _are_namesakes(key: str, own_key: str, raw: Raw) -> bool:
    """`id` names nothing by itself, but in customers.csv it is the `customer_id`."""
    if words(own_key) != "id":
        return words(key).replace(" ", "") == words(own_key).replace(" ", "")
    owner = owner_of(key)
    return bool(owner) and mentions(PurePath(raw.origin).stem, re.escape(owner) + "s?")


def _is_convincing(match: _Match) -> bool:
    met = match.met
    if match.is_named or loose(match.key) == loose(match.own_key):
        return met.shared > 0
    return met.shared >= 3 and (met.similarity >= 0.2 if met.by_chance else met.containment >= 0.2)


def date_columns(raw: Raw) -> list[str]:
    return list(filter(partial(is_date, raw), raw.names))


def has_repeats(raw: Raw, names: Sequence[str]) -> bool:
    """Whether these columns have the same values on two rows that differ elsewhere."""
    plain = [name for name in raw.names if not pa.types.is_nested(raw.table[name].type)]
    rows = raw.table.select(plain).filter(raw.table[names[0]].is_valid()).unify_dictionaries()
    keys = len(rows.group_by(list(names)).aggregate([]))
    return keys < len(rows) and keys < len(rows.group_by(plain).aggregate([]))
