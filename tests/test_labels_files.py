"""Labels files and status columns: what counts as fraud is known by the values, or asked."""

import pandas as pd
import pytest
from reading_kit import load, load_as

from gpufraud.data.table import DECLINED, ID, LABEL
from gpufraud.errors import InputError

PAYMENTS = "id,created,amount\n" + "".join(f"{n},2024-01-1{n} 10:00:00,5\n" for n in range(1, 7))
DISPUTES = """id,payment,created,reason
1,4,2024-02-01,fraudulent
2,5,2024-02-02,duplicate
3,4,2024-02-03,product_not_received
"""


def verdicts(table):
    ids = table.array(ID).tolist()
    return [
        (ids.index(i) + 1, f) for i, f in zip(table.reports.id, table.reports.fraud, strict=True)
    ]


@pytest.fixture
def labelled(save):
    return lambda text, **settings: load(save(PAYMENTS), labels=save(text, "l.csv"), **settings)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ref\n2\n", [(2, True)]),
        ("3\n2\n", [(3, True), (2, True)]),
        ("Case,Original Txn ID,Respond By\n1,2,2024-03-01\n", [(2, True)]),
        ("id,attempt\ndp_1,5\ndp_2,6\n", [(5, True), (6, True)]),
        ("id,chargeback\n1,FALSE\n2,TRUE\n", [(1, False), (2, True)]),
        ("id,fraud_flag,livemode\n1,0,true\n2,1,false\n", [(1, False), (2, True)]),
        ("id,finding\n1,legit\n2,Fraud.\n3,\n", [(1, False), (2, True)]),
        ("id,reason,livemode\n1,fraudulent,true\n2,stolen card,false\n", [(1, True), (2, True)]),
    ],
)
def test_the_id_and_the_verdict_are_found(labelled, text, expected):
    assert verdicts(labelled(text)) == expected


def test_a_flag_that_could_mean_anything_is_a_question(labelled):
    text = "id,won\n1,true\n2,false\n"
    with pytest.raises(InputError, match=r"--set verdict=won.*'fraud_values=\*'"):
        labelled(text)
    assert verdicts(labelled(text, verdict="won", fraud_values=False)) == [(1, False), (2, True)]
    assert verdicts(labelled(text, fraud_values="*")) == [(1, True), (2, True)]


def test_reasons_are_shown_and_asked_about_and_the_answer_is_kept(labelled, save):
    with pytest.raises(InputError, match=r"'duplicate' \(1\).*'fraud_values=\[fraudulent\]'"):
        labelled(DISPUTES)
    table = labelled(DISPUTES, fraud_values="fraudulent")
    assert verdicts(table) == [(4, True)]  # a second dispute does not withdraw the first
    assert verdicts(labelled(DISPUTES, label="reason", fraud_values="fraudulent")) == [(4, True)]
    for later, expected in [
        (DISPUTES.replace("fraudulent", "duplicate"), []),
        ("id,is_fraud\n1,true\n2,false\n", [(1, True), (2, False)]),
    ]:
        assert verdicts(load_as(table, save(PAYMENTS), labels=save(later, "l.csv"))) == expected


def test_the_report_time_is_the_date_that_comes_after_the_transaction(labelled, save):
    text = "id,day,created,due_by\n2,2024-01-12,2024-02-01,2024-03-01\n"
    assert labelled(text).schema.label_time == "created"
    assert labelled("id,created\n2,2024-01-12 10:00:00\n").schema.label_time is None
    scored = load_as(labelled("id\n2\n"), save(PAYMENTS), labels=save(text, "l.csv"))
    assert pd.to_datetime(scored.reports.time, unit="us") == ["2024-02-01"]


def test_a_later_file_may_be_of_another_kind(labelled, save):
    later = save("id,charge\ndp_1,3\n", "later.csv")
    assert verdicts(load_as(labelled("id\n2\n"), save(PAYMENTS), labels=later)) == [(3, True)]


def test_the_transactions_id_is_found_by_the_labels_that_name_it(save):
    payments = save("token,time\nch_1,2024-01-13\nch_2,2024-01-14\n")
    assert verdicts(load(payments, labels=save("source\nch_2\n", "l.csv"))) == [(2, True)]


@pytest.mark.parametrize(
    ("name", "values", "declined"),
    [
        ("status", "succeeded declined blocked Succeeded", [0, 1, 1, 0]),
        ("Transaction Status", "Paid Failed Refunded Paid", [0, 1, 0, 0]),
        ("gateway_says", "APPROVED DECLINED_NSF APPROVED APPROVED", [0, 1, 0, 0]),
        ("approved", "true false true true", [0, 1, 0, 0]),
        ("response_code", "00 05 00 51", [0, 1, 0, 1]),
        ("kyc_status", "approved rejected approved approved", None),
        ("fingerprint", "success failed success success", None),
        # The fraud is labelled although it was declined, so declined rows have outcomes.
        ("status", "approved approved declined declined", None),
    ],
)
def test_a_status_says_which_rows_were_declined(save, name, values, declined):
    time = pd.date_range("2024-01-13", periods=4)
    frame = pd.DataFrame({"time": time, "fraud": [0, 0, 0, 1], name: values.split()})
    frame["fraud"] = [1, 0, 0, 0] if declined else frame.fraud
    table = load(save(frame.to_csv(index=False)))
    assert (table.array(DECLINED).tolist() if table.has(DECLINED) else None) == declined
    assert not declined or name not in table.schema.columns
    assert not load(frame, declined="").has(DECLINED)


@pytest.mark.parametrize(("reported", "declined"), [([0], "answer"), ([0, 1], None)])
def test_rows_that_get_chargebacks_were_not_declined(reported, declined):
    time, answer = pd.date_range("2024-01-13", periods=6), ["accepted", "rejected"] * 3
    payments = pd.DataFrame({"id": list("abcdef"), "time": time, "answer": answer})
    assert load(payments, labels=payments.loc[reported, ["id"]]).schema.declined == declined


def test_a_file_of_most_transactions_without_a_verdict_is_not_all_fraud():
    payments = pd.DataFrame({"id": range(200), "time": pd.date_range("2024-01-13", periods=200)})
    with pytest.raises(InputError, match="lists most transactions"):
        load(payments, labels=payments[["id"]].assign(points=payments.id / 7))


def test_a_label_column_keeps_its_frauds_beside_a_file_of_reasons(save):
    rows = pd.read_csv(save(PAYMENTS)).assign(is_fraud=[1, 0, 0, 0, 0, 0])
    settings = {"label": "is_fraud", "labels_id": "payment", "fraud_values": ["fraudulent"]}
    table = load(rows, labels=save(DISPUTES, "l.csv"), **settings)
    assert table.array(LABEL).tolist() == [1, 0, 0, 0, 0, 0] and verdicts(table) == [(4, True)]
