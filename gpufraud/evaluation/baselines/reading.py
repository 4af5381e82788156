"""From a column's name, a file or an array to a score for each row of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.data import columns
from gpufraud.data.hashing import Hasher
from gpufraud.data.io.files import read_source
from gpufraud.data.io.raw import Raw, Reading, among
from gpufraud.data.table import ID, Table, locate
from gpufraud.data.values import is_missing, parse_number
from gpufraud.engine import CPU, to_host
from gpufraud.errors import InputError

# Flags and decisions, by how suspicious they are.
_WORDS = {
    word: rank
    for rank, words in enumerate(
        [
            "false f no n approve approved accept accepted allow pass low normal",
            "true t yes y review flag flagged medium elevated",
            "decline declined reject rejected block blocked deny high highest",
        ]
    )
    for word in words.split()
}


@dataclass(frozen=True)
class Baseline:
    name: str
    score: np.ndarray  # for each row of the table, higher where it is suspect; NaN without one
    column: str | None = None  # if it is a column of the data


def named(given: Any) -> dict[str, Any]:
    """One baseline, a list of them or a mapping, by the names that results give them."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    found: dict[str, Any] = {}
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, str | Path):
            name = Path(each).stem if Path(each).is_file() else str(each)
        else:
            name = each.name if isinstance(getattr(each, "name", None), str) else "baseline"
        if name in found:
            raise InputError(f"two baselines are named {name!r}; rename one, or give it once")
        found[name] = each
    return found


def read_baselines(
    given: Mapping[str, Any], sources: Sequence[Any], table: Table, hasher: Hasher
) -> list[Baseline]:
    """`sources` are the table's: the transactions, then any side tables."""

    def read(name: str, source: Any) -> Baseline:
        if isinstance(source, str | Path) and not Path(source).is_file():
            return Baseline(name, _of_column(str(source), sources, table, hasher), str(source))
        if not isinstance(source, str | Path) and np.ndim(source) == 1:
            source = _by_index(name, source, sources[0])
            values = pa.array(to_host(getattr(source, "values", source)), from_pandas=True)
            raw = Raw(f"the baseline {name!r}", pa.table({"score": values}))
        else:
            raw = read_source(source, _reading(table))
        return Baseline(name, _matched(raw, _score_column(raw, table), table, hasher))

    baselines = [read(name, source) for name, source in given.items()]
    for baseline in baselines:
        if np.isnan(baseline.score).all():
            raise InputError(f"the baseline {baseline.name!r} has a score for none of these rows")
    return baselines


def _by_index(name: str, scores: Any, transactions: Any) -> Any:
    """A pandas series with the frame's rows in another order, in the frame's order."""
    import pandas as pd

    if not isinstance(scores, pd.Series) or not isinstance(transactions, pd.DataFrame):
        return scores
    own, wanted = scores.index, transactions.index
    if own.equals(wanted) or not own.is_unique or not wanted.isin(own).all():
        return scores
    if len(own) == len(wanted) and own.equals(pd.RangeIndex(len(own))):
        raise InputError(
            f"the baseline {name!r} has the transactions' index in another order; give "
            ".reindex(frame.index) to match it by index, or .to_numpy() to match by position"
        )
    return scores.reindex(wanted)


def in_table_order(values: np.ndarray, table: Table) -> np.ndarray:
    """From one value for each row of the source. Of repeated rows, the first counts."""
    rows, first = np.unique(table.row_of_input, return_index=True)
    return values[first[rows >= 0]]


def _reading(table: Table, *only: str) -> Reading:
    ids = [table.schema.id] if table.schema.id else []
    return Reading(table.schema.encoding, [*only, *ids] if only else None, as_text=among(ids))


def _of_column(name: str, sources: Sequence[Any], table: Table, hasher: Hasher) -> np.ndarray:
    for place, source in enumerate(sources):
        raw = read_source(source, Reading(table.schema.encoding, only=[name, *table.schema.time]))
        if raw.find(name) and not place:
            return in_table_order(_scores(raw, name), table)
        if raw.find(name) and name not in table.schema.columns:
            return _matched(read_source(source, _reading(table, name)), name, table, hasher)
    if name in table.schema.columns and name not in table.levels:
        return to_host(table.column(name)).astype(np.float64)
    raise InputError(f"the baseline {name!r} is no column of the transactions, and no file")


def _score_column(raw: Raw, table: Table) -> str:
    key = raw.find(table.schema.id or "row")
    others = [name for name in raw.names if name != key]
    if found := others[0] if len(others) == 1 else raw.find("score"):
        return found
    raise InputError(f"{raw.origin} needs a column named 'score', or only one beside the id")


def _scores(raw: Raw, name: str) -> np.ndarray:
    if columns.is_numeric(raw.column(name)):
        scores = columns.read_numbers(raw, name, "float64")
    else:
        scores = columns.parse_each(raw, name, _suspicion, np.float64)
    # A flag that is either set or blank.
    is_mark = np.isnan(scores).any() and set(np.unique(scores[~np.isnan(scores)])) in ({1}, {2})
    return np.nan_to_num(scores) if is_mark else scores


def _suspicion(value: Any) -> float:
    if is_missing(value):
        return np.nan
    if (word := str(value).strip().lower()) in _WORDS:
        return _WORDS[word]
    try:
        return parse_number(value, "," if "," in word and "." not in word else ".")
    except ValueError:
        raise ValueError("is no score and no flag, such as 0.7, true or review") from None


def _matched(raw: Raw, name: str, table: Table, hasher: Hasher) -> np.ndarray:
    """By id or, without ids, by position."""
    scores, key = _scores(raw, name), table.schema.id
    in_order = in_table_order(scores, table) if len(scores) == len(table.row_of_input) else None
    if not (key and raw.find(key)):
        if in_order is None:
            raise InputError(
                f"{raw.origin} has {len(scores):,} rows for {len(table.row_of_input):,} "
                "transactions; give one score for each" + (f", or add {key!r}" if key else "")
            )
        return in_order
    ids, wanted = columns.read_hashes(raw, key, hasher), to_host(table.array(ID))
    if in_order is not None and (in_table_order(ids, table) == wanted).all():
        return in_order  # which is right even where an id is used again
    distinct, first, place = np.unique(ids, return_index=True, return_inverse=True)
    differs = ~np.isclose(scores, scores[first][place], rtol=0, atol=0, equal_nan=True)
    if differs.any():
        columns.refuse(raw, key, int(differs.argmax()), "appears twice with different scores")
    return np.append(scores[first], np.nan)[locate(CPU, wanted, distinct)]
