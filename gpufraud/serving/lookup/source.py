"""Where a look-up reads: a worker's own index, or one that a command has opened."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from gpufraud.serving.state.follower import Follower
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.segments import first_segment
from gpufraud.serving.state.index.tail import Index
from gpufraud.serving.state.stores import Store, existing_store
from gpufraud.serving.versions import Served

Result = TypeVar("Result")


class Source(Protocol):
    @property
    def store(self) -> Store | None: ...

    def read_index(self, read: Callable[[Index], Result]) -> Result:
        """In a worker, requests wait while `read` runs, so it should be brief."""


class Snapshot:
    """History as it is now. A model that was never served has that of its training rows."""

    def __init__(self, served: Served, state: str | None) -> None:
        self.store = existing_store(served.name, state)
        if self.store:
            self._index = Follower(served, self.store, restores=False).index
        else:
            layout = Layout.of(served.bundle, served.number)
            self._index = Index(served, layout, [first_segment(layout, served.bundle.log)])

    def read_index(self, read: Callable[[Index], Result]) -> Result:
        return read(self._index)
