"""Live history is hashed in one letter case, whatever case later exports or callers have."""

import numpy as np
import pytest
from serving_kit import OPTIONS, days, history_features, later, register, scores, worker

import gpufraud
from gpufraud.data.columns import Coded
from gpufraud.data.spelling import learn_spelling
from gpufraud.registry import Registry

pytestmark = pytest.mark.usefixtures("home")


def shouted(rows):
    return rows.assign(REGION=rows.REGION.str.upper())


def test_a_retrain_on_an_export_in_capitals_keeps_live_history():
    Registry().promote(register("second"), "production")
    rows = later(60)
    scores(worker()[0], rows[:40], 40)
    history = [{"by": "region", "over": ["all"], "stats": ["count"]}]
    options = OPTIONS | {"entities": {"region": ["REGION"]}, "history": history, "max_trees": 5}
    run = gpufraud.tune(shouted(days(0, 50)), **options, **{"cleaning.importance_kept": None})
    seen = days(0, 50).REGION.value_counts().add(rows[:40].REGION.value_counts(), fill_value=0)
    live_scorer = worker(run.model)[0]
    [place] = live_scorer.index.scorer.history_places
    counts = history_features(live_scorer, rows[40:])[:, place]
    assert counts.tolist() == (rows[40:].REGION.map(seen).fillna(0) + 1).tolist()


def test_a_column_that_is_logged_for_another_version_is_in_that_ones_case(tmp_path):
    register(), register("second")
    rows, candidate = later(60), worker("pay:2")[0]
    scores(worker()[0], shouted(rows[:40]), 40)
    alone = worker("pay:2", state=str(tmp_path / "alone"))[0]
    scores(alone, rows[:40], 40)
    np.testing.assert_array_equal(*(history_features(w, rows[40:]) for w in (candidate, alone)))


def test_mixed_case_is_kept_for_known_values_and_learnt_for_new_ones():
    def learnt(values, earlier=None):
        return learn_spelling(Coded(np.arange(len(values)), np.array(values, object)), earlier)

    spelling = learnt(["VISA", "JCB"], learnt(["Visa", "Amex"]))
    assert list(map(spelling, ["visa", "AMEX", "jcb"])) == ["Visa", "Amex", "JCB"]
