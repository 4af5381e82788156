"""`gpufraud models`: the registry's commands."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import gpufraud
from gpufraud.cli.display import aligned, print_json
from gpufraud.cli.options import AsJson, Labels, LabelsAsOf, ModelRef, State, given
from gpufraud.cli.summary import describe_card, describe_flagged, describe_saved, describe_threshold

if TYPE_CHECKING:
    from gpufraud.api.thresholds import Thresholds
    from gpufraud.evaluation.gate.comparison import VersionComparison
    from gpufraud.evaluation.gate.decisions import DecisionChange
    from gpufraud.evaluation.gate.verdict import Promotion
    from gpufraud.registry.results import Event, Exported, ListedVersion, ShownVersion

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
    labels_as_of: LabelsAsOf = None,
    as_json: AsJson = False,
) -> None:
    """Compare two versions on labelled rows that neither was trained on."""
    comparison = gpufraud.compare_versions(
        candidate, baseline, on=on or None, labels=labels, labels_as_of=labels_as_of
    )
    _print(comparison, as_json, _describe_comparison)


@app.command()
def promote(
    model: ModelRef,
    to: Annotated[str, Option(help="The alias. Only production has a gate.")] = "production",
    on: On = None,
    labels: Labels = None,
    labels_as_of: LabelsAsOf = None,
    force: Annotated[bool, Option("--force", help="Pass a shut gate. This is recorded.")] = False,
    state: State = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Make a version production, unless it is worse, or would flag far more."""
    done = gpufraud.promote(
        model,
        to,
        on=on or None,
        labels=labels,
        labels_as_of=labels_as_of,
        force=force,
        state=state,
        reason=reason,
    )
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
    _print(gpufraud.export_model(model, out), as_json, _describe_export)


@app.command("import")
def import_(
    file: Annotated[Path, Argument(help="A file from `models export`.")],
    name: Annotated[str | None, Option(help="Register it under another name.")] = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Check an exported version and register it."""
    done = gpufraud.import_model(file, name, reason)
    words = "Imported {model} as {aliases[0]}." if done.new else "It is here already: {model}."
    _print(done, as_json, words)


@app.command()
def key(name: Name, as_json: AsJson = False) -> None:
    """Print the name's secret hash key, which exports of models with card numbers lack."""
    _print(gpufraud.model_key(name), as_json, lambda secret: [secret])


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
    """Delete a version that no alias, Bento or running service uses."""
    _print(gpufraud.delete_model(model, reason), as_json, "Deleted {model}.")


def _print(document: Any, as_json: bool, words: str | Callable[[Any], Iterable[str]]) -> None:
    if as_json:
        print_json(document)
    else:
        print(words.format(**document) if isinstance(words, str) else "\n".join(words(document)))


def _describe_versions(versions: "list[ListedVersion]") -> list[str]:
    def cells(row: "ListedVersion") -> list[str]:
        start = [row.model, ", ".join(row.aliases), row.created]
        if row.error:
            return [*start, "", "", "", row.error]
        figures = _number(row.roc_auc), _number(row.average_precision)
        return [*start, f"{row.rows:,}", *figures, " to ".join(row.period or ())]

    if not versions:
        return ["There are no models yet. Try: gpufraud tune demo"]
    return aligned(
        ["Model", "Aliases", "Registered", "Rows", "AUC", "AP", "Data"], map(cells, versions)
    )


def _describe_version(shown: "ShownVersion") -> list[str]:
    libraries = ", ".join(" ".join(pair) for pair in shown.libraries.items())
    return [
        f"Model      {' '.join([shown.model, *(f'@{alias}' for alias in shown.aliases)])}",
        f"Files      {shown.path}",
        f"Libraries  {libraries}",
        f"Data       fingerprint {shown.fingerprint}",
        *describe_card(shown),
    ]


def _describe_events(events: "list[Event]") -> list[str]:
    def cells(event: "Event") -> list[str]:
        action = event.action + " (forced)" * event.forced
        why = "; ".join(filter(None, [event.reason, event.detail]))
        return [event.time, event.user, action, str(event.number), event.alias or "", why]

    return aligned(["When", "Who", "What", "Version", "Alias", "Why"], map(cells, events))


def _number(value: float | None, form: str = ".3f") -> str:
    return "unknown" if value is None else format(value, form)


def _describe_comparison(comparison: "VersionComparison") -> list[str]:
    def cells(name: str) -> list[str]:
        figure = comparison.figures[name]
        change = (_number(value, "+.3f") for value in (figure.difference, *figure.interval))
        sides = _number(figure.candidate), _number(figure.baseline)
        return [name, *sides, "{}  (95%: {} to {})".format(*change)]

    rows = *map(cells, comparison.figures), *_decision_rows(comparison.decisions)
    return [
        f"{comparison.rows:,} transactions, {comparison.frauds:,} frauds: {comparison.source}",
        *aligned(["", comparison.candidate, comparison.baseline, "difference"], rows),
        f"{comparison.candidate} is {comparison.verdict}.",
    ]


def _decision_rows(changes: "dict[str, DecisionChange]") -> Iterable[list[str]]:
    groups = {"of_all": "all payments", "of_legitimate": "legitimate ones", "of_frauds": "frauds"}
    done = {"review": "reviewed", "decline": "declined"}
    for name, change in changes.items():
        for key, group in groups.items():
            ours, theirs = change.candidate[key], change.baseline[key]
            note = "  (a large rise)" * (change.large_rise and key == "of_legitimate")
            if change.candidate.of_all or change.baseline.of_all:
                difference = "" if ours is None else f"{ours - theirs:+.2%}{note}"
                yield [
                    f"{group} {done[name]}",
                    *(_number(v, ".2%") for v in (ours, theirs)),
                    difference,
                ]


def _describe_promotion(done: "Promotion") -> Iterable[str]:
    if done.comparison:
        yield from _describe_comparison(done.comparison)
    elif done.decisions:
        heading = ["on the holdout", done.model, done.previous or "", "difference"]
        yield from aligned(heading, _decision_rows(done.decisions))
    if done.finding and (done.forced or not done.comparison):
        yield f"{'Overruled' if done.forced else 'Not compared'}: {done.finding}."
    replaced = f", in place of {done.previous}" * (done.previous not in (None, done.model))
    yield f"{done.model} is {done.alias}{replaced}{', by force' * done.forced}."


def _describe_export(done: "Exported") -> Iterable[str]:
    yield f"Wrote {done.model} to {done.out}"
    if done.key_apart:
        yield describe_key_apart(done.model)


def describe_key_apart(ref: str) -> str:
    return (
        "It reads card numbers, so its hash key is left out. On another machine, set "
        f"GPUFRAUD_HASH_KEY to what `gpufraud models key {ref.partition(':')[0]}` prints here."
    )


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
