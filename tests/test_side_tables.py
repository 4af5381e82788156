"""Side tables: the key is found by values, and no transaction sees a row from its future."""

import io

import numpy as np
import pandas as pd
import pytest
from reading_kit import contents, load, load_as

from gpufraud.errors import InputError

PAYMENTS = """id,time,payer,shop_no,till,amount,fraud
p1,2024-01-13 10:00:00,cus_a,1,1,5,0
p2,2024-02-14 11:00:00,cus_b,2,1,6,1
p3,2024-03-15 12:00:00,cus_a,3,2,7,0
p4,2024-04-16 13:00:00,cus_c,1,2,8,0
"""
TIERS = "customer,tier\ncus_c,gold\ncus_a,tin\ncus_b,lead\ncus_z,tin\n"


@pytest.fixture
def joined(save):
    def table(*texts, **settings):
        files = [save(text, f"side{place}.csv") for place, text in enumerate(texts)]
        return load(save(PAYMENTS), side_files=files, **settings)

    return table


@pytest.mark.parametrize(
    ("text", "tiers"),
    [
        ("id,tier\np3,tin\np1,gold\np3,tin\nzz,tin\n", ["gold", None, "tin", None]),
        (TIERS, ["tin", "lead", "tin", "gold"]),
        ("id,Payer,tier\n1,cus_b,lead\n2,cus_a,tin\n", ["tin", "lead", "tin", None]),
        ("number;tier\n3;tin\n2;lead\n1;gold\n", ["gold", "lead", "tin", "gold"]),
        ("shop_no,till,tier\n1,1,gold\n1,2,tin\n2,1,lead\n", ["gold", "lead", None, "tin"]),
    ],
)
def test_a_table_is_joined_by_the_key_that_it_shares(joined, text, tiers):
    assert contents(joined(text))["tier"] == tiers


def test_a_table_may_bring_the_key_of_another(joined):
    table = joined("tier,limit\ntin,10\ngold,99\n", TIERS)
    assert contents(table)["limit"] == [10, None, 10, 99]


def test_a_table_is_read_like_the_main_file(joined):
    table = joined(
        'payer,signup_date,gender,Limit\ncus_a,03/01/2024,f,"1,200.50"\ncus_b,13/02/2023,m,7\n'
    )
    assert contents(table)["Limit"] == [1200.5, 7, 1200.5, None]
    assert list(table.schema.dates) == ["signup_date"] and "gender" not in table.schema.columns


def test_a_name_that_is_taken_gets_a_prefix_unless_the_values_are_the_same(joined):
    found = contents(joined(TIERS, "shop_no,tier\n1,x\n2,y\n", TIERS))
    assert [name for name in found if "tier" in name] == ["shop.tier", "tier"]
    assert found["shop.tier"] == ["x", "y", None, "x"]


def test_scoring_knows_tables_by_their_columns(joined, save):
    shops = "shop_no,tier\n1,x\n2,y\n"
    table, payments = joined(TIERS, shops), save(PAYMENTS)
    frame = pd.read_csv(io.StringIO(TIERS))
    assert contents(load_as(table, payments, save(shops, "s.csv"), frame)) == contents(table)
    with pytest.raises(InputError, match=r"'shop.tier', which the model uses.*joined by shop_no"):
        load_as(table, payments, frame)


def test_frames_stand_in_for_every_file(joined):
    payments, tiers = (pd.read_csv(io.StringIO(text)) for text in (PAYMENTS, TIERS))
    table = load(payments, side_files=[tiers], labels=payments[["id"]][:1])
    assert contents(table)["tier"] == ["tin", "lead", "tin", "gold"]
    assert len(table.reports.id) == 1


@pytest.mark.parametrize(
    ("text", "tiers"),
    [
        (
            "payer,tier,day\ncus_a,gold,2024-03-01\ncus_a,tin,2024-01-01\n",
            ["tin", None, "gold", None],
        ),
        ("payer,tier,valid_from\ncus_a,tin,2024-03-15\n", [None, None, "tin", None]),
        ("payer,tier,valid_from\ncus_a,tin,45366\n", [None, None, "tin", None]),
        # A day's snapshot knows the end of that day.
        ("payer,tier,as_of\ncus_a,x,2024-03-15\ncus_c,y,2024-03-15\n", [None, None, None, "y"]),
        ("payer,tier,listed_on\ncus_a,bad,2024-02-01\n", [None, None, "bad", None]),
        (
            "payer,tier,valid_from,valid_to\ncus_a,tin,2024-01-01,2024-03-14\ncus_b,x,2024-01-01,\n",
            ["tin", "x", None, None],
        ),
    ],
)
def test_a_dated_table_is_joined_as_of_each_transaction(joined, save, text, tiers):
    table = joined(text)
    assert contents(table)["tier"] == tiers
    assert contents(load_as(table, save(PAYMENTS), save(text, "s.csv")))["tier"] == tiers


def test_an_as_of_join_equals_that_of_pandas():
    rng = np.random.default_rng(0)

    def rows(size, **columns):
        hours = pd.to_timedelta(rng.permutation(500)[:size], "h") + pd.Timestamp("2024-01-01")
        return pd.DataFrame({"time": hours, "card": rng.integers(20, size=size), **columns})

    payments, limits = rows(300, fraud=0).sort_values("time"), rows(60, limit=range(60))
    expected = pd.merge_asof(payments, limits.sort_values("time"), on="time", by="card")["limit"]
    table = load(payments, side_files=[limits.rename(columns={"time": "effective_at"})])
    np.testing.assert_array_equal(table.array("limit"), expected)


@pytest.mark.parametrize(
    ("text", "message", "answer"),
    [
        ("id,tier\np3,tin\np3,gold\n", r"line 3.*'p3' appears twice", None),
        ("name,tier\nann,tin\n", "no column whose values match", None),
        ("payer,tier\nnobody,tin\n", "none of its 'payer'", None),
        ("id,tier,created\np1,x,2024-05-01\n", "give it as --labels", None),
        ("payer,tier,as_of\ncus_a,tin,2025-01-01\n", "knows their future", {"valid_from": ""}),
        ("payer,tier,updated\ncus_a,tin,2024-02-01\n", "valid_from=updated", {"valid_from": ""}),
    ],
)
def test_a_doubtful_table_is_a_question(joined, text, message, answer):
    with pytest.raises(InputError, match=f"side0.csv.*{message}"):
        joined(text)
    if answer:
        table = joined(text, **{f"side_files.0.{key}": value for key, value in answer.items()})
        assert contents(table)["tier"] == ["tin", None, "tin", None]


def test_a_key_that_matches_two_columns_is_a_question():
    accounts = pd.DataFrame({"iban": list("abc"), "limit": [1, 2, 3]})
    transfers = pd.DataFrame(
        {"time": ["2024-01-13", "2024-01-14", "2024-01-15"], "fraud": 0}
        | {"src": list("abc"), "dst": list("bca")}
    )
    with pytest.raises(InputError, match=r"matches 'src' and 'dst'.* side_files.0.key=src"):
        load(transfers, side_files=[accounts])
    both = [{"file": accounts, "key": key} for key in ("src", "dst")]
    found = contents(load(transfers, side_files=both))
    assert (found["limit"], found["dst.limit"]) == ([1, 2, 3], [2, 3, 1])
