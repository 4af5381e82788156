"""Progress and notes on stderr, results on stdout. Users' text is never read as markup."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpufraud.progress import Progress


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def aligned(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Plain columns, which are never cut or wrapped, so that grep works on them."""
    table = [heading, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


class _Display(Progress):
    def __init__(self, bar: Any) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("Starting")

    def note(self, text: str) -> None:
        super().note(text)
        self._bar.console.print(text, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def stage(self, name: str) -> None:
        self._bar.update(self._task, description=name)
        if not self._bar.console.is_terminal:
            self._bar.console.print(f"{name}...", highlight=False)

    def trial(self, finished: int, best: float) -> None:
        self._bar.update(self._task, description=f"Searching: {finished} trials, best {best:.4f}")


@contextmanager
def shown_progress() -> Iterator[Progress]:
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    columns = rich.progress.SpinnerColumn(), "{task.description}", rich.progress.TimeElapsedColumn()
    with rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        yield _Display(bar)
