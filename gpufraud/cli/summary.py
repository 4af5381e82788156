"""A model's card in an analyst's words."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpufraud.model.card import Card, Figures, Flagged, Savings

# The run's notes that a user must check, by how they begin, and the advice that follows them.
_CHECKS = {
    "Roles: ": "Roles",
    "Fraud: ": "Fraud",
    "Declined: ": "Declined",
    "Left out ": "Left out",
}
_ADVICE = re.compile(r"\.( To use .*| They have no .*| [\d,]+ of [\d,]+ chargeback .*)?$")


def describe_card(card: "Card") -> list[str]:
    holdout, cv = card.holdout, card.cv
    duplicates = f", without {card.duplicates:,} duplicates" if card.duplicates else ""
    search = f"{card.trials} trial{'' if card.trials == 1 else 's'} on {card.device}"
    if cv.folds:
        optimistic = "" if cv.scheme in ("forward", "prequential") else " (optimistic)"
        search += f"; AUC {cv.roc_auc:.3f} under {cv.scheme}{optimistic}"
    return [
        *describe_checks(card),
        "",
        f"Read       {card.rows:,} labelled transactions, {' to '.join(card.period)}"
        f"{duplicates}; {card.frauds:,} frauds ({card.frauds / card.rows:.2%})",
        f"Features   {card.features} used, {len(card.dropped)} dropped",
        f"Search     {search}",
        "",
        f"Holdout, {' to '.join(holdout.period)}: later rows that no choice was made on",
        *describe_figures(holdout),
        *(
            f"  {name}: {part.rows:,} rows, AUC {part.roc_auc:.3f}, "
            f"average precision {part.average_precision:.3f}"
            for name, part in holdout.segments.items()
            if part.roc_auc is not None
        ),
        "",
        describe_threshold(card.policy, holdout.savings.currency if holdout.savings else None),
        *describe_flagged(holdout.at_threshold),
        *describe_saved(holdout.savings),
    ]


def describe_checks(card: "Card") -> list[str]:
    """What only the user can confirm. If one of these is wrong, so is every figure."""
    lines = [
        f"{heading:<11}{_ADVICE.sub('', note.removeprefix(start))}"
        for start, heading in _CHECKS.items()
        for note in card.notes
        if note.startswith(start)
    ]
    entities = "; ".join(" + ".join(key) for key in card.entities) or "none"
    return [*lines[:1], f"Entities   {entities}", *lines[1:]]


def describe_figures(figures: "Figures") -> list[str]:
    # Imported late, since `--help` must not wait for NumPy.
    from gpufraud.evaluation.wording import FIGURE_NAMES, interval

    return [
        f"  {figures.rows:,} transactions, {figures.frauds:,} frauds",
        *(
            f"  {words:<30}{figures[key]:.3f}  ({interval(figures.intervals[key])})"
            for key, words in FIGURE_NAMES.items()
        ),
    ]


def describe_flagged(flagged: "Flagged") -> list[str]:
    money = flagged.money_caught
    return [
        f"  flags {flagged.flagged:,} transactions, of which {flagged.caught:,} are frauds",
        f"  catches {flagged.recall:.0%} of frauds"
        + ("" if money is None else f" and {money:.0%} of the money lost to them"),
        f"  bothers {flagged.false_positive_rate:.2%} of legitimate transactions",
    ]


def describe_threshold(policy: dict[str, Any], currency: str | None = None) -> str:
    from gpufraud.evaluation.wording import describe_policy
    from gpufraud.model.policy import Policy

    return f"It {describe_policy(Policy(**policy), currency)}. That"


def describe_saved(savings: "Savings | None") -> list[str]:
    from gpufraud.evaluation.wording import describe_savings

    return [f"  saves {describe_savings(savings)}"] if savings else []
