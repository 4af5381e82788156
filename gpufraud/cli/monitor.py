"""`gpufraud monitor`."""

import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import gpufraud
from gpufraud.cli.display import aligned, print_json
from gpufraud.cli.options import AsJson, ModelRef, State

if TYPE_CHECKING:
    from gpufraud.serving.monitoring.results import Caught, Drift, Health, Period

_LARGE_SHIFT, _MOST_SHOWN, _WEEKS_SHOWN = 0.25, 5, 13
_HEADING = "Rows", "Flagged", "Reports in", "Frauds", "Missed", "Expected", "Recall", "Precision"


def monitor(
    model: ModelRef,
    since: Annotated[
        str | None, Option(help="Figures of the last 7d, say, not 90d. Alarms stay the same.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(help="A column that is kept in clear, day or month. Repeatable.")
    ] = None,
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Report on what was served. Exits 1 on an alarm, or if history or labels are missing."""
    health = gpufraud.monitor(model, state, since=since, by=by or ())
    print_json(health) if as_json else print(*_describe(health), sep="\n", flush=True)
    for place, problem in enumerate(health.problems):
        print(f"{'Alarm' if place < len(health.alarms) else 'Problem'}: {problem}", file=sys.stderr)
    if health.problems:
        raise Exit(1)


def _describe(health: "Health") -> Iterator[str]:
    batch, since = health.batch, f" since {health.since}" if health.since else ""
    yield (
        f"{health.model} gave {health.answered:,} answers{since}; the state has "
        f"{health.live_rows:,} rows and {health.labels:,} labels"
    )
    weeks = dict(list(health.periods.items())[-_WEEKS_SHOWN:])
    for name, parts in ({"week": weeks} | health.by).items():
        yield from ("", *_table(name, parts, health.holdout))
    yield "\nExpected: the missed frauds that would be reported by now, at the holdout's rate.\n"
    for own in health.segments:
        yield (
            f"Missed     {own.column} {own.value} has {own.share_of_missed:.0%} of the recent "
            f"missed fraud: {own.missed:,} so far, of {own.approved:,} approved payments"
        )
    yield f"So far     {_catch(health.performance.so_far)}"
    yield f"Mature     {_catch(health.performance.mature)}"
    last = health.label_feed.last_reported
    yield f"Labels     the latest transaction reported as fraud is from {last}"
    yield (
        f"Batch      {batch.different:,} of {batch.compared:,} answers differ; "
        f"{batch.overtaken:,} more had their history changed by late arrivals"
    )
    if health.expired_before:
        yield f"Expired    answers given before {health.expired_before}"
    yield from _describe_drift(health.drift)
    yield from (f"Rule       {own.describe()}" for own in health.rules)
    for shadow in health.shadows:
        alike = f"{shadow.same_decision:,} of {shadow.rows:,} rows alike"
        yield f"Shadow     {shadow.model} decided {alike}"
        yield f"  shadow   {_catch(shadow.shadow.so_far)}"
        yield f"  answers  {_catch(shadow.answers.so_far)}"


def _table(name: str, parts: Mapping[str, "Period"], holdout: "Period") -> list[str]:
    rows = (
        [
            value,
            f"{own.rows:,}",
            _percent(own.share_flagged, 2),
            _percent(own.reported),
            f"{own.frauds:,}",
            f"{own.missed:,}",
            f"{own.expected_missed:,.1f}",
            _percent(own.recall),
            _percent(own.precision),
        ]
        for value, own in (("(holdout)", holdout), *parts.items())
    )
    return aligned([name, *_HEADING], rows)


def _describe_drift(drift: "Drift | None") -> Iterator[str]:
    if not drift:
        yield "Drift      too few answers to tell"
        return
    shifted = [own for own in drift.features if own.psi > _LARGE_SHIFT]
    yield f"Drift      score PSI {drift.score:.2f}; {len(shifted)} features above {_LARGE_SHIFT}"
    for own in shifted[:_MOST_SHOWN]:
        missing = f"missing {own.missing:.0%}, in training {own.missing_in_training:.0%}"
        yield f"  {own.psi:7.2f}  {own.feature} ({missing})"


def _catch(own: "Caught") -> str:
    counts = f"{own.rows:,} rows, {own.frauds:,} frauds, {own.flagged:,} flagged"
    return f"{counts}: precision {_percent(own.precision)}, recall {_percent(own.recall)}"


def _percent(share: float | None, digits: int = 0) -> str:
    return "unknown" if share is None else f"{share:.{digits}%}"
