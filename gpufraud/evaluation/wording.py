"""Figures and policies in an analyst's words, for the terminal and for pages alike."""

from collections.abc import Sequence

from gpufraud.evaluation.costs import Workload
from gpufraud.model.card import Savings
from gpufraud.model.policy import Policy

FIGURE_NAMES = {
    "roc_auc": "AUC",
    "average_precision": "average precision",
    "recall_at_1pct_fpr": "recall at 1% false positives",
}


def number(value: float | None, style: str = ".3f") -> str:
    return "n/a" if value is None or value != value else format(value, style)


def money(value: float | None, currency: str | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:z,.{0 if abs(value) >= 100 or not value else 2}f} {currency or ''}".rstrip()


def interval(ends: Sequence[float | None], style: str = ".3f") -> str:
    return "" if None in ends else f"95%: {ends[0]:{style}} to {ends[1]:{style}}"


def describe_policy(policy: Policy, currency: str | None = None) -> str:
    """What follows "This version"."""
    review = f"reviews at a score above {policy.review_above:.4g}"
    if policy.review_by_expected_loss:
        loss = money(policy.review_above, currency)
        review = f"reviews where that prevents an expected loss of over {loss}"
    if policy.decline_above is not None:
        return f"{review}, and declines at a score above {policy.decline_above:.4g}"
    return f"{review}, and declines {'where that costs least' if policy.declines else 'none'}"


def describe_workload(work: Workload) -> str:
    if not work.flagged:
        return "none"
    return (
        f"{work.flagged:,}, of which {work.caught:,} are frauds; {work.per_day:,.1f} a day, and "
        f"{work.on_busiest_day:,} on the busiest ({work.busiest_day})"
    )


def describe_savings(savings: Savings) -> str:
    currency = savings.currency
    parts = {
        "of fraud prevented": savings.prevented,
        "for reviews": savings.spent_on_reviews,
        "for false declines": savings.lost_to_false_declines,
    }
    prevented, *costs = (f"{money(value, currency)} {words}" for words, value in parts.items())
    spent = " and ".join(costs if savings.lost_to_false_declines else costs[:1])
    return (
        f"{money(savings.saved, currency)} ({interval(savings.interval, ',.0f')}): "
        f"{prevented}, less {spent}"
    )
