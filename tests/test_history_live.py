"""The service's history gives each row exactly what batch gives it among the rows received."""

import random

import numpy as np
import pytest
from history_cases import (
    FEATURES,
    assert_same,
    batch_features,
    featurizer_of,
    in_time_order,
    random_rows,
    table_of,
)

from gpufraud.data.times import NO_TIME
from gpufraud.features.featurizer import with_reports
from gpufraud.features.history.live_timeline import INDEXING
from gpufraud.features.inputs import Category, RowInputs

FEATURIZER = featurizer_of()


class Service:
    """A live history on the index of some rows, and the same rows as plain dicts."""

    def __init__(self, indexed, featurizer=FEATURIZER):
        table = table_of(indexed or random_rows(0, 1))
        log = with_reports(featurizer.log(table), table).take(np.arange(len(indexed)), np)
        self.featurizer, self.history = featurizer, featurizer.live_history(log)
        self.rows = [{**row, "verdicts": list(row["verdicts"])} for row in indexed]

    def event(self, row):
        fields = {name: Category(row[name]) for name in ("card", "shop", "country")}
        fields["card"] = Category(7) if row["card"] == "7" else fields["card"]
        for name in "amount", "latitude", "longitude", "online":
            fields[name] = np.float64(row[name])
        inputs = RowInputs(fields, row["time"], {}, self.featurizer.hasher)
        event = self.featurizer.event(inputs, row["time"])
        event.declined = row["declined"]
        event.verdicts = [(NO_TIME if at is None else at, fraud) for at, fraud in row["verdicts"]]
        return event

    def features(self, row, record=True, logged_row=None):
        event = self.event(row)
        view = self.history.view(event)
        values = np.array(self.history.features(view, logged_row), np.float32)
        if record:
            self.history.record(event, view)
            self.rows.append({**row, "verdicts": list(row["verdicts"])})
        return values

    def judge(self, row, verdict=None, declined=False):
        given = verdict and (NO_TIME if verdict[0] is None else verdict[0], verdict[1])
        self.history.rejudge(self.event(row), given, declined)
        row["verdicts"] += [verdict] if verdict else []
        row["declined"] |= declined


@pytest.mark.parametrize("indexed", [0, 1, 7, 25, 40, 59])
@pytest.mark.parametrize("seed", range(3))
def test_rows_in_time_order_with_any_share_of_them_indexed(seed, indexed):
    rows = in_time_order(random_rows(seed * 100 + indexed, 60))
    service = Service(rows[:indexed])
    assert_same([service.features(row) for row in rows[indexed:]], batch_features(rows)[indexed:])


@pytest.mark.parametrize("seed", range(8))
def test_late_rows_with_labels_and_declines_for_indexed_and_served_rows(seed):
    rows, rng = random_rows(seed, 50), random.Random(seed)
    pending = [(row["id"], verdict) for row in rows for verdict in row["verdicts"][1:]]
    rows = [{**row, "verdicts": row["verdicts"][: rng.choice([0, 1])]} for row in rows]
    indexed = rng.randrange(35)
    service = Service(rows[:indexed])
    for row in rows[indexed:]:
        for number, verdict in rng.sample(pending, 4):
            if number < len(service.rows):
                service.judge(service.rows[number], verdict)
        if service.rows and rng.random() < 0.15:
            service.judge(rng.choice(service.rows), declined=True)
        served = service.features(row)
        if rng.random() < 0.3 or row is rows[-1]:
            assert_same(served, batch_features(service.rows, only=[-1]))


@pytest.mark.parametrize("seed", range(8))
def test_an_indexed_row_sees_neither_itself_nor_the_rows_after_it(seed):
    rows = random_rows(seed, 60)
    indexed = in_time_order(rows[:40])
    service = Service(indexed)
    for served in [], rows[40:]:
        for row in served:
            service.features(row)
        found = [service.features(r, record=False, logged_row=at) for at, r in enumerate(indexed)]
        assert_same(found, batch_features(service.rows)[:40])


@pytest.mark.parametrize("seed", range(6))
def test_a_rehearsal_scores_as_recording_does_and_leaves_no_trace(seed):
    rows = random_rows(seed, 70)
    rehearsed, plain, recorded = (Service(rows[:25]) for _ in range(3))
    for row in rows[25:40]:
        for service in rehearsed, plain, recorded:
            service.features(row)
    with pytest.raises(KeyError), rehearsed.history.rehearsal():
        tried = [rehearsed.features(row) for row in rows[40:55]]
        raise KeyError  # a request may fail half way
    assert_same(tried, [recorded.features(row) for row in rows[40:55]])
    assert_same(*([each.features(row) for row in rows[55:]] for each in (rehearsed, plain)))


def test_each_feature_alone_keeps_all_the_state_that_it_needs():
    rows = in_time_order(random_rows(1, 30))
    expected = batch_features(rows)
    for at, feature in enumerate(FEATURES):
        if feature.by == ("card",) and feature.over != "2h":
            service = Service(rows[:10], featurizer_of([feature]))
            found = [service.features(row) for row in rows[10:]]
            assert_same(found, expected[10:, [at]], [feature])


def test_totals_that_overflow_64_bits_still_give_right_windows():
    # Each square's high part is near 2**56, so a few hundred rows wrap the running total.
    rows = [
        {**row, "card": "A", "time": row["id"] * 3_000_000_000, "amount": 1.7e11 - row["id"] * 1e8}
        for row in random_rows(0, 400)
    ]
    wanted = [f for f in FEATURES if f.name == "amount_std_by_card_7h"]
    service = Service(rows[:150], featurizer_of(wanted))
    found = [service.features(row) for row in rows[150:]]
    assert_same(found, batch_features(rows, features=wanted)[150:], wanted)
    assert np.allclose(found, np.arange(9).std(ddof=1) * 1e8, rtol=1e-5)


def test_hashes_that_differ_only_in_their_last_bits_are_different_keys():
    hashes = np.array([2**62 + 3, 0, 2**62 + 1, 2**63 - 1, 2**62 + 3, 2**62 + 1, 5])
    codes, distinct = INDEXING.factorize(hashes)
    assert distinct.tolist() == sorted(set(hashes.tolist())) and (distinct[codes] == hashes).all()
