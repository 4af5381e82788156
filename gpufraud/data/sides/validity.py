"""Whether a side table's rows hold only from a date on, and which column has that date."""

import shlex
from dataclasses import dataclass, replace

import pyarrow as pa

from gpufraud.config import Config, SideFile
from gpufraud.data import columns
from gpufraud.data.infer.dates import clock_like
from gpufraud.data.infer.names import (
    as_setting,
    mentions,
)
from gpufraud.data.io.raw import Raw
from gpufraud.data.schema import Side
from gpufraud.data.sides.keys import date_columns, has_repeats, spelt
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.durations import DAY
from gpufraud.errors import InputError

_BEGINS = r"(valid|effective|eff|gultig) (from|since|start|ab)|effective( (date|at|on))?|from"
_TAKEN = r"as ?of|snapshot|extract(ed)?|stichtag"
_ADDED = r"created|added|listed|flagged|reported|blocked|inserted|start(ed)?"
_CHANGED = r"updated?|modified|changed"
_ENDS = r"(valid|effective|eff|gultig) (to|until|thru|through|end|bis)|until|end|to"


@dataclass(frozen=True)
class DateFinder:
    sample: Raw  # some transactions
    config: Config
    clock: Clock  # theirs

    def dated(
        self, raw: Raw, side: Side, given: SideFile, setting: str, rows: pa.ChunkedArray
    ) -> Side:
        """With the date from which each row holds, and the one until which, if it has them.

        `rows` has, for each sampled transaction, a row of the table with its key.
        """
        if given.valid_from == "":
            return side
        dates = [name for name in date_columns(raw) if name not in self.config.ignore]
        ends = [name for name in dates if mentions(name, _ENDS)]
        if given.valid_from:
            starts = [spelt(raw, given.valid_from, f"{setting}.valid_from")]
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
        if self._later_share(raw, start, rows, least=1) == 1 and not has_repeats(raw, side.own_key):
            if side.key == (self.config.id,):
                raise _is_no_side_table(raw)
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
        if dates and has_repeats(raw, side.own_key):
            return [name for name in dates if not has_repeats(raw, [*side.own_key, name])]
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
        own = clock_like(raw, name, self.clock, self.config.date_format)
        if own.calendar != self.clock.calendar:
            raise InputError(f"{raw.origin}: {name!r} and the transactions' times must count alike")
        return own

    def _later_share(self, raw: Raw, name: str, rows: pa.ChunkedArray, least: int = DAY) -> float:
        """Of the sampled transactions that have a row, those whose row is dated after them."""
        found = rows.is_valid().to_numpy()
        times = columns.read_times(*columns.joined_time(self.sample, self.config.time), self.clock)
        dates = columns.read_times(raw, name, self._clock_of(raw, name))[rows.drop_null()]
        lags = (dates - times[found])[dates != NO_TIME]
        return float((lags >= least).mean()) if len(lags) else 0.0


def _is_no_side_table(raw: Raw) -> InputError:
    return InputError(
        f"{raw.origin} tells what became of transactions afterwards, so it is no side table; if "
        f"it lists frauds or disputes, give it as --labels {shlex.quote(raw.origin)}"
    )
