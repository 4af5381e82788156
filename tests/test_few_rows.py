"""`Model.score` of a few rows reads the service's index, and must give what batch gives."""

import math
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from serving_kit import (
    CARD,
    ID,
    LABEL,
    TIME,
    TRAINING_DAYS,
    as_labels,
    days,
    later,
    register,
    scores,
    unlabelled,
    worker,
)

import gpufraud
from gpufraud.features.history.live_timeline import KERNEL
from gpufraud.serving.state import scoring_history
from gpufraud.serving.state.indexed_history import IndexedHistory


class BothWays:
    """Two long-lived models, of which one always scans history and one uses the index if it can."""

    def __init__(self):
        self._models = {cost: gpufraud.load("pay") for cost in (math.inf, -math.inf)}
        self.indexed, self.last = 0, None

    def agree(self, rows):
        outcomes, real = [], IndexedHistory.features

        def counted(*arguments):
            self.indexed += (values := real(*arguments)) is not None
            return values

        for cost, model in self._models.items():
            with (
                mock.patch.multiple(scoring_history, _OPENING_SECONDS=cost, _FEW_ROWS=1),
                mock.patch.object(IndexedHistory, "features", counted),
                warnings.catch_warnings(record=True, action="always") as notes,
            ):
                self.last = model.score(rows).join(model.features(rows), rsuffix=" feature")
                outcomes.append((self.last, [str(note.message) for note in notes]))
        pd.testing.assert_frame_equal(outcomes[0][0], outcomes[1][0], check_exact=True)
        assert outcomes[0][1] == outcomes[1][1]


def odd_rows(known, coming, random):
    """Some of each kind, of a few cards: new, repeated, retried, late, tied and with a used id."""
    cards = random.choice(coming[CARD], 2)
    known, coming = (own[own[CARD].isin(cards)] for own in (known, coming))

    def some(rows):
        return rows.sample(min(len(rows), random.integers(3)), random_state=random)

    def renamed(rows):
        return rows.assign(**{ID: rows[ID] + random.integers(1, 1000) * 10**6})

    def moved(rows, minutes):
        return rows.assign(**{TIME: rows[TIME] + pd.Timedelta(minutes=minutes)})

    kinds = [coming[:1], some(coming), some(known), moved(some(known[-9:]), 20)]
    kinds += [renamed(moved(some(known), -7)), renamed(some(known)), moved(some(known), 3000)]
    chosen = [rows for place, rows in enumerate(kinds) if not place or random.random() < 0.5]
    rows = pd.concat(chosen, ignore_index=True)
    return rows.assign(**{LABEL: (random.random(len(rows)) < 0.1) * 1})


@pytest.mark.parametrize("variant", ["first", "no ids"])
def test_the_index_gives_what_a_scan_of_history_does(home, variant):
    register(variant)
    random, both = np.random.default_rng(0), BothWays()
    trained, rows, start = days(0, TRAINING_DAYS), later(6000), 0
    live_scorer = None

    def serve(part):
        nonlocal live_scorer
        live_scorer = live_scorer or worker()[0]
        scores(live_scorer, part, size=500)
        live_scorer.label(as_labels(part.assign(**{LABEL: part.index % 9 == 0})))

    def ingest(part):
        gpufraud.ingest("pay", part)

    for end, arrive in (0, len), (300, serve), (2500, ingest), (2600, serve), (5000, serve):
        arrive(rows[start:end])
        known, start, before = pd.concat([trained, rows[:end]]), end, both.indexed
        both.agree(rows[end : end + 1])
        both.agree(rows[-1:])  # after a hole in history
        assert both.indexed == before + 4
        for _ in range(3 if variant == "first" else 1):
            both.agree(odd_rows(known, rows[end : end + 300], random))
    assert both.indexed > (35 if variant == "first" else 19)


def test_many_rows_and_rules_read_the_index_too(home):
    register()
    gpufraud.ingest("pay", later(200))
    gpufraud.add_rule("pay", "busy", f"count(by={CARD}, over='11h') > 2", "review", force=True)
    scores(worker()[0], later(400)[200:], size=200)
    KERNEL.load()
    both = BothWays()
    both.agree(unlabelled(later(700)[350:]))
    assert both.indexed == 2 and 0 < (both.last["rule"] == "busy").mean() < 1


def test_labels_that_wait_in_the_service_count_once_their_rows_are_scored(home):
    register()
    live_scorer, both, rows = worker()[0], BothWays(), unlabelled(later(600))
    rows = rows[rows[CARD] == rows[CARD].mode()[0]][:8]
    both.agree(rows)
    without = both.last["score"].tolist()
    live_scorer.label(as_labels(rows[:3].assign(**{LABEL: 1})))
    both.agree(rows)
    assert without != both.last["score"].tolist() == scores(live_scorer, rows)
    assert both.indexed == 4


@pytest.mark.parametrize("label", [{"fraud": True, "declined": True}, {"fraud": True}])
@pytest.mark.parametrize("second", [0, 2])
def test_a_waiting_label_goes_to_the_first_row_of_its_id_with_its_decline(home, label, second):
    register()
    live_scorer, both, rows = worker()[0], BothWays(), unlabelled(later(600))
    other, rows = rows[CARD].min(), rows[rows[CARD] == rows[CARD].mode()[0]][:3]
    times = rows[TIME].iloc[0] + pd.to_timedelta([0, second, 5], "h")
    rows = rows.assign(**{ID: [999001, 999001, 999002], TIME: times})
    rows.loc[rows.index[1], CARD] = other
    live_scorer.label([{"id": 999001, "label_time": str(times[1] + pd.Timedelta("1h")), **label}])
    both.agree(rows)
    assert both.indexed == 2 and both.last["score"].tolist() == scores(live_scorer, rows)


def test_a_waiting_label_does_not_label_the_file_that_a_rule_is_tried_on(home):
    register()
    rows = later(300).drop(columns=LABEL)
    worker()[0].label([{"id": int(rows[ID].iloc[-1]), "fraud": True}])
    tried = gpufraud.try_rule("pay", "TX_AMOUNT > 60", rows, labels_as_of="final")
    assert tried.hits and tried.left_out.unlabelled == len(rows)
