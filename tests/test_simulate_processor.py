"""The simulated processor's export has what its users rely on."""

import pandas as pd
import pytest

import gpufraud
from gpufraud.data.simulate.processor import DOLLARS, simulate_processor


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    files = gpufraud.simulate(tmp_path_factory.mktemp("export"), "processor", customers=1000)
    return {path.stem: pd.read_csv(path) for path in files}


def test_the_files_join(export):
    payments = export["payments"]
    assert payments.payment_id.is_unique and payments.created_at.is_monotonic_increasing
    assert export["disputes"].payment.isin(payments.payment_id).all()
    assert payments.merchant_id.isin(export["merchants"].merchant_id).all()
    joined = payments.merge(export["customers"], validate="many_to_one")
    assert len(joined) == len(payments) and (joined.signup_date <= joined.created_at).all()
    dollars = payments.amount * payments.currency.map(DOLLARS)
    assert dollars.to_numpy() == pytest.approx(export["truth"].usd, abs=0.02)


def test_only_payments_that_went_through_are_disputed_and_later(export):
    rows = export["payments"].merge(export["truth"])
    disputed = rows.merge(export["disputes"], left_on="payment_id", right_on="payment")
    assert (disputed.status == "succeeded").all() and (disputed.created > disputed.created_at).all()
    assert ((disputed.reason == "fraudulent") == (disputed.kind != "ok")).all()
    assert ((rows.status == "blocked") == (rows.vendor_score >= 75)).all()
    assert rows.kind.nunique() == 6 and 0.01 < (rows.kind != "ok").mean() < 0.06


def test_the_new_bin_comes_late_and_only_with_the_attack(export):
    rows = export["payments"].merge(export["truth"])
    attack = rows[rows.kind == "new bin"]
    assert attack.created_at.min() > "2025-11-09" and attack.card_bin.nunique() == 1
    assert rows.card_bin.isin(attack.card_bin).sum() == len(attack) == 50


def test_a_seed_gives_one_export_at_any_size():
    first, again, other = (simulate_processor(1, 1, seed) for seed in (0, 0, 1))
    assert first == again and first != other
