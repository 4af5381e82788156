"""How a labels file is read: which columns hold the id, the report's time and the verdict."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufraud.data import columns
from gpufraud.data.infer.dates import clock_as_saved, clock_like, is_date
from gpufraud.data.infer.keys import distinct_keys, key_texts, may_be_key, overlap
from gpufraud.data.infer.names import (
    PAYMENT,
    as_setting,
    mentions,
    the_columns,
    words,
)
from gpufraud.data.infer.questions import Questions
from gpufraud.data.io.raw import Raw, loose
from gpufraud.data.labels.verdicts import REASON_WORDS, find_verdict
from gpufraud.data.schema import Schema
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.durations import SECOND
from gpufraud.errors import InputError

_TIME_WORDS = r"time|date|datetime|timestamp|at|on|dt|reported|created|datum"
_LATER_WORDS = r"due|deadline|respond|reply|expir\w+|closed|resolved|updated|modified"
_PAYMENT_ID = rf"(orig(inal)? )?{PAYMENT} ?(id|ref|reference|number|no)?"


@dataclass(frozen=True)
class ReportFile:
    """A labels file, with the columns that matter."""

    raw: Raw
    id: str
    time: str | None = None
    clock: Clock | None = None
    verdict: str | None = None  # without one, every line is a fraud
    fraud_values: tuple[str, ...] = ()  # none where the verdicts are plain, such as true and false

    @property
    def gives_reasons(self) -> bool:
        """A dispute for another reason is no verdict, so it withdraws no earlier report."""
        return bool(self.fraud_values) and mentions(self.verdict or "", REASON_WORDS)


def infer_reports(
    raw: Raw, schema: Schema, main: Raw | None, date_format: str | None = None
) -> ReportFile:
    """The schema's own choices hold where the file has those columns. `main` has the transactions,
    if they are at hand."""
    file = ReportFile(raw, "")
    with Questions() as questions:
        with questions.noted():
            file = _with_id(raw, schema, main)
            if main and main.find(schema.id or ""):
                _check_written_alike(file, main.column(schema.id or ""))
            file = _with_time(file, schema, main, date_format)
        names = [n for n in raw.names if n not in (file.id, file.time) and not is_date(raw, n)]
        verdict, fraud_values = find_verdict(file.raw, names, schema)
    return replace(file, verdict=verdict, fraud_values=fraud_values)


def matching_id(raw: Raw, main: Raw) -> str | None:
    """The transactions' column that a labels file refers to, where their id is not known."""
    theirs = [distinct_keys(column) for column in raw.table.columns if may_be_key(column)]
    for name in main.names:
        column = main.table[name]
        if may_be_key(column) and len(pc.unique(column[:2000])) > 0.9 * len(column[:2000]):
            own = distinct_keys(column)
            met = (overlap(values, own) for values in theirs)
            is_named = bool(raw.find(name))
            if any(m.containment > 0.5 and (is_named or not m.by_chance) for m in met):
                return name if len(own) > 0.9 * len(column) else None
    return None


def _with_id(raw: Raw, schema: Schema, main: Raw | None) -> ReportFile:
    """In a processor's dispute export, `id` is the dispute's own and `charge` is wanted."""
    if not schema.id:
        raise InputError(
            "a chargeback file refers to transactions by id; name the column with --id"
        )
    known = raw.find(schema.labels_id or "")
    if known and words(known) != "id":  # which means another thing in another kind of file
        return ReportFile(raw, known)
    names = [name for name in raw.names if may_be_key(raw.table[name])]
    if main and main.find(schema.id):
        ids = distinct_keys(main.column(schema.id))
        raw = _with_first_line(raw, ids)
        met = {name: overlap(distinct_keys(raw.table[name]), ids) for name in names}
        # A verdict's 0 and 1 are ids too, but few.
        most = max([0, *(m.shared for m in met.values())])
        matching = [name for name in names if met[name].shared > most // 10]
        names = [name for name in matching if not met[name].by_chance] or matching or names
    tiers = [
        [name for name in names if name == known and main],
        [name for name in names if loose(name) == loose(schema.id) != "id"],
        [name for name in names if re.fullmatch(_PAYMENT_ID, words(name))],
        names * (len(names) == 1),
        [name for name in names if words(name) == "id"],
    ]
    found = next(filter(None, tiers), [])
    if len(found) != 1:
        raise InputError(
            f"{raw.origin}: cannot tell which column holds the transactions' {schema.id!r}; give "
            f"it that name, or tune with --set labels_id=COLUMN; "
            f"{the_columns(raw.names, (found or names).__contains__)}"
        )
    return ReportFile(raw, found[0])


def _check_written_alike(file: ReportFile, ids: pa.ChunkedArray) -> None:
    """A spreadsheet drops leading zeros. The frauds that then match no row would pass as good."""

    def bare(texts: pa.Array) -> pa.Array:
        return pc.utf8_ltrim(texts, "0")

    if not may_be_key(listed := file.raw.table[file.id]) or not may_be_key(ids):
        return
    theirs, own = distinct_keys(listed), key_texts(ids)
    unmatched = theirs.filter(pc.invert(pc.is_in(theirs, own.filter(pc.is_in(own, theirs)))))
    if not len(unmatched):
        return
    meant = pc.unique(own.filter(pc.is_in(bare(own), bare(unmatched))))
    if len(meant) > 0.02 * len(theirs):
        raise InputError(
            f"{file.raw.origin}: {len(meant):,} ids in {file.id!r} differ from a transaction's, "
            f"such as {meant[0].as_py()!r}, in leading zeros only; export both columns as text"
        )


def _with_first_line(raw: Raw, ids: pa.Array) -> Raw:
    """A bare list of ids has no header, and its first fraud must not be taken for one."""
    name, *others = raw.names
    if others or pc.index(ids, name.lower()).as_py() < 0:
        return raw
    rest = columns.whole_if_possible(raw.table[name]).cast(pa.string())
    return Raw(raw.origin, pa.table({name: pa.chunked_array([[name], *rest.chunks])}))


def _with_time(
    file: ReportFile, schema: Schema, main: Raw | None, date_format: str | None
) -> ReportFile:
    raw = file.raw
    if (known := raw.find(schema.label_time or "")) and schema.label_clock:
        return replace(file, time=known, clock=clock_as_saved(raw, known, schema.label_clock))
    names = [name for name in raw.names if name != file.id and not mentions(name, _LATER_WORDS)]
    names = [n for n in names if raw.table[n].null_count < len(raw.table)]
    dates = [name for name in names if is_date(raw, name)]
    dates = dates or [n for n in names if mentions(n, _TIME_WORDS) and _counts(raw.table[n])]
    like = schema.label_clock or schema.clock
    clocks = {
        name: clock_like(raw, name, like, date_format) for name in ([known] if known else dates)
    }
    # A copy of the transaction's own time would make every fraud known at once.
    found = [n for n in clocks if n == known or not _is_own_time(file, n, clocks[n], schema, main)]
    if len(found) > 1:
        raise InputError(
            f"{raw.origin}: the report time could be {' or '.join(map(repr, found))}; "
            f"say which, as in {as_setting('label_time', found[0])}"
        )
    if found and clocks[found[0]].calendar != schema.clock.calendar:
        raise InputError(f"{raw.origin}: {found[0]!r} and the transactions' times must count alike")
    return replace(file, time=found[0], clock=clocks[found[0]]) if found else file


def _counts(column: pa.ChunkedArray) -> bool:
    return all(re.fullmatch(r"[\d.]+", text) for text in columns.first_texts(column, 20))


def _is_own_time(
    file: ReportFile, name: str, clock: Clock, schema: Schema, main: Raw | None
) -> bool:
    if re.match(rf"{PAYMENT}\b", words(name)):
        return True
    if main and schema.id and all(map(main.find, (schema.id, *schema.time))):
        rows = pc.index_in(key_texts(main.column(schema.id)), key_texts(file.raw.table[file.id]))
        own = main.table.select([main.find(n) for n in schema.time]).filter(rows.is_valid())
        times = columns.read_times(
            *columns.joined_time(Raw(main.origin, own), schema.time), schema.clock
        )
        reported = columns.read_times(file.raw, name, clock)[rows.drop_null()]
        if len(lags := (reported - times)[reported != NO_TIME]):
            # In another zone, the copy is a few whole hours off.
            is_shifted = np.ptp(lags) <= 3600 * SECOND and lags.max() <= 14 * 3600 * SECOND
            return bool(np.median(lags) <= 0 or (is_shifted and len(lags) > 2))
    return loose(name) in map(loose, schema.time)
