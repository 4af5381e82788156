"""The rules by which a payment is reviewed or declined, read off the holdout."""

from dataclasses import replace

import numpy as np

from gpufraud.config import Config, Costs
from gpufraud.errors import InputError
from gpufraud.evaluation.costs import days_spanned, savings
from gpufraud.evaluation.figures import flagged_figures, money_of
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.card import Holdout
from gpufraud.model.policy import APPROVE, DECLINE, DecisionInput, Policy

DEFAULT_FALSE_POSITIVE_RATE = 0.01


def check_costs(config: Config, amount: np.ndarray) -> None:
    if config.costs and config.decision.review_cost:
        raise InputError("give the cost of a review once: costs.review, or decision.review_cost")
    if config.prices and np.isnan(amount).all():
        raise InputError(
            "costs are weighed against amounts in one currency, and this model has none; tune it "
            "with --amount, and with exchange rates if there are several currencies"
        )


def with_thresholds(
    calibrated: Policy, config: Config, outcomes: Outcomes, score: np.ndarray, time: np.ndarray
) -> Policy:
    """`time` is of all rows in the scores' period, since unlabelled ones are reviewed too."""
    rule, legit = config.decision, score[outcomes.label == 0]
    decline = rule.decline_false_positive_rate
    decline_above = decline and _exceeded_by(legit, decline)
    policy = Policy(calibrated.slope, calibrated.intercept, decline_above=decline_above)
    if rule.false_positive_rate or not (config.prices or rule.reviews_per_day):
        rate = rule.false_positive_rate or DEFAULT_FALSE_POSITIVE_RATE
        return replace(policy, review_above=_exceeded_by(legit, rate))
    policy = replace(policy, review_above=0.0)
    if config.prices:
        policy = _by_cost(policy, config.prices, config.prices.review, outcomes)
    if not rule.reviews_per_day:
        return policy
    # Under a capacity, the reviews that prevent most are kept: as if each review cost more.
    stake = policy.stake(DecisionInput(score, outcomes.amount))
    stake = stake if decline_above is None else np.where(score > decline_above, 0, stake)
    capacity = rule.reviews_per_day * days_spanned(time) / len(time)
    above = max(policy.review_above, _exceeded_by(stake, capacity))
    if config.prices:
        return _by_cost(policy, config.prices, above, outcomes)
    return replace(policy, review_above=above)


def under_policy(
    holdout: Holdout, policy: Policy, costs: Costs | None, outcomes: Outcomes, score: np.ndarray
) -> Holdout:
    """The holdout's figures, with what this policy's decisions achieve there."""
    label, amount = outcomes.label, outcomes.amount
    decision = policy.decision(DecisionInput(score, amount))
    return replace(
        holdout,
        at_threshold=flagged_figures(label, decision != APPROVE, amount),
        declined=flagged_figures(label, decision == DECLINE, amount) if policy.declines else None,
        savings=savings(outcomes, decision, costs),
    )


def _by_cost(policy: Policy, costs: Costs, review_above: float, outcomes: Outcomes) -> Policy:
    """Scores are probabilities, so the cheapest choice for each payment saves most in all."""
    usual_loss = money_of(outcomes.amount[outcomes.label == 1]).mean() + costs.chargeback_fee
    return replace(
        policy,
        review_above=review_above,
        review_by_expected_loss=True,
        chargeback_fee=costs.chargeback_fee,
        # A decline threshold that the user set stands alone.
        false_decline_margin=costs.false_decline_margin if policy.decline_above is None else None,
        false_decline_fee=costs.false_decline_fee,
        review_without_amount_above=review_above / max(float(usual_loss), 2 * review_above),
    )


def _exceeded_by(score: np.ndarray, share: float) -> float:
    """The lowest threshold that no more than this share of the scores exceeds."""
    allowed = int(share * len(score) + 1e-6)
    return 0.0 if allowed >= len(score) else float(np.partition(score, -allowed - 1)[-allowed - 1])
