"""The service's history gives each row exactly what batch gives it among the rows received."""

import random

import history_reference
import numpy as np
import pytest
from history_cases import (
    DELAY,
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
from gpufraud.features.history import statistics
from gpufraud.features.history.batch import History
from gpufraud.features.history.keyed_lists import merged
from gpufraud.features.history.layers import SORTING, filings, new_segment
from gpufraud.features.history.live import LiveHistory
from gpufraud.features.history.live_timeline import KERNEL
from gpufraud.features.inputs import Category, RowInputs

FEATURIZER, TABLES = featurizer_of(), {}


@pytest.fixture(autouse=True)
def compiled():
    KERNEL.load()


def copied(rows):
    return [{**row, "verdicts": list(row["verdicts"])} for row in rows]


class Service:
    """A live history on the index of some rows, and the same rows as plain dicts."""

    def __init__(self, indexed, featurizer=FEATURIZER):
        self.featurizer, self.rows, self.segments = featurizer, copied(indexed), []
        self.indexed = []
        self.flush()

    def log(self, rows):
        if (name := repr(rows)) not in TABLES:
            TABLES[name] = table_of(rows or random_rows(0, 1))
        table = TABLES[name]
        return with_reports(self.featurizer.log(table), table).take(np.arange(len(rows)), np)

    def flush(self, merge=0):
        """Put all changes into a new segment, then merge some of the last ones."""
        own, pairs = self.featurizer, list(zip(self.indexed, self.rows, strict=False))
        changed = [pair for pair in pairs if repr(pair[0]) != repr(pair[1])]
        before, after = [old for old, _ in changed], [new for _, new in changed]
        logs = self.log(before), self.log(after + self.rows[len(pairs) :])
        needed = filings(logs[0], own.history_features, own.scales)
        sides = (History(log, own.delay, own.scales, SORTING) for log in logs)
        self.segments.append(new_segment(self.segments, needed, *sides))
        if merge > 1:
            last = self.segments[-merge:]
            self.segments[-merge:] = [{n: next(merged([s[n] for s in last], 0)) for n in last[0]}]
        self.history = LiveHistory(
            self.segments, needed, own.history_features, own.delay, own.scales
        )
        self.indexed = copied(self.rows)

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

    def features(self, row, record=True):
        event = self.event(row)
        view = self.history.view(event)
        values = np.array(self.history.features(view), np.float32)
        if record:
            self.history.record(view)
            self._recorded(row, event)
        return values

    def features_of_many(self, rows):
        events = [self.event(row) for row in rows]
        values = self.history.record_many(events, features=True).astype(np.float32)
        for row, event in zip(rows, events, strict=True):
            self._recorded(row, event)
        return values

    def _recorded(self, row, event):
        verdicts, event.verdicts = event.verdicts, []
        self.history.rejudge(event, verdicts, event.declined)
        self.rows += copied([row])

    def features_in_place(self, *places):
        def ties(at):
            earlier, time = self.rows[: places[at]], self.rows[places[at]]["time"]
            return [self.event(own) for own in earlier if own["time"] == time]

        events = [self.event(self.rows[place]) for place in places]
        return self.history.features_in_place(events, ties).astype(np.float32)

    def judge(self, row, verdict=None, declined=False):
        event = self.event(row)
        row["verdicts"] += [verdict] if verdict else []
        row["declined"] |= declined
        self.history.rejudge(event, self.event(row).verdicts, row["declined"])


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
        if rng.random() < 0.2:
            service.flush(merge=rng.choice([0, 0, 2, 3]))
        served = service.features(row)
        if rng.random() < 0.3 or row is rows[-1]:
            assert_same(served, batch_features(service.rows, only=[-1]))


@pytest.mark.parametrize("seed", range(8))
def test_a_recorded_row_sees_neither_itself_nor_the_rows_after_it(seed):
    rows = random_rows(seed, 60)
    indexed = in_time_order(rows[:40])
    service = Service(indexed)
    for served in [], rows[40:]:
        for row in served:
            service.features(row)
        found = service.features_in_place(*range(len(service.rows)))
        assert_same(found, batch_features(service.rows))


@pytest.mark.parametrize("seed", range(6))
def test_a_rehearsal_scores_as_recording_does_and_leaves_no_trace(seed):
    rows = random_rows(seed, 70)
    rehearsed, plain, recorded = (Service(rows[:25]) for _ in range(3))
    for row in rows[25:40]:
        for service in rehearsed, plain, recorded:
            service.features(row)
    with pytest.raises(KeyError), rehearsed.history.rehearsal():
        tried = [rehearsed.features(row) for row in rows[40:47]]
        with rehearsed.history.rehearsal():
            rehearsed.features(rows[60])
        tried += [rehearsed.features(row) for row in rows[47:55]]
        raise KeyError  # a request may fail half way
    assert_same(tried, [recorded.features(row) for row in rows[40:55]])
    assert_same(*([each.features(row) for row in rows[55:]] for each in (rehearsed, plain)))


@pytest.mark.parametrize("seed", range(4))
def test_rows_in_any_order_get_together_what_they_get_one_by_one(seed):
    rows = [{**row, "verdicts": []} for row in random_rows(seed, 90)]
    together, singly = Service(rows[:30]), Service(rows[:30])
    found = [*together.features_of_many(rows[30:35]), *together.features_of_many(rows[35:])]
    assert_same(found, [singly.features(row) for row in rows[30:]])


def test_plain_python_takes_the_steps_as_compiled_code_does(monkeypatch):
    rows = random_rows(0, 32)

    def served():
        service = Service(rows[:12])
        return [*map(service.features, rows[12:]), *service.features_in_place(15)]

    expected = served()
    monkeypatch.setattr(KERNEL, "module", None)
    assert_same(served(), expected)


def test_extremes_of_a_long_timeline():
    rows = [{**row, "card": "A", "time": row["id"] * 10**7} for row in random_rows(0, 3300)]
    wanted = [f for f in FEATURES if f.stat in ("max", "min") and f.by == ("card",)]
    for place, row in enumerate(rows):
        row["amount"] = float(place * 7919 % 3301)
    service = Service(rows[:3280], featurizer_of(wanted))
    found = [service.features(row) for row in rows[3280:]]
    assert_same(found, batch_features(rows, features=wanted)[3280:], wanted)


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
    codes, distinct = SORTING.factorize(hashes)
    assert distinct.tolist() == sorted(set(hashes.tolist())) and (distinct[codes] == hashes).all()


@pytest.mark.parametrize("seed", range(3))
def test_only_the_latest_outcomes_are_compared_and_ties_at_the_limit_have_no_order(
    seed, monkeypatch
):
    for module in statistics, history_reference:
        monkeypatch.setattr(module, "LATEST_OUTCOMES", 3)
        monkeypatch.setattr(module, "MOST_OUTCOMES", 4)
    features = [f for f in FEATURES if f.kind == "label" and f.of]  # so programs are compiled anew
    rows = in_time_order(random_rows(seed, 70))
    expected = [
        [history_reference.reference(f, row, rows[:at], DELAY) for f in features]
        for at, row in enumerate(rows)
    ]
    assert_same(found := batch_features(rows, features=features), expected, features, exactly=False)
    service = Service(rows[:30], featurizer_of(features))
    assert_same([service.features(row) for row in rows[30:]], found[30:], features)
