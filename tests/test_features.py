"""Features from a config: fitted look-ups, and cases small enough to check by eye."""

import random
import statistics
import weakref
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml
from feature_cases import by_name, features_of, planned, read, row_inputs

from gpufraud.data.hashing import Hasher
from gpufraud.engine import CPU, to_host
from gpufraud.errors import InputError
from gpufraud.features import level_cache
from gpufraud.features.history.statistics import STATISTICS

DAY = 86_400


def card_history(columns, engine, stats, of="amount", **settings):
    history = [{"of": of, "stats": stats}]
    return features_of(columns, engine, entities={"card": "card"}, history=history, **settings)


def test_totals_land_on_the_right_rows_in_any_file_order(engine):
    columns = {"time": [1, 2, 3, 4], "card": list("BABA"), "amount": [1, 2, 3, 4]}
    for order in permutations(range(4)):
        shuffled = {name: [values[at] for at in order] for name, values in columns.items()}
        totals = card_history(shuffled, engine, "sum")["amount_sum_by_card_all"]
        assert totals == [[1, 2, 4, 6][at] for at in order]


def test_tied_rows_count_in_order_of_arrival(engine):
    columns = {"time": [100, 100, 101], "card": list("AAA")}
    assert card_history(columns, engine, "count")["count_by_card"] == [1, 2, 3]


def test_rows_without_a_card_are_not_one_customer(engine):
    columns = {"time": [1, 2, 3], "card": [None, None, "A"]}
    assert card_history(columns, engine, "count")["count_by_card"] == [None, None, 1]


def test_an_account_has_a_history_in_its_other_role(engine):
    columns = {"time": [1, 2, 3, 4], "src": list("ACBB"), "to": list("BBAB"), "sent": [1, 2, 4, 8]}
    history = [{"of": "sent", "by": "src", "seen_as": "to", "stats": ["sum", "max"]}]
    found = features_of(columns, engine, history=history)
    assert found["sent_sum_by_src_as_to_all"] == [0, 0, 3, 3]
    assert found["sent_max_by_src_as_to_all"] == [None, None, 2, 2]


def test_a_cards_neighbours_are_the_other_cards_on_its_device(engine):
    columns = {"time": [1, 2, 3, 9 * DAY, 9 * DAY], "card": list("ABCAC"), "fraud": [1, 0, 0, 0, 0]}
    history = [{"of": "label", "by": "device", "besides": "card", "stats": "mean"}]
    found = features_of(columns | {"device": ["d"] * 5}, engine, history=history, label_delay="7d")
    assert found["fraud_share_by_device_besides_card"] == [None, None, None, 0, 0.5]


def test_a_fraud_is_known_only_after_the_delay(engine):
    columns = {"time": [DAY, 5 * DAY, 9 * DAY], "card": list("AAA"), "fraud": [1, 0, 0]}
    found = card_history(columns, engine, "sum", of="label", label_delay="7d")
    assert found["frauds_by_card"] == [0, 0, 1]


def test_a_label_time_replaces_the_delay_and_a_declined_row_has_no_outcome(engine):
    columns = {
        "time": [0, 0, 0, 2 * DAY, 8 * DAY, 21 * DAY],
        "card": list("AAAAAA"),
        "fraud": [1, 1, 1, 0, None, 0],
        "reported": [DAY, 20 * DAY, DAY, None, None, None],
        "refused": [0, 0, 1, 0, 0, 0],
    }
    settings = {"label_delay": "7d", "label_time": "reported", "declined": "refused"}
    found = card_history(columns, engine, ["sum", "count"], of="label", **settings)
    assert found["frauds_by_card"] == [0, 0, 0, 1, 1, 2]
    assert found["known_outcomes_by_card"] == [0, 0, 0, 1, 2, 4]


@pytest.mark.parametrize(
    ("reported", "frauds"),
    [
        (["2024-03-05"] * 2, [0, 0, 0, 2, 2]),
        (["2024-03-05 09:00", "2024-03-01 12:00"], [0, 0, 0, 0, 2]),
    ],
    ids=["a date counts from its end", "a time that is not after the payment is none"],
)
def test_a_burst_does_not_see_reports_that_it_could_not_have_had(engine, reported, frauds):
    columns = {
        "time": [
            f"2024-03-{at}" for at in ("05 09:00", "05 09:01", "05 23:59", "06 00:01", "13 10:00")
        ],
        "card": list("AAAAA"),
        "fraud": [1, 1, 0, 0, 0],
        "reported": [*reported, None, None, None],
    }
    settings = {"label_delay": "7d", "label_time": "reported"}
    assert card_history(columns, engine, "sum", of="label", **settings)["frauds_by_card"] == frauds


def test_a_ratio_to_a_zero_mean_is_missing(engine):
    columns = {"time": [1, 2, 3], "card": list("AAA"), "amount": [0, 0, 10]}
    found = card_history(columns, engine, ["ratio", "zscore"])
    assert found["amount_ratio_by_card_all"] == found["amount_zscore_by_card_all"] == [None] * 3


@pytest.mark.parametrize(
    "amounts",
    [
        [20.01, -20.01, 0.07, -5],
        [5_000_000_000, 5_000_100_000, 4_999_000_000, 12_500],
        [1e-7, 3e-7, 2e-7, 9e-7],
        [5e30, 1e30, 2e30, 2e30],
    ],
)
def test_refunds_and_amounts_of_any_size_have_right_sums(engine, amounts):
    columns = {"time": [1, 2, 3, 4], "card": list("AAAA"), "amount": amounts}
    found = card_history(columns, engine, ["sum", "std"], amount="amount")
    assert found["amount_sum_by_card_all"] == pytest.approx(np.cumsum(amounts), rel=1e-6)
    deviations = [statistics.stdev(amounts[:size]) for size in (2, 3, 4)]
    assert found["amount_std_by_card_all"][1:] == pytest.approx(deviations, rel=1e-5)


def test_a_sum_too_large_for_the_model_is_not_infinite(engine):
    columns = {"time": [1, 2, 3], "card": list("AAA"), "amount": [3e38, 3e38, -3e38]}
    stats = ["sum", "std", "change"]
    aggregates = [{"of": "amount", "by": "card", "stats": "std"}]
    found = card_history(columns, engine, stats, amount="amount", aggregates=aggregates)
    assert [name for name, values in found.items() if {np.inf, -np.inf} & set(values)] == []


def test_one_sentinel_does_not_round_the_real_amounts_away(engine):
    columns = {"time": range(200), "card": ["B", *"A" * 199], "amount": [1e18, *[0.25] * 199]}
    found = card_history(columns, engine, "mean", amount="amount")
    assert found["amount_mean_by_card_all"][1:] == [0.25] * 199


def test_look_ups_know_only_the_rows_that_they_learnt_from(engine):
    columns = {
        "time": range(10),
        "shop": ["b", "a", "a", "b", "a", "once", None, "b", "b", "new"],
        "price": [1, 2, 4, None, 4, 9, 9, 100, 100, 100],
    }
    aggregates = [{"of": "price", "by": "shop", "stats": ["mean", "std", "distinct"]}]
    found = features_of(columns, engine, 7, frequencies=["shop"], aggregates=aggregates)

    def by_shop(a, b, unseen):
        expected = {"a": a, "b": b, "once": unseen, "new": unseen, None: None}
        return pytest.approx([expected[shop] for shop in columns["shop"]])

    assert found["shop"] == by_shop(0, 1, 2)
    assert found["frequency_of_shop"] == by_shop(3, 2, 1)
    assert found["price_mean_by_shop"] == by_shop(10 / 3, 1, None)
    assert found["price_std_by_shop"] == by_shop(statistics.stdev([2, 4, 4]), None, None)
    assert found["price_distinct_by_shop"] == by_shop(2, 1, None)


@pytest.mark.parametrize("seed", range(3))
def test_a_request_gets_the_row_and_fitted_features_of_its_row_in_a_table(engine, seed):
    rng = random.Random(seed)
    choices = {
        "shop": [*"abcdefghijklmnopqrstuvwxyz", None],
        "card": [*range(-3, 20), 2**62, None],
        "price": [0.1, -0.0, 0.0, 19.99, 1e-9, 16_777_217.5, -3e38, None],
        "size": [1, 2, 16_777_217, None],
        "mail": ["a@gmail.com", "b@GMAIL.com", " 7 ", "7", "é", "NA", None],
    }
    columns = {"time": range(120), **{n: rng.choices(v, k=120) for n, v in choices.items()}}
    keys = ["shop", "card", "price", "size", "provider", "half", "pair"]
    table, config = read(
        columns,
        engine,
        categories=["card"],
        entities={"pair": ["price", "mail"]},
        derived={"provider": "email_provider(mail)", "half": "price / 2 + card"},
        frequencies=[*keys, ["size", "card"]],
        aggregates=[{"of": ["price", "card"], "by": keys, "stats": ["mean", "std", "distinct"]}],
        history=[],
    )
    featurizer = planned(table, config, learnt_from=60)
    served = np.empty((120, len(featurizer.features)), np.float32)
    for row, out in zip(pa.table(columns).to_pylist(), served, strict=True):
        featurizer.fill_row(row_inputs(row, table, featurizer), out)
    np.testing.assert_array_equal(served, to_host(featurizer.transform(table)).T)


@pytest.mark.parametrize("cards", [[13926, 5], [13926.0, 5.0], ["13926", "5"], ["13926.0", "x"]])
@pytest.mark.parametrize("categories", [[], ["card"]])
def test_a_card_is_one_card_however_it_is_written(engine, cards, categories):
    trained = read({"time": [1, 2, 3], "card": [13926] * 3}, engine, frequencies=["card"])
    featurizer = planned(*trained)
    featurizer = featurizer.with_features([f for f in featurizer.features if f.kind == "fitted"])
    later, _ = read({"time": [4, 5], "card": cards}, engine, categories=categories)
    assert by_name(featurizer, later)["frequency_of_card"] == [3, 1]


def test_a_filter_on_text_is_refused_since_it_would_match_nothing():
    columns = {"time": [1, 2], "card": list("AA"), "online": ["yes", "no"]}
    with pytest.raises(InputError, match="'online' is a category"):
        features_of(columns, CPU, history=[{"stats": "count", "by": "card", "where": "online"}])


def test_the_manuals_example_works_and_it_lists_every_statistic():
    manual = (Path(__file__).parents[1] / "docs" / "features.md").read_text(encoding="utf-8")
    settings = yaml.safe_load(manual.split("```yaml")[1].split("```")[0])
    numbers = ("time", "amount", "items", "card_age_days", "latitude", "longitude")
    texts = ("email", "card_id", "postcode", "merchant_id", "country")
    columns = dict.fromkeys(numbers, (1, 2)) | dict.fromkeys(texts, ("a", "b"))
    found = features_of(columns, CPU, amount="amount", **settings)
    for name in (
        "amount_mean_by_card_30d",
        "frauds_by_shop_7d",
        "country_distinct_by_card_7d_when_night",
    ):
        assert name in found
        assert f"`{name}`" in manual
    assert [s for kind in STATISTICS.values() for s in kind if f"`{s}`" not in manual] == []


def test_fitting_again_on_fewer_rows_leaves_built_features_as_they_are():
    columns = {"time": [1, 2, 3], "card": list("AAA"), "amount": [1 / 3, 0.3334, 50_000]}
    history = [{"of": "amount", "stats": "change"}]
    table, config = read(columns, CPU, amount="amount", entities={"card": "card"}, history=history)
    featurizer = planned(table, config)
    assert by_name(featurizer.fitted(table, 2), table) == by_name(featurizer, table)


def test_work_on_levels_is_done_once_and_forgotten_with_them():
    levels = np.array([f"a{number}" for number in range(level_cache.FEWEST_LEVELS)], object)
    first = level_cache.once(levels, "one", levels.copy)
    assert level_cache.once(levels, "one", levels.copy) is first
    assert level_cache.once(levels, "other", levels.copy) is not first
    kept = weakref.ref(first)
    del levels, first
    assert kept() is None


def test_a_column_of_mixed_values_is_hashed_as_each_is_alone():
    values, hasher = ["a", 7, None, "007", 2**70, "é\ud800", ""], Hasher("key")
    assert hasher.levels(np.array(values, object)).tolist() == [*map(hasher.level, values)]
