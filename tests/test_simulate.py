"""The simulators give data with the documented shape, statistics and planted fraud."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest
import xgboost
from sklearn.metrics import roc_auc_score

from gpufraud.data.simulate import simulate_handbook, simulate_ieee_cis
from gpufraud.data.simulate.handbook import REACH_RADIUS, find_reach
from gpufraud.errors import InputError

CARDHOLDER = ["card1", "addr1", "first_day"]


def numbered(prefix, last):
    return [f"{prefix}{number}" for number in range(1, last + 1)]


@pytest.fixture(scope="module")
def handbook():
    return simulate_handbook(days=120, customers=400, terminals=800).to_pandas()


@pytest.fixture(scope="module")
def files():
    return simulate_ieee_cis(customers=5_000)


@pytest.fixture(scope="module")
def train(files):
    return with_days(files["train_transaction.csv"].to_pandas())


def with_days(frame):
    day = frame.TransactionDT // 86_400
    return pd.concat([frame, pd.DataFrame({"day": day, "first_day": day - frame.D1})], axis=1)


def test_handbook_defaults_match_the_published_statistics():
    frame = simulate_handbook().to_pandas()
    assert len(frame) == pytest.approx(1_754_155, rel=0.03)
    assert frame.TX_FRAUD.mean() == pytest.approx(0.0084, rel=0.08)
    assert frame.TX_AMOUNT.mean() == pytest.approx(53.6, rel=0.03)


def test_handbook_rows_are_ordered_and_in_range(handbook):
    assert list(handbook.TRANSACTION_ID) == list(range(len(handbook)))
    assert handbook.TX_DATETIME.dtype == "datetime64[s]"
    assert handbook.TX_DATETIME.is_monotonic_increasing
    assert str(handbook.TX_DATETIME.min().date()) == "2018-04-01"
    assert handbook.TX_DATETIME.dt.date.nunique() == 120
    assert handbook.CUSTOMER_ID.between(0, 399).all()
    assert handbook.TERMINAL_ID.between(0, 799).all()
    assert (handbook.TX_AMOUNT >= 0).all()
    assert handbook.TX_AMOUNT.equals(handbook.TX_AMOUNT.round(2))


def test_small_handbook_keeps_its_character_and_all_three_scenarios(handbook):
    assert 0.005 < handbook.TX_FRAUD.mean() < 0.012
    assert 45 < handbook.groupby("CUSTOMER_ID").TERMINAL_ID.nunique().mean() < 80
    large = handbook[handbook.TX_AMOUNT > 220]
    assert len(large) > 20
    assert large.TX_FRAUD.all()

    usual = handbook.groupby("CUSTOMER_ID").TX_AMOUNT.transform("median")
    inflated = handbook[handbook.TX_AMOUNT.between(4 * usual, 220)]
    assert len(inflated) > 10
    assert inflated.TX_FRAUD.mean() > 0.9

    ordinary = handbook[handbook.TX_AMOUNT / usual < 1.5]
    after_fraud = ordinary.groupby("TERMINAL_ID").TX_FRAUD.shift() == 1
    assert ordinary.TX_FRAUD[after_fraud].mean() > 0.8


def test_reach_equals_a_brute_force_search():
    rng = np.random.default_rng(0)
    customers, terminals = rng.uniform(0, 33, (2, 1_500)), rng.uniform(0, 33, (2, 200))
    reach = find_reach(customers, terminals)
    near = np.hypot(*(customers[:, :, None] - terminals[:, None, :])) < REACH_RADIUS
    for expected, first, count in zip(near, reach.first, reach.size, strict=True):
        assert sorted(reach.terminals[first : first + count]) == list(np.flatnonzero(expected))


def test_ieee_files_have_the_kaggle_columns(files):
    features = [
        *("TransactionDT", "TransactionAmt", "ProductCD", *numbered("card", 6)),
        *("addr1", "addr2", "dist1", "dist2", "P_emaildomain", "R_emaildomain"),
        *(*numbered("C", 14), *numbered("D", 15), *numbered("M", 9), *numbered("V", 339)),
    ]
    assert files["train_transaction.csv"].column_names == ["TransactionID", "isFraud", *features]
    assert files["test_transaction.csv"].column_names == ["TransactionID", *features]
    for name, prefix in [("train_identity.csv", "id_"), ("test_identity.csv", "id-")]:
        ids = [f"{prefix}{number:02}" for number in range(1, 39)]
        assert files[name].column_names == ["TransactionID", *ids, "DeviceType", "DeviceInfo"]


@pytest.mark.parametrize("period", ["train", "test"])
def test_a_quarter_of_transactions_have_an_identity(files, period):
    transactions = set(files[f"{period}_transaction.csv"]["TransactionID"].to_pylist())
    identities = set(files[f"{period}_identity.csv"]["TransactionID"].to_pylist())
    assert identities < transactions
    assert len(transactions) == pytest.approx(15_000, rel=0.1)
    assert len(identities) / len(transactions) == pytest.approx(0.25, abs=0.04)


def test_test_period_follows_a_gap_and_shares_cards(files, train):
    test = with_days(files["test_transaction.csv"].to_pandas())
    assert train.TransactionDT.is_monotonic_increasing
    assert (train.day.min(), train.day.max(), test.day.min(), test.day.max()) == (1, 182, 213, 394)
    known = train[CARDHOLDER].drop_duplicates()
    assert 0.1 < len(test[CARDHOLDER].merge(known)) / len(test) < 0.7


def test_only_the_full_key_identifies_a_cardholder(train):
    holders = train.groupby(CARDHOLDER, dropna=False)
    fixed = [*numbered("card", 6)[1:], "addr2", "P_emaildomain"]
    assert (holders[fixed].nunique(dropna=False) == 1).all(axis=None)
    sharing = train.groupby(["card1", "addr1"], dropna=False).first_day.transform("nunique")
    assert sharing.median() >= 5


def test_fraud_stays_on_a_card_and_outlasts_the_label_delay(train):
    assert train.isFraud.mean() == pytest.approx(0.035, abs=0.004)
    holder = train.groupby(CARDHOLDER, dropna=False).ngroup()
    assert train.isFraud.equals(train.isFraud.groupby(holder).cummax())
    first_fraud = train.day.where(train.isFraud == 1).groupby(holder).transform("min")
    late_fraud = (train.isFraud == 1) & (train.day > 120)
    assert (train.day - first_fraud > 30)[late_fraud].mean() > 0.4


def test_raw_columns_carry_a_moderate_signal(train):
    features = train.select_dtypes("number").loc[:, "TransactionAmt":"V339"].to_numpy(np.float32)
    cut = int(0.7 * len(train))
    rows = xgboost.DMatrix(features[:cut], train.isFraud[:cut], nthread=1)
    settings = {"objective": "binary:logistic", "max_depth": 3, "max_bin": 32, "nthread": 1}
    scores = xgboost.train(settings, rows, 25).inplace_predict(features[cut:])
    assert 0.75 < roc_auc_score(train.isFraud[cut:], scores) < 0.9


def test_columns_give_every_cleaning_rule_something_to_find(train):
    missing = train[numbered("V", 339)].isna()
    assert len({missing[name].to_numpy().tobytes() for name in missing}) == 14
    assert missing.V12.equals(missing.V34)
    assert train.C1.corr(train.C2) > 0.9
    assert train.V95.corr(train.V96) > 0.9
    assert train.V107.value_counts(normalize=True).max() > 0.99
    assert train.dist2.isna().mean() > 0.9
    train = train.dropna(subset="V281")
    early, late = train[train.day <= 36], train[train.day > 146]
    assert roc_auc_score(train.day > 91, train.V282) > 0.7
    assert roc_auc_score(early.isFraud, early.V281) > 0.5 > roc_auc_score(late.isFraud, late.V281)


def test_device_fields_agree(files):
    identity = files["train_identity.csv"].to_pandas().dropna(subset=["id_30", "id_33"])
    iphones = identity[identity.DeviceInfo == "iOS Device"]
    assert len(iphones) > 50
    assert iphones.id_30.str.startswith("iOS").all()
    assert (iphones.DeviceType == "mobile").all()
    assert identity.id_33.str.fullmatch(r"\d+x\d+").all()


def test_ieee_tables_survive_csv_and_parquet():
    for table in simulate_ieee_cis(customers=300).values():
        text, binary = io.BytesIO(), io.BytesIO()
        pyarrow.csv.write_csv(table, text)
        pyarrow.parquet.write_table(table, binary)
        assert pyarrow.parquet.read_table(binary).to_pydict() == table.to_pydict()
        frame = pd.read_csv(io.BytesIO(text.getvalue()))
        assert list(frame.isna().sum()) == [column.null_count for column in table.columns]


@pytest.mark.parametrize("simulate", [simulate_handbook, simulate_ieee_cis])
def test_the_seed_decides_the_rows(simulate):
    first, again, other = (simulate(days=10, customers=100, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first != other


@pytest.mark.parametrize("seed", range(3))
def test_the_smallest_sizes_give_valid_tables(seed):
    tables = simulate_ieee_cis(days=1, customers=1, seed=seed).values()
    for table in [*tables, simulate_handbook(days=1, customers=1, terminals=1, seed=seed)]:
        table.validate(full=True)


@pytest.mark.parametrize("simulate", [simulate_handbook, simulate_ieee_cis])
@pytest.mark.parametrize(
    ("name", "value"),
    [("days", 0), ("days", 1.5), ("days", 10**6), ("customers", True), ("seed", -1)],
)
def test_bad_arguments_are_named(simulate, name, value):
    with pytest.raises(InputError, match=name):
        simulate(**{name: value})


def test_simulating_does_not_import_pandas():
    script = (
        "import sys; from gpufraud.data import simulate;"
        "simulate.simulate_handbook(2, 9, 9); simulate.simulate_ieee_cis(2, 9);"
        "sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
