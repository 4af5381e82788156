"""Leaks are known by how they behave, and honest columns that look alike stay."""

import numpy as np
import pandas as pd
import pytest
from training_kit import loaded

from gpufraud.errors import InputError
from gpufraud.features.feature import Feature
from gpufraud.progress import Progress
from gpufraud.training.selection.leaks import built_on_leaks, without_leaks
from gpufraud.training.selection.pipeline import without_features


def payments(random, size=20_000, customers=2000):
    seconds = np.sort(random.integers(200 * 86400, size=size))
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"),
            "who": [f"u{n}" for n in random.integers(customers, size=size)],
            "amount": random.lognormal(3, 1, size).round(2),
            "fraud": random.random(size) < 0.015,
        }
    )


def screened(frame, **settings):
    data = loaded(frame, {"entities": {}, **settings})
    blank = without_features(data, "test", Progress())
    return without_leaks(blank.plus(blank.plan.column_features()), data.config, Progress())


def on(random, frame, of_frauds, of_others):
    return random.random(len(frame)) < np.where(frame.fraud, of_frauds, of_others)


def test_being_filled_is_a_leak_while_a_strong_flag_and_the_amount_stay():
    random = np.random.default_rng(0)
    frame = payments(random)
    names = random.choice(["ann", "bo", "cy"], len(frame))
    frame = frame.assign(
        a=np.where(on(random, frame, 0.9, 0.002), names, None),
        b=np.where(on(random, frame, 0.6, 0.01), frame.amount, np.nan),
        c=np.where(on(random, frame, 0.8, 0.005), None, names),
        d=np.where(on(random, frame, 0.9, 0.002), names, "nobody"),
        f=np.where(on(random, frame, 0.9, 0.002), 0, frame.amount),
        flag=on(random, frame, 0.7, 0.02),
        sparse=np.where(on(random, frame, 0.6, 0.1), names, None),
        amount=frame.amount + 5000 * frame.fraud,
    )
    found = screened(frame, derived={"e": "(a == 'ann') + amount"}, entities={"k": ["who", "a"]})
    assert set(found.dropped) == {*"abcdef"} and not found.entities
    assert "filled in on 9" in found.dropped["a"] and "blank on" in found.dropped["c"]
    history = [Feature("history", "mean", (of,), ("who",)) for of in ("b", "e", "amount")]
    assert list(built_on_leaks(found, history)) == [feature.name for feature in history[:2]]


@pytest.mark.parametrize("seed", range(3))
def test_a_strong_signal_in_a_small_set_stays(seed):
    random = np.random.default_rng(seed)
    frame = payments(random, 1500)
    assert not screened(frame.assign(flag=on(random, frame, 0.85, 0.01))).dropped


@pytest.mark.parametrize("taken", ["2024-03-01", "2024-12-01"])
def test_a_snapshot_that_knows_a_keys_later_frauds_is_found(taken):
    frame = payments(np.random.default_rng(1))
    known = frame[frame.fraud & (frame.time < taken)].groupby("who").size()
    count = frame.who.map(known).fillna(0)
    found = screened(frame.assign(a=count, b=np.where(count > 0, "shut", "open")))
    assert set(found.dropped) == {"a", "b"}
    assert "constant for each who" in found.dropped["a"]


def test_a_busy_keys_share_of_frauds_is_found():
    random = np.random.default_rng(2)
    frame = payments(random, customers=80)
    frame["fraud"] = random.random(len(frame)) < 0.1 * frame.who.str[1:].astype(int) / 80
    assert set(screened(frame.assign(a=frame.groupby("who").fraud.transform("mean"))).dropped) == {
        "a"
    }


@pytest.mark.parametrize(("customers", "rate"), [(2000, 0.03), (2000, 0.15), (200, 0.05)])
def test_a_true_attribute_of_a_key_stays_even_if_all_frauds_have_it(customers, rate):
    random = np.random.default_rng(3)
    frame = payments(random, customers=customers)
    frame["risky"] = frame.who.str.endswith("7")
    frame["fraud"] = frame.risky & (random.random(len(frame)) < rate)
    assert not screened(frame).dropped


def test_a_date_that_is_overwritten_after_frauds_is_a_leak():
    random = np.random.default_rng(3)
    frame = payments(random)
    earlier = frame.time - pd.to_timedelta(random.integers(5, 900, len(frame)), "D")
    later = frame.time + pd.Timedelta(days=9)
    found = screened(
        frame.assign(
            issued=earlier.mask(on(random, frame, 0.3, 0), later),
            opened=earlier.mask(on(random, frame, 0.004, 0.004), later),
        )
    )
    assert list(found.dropped) == ["days_since_issued"]
    assert "days_since_opened" in found.featurizer.names


def test_values_kept_for_frauds_and_a_payout_out_of_step_with_the_amount_are_leaks():
    random = np.random.default_rng(4)
    frame = payments(random, 6000)
    kinds, net = random.choice(list("abcd"), len(frame)), (0.971 * frame.amount - 0.3).round(2)
    found = screened(
        frame.assign(
            ledger=np.where(on(random, frame, 0.6, 0), random.choice(["x", "y"], 6000), kinds),
            code=np.where(on(random, frame, 0.6, 0), 9910, random.choice([4000, 4100, 4200], 6000)),
            note=np.where(on(random, frame, 0.6, 0), "case " + frame.who, kinds),
            payout=net - 15 * on(random, frame, 0.9, 0),
            kind=np.where(on(random, frame, 0.6, 0.01), "x", kinds),
            billed=frame.amount * np.where(on(random, frame, 0.7, 0.03), 1.1, 1),
            net=net,
        )
    )
    assert set(found.dropped) == {"ledger", "code", "note", "payout"}


def test_a_running_count_of_frauds_is_a_leak_if_it_includes_its_own_row():
    frame = payments(np.random.default_rng(6), 6000, customers=100)
    by_key = frame.groupby("who").fraud
    count, rows = by_key.cumsum(), by_key.cumcount() + 1
    found = screened(frame.assign(a=count, b=count / rows, earlier=count - frame.fraud))
    assert set(found.dropped) == {"a", "b"} and "rises from its who's" in found.dropped["a"]


def test_a_share_of_frauds_that_leaves_its_own_row_out_is_a_leak():
    frame = payments(np.random.default_rng(6), 6000, customers=60)
    frame["fraud"] = np.random.default_rng(0).random(len(frame)) < 0.04
    by_key = frame.groupby("who").fraud
    others = (by_key.transform("sum") - frame.fraud) / (by_key.transform("size") - 1)
    earlier = (by_key.cumsum() - frame.fraud + 0.04) / (by_key.cumcount() + 1)
    found = screened(frame.assign(others=others, earlier=earlier))
    assert set(found.dropped) == {"others"} and "falls from its who's" in found.dropped["others"]


def test_a_line_number_is_a_leak_if_the_order_of_lines_tells_the_label():
    frame = payments(np.random.default_rng(7), 6000)
    frame["time"] = frame.time.dt.floor("D")
    for saved, leaks in (frame, set()), (frame.sort_values(["time", "fraud"]), {"line"}):
        assert set(screened(saved.assign(line=saved.groupby("time").cumcount())).dropped) == leaks


def test_frauds_that_alone_lack_a_time_of_day_are_refused():
    frame = payments(np.random.default_rng(5), 3000)
    days = frame.time.dt.floor("D")
    mixed = frame.assign(time=frame.time.mask(frame.fraud, days))
    with pytest.raises(InputError, match=r"midnight on 100% of frauds.*keep=\[time\]"):
        screened(mixed)
    assert screened(mixed, keep=["time"]).features and screened(frame.assign(time=days)).features
