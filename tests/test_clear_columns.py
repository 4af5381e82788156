"""Which columns the live state keeps in clear, and that nothing personal gets there."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from serving_kit import ID, as_requests, later, register, scores, worker

import gpufraud
from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.infer.clear_columns import clear_columns
from gpufraud.data.load import load_for_training
from gpufraud.engine import CPU
from gpufraud.registry import Registry
from gpufraud.serving.state.reading import read_records


def chosen(**settings):
    rng, rows = np.random.default_rng(0), 4000
    person = rng.integers(90, size=rows)
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2025-01-01", periods=rows, freq="h"),
            "is_fraud": rng.random(rows) < 0.05,
            "amount": rng.integers(1000, 1010, rows),
            "customer_id": person,
            "nickname": [f"n{own}" for own in person],
            "contact": [f"shared{own % 3}@example.com" for own in person],
            "origin": [f"10.0.0.{own % 3}" for own in person],
            "device": [f"d{own % 4}" for own in person],
            "gender": np.where(person % 2, "f", "m"),
            "items": rng.integers(1, 9, rows),
            "card_bin": 400_000 + 37 * (person % 9),
            "prefix": 510_000 + 41 * (person % 7),
            "merchant_id": rng.integers(150, size=rows),
            "ip_country": rng.choice(["DE", "FR", "US"], rows),
        }
    )
    data = load_for_training(Config().updated(settings), frame, CPU, Hasher("key"))
    return clear_columns(data.table, data.config)


def test_only_columns_that_many_people_share_are_chosen():
    assert chosen() == ["card_bin", "merchant_id", "ip_country", "prefix"]
    assert chosen(clear_columns=[]) == []


@pytest.fixture
def live_scorer(home):
    """Of a version that keeps a column which it does not use."""
    bundle = register().load()
    bundle = replace(bundle, card=replace(bundle.card, clear_columns=["bin", "TERMINAL_ID"]))
    Registry().register("pay", bundle)
    return worker("pay:2")[0]


def by_bin():
    return {value: own.rows for value, own in gpufraud.monitor("pay:2", by="bin").by["bin"].items()}


def test_a_request_keeps_its_values_in_one_spelling_but_none_that_looks_personal(live_scorer):
    personal = ["4111 1111 1111 1111", 4111111111111111, "a@example.com", "10.1.2.3", "fe80::1"]
    values = [499999, "499999", 499999.0, *personal, None, ["a list"], "a\ttab"]
    rows = [row | {"BIN": own} for row, own in zip(as_requests(later(11)), values, strict=True)]
    scores(live_scorer, rows, size=4)
    assert by_bin() == {"499999": 3, "(missing)": 8}
    stored = b"".join(read_records(live_scorer.store).of("clear")["values"])
    assert not any(part in stored for part in (b"4111", b"@", b"10.1", b"fe80"))
    with pytest.raises(gpufraud.InputError, match="only day, week, month, bin, TERMINAL_ID"):
        gpufraud.monitor("pay:2", by=ID)


def test_ingest_fills_in_what_requests_lacked_once(live_scorer):
    rows = later(100)
    scores(live_scorer, rows[:90], size=50)
    scores(live_scorer, rows[90:].assign(bin=1), size=50)
    for _ in range(2):
        gpufraud.ingest("pay:2", rows.assign(bin=2))
        assert by_bin() == {"2": 90, "1": 10}
        assert len(read_records(live_scorer.store).of("clear")) == 190
