"""Intervals cover the truth when frauds come in runs."""

from dataclasses import replace

import numpy as np
import pytest

from gpufraud.durations import DAY
from gpufraud.evaluation.figures import compare_scores
from gpufraud.evaluation.intervals import difference_intervals, ranking_intervals, total_interval
from gpufraud.evaluation.metrics import Ranking
from gpufraud.evaluation.outcomes import Outcomes


def runs_of_fraud(seed, shared, runs=40, legit=3000):
    """Outcomes and two equally good scores. A run shares a card or a day, and scores alike."""
    rng = np.random.default_rng(seed)
    run = np.repeat(np.arange(runs), rng.geometric(1 / 6, runs))
    label = np.append(np.ones(len(run)), np.zeros(legit))
    card, day = rng.integers(1, 2**62, len(label)), rng.integers(60, size=len(label))
    {"card": card, "day": day}[shared][: len(run)] = card[run] if shared == "card" else run
    frauds = 2 + rng.normal(size=(2, runs))[:, run] + 0.3 * rng.normal(size=(2, len(run)))
    ours, theirs = np.hstack([frauds, rng.normal(size=(2, legit))])
    keys = {"card": card, "country": rng.integers(1, 4, len(label))}
    return Outcomes(label, day * DAY, np.ones(len(label)), keys), ours, theirs


@pytest.mark.parametrize("shared", ["card", "day"])
def test_intervals_cover_the_truth_and_are_not_needlessly_wide(shared):
    population, score, _ = runs_of_fraud(0, shared, runs=4000, legit=300_000)
    truth = Ranking.of(population.label, score).figures()
    covered, widths, found = [], [], []
    for seed in range(1, 61):
        outcomes, ours, theirs = runs_of_fraud(seed, shared)
        own, paired = (
            ranking_intervals(outcomes, ours),
            difference_intervals(outcomes, ours, theirs),
        )
        low, high = total_interval(outcomes, outcomes.label * (ours - theirs))
        covered.append(
            [own[name][0] <= truth[name] <= own[name][1] for name in truth]
            + [paired[name][0] <= 0 <= paired[name][1] for name in truth]
            + [low <= 0 <= high]
        )
        widths.append(np.ptp(own["average_precision"]))
        found.append(Ranking.of(outcomes.label, ours).average_precision())
    assert np.mean(covered, axis=0).min() >= 0.88 and np.mean(covered) >= 0.93
    assert np.mean(widths) < 1.35 * 2 * 1.96 * np.std(found)


def test_the_runs_widen_the_interval():
    outcomes, score, _ = runs_of_fraud(1, "card")
    by_card, by_row = (
        np.ptp(ranking_intervals(rows, score)["roc_auc"])
        for rows in (outcomes, replace(outcomes, keys={}))
    )
    assert by_card > 2 * by_row


def test_a_rare_country_with_most_of_the_frauds_is_no_run():
    outcomes, score, _ = runs_of_fraud(1, "card")
    country = np.where(np.arange(len(score)) < 100, 9, outcomes.keys["country"])
    with_rare = replace(outcomes, keys={**outcomes.keys, "country": country})
    assert ranking_intervals(with_rare, score) == ranking_intervals(outcomes, score)


@pytest.mark.parametrize("size", [2000, 30_000])  # the second has more frauds than steps
def test_independent_rows_get_the_interval_of_a_plain_bootstrap(size):
    rng = np.random.default_rng(0)
    label = rng.random(size) < 0.04
    score = rng.normal(size=size) + 1.5 * label
    draws = [Ranking.of(label[d], score[d]).figures() for d in rng.integers(size, size=(300, size))]
    outcomes = Outcomes(label, np.zeros(size, int), np.ones(size))
    for name, interval in ranking_intervals(outcomes, score).items():
        low, high = np.quantile([draw[name] for draw in draws], [0.025, 0.975])
        assert interval == pytest.approx([low, high], abs=(high - low) / 4), name


def test_a_perfect_ranking_of_a_few_frauds_is_still_unsure():
    label = np.arange(500) % 125 == 0
    outcomes = Outcomes(label, np.arange(500) * DAY // 10, np.ones(500))
    low, high = ranking_intervals(outcomes, label * 1.0)["average_precision"]
    assert low < 0.6 and high == 1


def test_a_comparison_names_only_a_clear_difference():
    outcomes, ours, theirs = runs_of_fraud(3, "card")
    weak = theirs - 1.8 * outcomes.label
    verdicts = [
        compare_scores(outcomes, *pair).verdict
        for pair in [(ours, weak), (weak, ours), (ours, theirs), (ours, ours)]
    ]
    assert verdicts == ["better", "worse", *["not clearly different"] * 2]
    assert compare_scores(outcomes, ours, weak, smallest=1).verdict == "not clearly different"
