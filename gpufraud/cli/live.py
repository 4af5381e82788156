"""`gpufraud serve`, and the commands on its live state."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import gpufraud
from gpufraud.cli.display import print_json
from gpufraud.cli.options import AsJson, Labels, ModelRef, State

_LARGE_SHIFT, _MOST_SHOWN = 0.25, 5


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
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Load transactions and labels into live history. Loading them again changes nothing."""
    summary = gpufraud.ingest(model, *files or (), labels=labels, state=state)
    if as_json:
        print_json(summary)
        return
    print(
        "Ingested for {model}: {added:,} new rows of {rows:,}, {labels:,} new labels".format(
            **summary
        )
    )
    notes = {
        "completed": "earlier rows got the columns that they lacked",
        "unknown_labels": "labels are for unknown transactions, and are kept until those come",
    }
    for key, words in notes.items():
        if summary[key]:
            print(f"{summary[key]:,} {words}")


def monitor(model: ModelRef, state: State = None, as_json: AsJson = False) -> None:
    """Report on what was served. Exits 1 if history or the label feed needs attention."""
    report = gpufraud.monitor(model, state)
    print_json(report) if as_json else print(*_describe(report), sep="\n")
    for problem in report["problems"]:
        print(f"Problem: {problem}", file=sys.stderr)
    if report["problems"]:
        raise Exit(1)


def decisions(
    model: ModelRef,
    out: Annotated[Path, Option(help="A .csv or .parquet file.")],
    state: State = None,
) -> None:
    """Export the decision log: the id, version, score and threshold of each answer."""
    print(f"Wrote {len(gpufraud.decisions(model, out, state)):,} decisions to {out}")


def _describe(report: dict[str, Any]) -> list[str]:
    lines = [
        "{model} gave {answered:,} answers; the state has {live_rows:,} rows and {labels:,} labels",
        "Batch      {batch[different]:,} of {batch[compared]:,} answers differ; "
        "{batch[overtaken]:,} more had their history changed by late arrivals",
        "Labels     the latest transaction reported as fraud is from {label_feed[last_reported]}",
    ]
    lines = [line.format(**report) for line in lines]
    lines.append(f"So far     {_catch(report['performance']['so_far'])}")
    lines.append(f"Mature     {_catch(report['performance']['mature'])}")
    if report["expired_before"]:
        lines.append(f"Expired    answers given before {report['expired_before']}")
    lines += _describe_drift(report["drift"])
    for shadow in report["shadows"]:
        lines += [
            "Shadow     {model} decided {same_decision:,} of {rows:,} rows alike".format(**shadow),
            f"  shadow   {_catch(shadow['shadow']['so_far'])}",
            f"  answers  {_catch(shadow['answers']['so_far'])}",
        ]
    return lines


def _describe_drift(drift: dict[str, Any] | None) -> list[str]:
    if not drift:
        return ["Drift      too few answers to tell"]
    shifted = [entry for entry in drift["features"] if entry["psi"] > _LARGE_SHIFT]
    line = "  {psi:7.2f}  {feature} (missing {missing:.0%}, in training {missing_in_training:.0%})"
    return [
        f"Drift      score PSI {drift['score']:.2f}; {len(shifted)} features above {_LARGE_SHIFT}",
        *(line.format(**entry) for entry in shifted[:_MOST_SHOWN]),
    ]


def _catch(figures: dict[str, Any]) -> str:
    precision, recall = (
        "unknown" if figures[key] is None else f"{figures[key]:.0%}"
        for key in ("precision", "recall")
    )
    counts = "{rows:,} rows, {frauds:,} frauds, {flagged:,} flagged".format(**figures)
    return f"{counts}: precision {precision}, recall {recall}"
