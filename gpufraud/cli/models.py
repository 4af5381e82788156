"""`gpufraud models`: the registry's commands."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import gpufraud
from gpufraud.cli.display import print_json
from gpufraud.cli.options import AsJson, Labels, ModelRef, given
from gpufraud.cli.summary import describe_card, describe_flagged, describe_saved, describe_threshold
from gpufraud.model.card import Card

if TYPE_CHECKING:
    from gpufraud.api.thresholds import Thresholds

app = Typer(no_args_is_help=True, help="List, compare, promote, roll back and move versions.")

Name = Annotated[str, Argument(help="The model's name.")]
Reason = Annotated[str, Option(help="Why, for the history.")]
On = Annotated[
    list[Path] | None,
    Option(help="A labelled file of later transactions. Repeat it for side files."),
]


@app.command("list")
def list_(
    name: Annotated[str | None, Argument(help="Only this name.")] = None, as_json: AsJson = False
) -> None:
    """List versions, with their aliases and holdout figures."""
    _print(gpufraud.list_models(name), as_json, _describe_versions)


@app.command()
def show(model: ModelRef, as_json: AsJson = False) -> None:
    """Check a version's files and describe it."""
    _print(gpufraud.show_model(model), as_json, _describe_version)


@app.command()
def history(name: Name, as_json: AsJson = False) -> None:
    """Who did what, when and why."""
    _print(gpufraud.model_history(name), as_json, _describe_events)


@app.command()
def compare(
    candidate: ModelRef,
    baseline: Annotated[str | None, Argument(help="By default, production.")] = None,
    on: On = None,
    labels: Labels = None,
    as_json: AsJson = False,
) -> None:
    """Compare two versions on labelled rows that neither was trained on."""
    comparison = gpufraud.compare_versions(candidate, baseline, on=on or None, labels=labels)
    _print(comparison, as_json, _describe_comparison)


@app.command()
def promote(
    model: ModelRef,
    to: Annotated[str, Option(help="The alias. Only production has a gate.")] = "production",
    on: On = None,
    labels: Labels = None,
    force: Annotated[bool, Option("--force", help="Pass a shut gate. This is recorded.")] = False,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Make a version production, unless it is worse than the present one."""
    done = gpufraud.promote(model, to, on=on or None, labels=labels, force=force, reason=reason)
    _print(done, as_json, _describe_promotion)


@app.command()
def rollback(name: Name, reason: Reason = "", as_json: AsJson = False) -> None:
    """Give production back to the version that had it before."""
    _print(gpufraud.rollback(name, reason), as_json, "{model} is production again.")


@app.command()
def threshold(
    model: ModelRef,
    false_positive_rate: Annotated[
        float | None, Option(help="Review this share of legitimate rows, such as 0.01.")
    ] = None,
    reviews_per_day: Annotated[float | None, Option(help="Review this many rows a day.")] = None,
    review_cost: Annotated[
        float | None, Option(help="Review where the expected loss is above this cost.")
    ] = None,
    decline_false_positive_rate: Annotated[
        float | None, Option(help="Decline this share of legitimate rows; 0 for none.")
    ] = None,
    chargeback_fee: Annotated[
        float | None, Option(help="What a fraud costs on top of its amount.")
    ] = None,
    false_decline_margin: Annotated[
        float | None, Option(help="The share of a good payment's amount that declining loses.")
    ] = None,
    false_decline_fee: Annotated[
        float | None, Option(help="What declining a good payment costs on top of that.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would happen, and register nothing.")
    ] = False,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Register a candidate with other cut-offs, without retraining."""
    rule = given(
        false_positive_rate=false_positive_rate,
        reviews_per_day=reviews_per_day,
        review_cost=review_cost,
        decline_false_positive_rate=decline_false_positive_rate,
        chargeback_fee=chargeback_fee,
        false_decline_margin=false_decline_margin,
        false_decline_fee=false_decline_fee,
    )
    done = gpufraud.set_thresholds(model, reason=reason, dry_run=dry_run, **rule)
    _print(done, as_json, _describe_thresholds)


@app.command()
def export(
    model: ModelRef,
    out: Annotated[Path, Option(help="A .zip file, or a folder.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write a version to one file, for another machine."""
    _print(gpufraud.export_model(model, out), as_json, "Wrote {model} to {out}")


@app.command("import")
def import_(
    file: Annotated[Path, Argument(help="A file from `models export`.")],
    name: Annotated[str | None, Option(help="Register it under another name.")] = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Check an exported version and register it."""
    done = gpufraud.import_model(file, name, reason)
    words = "Imported {model} as {aliases[0]}." if done["new"] else "It is here already: {model}."
    _print(done, as_json, words)


@app.command()
def unalias(
    model: Annotated[str, Argument(help="NAME@alias")], reason: Reason = "", as_json: AsJson = False
) -> None:
    """Remove an alias. The version stays."""
    _print(gpufraud.unalias(model, reason), as_json, "Removed the alias from {model}.")


@app.command()
def delete(
    model: Annotated[str, Argument(help="NAME:3")], reason: Reason = "", as_json: AsJson = False
) -> None:
    """Delete a version that no alias and no Bento uses."""
    _print(gpufraud.delete_model(model, reason), as_json, "Deleted {model}.")


def _print(document: Any, as_json: bool, words: str | Callable[[Any], Iterable[str]]) -> None:
    if as_json:
        print_json(document)
    else:
        print(words.format(**document) if isinstance(words, str) else "\n".join(words(document)))


def _aligned(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Plain columns, which are never cut or wrapped, so that grep works on them."""
    table = [heading, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _describe_versions(versions: list[dict[str, Any]]) -> list[str]:
    def cells(row: dict[str, Any]) -> list[str]:
        start = [row["model"], ", ".join(row["aliases"]), row["created"]]
        if "error" in row:
            return [*start, "", "", "", row["error"]]
        figures = f"{row['roc_auc']:.3f}", f"{row['average_precision']:.3f}"
        return [*start, f"{row['rows']:,}", *figures, " to ".join(row["period"])]

    if not versions:
        return ["There are no models yet. Try: gpufraud tune demo"]
    return _aligned(
        ["Model", "Aliases", "Registered", "Rows", "AUC", "AP", "Data"], map(cells, versions)
    )


def _describe_version(shown: dict[str, Any]) -> list[str]:
    libraries = ", ".join(" ".join(pair) for pair in shown["libraries"].items())
    return [
        f"Model      {' '.join([shown['model'], *(f'@{alias}' for alias in shown['aliases'])])}",
        f"Files      {shown['path']}",
        f"Libraries  {libraries}",
        f"Data       fingerprint {shown['fingerprint']}",
        *describe_card(Card.parse(shown)),
    ]


def _describe_events(events: list[dict[str, Any]]) -> list[str]:
    def cells(event: dict[str, Any]) -> list[str]:
        action = event["action"] + " (forced)" * event["forced"]
        why = "; ".join(filter(None, [event["reason"], event["detail"]]))
        return [
            event["time"],
            event["user"],
            action,
            str(event["number"]),
            event["alias"] or "",
            why,
        ]

    return _aligned(["When", "Who", "What", "Version", "Alias", "Why"], map(cells, events))


def _describe_comparison(comparison: dict[str, Any]) -> list[str]:
    rows = (
        [
            name,
            *(f"{figure[side]:.3f}" for side in ("candidate", "baseline")),
            "{:+.3f}  (95%: {:+.3f} to {:+.3f})".format(figure["difference"], *figure["interval"]),
        ]
        for name, figure in comparison["figures"].items()
    )
    return [
        "{rows:,} transactions, {frauds:,} frauds: {source}".format(**comparison),
        *_aligned(["", comparison["candidate"], comparison["baseline"], "difference"], rows),
        "{candidate} is {verdict}.".format(**comparison),
    ]


def _describe_promotion(done: dict[str, Any]) -> Iterable[str]:
    if done["comparison"]:
        yield from _describe_comparison(done["comparison"])
    elif done["finding"]:
        yield f"Not compared: {done['finding']}."
    replaced = done["previous"] not in (None, done["model"])
    words = "{model} is {alias}" + ", in place of {previous}" * replaced
    yield words.format(**done) + ", by force" * done["forced"] + "."


def _describe_thresholds(done: "Thresholds") -> list[str]:
    from gpufraud.evaluation.wording import describe_workload

    made = f"Registered {done.model} as {done.alias}," if done.model else "A what-if"
    return [
        f"{made} from {done.from_}. On its holdout, {' to '.join(done.holdout.period)}:",
        describe_threshold(done.policy, done.currency),
        *describe_flagged(done.holdout.at_threshold),
        *describe_saved(done.holdout.savings),
        f"Reviews    {describe_workload(done.reviews)}",
        f"Declines   {describe_workload(done.declines)}",
        *([f"Promote it with: gpufraud models promote {done.model}"] if done.model else []),
    ]
