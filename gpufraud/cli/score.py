"""`gpufraud score`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpufraud
from gpufraud.cli.display import print_json
from gpufraud.cli.options import AsJson, Device, Labels, LabelsAsOf, ModelRef, State
from gpufraud.cli.summary import describe_figures, describe_flagged


def score(
    model: ModelRef,
    files: Annotated[list[Path], Argument(help="The transactions, then any side files.")],
    out: Annotated[Path, Option(help="A .csv or .parquet file.")],
    labels: Labels = None,
    labels_as_of: LabelsAsOf = None,
    explain: Annotated[bool, Option("--explain", help="Add what raised each score.")] = False,
    kaggle: Annotated[bool, Option("--kaggle", help="Write TransactionID,isFraud.")] = False,
    live: Annotated[bool, Option(help="Use the live state's history, if there is one.")] = True,
    state: State = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Score a file of transactions. No stored state changes."""
    loaded = gpufraud.load(model, device or "auto", state=state, live=live)
    summary = loaded.score_to_file(files, out, labels, kaggle, explain, labels_as_of)
    for note in summary.notes:
        print(note, file=sys.stderr)
    if as_json:
        print_json(summary)
        return
    decisions = ", ".join(f"{count:,} {name}" for name, count in summary.decisions.items() if count)
    print(f"Scored {summary.rows:,} rows with {summary.model} into {out}: {decisions}")
    for sentence in summary.left_out.describe() if summary.left_out else ():
        print(sentence)
    if metrics := summary.metrics:
        print("Against the file's labels:", *describe_figures(metrics), sep="\n")
        print("The model's threshold", *describe_flagged(metrics.at_threshold), sep="\n")
