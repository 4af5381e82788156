"""`gpufraud profile` and `gpufraud compare`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gpufraud
from gpufraud.cli import STARTED
from gpufraud.cli.display import print_json, shown_progress
from gpufraud.cli.options import AsJson, Source, given, with_data_options


@with_data_options
def profile(
    source: Source,
    options: dict[str, Any],
    out: Annotated[Path, Option(help="An .html file.")],
) -> None:
    """Write a page of findings and charts about the data, with or without labels."""
    with shown_progress() as progress:
        result = gpufraud.profile(source, out=out, progress=progress, **options)
    print(*(f"- {finding}" for finding in result.findings), f"\nWrote {out}", sep="\n")


@with_data_options
def compare(
    source: Source,
    options: dict[str, Any],
    budget: Annotated[str | None, Option(help="Wall time for the whole command; 300s.")] = None,
    undersample: Annotated[
        bool, Option("--undersample", help="Train on as many legitimate rows as frauds.")
    ] = False,
    trim_outliers: Annotated[
        bool, Option("--trim-outliers", help="Drop training rows beyond 2.5 interquartile ranges.")
    ] = False,
    out: Annotated[Path | None, Option(help="Also write a page: an .html file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Rank thirteen untuned models on the features and the holdout that tune uses."""
    options |= given(budget=budget, out=out, undersample=undersample, trim_outliers=trim_outliers)
    with shown_progress() as progress:
        board = gpufraud.compare(source, progress=progress, started=STARTED, **options)
    if as_json:
        print_json(board.summary())
    else:
        print(board)
