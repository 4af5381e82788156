"""Everything that is in doubt about a run's files, asked in one message."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from gpufraud.errors import InputError


class Questions:
    """Gathers the `InputError`s of independent steps, and raises them as one on leaving.

    One question a run would make the user read a large file as many times as there are questions.
    """

    def __init__(self) -> None:
        self.open: list[str] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        """A step whose failure does not keep the later ones from being tried."""
        try:
            yield
        except InputError as error:
            self.open.append(str(error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error and not isinstance(error, InputError):
            return
        asked = list(dict.fromkeys([*self.open, *([str(error)] if error else [])]))
        if len(asked) > 1:
            numbered = (f"{number}. {text}" for number, text in enumerate(asked, 1))
            raise InputError("\n".join([f"{len(asked)} things to settle:", *numbered])) from None
        if asked:
            raise InputError(asked[0]) from None
