"""The event log: what history remembers of each transaction, and the verdicts on them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpufraud.durations import DAY
from gpufraud.engine import Array


@dataclass(frozen=True)
class Verdicts:
    """Fraud reports and their withdrawals, in the order received."""

    row: Array
    time: Array  # NO_TIME where the row's time plus the delay applies
    fraud: Array


@dataclass(frozen=True)
class EventLog:
    """Rows in order of time, then of arrival."""

    time: Array
    id: Array  # hashed; NOBODY without ids
    declined: Array
    verdicts: Verdicts
    hashes: Mapping[str, Array] = field(default_factory=dict)
    numbers: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.time)

    def arrays(self) -> dict[str, Array]:
        """For a file. Columns are numbered, since their names may be anything."""
        arrays = {"time": self.time, "id": self.id, "declined": self.declined}
        arrays |= {f"verdict_{name}": values for name, values in vars(self.verdicts).items()}
        arrays |= {f"hashes{n}": values for n, values in enumerate(self.hashes.values())}
        return arrays | {f"numbers{n}": values for n, values in enumerate(self.numbers.values())}

    @classmethod
    def of_arrays(
        cls, arrays: Mapping[str, Array], hashes: Iterable[str], numbers: Iterable[str]
    ) -> "EventLog":
        """The reverse of `arrays`, given the columns' names."""
        return cls(
            arrays["time"],
            arrays["id"],
            arrays["declined"],
            Verdicts(*(arrays[f"verdict_{name}"] for name in ("row", "time", "fraud"))),
            {name: arrays[f"hashes{n}"] for n, name in enumerate(hashes)},
            {name: arrays[f"numbers{n}"] for n, name in enumerate(numbers)},
        )

    def _map_rows(self, change: Callable[[Array], Array], verdicts: Verdicts) -> "EventLog":
        return EventLog(
            change(self.time),
            change(self.id),
            change(self.declined),
            verdicts,
            {name: change(values) for name, values in self.hashes.items()},
            {name: change(values) for name, values in self.numbers.items()},
        )

    def moved(self, move: Callable[[Array], Array]) -> "EventLog":
        """The log on another device."""
        old = self.verdicts
        return self._map_rows(move, Verdicts(move(old.row), move(old.time), move(old.fraud)))

    def keeping(self, hashes: list[str], numbers: list[str]) -> "EventLog":
        return replace(
            self,
            hashes={name: self.hashes[name] for name in hashes},
            numbers={name: self.numbers[name] for name in numbers},
        )

    def take(self, rows: Array, xp: Any) -> "EventLog":
        new_row = xp.full(len(self), -1, dtype="int64")
        new_row[rows] = xp.arange(len(rows))
        old, moved = self.verdicts, new_row[self.verdicts.row]
        verdicts = Verdicts(moved[moved >= 0], old.time[moved >= 0], old.fraud[moved >= 0])
        return self._map_rows(lambda values: values[rows], verdicts)

    def judged(self, later: Verdicts, xp: Any) -> "EventLog":
        old = self.verdicts
        pairs = (old.row, later.row), (old.time, later.time), (old.fraud, later.fraud)
        return replace(self, verdicts=Verdicts(*(xp.concatenate(pair) for pair in pairs)))

    def followed_by(self, later: "EventLog", xp: Any) -> tuple["EventLog", Array]:
        """Both logs in time order, and the new place of every row, this log's rows first."""

        def both(first: Array, second: Array) -> Array:
            return xp.concatenate([first, second])

        joined = EventLog(
            both(self.time, later.time),
            both(self.id, later.id),
            both(self.declined, later.declined),
            self.verdicts,
            {name: both(values, later.hashes[name]) for name, values in self.hashes.items()},
            {name: both(values, later.numbers[name]) for name, values in self.numbers.items()},
        ).judged(replace(later.verdicts, row=later.verdicts.row + len(self)), xp)
        places = xp.arange(len(joined))
        if (joined.time[1:] >= joined.time[:-1]).all():
            return joined, places
        order = xp.argsort(joined.time, kind="stable")
        places[order] = xp.arange(len(joined))
        return joined.take(order, xp), places


FRAUD, NOT_FRAUD, LEGIT, NOT_LEGIT = "fraud", "not fraud", "legit", "not legit"
OUTCOMES = (FRAUD, NOT_FRAUD, LEGIT, NOT_LEGIT)


def known_at(row_time: Array, verdict_time: Array, delay: int, xp: Any) -> Array:
    """When a verdict counts. One with a date alone may have come at the end of that day, and a
    time that is not after its row's is no report's."""
    known = xp.where(verdict_time % DAY == 0, verdict_time + DAY, verdict_time)
    return xp.where(known > row_time, known, row_time + delay)


def outcome_events(
    time: Array, declined: Array, verdicts: Verdicts, delay: int, xp: Any
) -> dict[str, tuple[Array, Array]]:
    """The rows and times at which rows become, or cease to be, known frauds or known legitimate.

    A row is a fraud while its latest verdict says so. Otherwise it is legitimate once it is as
    old as the delay. A declined row is neither.
    """
    row = verdicts.row
    known = known_at(time[row], verdicts.time, delay, xp)
    order = xp.lexsort(xp.stack([xp.arange(len(row)), known, row]))
    row, known, fraud = row[order], known[order], verdicts.fraud[order]
    stands = ~declined[row]
    stands[:-1] &= (row[1:] != row[:-1]) | (known[1:] != known[:-1])
    row, known, fraud = row[stands], known[stands], fraud[stands]
    was_fraud = xp.zeros(len(row), dtype="bool")
    was_fraud[1:] = fraud[:-1] & (row[1:] == row[:-1])
    reported, withdrawn = fraud & ~was_fraud, was_fraud & ~fraud

    late = known > time[row] + delay
    last_in_time = ~late
    last_in_time[:-1] &= (row[1:] != row[:-1]) | late[1:]
    matures = ~declined
    matures[row[last_in_time & fraud]] = False
    matured = xp.flatnonzero(matures)
    return {
        FRAUD: (row[reported], known[reported]),
        NOT_FRAUD: (row[withdrawn], known[withdrawn]),
        NOT_LEGIT: (row[reported & late], known[reported & late]),
        LEGIT: (
            xp.concatenate([matured, row[withdrawn & late]]),
            xp.concatenate([time[matured] + delay, known[withdrawn & late]]),
        ),
    }
