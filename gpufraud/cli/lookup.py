"""`gpufraud explain` and `gpufraud history`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import gpufraud
from gpufraud.cli.display import aligned, print_json
from gpufraud.cli.options import AsJson, ModelRef, State

if TYPE_CHECKING:
    from gpufraud.serving.lookup.results import EntityHistory, ExplainedPayment, Payment, Thresholds

_PAYMENTS_SHOWN, _LINKS_SHOWN = 20, 10
_LABELS = {True: "fraud", False: "legitimate", None: "unknown"}


def explain(
    model: ModelRef,
    id: Annotated[str, Argument(help="The payment's id, or its pseudonym from `history`.")],
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Show why a payment was decided as it was, and its label since."""
    found = gpufraud.explain(model, id, state)
    if as_json:
        print_json(found)
        return
    print(*_explained(found), sep="\n")
    for earlier in found.earlier:
        print("\nAn earlier payment had the same id:", *_explained(earlier), sep="\n")


def history(
    model: ModelRef,
    entity: Annotated[
        list[str],
        Argument(metavar="COLUMN=VALUE...", help="A card, device or other key, or its pseudonym."),
    ],
    limit: Annotated[
        int | None, Option(min=0, help=f"How many to list: {_PAYMENTS_SHOWN}, or all with --json.")
    ] = None,
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """List an entity's payments, and the entities linked to it."""
    limit = _PAYMENTS_SHOWN if limit is None and not as_json else limit
    found = gpufraud.history(model, entity, limit, state)
    print_json(found) if as_json else print(*_history(found), sep="\n")


def _explained(payment: "ExplainedPayment") -> list[str]:
    amount = "" if payment.amount is None else f", for {payment.amount:,.2f}"
    lines = [f"Payment    {_text(payment.id)} at {payment.time}{amount}"]
    if payment.decision:
        lines.append(f"Decision   {_decision(payment)}")
        lines.append(f"Score      {payment.score:.4g} by {payment.model}")
    if payment.rule_expression:
        lines.append(f"Rule       {_text(payment.rule_expression)}")
    if payment.thresholds:
        lines.append(f"Thresholds {_thresholds(payment.thresholds)}")
    reported = "" if payment.label_time is None else f", reported {payment.label_time}"
    lines.append(f"Label      {_LABELS[payment.label]}{reported}")
    sections = {
        "Reasons": [reason.text for reason in payment.reasons],
        "Entities": [f"{column}={own}" for column, own in payment.entities.items()],
        "Features": [f"{_number(own):>12}  {name}" for name, own in payment.features.items()],
    }
    lines += [f"Note       {payment.note}"] if payment.note else []
    for title, entries in sections.items():
        lines += [title, *(f"  {_text(entry)}" for entry in entries)] if entries else []
    return lines


def _history(found: "EntityHistory") -> list[str]:
    entity = " ".join(f"{column}={own}" for column, own in found.entity.items())
    lines = [f"{entity} in {found.model}: payments {found.payments:,}, frauds {found.frauds:,}"]
    lines += found.notes
    if found.transactions:
        heading = "time", "id", "amount", "score", "decision", "label"
        lines += ["", *aligned(heading, map(_row, found.transactions))]
    if unlisted := found.payments - len(found.transactions):
        lines.append(f"and {unlisted:,} earlier; --limit lists more")
    for links in found.linked:
        rows = (
            (f"{links.column}={own.pseudonym}", *map(str, (own.payments, own.frauds, own.last)))
            for own in links.entities[:_LINKS_SHOWN]
        )
        titles = f"linked {links.column} ({links.distinct:,})", "payments", "frauds", "last"
        lines += ["", *aligned(titles, rows)]
    return lines


def _row(payment: "Payment") -> list[str]:
    return [
        str(payment.time),
        _text(payment.id),
        "" if payment.amount is None else f"{payment.amount:,.2f}",
        "" if payment.score is None else f"{payment.score:.4f}",
        _decision(payment),
        _LABELS[payment.label],
    ]


def _decision(payment: "Payment") -> str:
    by_rule = f" by the rule {_text(payment.rule)}" if payment.rule else ""
    return f"{payment.decision}{by_rule}" if payment.decision else f"({payment.source})"


def _thresholds(own: "Thresholds") -> str:
    measure = "an expected loss of " if own.review_by_expected_loss else ""
    decline = "" if own.decline_above is None else f", decline above {own.decline_above:.4g}"
    return f"review above {measure}{own.review_above:.4g}{decline}"


def _number(value: float | None) -> str:
    return "missing" if value is None else f"{value:.7g}"


def _text(value: Any) -> str:
    """Callers choose ids, so control characters must not reach the terminal."""
    text = "" if value is None else str(value)
    return text if text.isprintable() else repr(text)
