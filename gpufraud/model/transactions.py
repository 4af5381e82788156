"""A request's transactions, as far as they can be known without history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from gpufraud.data.values import Level
from gpufraud.features.history.live import Event

Fields = Mapping[str, Any]


@dataclass(slots=True)
class Transaction:
    given: Fields
    id: Level
    id_hash: int  # NOBODY if the model has no ids
    amount: float  # in the user's currency; NaN where it is unknown
    event: Event
    own_features: np.ndarray  # all but those of history
    read: Mapping[str, Any]  # the model's fields


class ByColumn:
    """Rows without an object for each, which would take most of a large call's time. Every slot
    of a subclass is a column: a list, or something that is indexed as an array is."""

    __slots__: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(getattr(self, self.__slots__[0]))

    def take(self, places: list[int]) -> Self:
        if places == list(range(len(self))):
            return self
        columns, at = (getattr(self, name) for name in self.__slots__), np.array(places, np.intp)
        return type(self)(*(_taken(column, places, at) for column in columns))


def _taken(column: Any, places: list[int], at: np.ndarray) -> Any:
    if isinstance(column, ByColumn):
        return column.take(places)
    return [column[place] for place in places] if isinstance(column, list) else column[at]


@dataclass(slots=True)
class Transactions(ByColumn):
    given: list[Fields]
    ids: list[Any]
    id_hashes: list[int]
    times: list[int]
    amounts: list[float]
    events: Sequence[Event]  # `Events`, if they were parsed by column
    own_features: np.ndarray  # a row for each
    read: list[Any]  # None, if they were parsed by column

    @classmethod
    def of(cls, each: Sequence[Transaction]) -> "Transactions":
        return cls(
            [own.given for own in each],
            [own.id for own in each],
            [own.id_hash for own in each],
            [own.event.time for own in each],
            [own.amount for own in each],
            [own.event for own in each],
            np.array([own.own_features for own in each]),
            [own.read for own in each],
        )

    @classmethod
    def joined(cls, parts: Sequence["Transactions"]) -> "Transactions":
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {
            name: list(chain.from_iterable(getattr(part, name) for part in parts))
            for name in cls.__slots__
        }
        columns["own_features"] = np.array(columns["own_features"])
        return cls(**columns)

    def time_order(self) -> list[int]:
        return sorted(range(len(self.times)), key=self.times.__getitem__)
