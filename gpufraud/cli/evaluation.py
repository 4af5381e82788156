"""`gpufraud evaluate` and `gpufraud backtest`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import gpufraud
from gpufraud.cli import STARTED
from gpufraud.cli.display import aligned, print_json, shown_progress
from gpufraud.cli.options import (
    AsJson,
    Device,
    Labels,
    LabelsAsOf,
    ModelRef,
    Source,
    State,
    given,
    with_data_options,
)

if TYPE_CHECKING:
    from gpufraud.evaluation.performance import Assessment
    from gpufraud.evaluation.tables import TextTable

Baselines = Annotated[
    list[str] | None,
    Option(
        "--baseline",
        metavar="COLUMN|FILE",
        help="A vendor's score, a rule's flag, or a file of ids and scores. Repeatable.",
    ),
]
Page = Annotated[Path | None, Option(help="Also write a page, to this .html file.")]


def evaluate(
    model: ModelRef,
    files: Annotated[list[Path], Argument(help="The transactions, then any side files.")],
    labels: Labels = None,
    labels_as_of: LabelsAsOf = None,
    baseline: Baselines = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN|week|month", help="Give the figures by this too. Repeatable."),
    ] = None,
    out: Page = None,
    live: Annotated[bool, Option(help="Use the live state's history, if there is one.")] = True,
    state: State = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Measure a version on later rows, beside a vendor's score or a rule."""
    from gpufraud.evaluation.tables import segment_tables

    result = gpufraud.evaluate(
        model,
        *files,
        labels=labels,
        labels_as_of=labels_as_of,
        baseline=baseline,
        by=by or (),
        out=out,
        device=device or "auto",
        state=state,
        live=live,
    )
    tables = (t for each in result.by.items() for t in segment_tables(*each, result.currency))
    _show(result, result.version, tables, out, as_json)


@with_data_options
def backtest(
    source: Source,
    options: dict[str, Any],
    every: Annotated[str, Option(help="The length of a period.")] = "30d",
    periods: Annotated[
        int | None, Option(help="How many; by default they fill two thirds of the time.")
    ] = None,
    baseline: Baselines = None,
    labels_as_of: LabelsAsOf = None,
    name: Annotated[str | None, Option(hidden=True)] = None,  # so that tune's line can be reused
    budget: Annotated[str | None, Option(help="Wall time for the whole command; 300s.")] = None,
    trials: Annotated[
        int | None, Option(help="Trials in each tuning, in place of a budget.")
    ] = None,
    from_model: Annotated[
        str | None, Option("--from", help="Reuse this version's roles, entities and policy.")
    ] = None,
    scheduler: Annotated[str | None, Option(help="Work on this Dask cluster.")] = None,
    out: Page = None,
    as_json: AsJson = False,
) -> None:
    """Retrain period by period on what was known then. Nothing is registered."""
    from gpufraud.evaluation.tables import backtest_tables

    options |= given(budget=budget, trials=trials, scheduler=scheduler, labels_as_of=labels_as_of)
    with shown_progress() as progress:
        result = gpufraud.backtest(
            source,
            every=every,
            periods=periods,
            baseline=baseline,
            out=out,
            from_model=from_model,
            progress=progress,
            started=STARTED,
            **options,
        )
    _show(result, f"Retrained every {every},", backtest_tables(result), out, as_json)


def _show(
    result: "Assessment", subject: str, more: Iterable["TextTable"], out: Path | None, as_json: bool
) -> None:
    from gpufraud.evaluation.tables import equal_load_table, ranking_table
    from gpufraud.evaluation.wording import describe_workload

    for note in result.notes:
        print(note, file=sys.stderr)
    if as_json:
        print_json(result)
        return
    print(
        f"\n{subject} on {result.rows:,} transactions, {result.start} to {result.end}; "
        f"{result.frauds:,} frauds",
        f"Reviews    {describe_workload(result.reviews)}",
        f"Declines   {describe_workload(result.declines)}",
        sep="\n",
    )
    loads = [equal_load_table(*each, result.currency) for each in result.baselines.items()]
    for table in ranking_table(result), *loads, *more:
        print(
            f"\n{table.title}", *(f"  {row}" for row in aligned(table.header, table.rows)), sep="\n"
        )
    if result.findings:
        print("", *result.findings, sep="\n")
    if out:
        print(f"\nWrote {out}")
