"""Rows of the same time: their order is arrival where the file shows that, and never the label."""

import numpy as np
import pandas as pd
import pytest
from reading_kit import load, load_as
from training_kit import trained

from gpufraud.data.table import INPUT_ROW


def coin_flips(seed, size=3000):
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(40 * 86400, size=size))
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"),
            "card": random.integers(8, size=size),
            "amount": random.integers(1, 4, size=size) * 5.0,
            "fraud": random.random(size) < 0.25,
        }
    )


ORDERS = {
    "frauds first": lambda f: f.sort_values("fraud", ascending=False, kind="stable"),
    "frauds last in each day": lambda f: f.sort_values(["time", "fraud"]),
    "newest first, then frauds": lambda f: f.sort_values(["time", "fraud"], ascending=False),
    "frauds last for each card": lambda f: f.sort_values(["time", "card", "fraud"]),
    "frauds in the middle": lambda f: f.iloc[
        np.lexsort((np.where(f.fraud, 1, f.index % 2 * 2), f.time))
    ],
    "ids given after the sort": lambda f: (
        f.sort_values(["time", "fraud"]).assign(id=range(len(f))).sample(frac=1, random_state=0)
    ),
}
FORMATS = [("D", "%Y-%m-%d"), ("D", "%d.%m.%Y"), ("12h", "%Y-%m-%d %H:%M")]


@pytest.mark.parametrize(("seed", "order"), list(enumerate(ORDERS)))
def test_no_order_or_time_format_makes_coin_flips_predictable(seed, order):
    frame, (step, form) = coin_flips(seed), FORMATS[seed % len(FORMATS)]
    frame = ORDERS[order](frame.assign(time=frame.time.dt.floor(step)))
    ranks = [{"stats": ["count", "since_last"], "over": ["1h", "1d"]}]
    settings = {"entities": {"card": "card"}, "history": ranks, "search.max_trees": 10}
    card = trained(frame.assign(time=frame.time.dt.strftime(form)), settings).card
    assert card.holdout.roc_auc < 0.58  # three standard errors
    assert not card.beats_chance


def arrival(frame, table):
    return frame.index[table.on_host(INPUT_ROW)].tolist()


def by_day():
    frame = coin_flips(0, 400)
    return frame.assign(time=frame.time.dt.floor("D"))


def test_an_innocent_order_is_the_order_of_arrival_even_newest_first():
    frame = by_day()
    numbered = frame.assign(id=[f"T{n}" for n in frame.index])
    newest_day_first = numbered.sort_values("time", ascending=False, kind="stable")
    for saved in frame, frame[::-1], newest_day_first:
        table = load(saved)
        assert arrival(saved, table) == arrival(saved, load_as(table, saved)) == [*range(400)]


@pytest.mark.parametrize(("line", "days"), [(399, -3), (0, 60)])
def test_a_stray_line_leaves_the_order_of_the_others(line, days):
    frame = by_day()
    frame.loc[line, "time"] += pd.Timedelta(days=days)
    for saved in frame, frame[::-1]:
        order = arrival(saved, load(saved))
        assert order == frame.sort_values("time", kind="stable").index.tolist()


def test_scoring_shuffles_ties_that_tell_the_label_too():
    frame = by_day()
    saved = frame.sort_values(["time", "fraud"])
    table = load_as(load(frame), saved)
    served = frame.loc[arrival(saved, table)]
    rank = served.groupby("time").cumcount()
    assert abs(rank[served.fraud].mean() - rank[~served.fraud].mean()) < 1
    assert "tells the label" in table.remarks[0]
