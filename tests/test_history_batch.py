"""History features of many rows at once, against the row-by-row reference and the rules of time."""

import math
import random
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from history_cases import (
    DELAY,
    FEATURES,
    assert_same,
    batch_features,
    in_time_order,
    random_rows,
)
from history_reference import reference

from gpufraud.durations import HOUR
from gpufraud.engine import CPU, compiling, kernels_for
from gpufraud.features.feature import Feature
from gpufraud.features.history import batch, shards, statistics, terms


@cache
def expected(seed, size):
    rows = in_time_order(random_rows(seed, size))
    by_id = {
        row["id"]: [reference(feature, row, rows[:place], DELAY) for feature in FEATURES]
        for place, row in enumerate(rows)
    }
    return np.array([by_id[number] for number in range(size)], np.float64)


@pytest.mark.parametrize(("seed", "size"), list(enumerate([1, 2, 5, *[50] * 9])))
def test_every_statistic_equals_the_reference(engine, seed, size):
    found = batch_features(random_rows(seed, size), engine)
    assert_same(found, expected(seed, size), exactly=False)


@pytest.fixture
def use_kernels(monkeypatch):
    """Call it, and every job is compiled, in blocks that end in the middle of keys."""

    def use(block_rows, shard_rows=shards.SHARD_ROWS):
        monkeypatch.setattr(compiling, "SMALL_JOB_SECONDS", 0)
        monkeypatch.setattr(compiling, "_seconds_asked", math.inf)
        monkeypatch.setattr(batch, "BLOCK_ROWS", block_rows)
        monkeypatch.setattr(shards, "SHARD_ROWS", shard_rows)
        return kernels_for(CPU, 0)

    return use


@pytest.mark.parametrize(("seed", "size", "shard_rows"), [(0, 1, 1), (1, 40, 40), (2, 600, 200)])
def test_compiled_kernels_give_the_values_of_array_code(use_kernels, seed, size, shard_rows):
    rows = random_rows(seed, size)
    places = np.array(random.Random(seed).choices(range(size), k=size // 2), np.int64)
    plain = batch_features(rows)
    use_kernels(size // 6 + 1, shard_rows)
    assert_same(batch_features(rows), plain)
    assert_same(batch_features(rows, only=places), plain[places])


def test_compiled_codes_stay_right_as_their_table_grows(use_kernels):
    hashes = np.random.default_rng(0).integers(2**63, size=30_000)
    hashes = np.tile(np.append(hashes, np.arange(50)), 2)  # small ones share a slot
    codes, distinct = use_kernels(1).factorize(hashes)
    assert len(distinct) == 30_050 and (distinct[codes] == hashes).all()


def test_small_jobs_do_not_import_the_compiler():
    job = "from history_cases import *; import sys; batch_features(random_rows(0, 500))"
    code = f"{job}; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)


def test_the_cases_give_every_feature_several_values():
    values = np.concatenate([expected(seed, 50) for seed in range(3, 12)]).T
    dull = [f.name for f, v in zip(FEATURES, values, strict=True) if len(set(v[v == v])) < 2]
    # Over all time, a trend compares a value with itself.
    assert [name for name in dull if "trend" not in name or "_all" not in name] == []


@pytest.mark.parametrize("size", [0, 1, 20])
def test_some_rows_in_any_order_get_the_values_that_they_have_among_all(engine, size):
    rows, places = random_rows(4, 50), random.Random(size).choices(range(50), k=size)
    found = batch_features(rows, engine, only=np.array(places, np.int64))
    assert_same(found, batch_features(rows, engine)[places])


def test_a_feature_does_not_depend_on_which_others_are_built():
    rows = random_rows(5, 50)
    together = batch_features(rows)
    for at in random.Random(0).sample(range(len(FEATURES)), 40):
        alone = FEATURES[at : at + 1]
        assert_same(batch_features(rows, features=alone), together[:, [at]], alone)


@pytest.mark.parametrize("missing", ["card", "amount", "country", "online"])
def test_a_column_without_any_value(engine, missing):
    rows = in_time_order([{**row, missing: None} for row in random_rows(6, 12)])
    lines = [[reference(f, r, rows[:at], DELAY) for f in FEATURES] for at, r in enumerate(rows)]
    assert_same(batch_features(rows, engine), lines, exactly=False)


@pytest.mark.parametrize("seed", range(6))
def test_later_rows_and_labels_not_yet_known_change_nothing(engine, seed):
    rows, rng = in_time_order(random_rows(seed, 60)), random.Random(seed)
    cut = rng.randrange(20, 50)
    now = rows[cut - 1]["time"]

    def with_other_future_verdicts(row):
        def is_known(at):
            return (row["time"] + DELAY if at is None else max(at, row["time"] + 1)) <= now

        others = [(None, rng.random() < 0.5), (now + 1, rng.random() < 0.5), (row["time"], True)]
        kept = [verdict for verdict in row["verdicts"] if is_known(verdict[0])]
        return {**row, "verdicts": kept + [v for v in others if not is_known(v[0])]}

    # Even rows at the same moment are later, if they come later in the file.
    later = [
        {**row, "id": 100 + row["id"], "time": now + rng.choice([0, 1, DELAY])}
        for row in random_rows(seed + 100, 25)
    ]
    changed = [*map(with_other_future_verdicts, rows[:cut]), *later]
    assert_same(batch_features(changed, engine)[:cut], batch_features(rows, engine)[:cut])


def test_likeness_by_hand():
    def row(hour, country, amount, *verdicts):
        own = {"time": hour * HOUR, "country": country, "amount": amount, "verdicts": verdicts}
        return {**random_rows(0, 1)[0], "id": hour, "card": "A", "declined": False, **own}

    withdrawn = (HOUR + 2, True), (8 * HOUR, False)
    rows = [row(0, "fr", 5), row(1, "de", 9, *withdrawn), row(2, "de", 7, (None, True))]
    rows += [row(7, "de", 9), row(9, "de", 9)]
    stats = "fraud_mismatch", "legit_mismatch", "fraud_likeness"
    features = [Feature("label", stat, ("country", "amount"), ("card",)) for stat in stats]
    before, after = batch_features(rows, features=features)[3:]
    assert before == pytest.approx([0, 2, 2], abs=0.03)
    assert after == pytest.approx([1, 0, -1], abs=0.03)


def test_the_most_outcomes_that_are_compared_fit_their_total_in_an_int64():
    assert statistics.MOST_OUTCOMES << terms.CLOSEST_POWER < 2**63


def test_on_a_busy_key_neither_dates_nor_an_old_late_report_hide_the_legitimate_rows():
    def row(number, hour, country, *verdicts):
        own = {"id": number, "time": hour * HOUR, "country": country, "verdicts": verdicts}
        return {**random_rows(0, 1)[0], "card": "A", "declined": False, **own}

    rows = [row(0, 0, "de", (9 * HOUR, True)), *(row(n, 2, "fr") for n in range(1, 301))]
    feature = Feature("label", "legit_mismatch", ("country",), ("card",))
    [found] = batch_features([*rows, row(301, 10, "uk")], features=[feature])[-1]
    assert found == pytest.approx(1 - math.log(299, 16))
