"""`gpufraud rules` and `gpufraud lists`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import gpufraud
from gpufraud.cli.display import aligned, print_json
from gpufraud.cli.models import Name, Reason
from gpufraud.cli.options import AsJson, Labels, LabelsAsOf, ModelRef, State

if TYPE_CHECKING:
    from gpufraud.evaluation.rule_figures import RuleFigures
    from gpufraud.rules.rule import Rule

rules = Typer(no_args_is_help=True, help="Test, add and remove rules that override the model.")
lists = Typer(no_args_is_help=True, help="Keep the lists that rules read with listed().")

Expression = Annotated[str, Argument(help="Such as \"count(by=ip_address, over='1h') > 3\".")]
RuleName = Annotated[str, Argument(help="The rule's name.")]
ListName = Annotated[str, Argument(metavar="LIST", help="The list's name.")]
Values = Annotated[list[str] | None, Argument(help="Such as card numbers or addresses.")]
File = Annotated[Path | None, Option(help="A value on each line, or a table with --column.")]
Column = Annotated[str | None, Option(help="The column of --file that has the values.")]
Expires = Annotated[str | None, Option(help="After how long, such as 7d.")]


@rules.command("test")
def try_(
    model: ModelRef,
    expression: Expression,
    files: Annotated[list[Path], Argument(help="The transactions, then any side files.")],
    labels: Labels = None,
    labels_as_of: LabelsAsOf = None,
    out: Annotated[Path | None, Option(help="A .csv or .parquet file for the hits' ids.")] = None,
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Run a rule on history, as the service would have. Nothing is stored."""
    result = gpufraud.try_rule(
        model, expression, *files, labels=labels, labels_as_of=labels_as_of, out=out, state=state
    )
    _note(result.notes)
    if as_json:
        print_json(result)
        return
    print(f"With {result.model}, the rule fires on {result.hits:,} of {result.rows:,} rows")
    heading = ["Week", "Hits", "Frauds", "Precision", "Fraud money", "Good", "Good money"]
    heading += ["Customers", "Flagged anyway", "New frauds"]
    weeks = {start: week for start, week in result.weeks.items() if week.hits} | {"All": result}
    print(*aligned(heading, [[start, *_cells(own)] for start, own in weeks.items()]), sep="\n")


@rules.command()
def add(
    name: Name,
    rule: RuleName,
    expression: Expression,
    action: Annotated[str, Option(help="approve, review or decline.")],
    expires: Expires = None,
    shadow: Annotated[bool, Option("--shadow", help="Record hits, and decide nothing.")] = False,
    reason: Reason = "",
    force: Annotated[bool, Option("--force", help="Even if it declines over 1%.")] = False,
    field: Annotated[
        list[str] | None, Option(help="A field that is new to the model. Repeatable.")
    ] = None,
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Add a rule, or replace the one of its name. Running services follow within a second."""
    added = gpufraud.add_rule(
        name,
        rule,
        expression,
        action,
        expires=expires,
        shadow=shadow,
        reason=reason,
        force=force,
        fields=field or (),
        state=state,
    )
    _note(added.notes)
    share = added.recent_share
    recent = "" if share is None else f"; it fires on {share:.2%} of recent payments"
    done = "Replaced" if added.replaced else "Added"
    print_json(added) if as_json else print(f"{done} {rule}, checked with {added.model}{recent}")


@rules.command("list")
def list_(name: Name, state: State = None, as_json: AsJson = False) -> None:
    """List the rules in force."""

    def cells(rule: "Rule") -> list[str]:
        action = rule.action + " (shadow)" * rule.shadow
        return [rule.name, action, rule.expires or "never", rule.expression, rule.reason]

    found = gpufraud.list_rules(name, state=state)
    if as_json:
        print_json(found)
        return
    table = aligned(["Rule", "Action", "Expires", "If", "Why"], map(cells, found.rules))
    print(*(table if found.rules else [f"{found.name} has no rules in force"]), sep="\n")
    _note([f"{rule.name} expired at {rule.expires}" for rule in found.expired])


@rules.command()
def remove(
    name: Name, rule: RuleName, reason: Reason = "", state: State = None, as_json: AsJson = False
) -> None:
    """Remove a rule."""
    removed = gpufraud.remove_rule(name, rule, reason=reason, state=state)
    print_json(removed) if as_json else print(f"Removed {rule}: {removed.expression}")


@lists.command("add")
def add_values(
    name: Name,
    list_name: ListName,
    values: Values = None,
    file: File = None,
    column: Column = None,
    expires: Expires = None,
    reason: Reason = "",
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Add values to a list. Only their keyed hashes are stored."""
    values, file = _values_or_file(values, file)
    done = gpufraud.add_to_list(
        name,
        list_name,
        values,
        file=file,
        column=column,
        expires=expires,
        reason=reason,
        state=state,
    )
    sentence = f"Added {done.changed:,} values to {list_name}, which has {done.size:,}"
    print_json(done) if as_json else print(sentence)


@lists.command("remove")
def remove_values(
    name: Name,
    list_name: ListName,
    values: Values = None,
    file: File = None,
    column: Column = None,
    reason: Reason = "",
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Take values off a list."""
    values, file = _values_or_file(values, file)
    done = gpufraud.remove_from_list(
        name, list_name, values, file=file, column=column, reason=reason, state=state
    )
    sentence = f"Removed {done.changed:,} values from {list_name}, which has {done.size:,}"
    print_json(done) if as_json else print(sentence)


@lists.command()
def show(name: Name, state: State = None, as_json: AsJson = False) -> None:
    """The size of each list."""
    found = gpufraud.show_lists(name, state=state)
    rows = [[own, f"{one.size:,}", f"{one.expiring:,}"] for own, one in found.lists.items()]
    lines = aligned(["List", "Values", "Expiring"], rows) if rows else [f"{name} has no lists"]
    print_json(found) if as_json else print(*lines, sep="\n")


def _values_or_file(values: list[str] | None, file: Path | None) -> tuple[list[str], Path | None]:
    """A lone value such as `cards.txt` is a file: listing its name would block nobody."""
    is_lone = not file and values and len(values) == 1
    if is_lone and values and values[0].endswith((".txt", ".csv", ".tsv", ".parquet")):
        return [], Path(values[0])
    return values or [], file


def _cells(own: "RuleFigures") -> list[str]:
    precision = "unknown" if own.precision is None else f"{own.precision:.1%}"
    rest = own.fraud_amount, own.legitimate, own.legitimate_amount, own.customers_bothered
    counts = [own.hits, own.frauds, *rest, own.already_flagged, own.new_frauds]
    hits, frauds, *others = ("" if count is None else f"{count:,.0f}" for count in counts)
    return [hits, frauds, precision, *others]


def _note(sentences: list[str]) -> None:
    for sentence in sentences:
        print(sentence, file=sys.stderr)
