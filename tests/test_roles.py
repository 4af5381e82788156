"""Roles and exclusions for the headers that real exports have. Every value is made up."""

import re

import pandas as pd
import pyarrow as pa
import pytest
from reading_kit import load

import gpufraud
from gpufraud.config import Config
from gpufraud.data.infer.exclusions import reason_to_leave_out
from gpufraud.data.infer.roles import resolve_roles
from gpufraud.data.io.raw import Raw
from gpufraud.errors import InputError

VALUES = {
    "": ["a", "b", "a"],
    "key": ["t1", "t2", "t3"],
    "gaps": ["t1", None, "t3"],
    "n": [12.5, 3.0, 12.5],
    "money": ["$12.50", "$3.00", "$1,200.00"],
    "01": [0, 1, 0],
    "yn": ["No", "Yes", "No"],
    "at": ["2024-01-13 10:00:00", "2024-01-14 11:30:00", "2024-01-15 12:00:00"],
    "day": ["2024-01-13", "2024-01-14", "2024-01-15"],
    "later": ["2024-02-13 09:00:00", "2024-02-14 09:00:00", "2024-02-15 09:00:00"],
    "clock": ["10:00:00", "11:30:00", "12:00:00"],
    "epoch": [1705140000, 1705231800, 1705320000],
    "ymd": [20240113, 20240114, 20240115],
}
# Each column is `name:values`, with `=role` where it has one.
HEADERS = [
    "TransactionID:key=id, isFraud:01=label, TransactionDT:n=time, TransactionAmt:n=amount",
    "Time:n=time, V1:n, Amount:n=amount, Class:01=label",
    "TX_DATETIME:at=time, TX_AMOUNT:n=amount, TX_TIME_SECONDS:n, TX_FRAUD:01=label, "
    "TX_FRAUD_SCENARIO:01",
    "user_id:key, signup_time:later, purchase_time:at=time, purchase_value:n=amount, "
    "class:01=label",
    "TransactionId:key=id, BatchId:key, Amount:n=amount, Value:n, TransactionStartTime:at=time, "
    "FraudResult:01=label",
    "accountNumber:n, transactionDateTime:at=time, transactionAmount:n=amount, "
    "accountOpenDate:day, isFraud:01=label",
    "Timestamp:at=time, Account, Amount Paid:n=amount, Is Laundering:01=label",
    "transaction_id:key=id, transaction_date:at=time, transaction_amount:n=amount, "
    "has_cbk:yn=label",
    "Dia:day=time, Hora:clock=time, Valor:n=amount, Cartão, CBK:yn=label",
    "Recnum:key=id, Cardnum:n, Date:day=time, Transtype, Amount:money=amount, Fraud:01=label",
    "txid:key=id, bookingdate:later, creationdate:at=time, amount:n=amount, chargeback:01=label",
    "EVENT_ID:key=id, EVENT_TIMESTAMP:at=time, LABEL_TIMESTAMP:later, EVENT_LABEL:yn=label, "
    "order_price:n=amount",
    "Transaction Date:at=time, Transaction Hour:n, Transaction Amount:n=amount, "
    "Is Fraudulent:01=label",
    "Transaction_Date:day=time, Transaction_Time:clock=time, Is_Fraud:01=label",
    "Time:clock=time2, Date:day=time, Amount:n=amount, Is_laundering:01=label, Laundering_type",
    "Date:day=time, Transaction Time:clock=time, Post Time:later, Fraud Flag:yn=label",
    "Trans Date:day=time, Trans Time:clock=time, Post Date:later, Post Time:clock, fraud:01=label",
    "date:day=time, time:n, fraud:01=label",
    "transactionDate:ymd=time, transactionTime:n, transactionAmountUSD:n, "
    "transactionAmount:n=amount, Label:01=label",
    "transaction_date:day, timestamp:at=time, amount_usd:n=amount, avg_amount_7d:n, "
    "amount_ratio:n, is_fraud:01=label, fraud_type",
    "trans_date:day=time, trans_time:clock=time, unix_time:epoch, amt:n=amount, is_fraud:01=label",
    "Timestamp:at=time, Previous_Fraudulent_Activity:01, Risk_Score:n, Fraud_Label:01=label",
    "created:epoch=time, fraud_score:n, is_confirmed_fraud:01=label, total_amount:n=amount, "
    "tax_amount:n",
    "Fecha:day=time, Hora:clock=time, Importe:n=amount, es_fraude:yn=label",
    "booked:at=time, date_of_birth:day, class, target:01=label, order_id, payment_value",
    "time:at=time, fraud=label, fraud_checked:01, id:gaps",
    "id_operacion:key=id, fecha:at=time, сумма:n=amount, fraude:01=label",
    "paid_at:at=time, chargeback_date:later=label, id:key=id",
    "Year:n=time, Month:n=time, Day:n=time, Hour:n=time, Minute:n=time, Is Fraud?:yn=label",
]


def raw_of(header):
    parts = [column.partition("=")[0].partition(":") for column in header.split(", ")]
    return Raw("f.csv", pa.table({name: VALUES[kind] for name, _, kind in parts}))


@pytest.mark.parametrize("header", HEADERS)
def test_roles_are_found(header):
    config = resolve_roles(raw_of(header), Config())

    def marked(role):
        return [re.split("[:=]", c)[0] for c in header.split(", ") if c.endswith(f"={role}")]

    assert config.time == marked("time") + marked("time2")
    for role in "label", "id", "amount":
        assert [getattr(config, role)] == (marked(role) or [""])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (
            "time:at, is_fraud:01, fraud_flag:01",
            "'is_fraud' or 'fraud_flag'; say which with --label",
        ),
        ("time:at, status, fraud_score:n", "use --label .* or --labels"),
        ("booked:at, valued:later, fraud:01", "'booked' or 'valued'; say which with --time"),
        ("x:n, fraud:01", "use --time"),
        ("time:at, fraud:01, Amount Paid:n, Amount Received:n", "say which with --amount"),
        ("time:at, fraud:01, amount:n, amount.1:n", "say which with --amount"),
    ],
)
def test_doubt_is_a_question_that_names_the_flag(header, message):
    with pytest.raises(InputError, match=message):
        resolve_roles(raw_of(header), Config())


def test_a_long_list_of_columns_has_the_likely_ones_first_and_says_how_many_more():
    raw = raw_of(", ".join([*(f"x{n}:n" for n in range(38)), "time:at", "checked:yn"]))
    with pytest.raises(InputError, match=r"the columns are 'checked', .* and 20 more$"):
        resolve_roles(raw, Config())


def test_every_open_question_is_in_one_message(save):
    file = save('time,is_fraud,fraud_flag,size\n2020-08-03,0,0,"1,234"\n')
    with pytest.raises(InputError, match=r"(?s)^3 things.*--id.*--label.*--set decimal="):
        load(file, id="ref")


def test_flags_win_in_any_spelling_and_an_empty_one_means_none():
    raw = raw_of("id:key, time:at, Booked At:later, fraud:01, amount:n")
    config = resolve_roles(raw, Config(time="booked_at", id=""))
    assert (config.time, config.id, config.amount) == (["Booked At"], "", "amount")


@pytest.mark.parametrize(
    ("reason", "names"),
    [
        ("protected", "gender Sex customer_age dob date_of_birth Geburtsdatum marital_status"),
        ("name or address", "first LastName cardholder_name Card_Address_Line1 street Straße"),
        (
            "after the decision",
            "status newbalanceDest newBalRecipient balance_after isFlaggedFraud",
        ),
        ("after the decision", "chargeback_reason TX_FRAUD_SCENARIO Laundering_type is_refunded"),
        ("after the decision", "IsDispute has_dispute refund_flag chargeback_received wasReversed"),
        ("protected", "Age AgeOfPolicyHolder insured_age account_holder_age member_age"),
        ("protected", "Geslacht leeftijd sesso yob is_female ethnic_group CUSTGENDER citizenship"),
        (None, "dob_match user_age_verified delivery_age declined_attempts declined_today"),
        (None, "AgeOfVehicle age_days card_age prior_disputes merchant_refund_rate fraud_score"),
        (None, "account_age oldbalanceOrg merchant_name nameOrig ip_address addr1 previous_frauds"),
    ],
)
def test_columns_are_left_out_by_name(reason, names):
    for name in names.split():
        found = reason_to_leave_out(Raw("f.csv", pa.table({name: [31, 52]})), name)
        assert reason in found if reason else found is None, name


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", "Male Female", "a protected attribute"),
        ("title", "Mr. Mrs. Dr.", "a protected attribute"),
        ("os_version", "10.15.17 11.12.20", None),
    ],
)
def test_columns_are_left_out_by_their_values(name, values, reason):
    assert reason_to_leave_out(Raw("f.csv", pa.table({name: values.split()})), name) == reason


def test_a_left_out_column_is_used_once_it_is_listed():
    frame = raw_of("time:at, fraud:01, gender, status, name, age:n").table.to_pandas()
    schema = load(frame, keep="gender", entities={"who": "name"}, derived={"x": "age // 10"}).schema
    assert list(schema.columns) == ["age", "gender", "name"]
    assert list(schema.left_out) == ["status", "name", "age"]


def test_naming_a_left_out_column_in_a_key_or_expression_does_not_make_it_a_feature():
    frame = raw_of("time:at, fraud:01, gender, status, name, age:n").table.to_pandas()
    helpers = {"failed": "status == 'a'", "old": "age > 60"}
    features = gpufraud.build_features(
        frame, keep="gender", helpers=helpers, entities={"who": ["name", "age"]}
    )
    assert {"gender", "status", "name", "age"}.intersection(features) == {"gender"}


def test_only_a_date_that_came_before_becomes_an_age():
    time = pd.date_range("2024-01-13", periods=50, freq="431min")
    opened = time.normalize() - pd.Timedelta(days=400)
    frame = pd.DataFrame(
        {
            "time": time,
            "fraud": 0,
            "Account Opened": opened.strftime("%d/%m/%Y"),
            "birth_date": opened,
            "day": time.normalize(),
            "settled_on": time + pd.Timedelta(days=2),
            "host_time": time - pd.Timedelta(days=2557),
            "last_login": time[25],
        }
    )
    features = gpufraud.build_features(frame)
    assert [name for name in features if "since" in name or "pened" in name] == [
        "days_since_account_opened"
    ]
    expected = (time - opened) / pd.Timedelta(days=1)
    assert features.days_since_account_opened.tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    "spelt",
    [
        lambda days: days.strftime("%Y-%m-%d").where(days.day != 2, "0000-00-00"),
        lambda days: days.strftime("%m/%d/%Y").where(days.day != 2, ""),
        lambda days: days.strftime("%Y%m%d").where(days.day != 2, ""),
        lambda days: (days - pd.Timestamp("1899-12-30")).days.where(days.day != 2),
        lambda days: (days - pd.Timestamp(0)).total_seconds().where(days.day != 2),
    ],
)
def test_an_earlier_date_gives_the_same_age_in_any_spelling(save, spelt):
    time = pd.date_range("2024-01-13", periods=20, freq="7h")
    days = pd.date_range("2023-03-01", periods=20)
    frame = pd.DataFrame({"time": time, "fraud": 0, "open_date": spelt(days)})
    ages = ((time - days) / pd.Timedelta(days=1)).where(days.day != 2).tolist()
    features = gpufraud.Features().fit(save(frame.to_csv(index=False)))
    for dates in frame.open_date, days.strftime("%d %b %Y").where(days.day != 2, ""):
        scored = features.transform(save(frame.assign(open_date=dates).to_csv(index=False)))
        assert scored.days_since_open_date.tolist() == pytest.approx(ages, nan_ok=True)
    frame["open_date"] = [*frame.open_date[:-1], "soon"]
    with pytest.raises(InputError, match="line 21, row 20, column 'open_date'"):
        features.transform(save(frame.to_csv(index=False)))
