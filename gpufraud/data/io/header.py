"""Which of a table's first rows names its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Any

from gpufraud.data.values import is_missing

HEADER_WITHIN = 50  # rows
MOST_HEADINGS = 4  # full rows of words above the data: names, descriptions, types and units
_NUMBER_OR_DATE = re.compile(r"""[-+($€£¥'"\s]*\d[-\d.,:/'\sTZ+]*[$€£%)\s]*""")
_UNIT = re.compile(
    r"[\[(].*[\])]|[^\w]+|text|str(ing)?|(var)?char.*|number|numeric|(big)?int(eger|\d*)|float\d*"
    r"|double|decimal.*|bool(ean)?|utc|iso.*|eur|usd|gbp|chf|cents|days|.*(yy|hh:).*|\w+/\w+",
    re.IGNORECASE,
)


def find_header(rows: Sequence[Sequence[Any]]) -> tuple[int, int]:
    """The places of the header and of the first row after all headings.

    Titles are less than half as full as the fullest row. A row of descriptions or of units is
    known by having words in the columns whose data are numbers or dates.
    """
    rows = rows[:HEADER_WITHIN]
    filled = [sum(bool(str(cell).strip()) for cell in row) for row in rows]
    first = next((place for place, cells in enumerate(filled) if 2 * cells > max(filled)), 0)
    below = [place for place in range(first + 1, len(rows)) if filled[place]]
    data = next((place for place in below if any(map(_is_value, rows[place]))), first)
    headings = [first, *(place for place in below if place < data)]
    if not 1 < len(headings) <= MOST_HEADINGS or any(map(_is_value, rows[first])):
        return first, first + 1
    body = [rows[place] for place in below if place >= data]
    typed = [at for at in range(len(rows[data])) if _is_typed([row[at : at + 1] for row in body])]

    def has_words(row: Sequence[Any]) -> bool:
        return any(at < len(row) and not is_missing(row[at]) for at in typed)

    headings = [first, *(place for place in headings[1:] if has_words(rows[place]))]
    return max(headings, key=lambda place: _likeness_to_names(rows[place])), headings[-1] + 1


def _is_value(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_NUMBER_OR_DATE.fullmatch(cell[:50])) and not re.fullmatch(
            r"\W?[01]/[01]\W?", cell
        )
    return isinstance(cell, int | float | date)


def _is_typed(cells: list[Sequence[Any]]) -> bool:
    present = [cell[0] for cell in cells if cell and not is_missing(cell[0])]
    return bool(present) and all(map(_is_value, present))


def _likeness_to_names(row: Sequence[Any]) -> float:
    """Names are all there, all different, short, and no units."""
    counts = Counter(str(cell).strip() for cell in row)
    names = [name for name in counts if name and not _UNIT.fullmatch(name[:100])]
    return sum(len(name.split()) ** -0.5 for name in names)
