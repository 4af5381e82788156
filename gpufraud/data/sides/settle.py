"""How each side table is joined: by which key, as of which date, and with which columns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.config import Config
from gpufraud.data.infer.keys import key_texts
from gpufraud.data.infer.names import (
    FRAUD_PATTERN,
    mentions,
)
from gpufraud.data.infer.questions import Questions
from gpufraud.data.io.raw import Raw
from gpufraud.data.schema import Side
from gpufraud.data.sides.keys import KeyFinder, NoKeyError, owner_of
from gpufraud.data.sides.validity import DateFinder
from gpufraud.data.times import Clock

SAMPLE_ROWS = 2000


class LabelsFound(Exception):
    """The transactions have no labels, and a file that was given as a side table has them."""

    def __init__(self, place: int) -> None:
        self.place = place


class Joiner:
    """Settles one side table after another on a sample of the transactions, which grows by each
    table's columns. So a card's table can bring the key of its owner's."""

    def __init__(self, main: Raw, config: Config, clock: Clock | None) -> None:
        self._config, self._clock = config, clock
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
                    except NoKeyError:
                        if is_last_try:
                            raise
                        waiting.append(place)
        return settled

    def _join(self, raw: Raw, place: int) -> Side:
        given, setting = self._config.side_files[place], f"side_files.{place}"
        key, own_key = KeyFinder(self.sample, self._sources, self._config).keys(raw, given, setting)
        rows = pc.index_in(key_texts(self.sample.column(key[0])), key_texts(raw.column(own_key[0])))
        if key == (self._config.id,) and _is_about_fraud(raw, self._config):
            raise LabelsFound(place)
        side = Side(key, own_key)
        if self._clock:
            finder = DateFinder(self.sample, self._config, self._clock)
            side = finder.dated(raw, side, given, setting, rows)
        return replace(side, columns=self._add_columns(raw, side, rows))

    def _add_columns(self, raw: Raw, side: Side, rows: pa.ChunkedArray) -> dict[str, str]:
        """A name that is taken gets the key's as a prefix, unless the values are the same too."""
        owner = owner_of(side.key[0]).replace(" ", "_") or "side"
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


def _agree(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(one.type) or pa.types.is_nested(other.type):
        return False
    return bool(pc.all(pc.equal(key_texts(one), key_texts(other))).as_py())


def _is_about_fraud(raw: Raw, config: Config) -> bool:
    """Of a table that is joined by id, while the transactions have no labels."""
    names = [PurePath(raw.origin).stem, *raw.names]
    names = [name for name in names if not mentions(name, r"scores?|risk\w*|prob\w*|pred\w*")]
    is_named = any(mentions(name, rf"({FRAUD_PATTERN}|dispute|label)s?") for name in names)
    return is_named and not (config.label or config.labels)
