"""`gpufraud serve`, and the commands on its live state."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpufraud
from gpufraud.cli.display import print_json
from gpufraud.cli.options import AsJson, Labels, ModelRef, State


def serve(
    model: ModelRef,
    port: int = 3000,
    host: Annotated[str, Option(help="Any but a local one needs GPUFRAUD_API_KEY.")] = "127.0.0.1",
    workers: Annotated[int | None, Option(help="Processes that share the state; 1.")] = None,
    shadow: Annotated[
        str | None, Option(help="A version that scores, but decides nothing.")
    ] = None,
    state: State = None,
) -> None:
    """Serve a model over HTTP, following its alias."""
    gpufraud.serve(model, port, host, workers, shadow, state)


def ingest(
    model: ModelRef,
    files: Annotated[
        list[Path] | None, Argument(help="The transactions, then any side files.")
    ] = None,
    labels: Labels = None,
    score: Annotated[
        bool, Option("--score", help="Also answer the rows, as the service would have.")
    ] = False,
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Load transactions and labels into live history. Loading them again changes nothing."""
    summary = gpufraud.ingest(model, *files or (), labels=labels, state=state, score=score)
    if as_json:
        print_json(summary)
        return
    print(
        "Ingested for {model}: {added:,} new rows of {rows:,}, {labels:,} new labels".format(
            **summary
        )
    )
    notes = {
        "scored": "rows were scored",
        "completed": "earlier rows got the columns that they lacked",
        "unknown_labels": "labels are for unknown transactions, and are kept until those come",
    }
    for key, words in notes.items():
        if summary[key]:
            print(f"{summary[key]:,} {words}")


def decisions(
    model: ModelRef,
    out: Annotated[Path, Option(help="A .csv or .parquet file.")],
    since: Annotated[str | None, Option(help="Only the answers of the last 1d, say.")] = None,
    state: State = None,
) -> None:
    """Export the decision log: the id, version, score and threshold of each answer."""
    log = gpufraud.decisions(model, out, state, since=since)
    print(f"Wrote {len(log):,} decisions to {out}")
