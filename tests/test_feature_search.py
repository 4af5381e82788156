"""Keys by their values, the search for features, and what it writes down."""

import numpy as np
import pandas as pd
import pytest
import yaml
from training_kit import feature_table, trained

import gpufraud
from gpufraud.data.simulate import simulate_handbook
from gpufraud.durations import DAY
from gpufraud.evaluation.labels import fraud_falls_away
from gpufraud.training.discovery.codes import number_kind
from gpufraud.training.discovery.screening import Residuals
from gpufraud.training.periods import Labelled
from gpufraud.training.sampling import Sampler, chances
from gpufraud.training.search.trials import Trial
from gpufraud.training.search.tuner import PATIENCE, best_trial, has_stalled

UNAIDED = {"entities": {}, "label": "y", "time": "t", "amount": "x"}


def shop(rows=3000, seed=0):
    """A month of a shop whose buyers mostly come once. No name says what a column is."""
    random = np.random.default_rng(seed)
    buyer = np.where(
        random.random(rows) < 0.25, random.integers(150, size=rows), np.arange(rows) + 150
    )
    numbers = random.permutation(90_000)[: rows + 150] + 1000
    home = random.choice(["DE", "FR", "GB", "US"], rows + 150)[buyer]
    town = random.integers(80, size=rows)
    return pd.DataFrame(
        {
            "t": pd.Timestamp("2024-05-01") + pd.to_timedelta(np.arange(rows) * 800, "s"),
            "x": random.lognormal(4, 1, rows).round(2),
            "a": numbers[buyer],
            "b": [f"u{number}@{'pqr'[number % 3]}.org" for number in buyer],
            "c": [f"d{n}" for n in np.where(buyer < 20, 5000 + buyer % 3, buyer * 7 % 2500)],
            "d": home,
            "e": np.where(random.random(rows) < 0.1, "US", home),
            "price": random.lognormal(5, 1, rows).astype(int),
            "rating": random.normal(500, 80, rows).astype(int),
            "people": random.lognormal(9, 2, 80).astype(int)[town],
            "y": (buyer < 20) & (random.random(rows) < 0.3),
        }
    )


@pytest.fixture(scope="module")
def small_shop():
    return feature_table(shop(), UNAIDED)


def test_keys_are_found_by_their_values_and_one_partition_counts_once(small_shop):
    assert sorted(small_shop.entities) == ["a", "c"]
    assert "frequency_of_b" in small_shop.dropped


def test_few_frauds_get_the_standard_set_untested(small_shop):
    expected = {
        "a_distinct_by_c_all",
        "count_by_a_1d",
        "x_ratio_by_c_all",
        "d_matches_e",
        "b_domain",
    }
    assert expected <= set(small_shop.featurizer.names)
    assert "too few" in small_shop.found.ended
    assert all(finding.kept and finding.gain is None for finding in small_shop.found.findings)


RANDOM = np.random.default_rng(0)
ACTIVITY = RANDOM.gamma(1, size=400)


@pytest.mark.parametrize(
    ("numbers", "kind"),
    [
        (RANDOM.choice(400, 20_000, p=ACTIVITY / ACTIVITY.sum()), "code"),
        (np.r_[np.arange(2000), RANDOM.integers(200, size=400)], "code"),
        (RANDOM.integers(3000, size=20_000), "code"),
        (RANDOM.integers(1000, size=20_000), "possible code"),
        (RANDOM.normal(50, 12, 500_000).astype(int).clip(0), "quantity"),
        (RANDOM.geometric(0.2, 20_000), "quantity"),
        (RANDOM.integers(1, 80, 20_000) * 100 - 1, "quantity"),
    ],
    ids=["busy and idle", "in turn", "thousands", "even", "score", "count", "prices"],
)
def test_codes_are_told_from_quantities(numbers, kind):
    assert number_kind(*np.unique(numbers, return_counts=True)) == kind


def test_screening_credits_a_lasting_pattern_once_and_no_passing_one(engine):
    random = np.random.default_rng(0)
    lasting, passing, noise = random.integers(1, 3, (3, 4000))
    flipped = np.where(np.arange(4000) < 2000, passing, 3 - passing)
    label = random.random(4000) < 0.1 * lasting * flipped
    residuals = Residuals(np.full(4000, -1.24), label * 1.0, engine)
    bins = [engine.xp.asarray(values.astype("uint8")) for values in (lasting, passing, noise)]
    gains = residuals.gains(bins)
    assert gains[0] > 20 > 3 > gains[1:].max()
    assert sum(residuals.absorb(bins[0]) for _ in range(4)) > gains[0]
    assert residuals.gains(bins)[0] < 1


def swings(rows=6000):
    """Fraud is a basket far above the buyer's usual one, which no standard feature measures."""
    frame, random = shop(rows).drop(columns=["b", "people"]), np.random.default_rng(1)
    buyer, swing = random.integers(100, size=rows), random.normal(size=rows)
    frame["a"] = [f"buyer {number}" for number in buyer]
    frame["basket"] = random.lognormal(3, 1.5, 100)[buyer] * np.exp(0.3 * swing)
    return frame.assign(y=random.random(rows) < np.where(swing > 1.3, 0.6, 0.01))


def test_a_found_feature_is_on_the_card_in_the_report_and_in_a_written_config(home, tmp_path):
    swings().to_csv(file := tmp_path / "swings.csv", index=False)
    run = gpufraud.tune(file, label="y", time="t", amount="x", trials=1, max_trees=30)
    found = max(run.card.feature_search.findings, key=lambda finding: finding.gain or 0)
    assert (found.part, found.round, found.kept) == ("usual values", 1, True)
    assert found.features[0] == "basket_ratio_by_a_all"
    assert f"{found.gain:+.1%}" in run.report.read_text()

    config = gpufraud.init(from_model=run.model, out=tmp_path / "found.yaml")
    assert yaml.safe_load(config.read_text())["entities"]["a"] == ["a"]
    again = gpufraud.tune(config).card
    assert again.feature_search.candidates == 0
    assert set(run.card.feature_names) <= set(again.feature_names)
    assert again.entities == run.card.entities


def test_neither_the_order_of_columns_nor_the_hash_key_changes_the_model():
    frame = swings()
    first = trained(frame, UNAIDED)
    second = trained(frame[frame.columns[::-1]], UNAIDED, key="another")
    assert first.card.feature_names == second.card.feature_names
    assert first.trees.document == second.trees.document


def test_samples_favour_suspicious_rows_and_stand_for_all():
    margin, rows = np.random.default_rng(0).normal(-4, 2, 100_000), np.arange(100_000)
    label = (rows % 100 == 0) * 1.0
    sampler = Sampler(rows, 1.0, chances(margin, label == 0, 0.1), seed=0)
    first, second = (sampler.draw(Labelled(rows, label), number) for number in range(2))
    legit = first.label == 0
    assert first.label.sum() == second.label.sum() == 1000
    assert legit.sum() == pytest.approx(9900, rel=0.03)
    assert first.weight[legit].sum() == pytest.approx(99_000, rel=0.03)
    assert np.isin(rows[margin > 0], first.rows).mean() > 0.5
    assert np.isin(first.rows[legit], second.rows).mean() < 0.5


def test_the_model_is_the_mean_of_members_within_the_limit_on_trees():
    bundle = trained(shop(), UNAIDED | {"search.max_trees": 300, "history": []})
    assert bundle.card.averaged_models == 2
    assert len(bundle.trees) == 2 * bundle.card.xgboost["trees"] <= 300


def test_only_a_lead_that_holds_across_folds_wins_and_keeps_the_search_going():
    first, lucky = Trial({}, scores=[0.5, 0.5, 0.5]), Trial({}, scores=[0.6, 0.46, 0.49])
    better = Trial({}, scores=[0.51, 0.511, 0.509])
    assert best_trial([first, lucky]) is first
    assert has_stalled([first, *[lucky] * PATIENCE])
    assert best_trial([first, better, lucky]) is better
    assert not has_stalled([first, better, *[lucky] * (PATIENCE - 1)])


def test_one_early_attack_does_not_cost_a_short_file_its_later_rows():
    row = np.arange(9000)
    time, attack = row * 45 * DAY // 9000, (row // 40 == 20) | (row % 1000 == 0)
    assert not fraud_falls_away(time, attack * 1.0, 30 * DAY)
    assert fraud_falls_away(time, ((row < 5000) & (row % 60 == 0)) * 1.0, 30 * DAY)


def test_a_keys_age_is_no_feature_where_it_only_tells_the_date(home):
    rows = simulate_handbook(90, 200, 400, seed=0).to_pandas().iloc[:, :6]
    is_later = (rows.TX_DATETIME - rows.TX_DATETIME.min()).dt.days >= 60
    run = gpufraud.tune(rows[~is_later], label_delay="7d", labels_as_of="final", trials=1)
    assert "grows with the date" in run.card.dropped["days_since_first_by_TERMINAL_ID"]
    decisions = gpufraud.load(run.model).score(rows[is_later]).decision
    assert (decisions[rows.TX_FRAUD == 0] != "approve").mean() < 0.04


def test_people_under_one_key_are_recognised_by_likeness():
    random, size = np.random.default_rng(0), 9000
    person = random.integers(500, size=size)
    frame = pd.DataFrame({"t": pd.Timestamp("2024-05-01") + pd.to_timedelta(np.arange(size), "h")})
    frame["x"], frame["y"] = random.lognormal(4, 1, size).round(2), person < 75
    frame["issuer"] = [f"i{number % 75}" for number in person]
    for name in "abcdefg":  # each is the person's own value, but only seven times in ten
        own = np.where(random.random(size) < 0.7, random.integers(9, size=500)[person], person * 0)
        frame[name] = np.where(own == 0, random.integers(9, size=size), own)
    frame["noise"] = random.integers(9, size=size)
    features = feature_table(frame, UNAIDED).featurizer.features
    [likeness] = [feature for feature in features if feature.stat == "fraud_likeness"]
    assert likeness.by == ("issuer",) and sorted(likeness.of) == [*"abcdefg"]


def test_with_few_frauds_one_model_in_four_has_no_history():
    bundle = trained(shop(), UNAIDED | {"search.trials": 2, "search.max_trees": 2000})
    booster, each = bundle.trees.booster(), bundle.card.xgboost["trees"]
    history = {f"f{place}" for place in bundle.featurizer.history_places}
    used = [booster[first : first + each].get_score() for first in range(0, 4 * each, each)]
    assert all(used) and [bool(history & {*own}) for own in used] == [True, True, True, False]
