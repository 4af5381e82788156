"""`set_thresholds`: a new version with other cut-offs, without retraining."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from gpufraud.analysis.report.page import save_like
from gpufraud.config import Config, Costs
from gpufraud.errors import InputError
from gpufraud.evaluation.costs import Workload, workload
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.evaluation.thresholds import check_costs, under_policy, with_thresholds
from gpufraud.model.card import Holdout
from gpufraud.model.policy import DECLINE, REVIEW, DecisionInput
from gpufraud.record import Record
from gpufraud.registry import Registry

_DECLINE_RATE = "decline_false_positive_rate"
_REVIEW_RULES = ("false_positive_rate", "reviews_per_day", "review_cost")


class Thresholds(Record):
    """What other cut-offs do on a version's holdout."""

    model: str | None  # the new version; None in a dry run
    alias: str | None
    from_: str
    currency: str | None
    policy: dict[str, Any]
    holdout: Holdout
    reviews: Workload
    declines: Workload


def set_thresholds(
    model: str, *, reason: str = "", dry_run: bool = False, **rule: float
) -> Thresholds:
    """Register a candidate whose thresholds are read off the same holdout by another rule.

    `rule` holds `decision` settings (`false_positive_rate`, `reviews_per_day`, `review_cost`, and
    `decline_false_positive_rate`, where 0 is no declining) and `costs` settings (`chargeback_fee`,
    `false_decline_margin`, `false_decline_fee`). What is not named keeps its rule. `dry_run` only
    shows what would happen; it needs no rule.

    >>> what_if = gpufraud.set_thresholds("payments", reviews_per_day=2, dry_run=True)
    >>> what_if.model, what_if.reviews.per_day <= 2
    (None, True)
    """
    if not rule and not dry_run:
        raise InputError(
            "give a rule: --false-positive-rate, --reviews-per-day, --review-cost or "
            "--decline-false-positive-rate"
        )
    registry = Registry()
    source = registry.resolve(model)
    bundle = source.load()
    rows, label, score, amount = (bundle.holdout[k] for k in ("row", "label", "score", "amount"))
    money = amount if bundle.schema.amount else None  # format 1 stored ones
    outcomes = Outcomes.of(bundle.log, rows, label, money, bundle.schema.currency)
    config = _with_rule(bundle.card.config, rule)
    check_costs(config, outcomes.amount)
    time = bundle.log.time[rows[0] : rows[-1] + 1]
    policy = with_thresholds(bundle.policy, config, outcomes, score, time)
    holdout = under_policy(bundle.card.holdout, policy, config.prices, outcomes, score)
    ref, alias = None, None
    if not dry_run:
        settings = bundle.card.config | config.model_dump(include={"decision", "costs"})
        card = replace(bundle.card, policy=asdict(policy), holdout=holdout, config=settings)
        changed = replace(bundle, policy=policy, card=card)
        words = ", ".join(f"{key} = {value:g}" for key, value in rule.items())
        version, alias = registry.register(
            source.name,
            changed,
            write=partial(save_like, changed, source.path),
            action="threshold",
            reason=reason,
            detail=f"{source.ref} with {words}",
        )
        ref = version.ref
    decision = policy.decision(DecisionInput(score, outcomes.amount))
    reviews, declines = (
        workload(outcomes, decision == action, bundle.schema.clock, len(time) / len(rows))
        for action in (REVIEW, DECLINE)
    )
    return Thresholds(
        model=ref,
        alias=alias,
        from_=source.ref,
        currency=bundle.schema.currency,
        policy=asdict(policy),
        holdout=holdout,
        reviews=reviews,
        declines=declines,
    )


def _with_rule(earlier: dict[str, Any], rule: dict[str, float]) -> Config:
    """The `decision` and `costs` of a card's config, with these settings changed."""
    prices = {key: value for key, value in rule.items() if key in Costs.model_fields}
    given = {key: value for key, value in rule.items() if key not in prices}
    decision, costs = dict(earlier["decision"]), earlier.get("costs")
    if prices or costs:
        costs = (costs or {}) | prices
        review = given.pop("review_cost", decision["review_cost"] or costs.get("review"))
        if review is None:
            raise InputError("costs need the cost of a review too; give --review-cost")
        costs["review"], decision["review_cost"] = review, None
        if prices or "review_cost" in rule:
            decision["false_positive_rate"] = None  # which would overrule the costs
    if given.keys() & _REVIEW_RULES:
        decision |= dict.fromkeys(_REVIEW_RULES)
    if given.get(_DECLINE_RATE) == 0 and costs:
        costs["false_decline_margin"] = None
    decision |= given
    decision[_DECLINE_RATE] = decision[_DECLINE_RATE] or None
    return Config().updated({"decision": decision, "costs": costs})
