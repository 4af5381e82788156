"""The metrics equal scikit-learn's, with ties and weights."""

import math

import numpy as np
import pytest

from gpufraud.evaluation.figures import flagged_figures, labelled_figures
from gpufraud.evaluation.metrics import Ranking, card_precision
from gpufraud.evaluation.outcomes import Outcomes

metrics = pytest.importorskip("sklearn.metrics")


def scored_rows(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([2, 10, 1000])
    label = np.append([0, 1], rng.random(size - 2) < rng.choice([0.02, 0.5])).astype(np.float32)
    score = (rng.normal(size=size) + rng.choice([-1, 2]) * label).round(rng.choice([-2, 0, 1, 9]))
    return label, score, rng.choice([0.5, 1, 10], size) if seed % 2 else None


@pytest.mark.parametrize("seed", range(40))
def test_ranking_figures(seed):
    label, score, weight = scored_rows(seed)
    ranking, weighted = Ranking.of(label, score, weight), {"sample_weight": weight}
    assert ranking.roc_auc() == pytest.approx(metrics.roc_auc_score(label, score, **weighted))
    assert ranking.average_precision() == pytest.approx(
        metrics.average_precision_score(label, score, **weighted)
    )
    false_rate, recall, _ = metrics.roc_curve(label, score, drop_intermediate=False, **weighted)
    for rate in 0.01, 0.25, 1:
        assert ranking.recall_at(rate) == pytest.approx(recall[false_rate <= rate].max())


def test_the_figures_of_flagged_rows():
    rng = np.random.default_rng(0)
    label, flagged, amount = rng.random(500) < 0.2, rng.random(500) < 0.3, rng.normal(5, 5, 500)
    amount[::9] = np.nan
    money = np.where(amount > 0, amount, 0)
    (passed, wrongly), (_, caught) = metrics.confusion_matrix(label, flagged)
    assert flagged_figures(label, flagged, amount) == pytest.approx(
        {
            "flagged": wrongly + caught,
            "caught": caught,
            "recall": metrics.recall_score(label, flagged),
            "precision": metrics.precision_score(label, flagged),
            "false_positive_rate": wrongly / (passed + wrongly),
            "money_caught": metrics.recall_score(label, flagged, sample_weight=money),
        }
    )


def test_unlabelled_rows_are_left_out_and_one_class_has_no_figures():
    label, score = np.array([1, np.nan, 0, 1]), np.array([0.9, 0.95, 0.5, 0.1])
    figures = labelled_figures(Outcomes(label, np.arange(4), np.ones(4)), score, score > 0.6)
    assert (figures["rows"], figures["frauds"], figures["roc_auc"]) == (3, 2, 0.5)
    assert labelled_figures(Outcomes(label * 0, np.arange(4), np.ones(4)), score, score > 0) is None
    assert math.isnan(Ranking.of(np.zeros(4), score).roc_auc())


def test_card_precision_counts_a_card_once_a_day_and_blocks_those_caught():
    day, card, score, label = np.array(
        [
            *[(0, 1, 9, 0), (0, 1, 8, 1), (0, 2, 7, 0), (0, 3, 6, 1)],  # catches 1, misses 3
            *[(1, 1, 9, 1), (1, 3, 5, 1), (1, 4, 4, 1), (1, 2, 3, 0)],  # catches 3 and 4
        ]
    ).T
    assert card_precision(label, score, card, day, cards_per_day=2) == (0.5 + 1) / 2
