"""Thresholds and costs choose the decisions that they promise, and price them rightly."""

import numpy as np
import pytest

from gpufraud import Config, InputError
from gpufraud.config import Costs
from gpufraud.data.times import Clock
from gpufraud.durations import DAY
from gpufraud.evaluation.costs import savings, workload
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.evaluation.thresholds import check_costs, with_thresholds
from gpufraud.model.policy import APPROVE, DECLINE, REVIEW, DecisionInput, Policy

COSTS = {"review": 4, "chargeback_fee": 15, "false_decline_margin": 0.2, "false_decline_fee": 3}
rng = np.random.default_rng(0)
SCORE = Policy(2, -5).score(rng.normal(size=100_000))
ROWS = Outcomes(
    label=(rng.random(len(SCORE)) < SCORE) * 1.0,
    time=np.linspace(0, 10 * DAY, len(SCORE)).astype(int),
    amount=rng.lognormal(3.5, 1.2, len(SCORE)),
)


def policy_of(costs=None, **rule):
    config = Config().updated({"decision": rule, "costs": costs})
    return with_thresholds(Policy(1, 0), config, ROWS, SCORE, ROWS.time)


def decisions(costs=None, **rule):
    return policy_of(costs, **rule).decision(DecisionInput(SCORE, ROWS.amount))


def saved(decision):
    return savings(ROWS, decision, Costs(**COSTS)).saved


def test_each_threshold_rule_does_what_it_says():
    assert (decisions()[ROWS.label == 0] > 0).mean() == pytest.approx(0.01, abs=2e-5)
    both = decisions(reviews_per_day=50, decline_false_positive_rate=0.001)
    assert (both == REVIEW).sum() == 500
    assert (both[ROWS.label == 0] == DECLINE).mean() == pytest.approx(0.001, abs=2e-5)
    assert (decisions(review_cost=5) == (SCORE * ROWS.amount > 5)).all()


def test_review_capacity_counts_unlabelled_rows_and_whole_dates():
    dates = np.arange(len(SCORE)) * 10 // len(SCORE) * DAY
    config = Config().updated({"decision.reviews_per_day": 500})
    policy = with_thresholds(Policy(1, 0), config, ROWS.take(np.s_[::5]), SCORE[::5], dates)
    assert (policy.review_above < SCORE).sum() == pytest.approx(5000, rel=0.06)


def test_costs_give_each_payment_its_cheapest_decision():
    expected = [SCORE * (ROWS.amount + 15), 4 + 0 * SCORE, (1 - SCORE) * (0.2 * ROWS.amount + 3)]
    chosen, policy = decisions(COSTS), policy_of(COSTS)
    assert (chosen == np.argmin(expected, axis=0)).all() and len(set(chosen)) == 3
    one_by_one = map(DecisionInput, SCORE[:2000].tolist(), ROWS.amount[:2000].tolist())
    assert list(map(policy.decision, one_by_one)) == chosen[:2000].tolist()
    assert all(saved(chosen) > saved(decisions(false_positive_rate=r)) for r in (0.01, 0.05, 0.2))


def test_a_capacity_keeps_the_reviews_that_save_most():
    limited = decisions(COSTS, reviews_per_day=50)
    assert (limited == REVIEW).sum() == 500
    by_score = decisions(reviews_per_day=50, decline_false_positive_rate=0.001)
    assert saved(decisions(COSTS)) > saved(limited) > saved(by_score)
    assert (decisions(COSTS, reviews_per_day=1e6) == decisions(COSTS)).all()


def test_an_explicit_rule_overrules_costs():
    assert (decisions(COSTS, false_positive_rate=0.01) == decisions()).all()
    rule = {"decline_false_positive_rate": 0.001}
    assert ((decisions(COSTS, **rule) == DECLINE) == (decisions(**rule) == DECLINE)).all()


@pytest.mark.parametrize("amount", [np.nan, 0.0, -20.0])
@pytest.mark.parametrize("costs", [None, COSTS])
def test_a_likely_fraud_without_an_amount_is_reviewed(costs, amount):
    released = Policy(1, 0, review_above=5, review_by_expected_loss=True)
    policy = policy_of(costs) if costs else released
    assert policy.decision(DecisionInput(0.93, amount)) == REVIEW
    many = DecisionInput(np.array([0.93, 0.001]), np.full(2, amount))
    assert policy.decision(many).tolist() == [REVIEW, APPROVE]


def test_savings_and_workload_by_hand():
    label, amount, day, decision = np.array(
        [
            *[(1, 100, 0, REVIEW), (1, 50, 1, DECLINE), (1, 10, 1, APPROVE)],
            *[(0, 200, 1, DECLINE), (0, 30, 3, REVIEW), (0, 40, 3, REVIEW)],
        ]
    ).T
    rows = Outcomes(label, day * DAY, amount)
    found = savings(rows, decision, Costs(**COSTS))
    assert (found.fraud_losses, found.prevented, found.spent_on_reviews) == (205, 180, 12)
    assert (found.lost_to_false_declines, found.saved) == (43, 125)
    reviews = workload(rows, decision == REVIEW, Clock())
    assert (reviews.per_day, reviews.busiest_day, reviews.on_busiest_day) == (0.75, "1970-01-04", 2)


def test_costs_without_amounts_are_refused():
    with pytest.raises(InputError, match="--amount"):
        check_costs(Config().updated({"costs": COSTS}), np.full(3, np.nan))
