"""Derived columns: what each operator and function gives, the same in a table as in a request."""

import math
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from feature_cases import read, row_inputs

from gpufraud.data.columns import Coded
from gpufraud.engine import to_host
from gpufraud.errors import InputError
from gpufraud.features import expressions, text
from gpufraud.features.expressions import Expression
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.plan import Plan

NAN = math.nan
KM = 6371 * math.pi / 180  # in a degree
NET = "203.0.113.0/24"
COLUMNS = {
    "time": [1, 2, 3, 4, 5],
    "x": [7.5, -2.5, 0, None, 1],
    "y": [2, 4, 0, 3, 0.1],
    "unit price": [1, 2, 3, 4, 5],
    "code": ["7.5", "abc", "0", None, "1.0"],
    "opened": ["2/1/1970", "01/02/1970 12:00", "", None, "1971-01-01"],
    "mail": ["Ann@GMail.com", "bo@hotmail.co.uk", "shop", None, "yahoo.fr"],
    "device": ["SM-G950F Build/7", "Mac OS X 10_13_1", "mobile safari 11.0", None, "123"],
    "ip": ["203.0.113.9", "2001:DB8:1:2::7", "::ffff:203.0.113.200", "203.0.113", "3405803785"],
    "pan": ["4111 11** **** 1111", "5500000000000004", "4111", None, "012345-678"],
}
NUMBERS = {
    "x + y": [9.5, 1.5, 0, NAN, 1.1],
    "1 - x * y": [-14, 11, 1, NAN, 0.9],
    "-x / (y - 2)": [NAN, 1.25, 0, NAN, 1 / 1.9],
    "x // 2": [3, -2, 0, NAN, 0],
    "x % 2": [1.5, 1.5, 0, NAN, 1],
    "x // 0.1": [75, -25, 0, NAN, 10],
    "x % 0.1": [0, 0, 0, NAN, 0],
    "x % 0": [NAN] * 5,
    "x ** 0.5": [7.5**0.5, NAN, 0, NAN, 1],
    "10 ** (y * 10)": [1e20, NAN, 1, 1e30, 10],
    "x < y": [0, 1, 0, 0, 0],
    "x <= y": [0, 1, 1, 0, 0],
    "0 > x": [0, 1, 0, 0, 0],
    "x >= 1": [1, 0, 0, 0, 1],
    "y == 0.1": [0, 0, 0, 0, 1],
    "x == -2.5": [0, 1, 0, 0, 0],
    "-2.5 == x": [0, 1, 0, 0, 0],
    "x != 0": [1, 1, 0, 1, 1],
    "x != -2.5": [1, 0, 1, 1, 1],
    "code == 'abc'": [0, 1, 0, 0, 0],
    "'abc' != code": [1, 0, 1, 1, 1],
    "x == y": [0, 0, 1, NAN, 0],
    "x != y": [1, 1, 0, NAN, 1],
    "x * 0 + 1 == code": [0, 0, 0, NAN, 1],
    "code in ['abc', 1]": [0, 1, 0, 0, 1],
    "x not in (-2.5, 0)": [1, 0, 0, 1, 1],
    "x and y": [1, 1, 0, 0, 1],
    "x or y or 0": [1, 1, 0, 1, 1],
    "not x": [0, 0, 1, 0, 0],
    "missing(x)": [0, 0, 0, 1, 0],
    "missing(mail)": [0, 0, 0, 1, 0],
    "missing(x / y)": [0, 0, 1, 1, 0],
    "missing(y / (x - x))": [1] * 5,
    "col('unit price') * 2": [2, 4, 6, 8, 10],
    "number(code)": [7.5, NAN, 0, NAN, 1],
    "days(opened, '%d/%m/%Y')": [1, 31.5, NAN, NAN, 365],
    "abs(x)": [7.5, 2.5, 0, NAN, 1],
    "floor(x)": [7, -3, 0, NAN, 1],
    "round(x)": [8, -2, 0, NAN, 1],
    "sqrt(x)": [7.5**0.5, NAN, 0, NAN, 1],
    "log1p(x)": [math.log(8.5), -math.log(3.5), 0, NAN, math.log(2)],
    "sin(x)": [math.sin(7.5), math.sin(-2.5), 0, NAN, math.sin(1)],
    "cos(x)": [math.cos(7.5), math.cos(-2.5), 1, NAN, math.cos(1)],
    "min(x, y)": [2, -2.5, 0, NAN, 0.1],
    "max(x, 1)": [7.5, 1, 1, NAN, 1],
    "where(x, y, -1)": [2, 4, -1, -1, 0.1],
    "where(1, 2, x)": [2] * 5,
    "calendar_month(x * 10)": [3, 12, 1, NAN, 1],
    "distance(x, y, 0, y)": [7.5 * KM, 2.5 * KM, 0, NAN, KM],
    "distance(0, 179, 0, y - 179)": [4 * KM, 6 * KM, 2 * KM, 5 * KM, 2.1 * KM],
    "length(mail)": [13, 16, 4, NAN, 8],
    "length(x)": [3, 4, 1, NAN, 1],
    "extract(device, '(\\\\d+)') + 1": [951, 11, 12, NAN, 124],
    "email_name(mail) == email_provider(mail)": [0, 0, 1, NAN, 1],
}
TEXTS = {
    "lower(mail)": ["ann@gmail.com", "bo@hotmail.co.uk", "shop", None, "yahoo.fr"],
    "extract(mail, '^(.*)@')": ["Ann", "bo", None, None, None],
    "extract(lower(device), '[a-z]+')": ["sm", "mac", "mobile", None, None],
    "email_domain(mail)": ["gmail.com", "hotmail.co.uk", "shop", None, "yahoo.fr"],
    "email_name(mail)": ["gmail", "hotmail", "shop", None, "yahoo"],
    "email_suffix(mail)": ["com", "uk", None, None, "fr"],
    "email_provider(mail)": ["google", "microsoft", "shop", None, "yahoo"],
    "ip_prefix(ip)": [NET, "2001:db8:1::/48", NET, None, NET],
    "ip_prefix(ip, 8, 16)": ["203.0.0.0/8", "2001::/16", "203.0.0.0/8", None, "203.0.0.0/8"],
    "leading_digits(pan)": [411111, 550000, None, None, "012345"],
    "leading_digits(pan, 8)": [None, 55000000, None, None, "01234567"],
    "device_maker(device)": ["samsung", "apple", "mobile", None, None],
    "product_name(device)": ["sm-g", "mac os x", "mobile safari", None, None],
    "product_version(device)": [950, "10.13", 11, None, 123],
}


def both_ways(source, engine):
    table, _ = read(COLUMNS, engine, categories=["code", "opened"])
    featurizer = Featurizer((), {"result": source}, "tests", 1)
    rows = pa.table(COLUMNS).to_pylist()
    return featurizer.inputs(table), [row_inputs(row, table, featurizer) for row in rows]


@pytest.mark.parametrize("source", NUMBERS)
def test_a_numeric_expression(engine, source):
    inputs, rows = both_ways(source, engine)
    found = to_host(inputs.numbers("result"))
    np.testing.assert_allclose(found, NUMBERS[source], rtol=1e-6)
    np.testing.assert_allclose([row.numbers("result") for row in rows], found, rtol=1e-14)
    assert [row.hashes("result") for row in rows] == to_host(inputs.hashes("result")).tolist()


@pytest.mark.parametrize("source", TEXTS)
def test_a_text_expression(engine, source):
    inputs, rows = both_ways(source, engine)
    column = inputs["result"]
    assert isinstance(column, Coded)
    assert [[*column.levels, None][code] for code in to_host(column.codes)] == TEXTS[source]
    assert [row["result"].level for row in rows] == TEXTS[source]
    assert [row.hashes("result") for row in rows] == to_host(inputs.hashes("result")).tolist()


def test_a_date_in_another_form_is_named(engine):
    inputs, rows = both_ways("days(opened, '%Y.%m.%d')", engine)
    for each in inputs, rows[0]:
        with pytest.raises(InputError, match="'2/1/1970' is not a time"):
            each.numbers("result")


def test_every_function_has_a_case():
    sources = " ".join([*NUMBERS, *TEXTS])
    assert [n for n in (*expressions._NUMERIC, *text.FUNCTIONS) if f"{n}(" not in sources] == []


@pytest.mark.parametrize(
    "source",
    [
        *("x +", "", "1 + 2", "x.real", "x[0]", "open(x)", "abs(x, y)", "min(x)", "abs(x=y)"),
        *("1 < x < 2", "x is y", "x in y", "x in [y]", "x + 'a'", "x if y else 1", "x | y"),
        *("extract(x)", "extract(x, '(')", "extract(x, y)", "lower(x, 'a')", "lower()", "col(x)"),
        *("x == b'a'", "x == 1j", "x == ...", "x in [[1]]", "x + " + "9" * 400, "-" * 9999 + "x"),
        *("ip_prefix(x, '24')", "ip_prefix(x, 1, 2, 3)", "leading_digits(x, 0)", "days(x)"),
        *("x\0", "missing()", "abs(*x)", "lower(1)", "missing(1) + x", "x == 1 + 0", "1 == 1"),
    ],
    ids=lambda source: repr(source[:20]),
)
def test_anything_else_is_refused_as_bad_input(source):
    with pytest.raises(InputError):
        Expression(source)


def test_the_built_in_columns_equal_the_calendar(engine):
    rng = np.random.default_rng(0)
    edges = [951_782_399, 951_782_400, 951_868_800, 4_107_542_399, 4_107_542_400, -1, 0]
    seconds = np.sort([*edges, *rng.integers(-(10**9), 5 * 10**9, 300)])
    cents = rng.integers(-(10**7), 10**7, len(seconds))
    columns = {"time": seconds.astype("datetime64[s]"), "price": cents / 100}
    table, config = read(columns, engine, amount="price")
    inputs = Featurizer((), Plan(config, table).derived, "tests", 1).inputs(table)
    moments = [datetime.fromtimestamp(second, UTC) for second in seconds.tolist()]
    for name, expected in {
        "hour": [moment.hour for moment in moments],
        "minute": [moment.minute for moment in moments],
        "month": [moment.month for moment in moments],
        "day": seconds // 86400,
        "weekday": [moment.weekday() for moment in moments],
        "weekend": [moment.weekday() >= 5 for moment in moments],
        "workday": [moment.weekday() < 5 for moment in moments],
        "night": [moment.hour <= 6 for moment in moments],
        "amount_cents": abs(cents) % 100,
    }.items():
        assert to_host(inputs.numbers(name)).tolist() == list(expected), name
