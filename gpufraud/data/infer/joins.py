"""How each side table is joined: by which key, as of which date, and with which columns."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.config import Config, SideFile
from gpufraud.data import columns
from gpufraud.data.infer.dates import clock_like, is_date
from gpufraud.data.infer.keys import Overlap, distinct_keys, key_texts, may_be_key, overlap
from gpufraud.data.infer.names import (
    FRAUD_PATTERN,
    as_setting,
    is_identifier,
    mentions,
    no_such_column,
    words,
)
from gpufraud.data.infer.questions import Questions
from gpufraud.data.io.raw import Raw, loose
from gpufraud.data.schema import Side
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.durations import DAY
from gpufraud.errors import InputError

SAMPLE_ROWS = 2000
MOST_KEYS_TRIED = 5  # of a side table's columns, those with the most values
_BEGINS = r"(valid|effective|eff|gultig) (from|since|start|ab)|effective( (date|at|on))?|from"
_TAKEN = r"as ?of|snapshot|extract(ed)?|stichtag"
_ADDED = r"created|added|listed|flagged|reported|blocked|inserted|start(ed)?"
_CHANGED = r"updated?|modified|changed"
_ENDS = r"(valid|effective|eff|gultig) (to|until|thru|through|end|bis)|until|end|to"
_KEY_WORDS = r"( ?(id|no|nr|num|number|key|code|ref))?$"


class LabelsFound(Exception):
    """The transactions have no labels, and a file that was given as a side table has them."""

    def __init__(self, place: int) -> None:
        self.place = place


class _NoKeyError(InputError):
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


class Joiner:
    """Settles one side table after another on a sample of the transactions, which grows by each
    table's columns. So a card's table can bring the key of its owner's."""

    def __init__(self, main: Raw, config: Config, clock: Clock | None) -> None:
        self._main, self._config, self._clock = main, config, clock
        rows = np.arange(0, len(main.table), len(main.table) // SAMPLE_ROWS + 1)
        self.sample = Raw(main.origin, main.table.take(rows), lambda row: main.place(rows[row]))
        self._sources = dict.fromkeys(main.names, main)

    def settle(self, raws: Sequence[Raw], questions: Questions) -> list[tuple[int, Side]]:
        """Each table's place among those given, and its join, in the order of joining."""
        settled, waiting = [], list(range(len(raws)))
        for is_last_try in False, True:
            tried, waiting = waiting, []
            for place in tried:
                with questions.noted():
                    try:
                        settled.append((place, self._join(raws[place], place)))
                    except _NoKeyError:
                        if is_last_try:
                            raise
                        waiting.append(place)
        return settled

    def _join(self, raw: Raw, place: int) -> Side:
        given, setting = self._config.side_files[place], f"side_files.{place}"
        key, own_key = self._keys(raw, given, setting)
        rows = pc.index_in(key_texts(self.sample.column(key[0])), key_texts(raw.column(own_key[0])))
        if key == (self._config.id,) and _is_about_fraud(raw, self._config):
            raise LabelsFound(place)
        side = self._dated(raw, Side(key, own_key), given, setting, rows)
        return replace(side, columns=self._add_columns(raw, side, rows))

    def _keys(
        self, raw: Raw, given: SideFile, setting: str
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        key = tuple(_spelt(self.sample, name, f"{setting}.key") for name in given.key or ())
        own = tuple(_spelt(raw, name, f"{setting}.own_key") for name in given.own_key or ())
        if key and not own and all(map(raw.find, key)):
            own = tuple(raw.find(name) or name for name in key)
        if key and len(key) == len(own):
            return key, own
        roles = {self._config.label, self._config.amount, *self._config.time}
        keys = key or [name for name in self.sample.names if name not in roles]
        keys = [name for name in keys if may_be_key(self.sample.table[name])]
        own_keys = own or [name for name in raw.names if may_be_key(raw.table[name])]
        match = self._best_match(raw, keys, own_keys, setting)
        twins = [n for n in own_keys if n != match.own_key and self.sample.find(n) in keys]
        # A terminal's number may be unique only within its merchant.
        if twins and _repeats(raw, [match.own_key]) and not _dates(raw):
            for parts in (*([match.own_key, twin] for twin in twins), [match.own_key, *twins]):
                if not _repeats(raw, parts):
                    others = (self.sample.find(name) or name for name in parts[1:])
                    return (match.key, *others), tuple(parts)
        return (match.key,), (match.own_key,)

    def _best_match(
        self, raw: Raw, keys: Sequence[str], own_keys: Sequence[str], setting: str
    ) -> _Match:
        sampled = cache(lambda name: distinct_keys(self.sample.table[name]))
        own_values = cache(lambda name: distinct_keys(raw.table[name]))
        every = cache(lambda name: distinct_keys(self._sources[name].table[name]))
        named = [(key, own) for own in own_keys for key in keys if _are_namesakes(key, own, raw)]
        named.sort(key=lambda pair: (pair[0] != self._config.id, not is_identifier(pair[0])))
        for key, own in named:  # the usual case, which needs no look at other columns
            met = overlap(sampled(key), own_values(own))
            if met.shared and len(own_values(own)) == len(raw.table):
                return _Match(key, own, True, len(raw.table), met)
        varied = sorted(own_keys, key=lambda name: -len(own_values(name)))[:MOST_KEYS_TRIED]
        pairs = [
            (key, own)
            for own in varied
            for key in keys
            if key == self._config.id or overlap(sampled(key), own_values(own)).shared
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
            raise _NoKeyError(
                f"{raw.origin} has no column whose values match a column of {self._main.origin}; "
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

    def _dated(
        self, raw: Raw, side: Side, given: SideFile, setting: str, rows: pa.ChunkedArray
    ) -> Side:
        """With the date from which each row holds, and the one until which, if it has them."""
        if given.valid_from == "" or not self._clock:
            return side
        dates = [name for name in _dates(raw) if name not in self._config.ignore]
        ends = [name for name in dates if mentions(name, _ENDS)]
        if given.valid_from:
            starts = [_spelt(raw, given.valid_from, f"{setting}.valid_from")]
        else:
            starts = self._starts(raw, side, [n for n in dates if n not in ends], setting, rows)
        if len(starts) > 1:
            raise InputError(
                f"{raw.origin}: its rows could hold from {' or '.join(map(repr, starts))}; say "
                f"which, as in {as_setting(f'{setting}.valid_from', starts[0])}"
            )
        if not starts:
            return side
        (start,), end = starts, ends[0] if len(ends) == 1 else None
        if self._later_share(raw, start, rows, least=1) == 1 and not _repeats(raw, side.own_key):
            if side.key == (self._config.id,):
                raise _labels_file(raw)
            raise InputError(
                f"{raw.origin} is dated ({start!r}) after all its transactions, so it knows their "
                "future; leave it out or, if its columns never change, use "
                f"--set {setting}.valid_from=''"
            )
        return replace(
            side,
            valid_from=start,
            valid_until=end if end != start else None,
            clock=self._clock_of(raw, start),
            # A day's snapshot includes what happened on that day.
            from_end_of_day=not mentions(start, f"{_BEGINS}|start|created"),
        )

    def _starts(
        self, raw: Raw, side: Side, dates: list[str], setting: str, rows: pa.ChunkedArray
    ) -> list[str]:
        def named(pattern: str) -> list[str]:
            return [name for name in dates if mentions(name, pattern)]

        if declared := named(_BEGINS) or named(_TAKEN):
            return declared
        if dates and _repeats(raw, side.own_key):
            return [name for name in dates if not _repeats(raw, [*side.own_key, name])]
        for name in named(_CHANGED):
            if (share := self._later_share(raw, name, rows)) > 0.01:
                raise InputError(
                    f"{raw.origin}: for {share:.0%} of the transactions, {name!r} says that their "
                    "row changed afterwards, so it may know their future. To join rows only from "
                    f"then on, use {as_setting(f'{setting}.valid_from', name)}; if the other "
                    f"columns never change, --set {setting}.valid_from=''"
                )
        return [name for name in named(_ADDED) if self._later_share(raw, name, rows) > 0.01]

    def _clock_of(self, raw: Raw, name: str) -> Clock:
        assert self._clock
        own = clock_like(raw, name, self._clock, self._config.date_format)
        if own.calendar != self._clock.calendar:
            raise InputError(f"{raw.origin}: {name!r} and the transactions' times must count alike")
        return own

    def _later_share(self, raw: Raw, name: str, rows: pa.ChunkedArray, least: int = DAY) -> float:
        """Of the sampled transactions that have a row, those whose row is dated after them."""
        assert self._clock
        found = rows.is_valid().to_numpy()
        times = columns.read_times(
            *columns.joined_time(self.sample, self._config.time), self._clock
        )
        dates = columns.read_times(raw, name, self._clock_of(raw, name))[rows.drop_null()]
        lags = (dates - times[found])[dates != NO_TIME]
        return float((lags >= least).mean()) if len(lags) else 0.0

    def _add_columns(self, raw: Raw, side: Side, rows: pa.ChunkedArray) -> dict[str, str]:
        """A name that is taken gets the key's as a prefix, unless the values are the same too."""
        owner = re.sub(_KEY_WORDS, "", words(side.key[0])).replace(" ", "_") or "side"
        added, sample = {}, self.sample
        for own in raw.names:
            if own in (*side.own_key, side.valid_from, side.valid_until):
                continue
            values, name = raw.table[own].take(rows), own
            while (taken := sample.find(name)) and not _agree(sample.table[taken], values):
                name = f"{owner}.{name}"
            if not taken and own not in self._config.ignore:
                added[name] = own
                sample = replace(sample, table=sample.table.append_column(name, values))
                self._sources[name] = Raw(raw.origin, pa.table({name: raw.table[own]}))
        self.sample = sample
        return added


def _spelt(raw: Raw, name: str, setting: str) -> str:
    if own := raw.find(name):
        return own
    raise _NoKeyError(str(no_such_column(name, raw.names, f"{raw.origin}, {setting}")))


def _are_namesakes(key: str, own_key: str, raw: Raw) -> bool:
    """`id` names nothing by itself, but in customers.csv it is the `customer_id`."""
    if words(own_key) != "id":
        return words(key).replace(" ", "") == words(own_key).replace(" ", "")
    owner = re.sub(_KEY_WORDS, "", words(key))
    return bool(owner) and mentions(PurePath(raw.origin).stem, re.escape(owner) + "s?")


def _is_convincing(match: _Match) -> bool:
    met = match.met
    if match.is_named or loose(match.key) == loose(match.own_key):
        return met.shared > 0
    return met.shared >= 3 and (met.similarity >= 0.2 if met.by_chance else met.containment >= 0.2)


def _dates(raw: Raw) -> list[str]:
    return list(filter(partial(is_date, raw), raw.names))


def _repeats(raw: Raw, names: Sequence[str]) -> bool:
    """Whether these columns have the same values on two rows that differ elsewhere."""
    plain = [name for name in raw.names if not pa.types.is_nested(raw.table[name].type)]
    rows = raw.table.select(plain).filter(raw.table[names[0]].is_valid()).unify_dictionaries()
    keys = len(rows.group_by(list(names)).aggregate([]))
    return keys < len(rows) and keys < len(rows.group_by(plain).aggregate([]))


def _agree(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(one.type) or pa.types.is_nested(other.type):
        return False
    return bool(pc.all(pc.equal(key_texts(one), key_texts(other))).as_py())


def _is_about_fraud(raw: Raw, config: Config) -> bool:
    """Of a table that is joined by id, while the transactions have no labels."""
    names = [PurePath(raw.origin).stem, *raw.names]
    is_named = any(mentions(name, rf"({FRAUD_PATTERN}|dispute|label)s?") for name in names)
    return is_named and not (config.label or config.labels)


def _labels_file(raw: Raw) -> InputError:
    return InputError(
        f"{raw.origin} tells what became of transactions afterwards, so it is no side table; if "
        f"it lists frauds or disputes, give it as --labels {shlex.quote(raw.origin)}"
    )
