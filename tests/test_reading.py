"""Files as people and systems save them: each is read as meant, or refused with the way out."""

import bz2
import gzip
import io
import re
import zipfile

import pandas as pd
import pytest
from reading_kit import contents, load, load_as

from gpufraud.data.table import LABEL
from gpufraud.errors import InputError
from gpufraud.model.parsing import FieldReader

CLEAN = """id,time,card,shop,amount,fraud
a,2024-01-13 10:00:00,4532015112830366123,Café Müller,1234.5,0
b,2024-01-14 11:30:00,,"Bar, ""The"" Grill",12,1
c,2024-01-15 12:00:00,0032015112830367,Café Müller,-0.25,0
"""
MEANT = {
    "time": ["2024-01-13 10:00:00", "2024-01-14 11:30:00", "2024-01-15 12:00:00"],
    "card": [4532015112830366123, None, "0032015112830367"],
    "shop": ["Café Müller", 'Bar, "The" Grill', "Café Müller"],
    "amount": [1234.5, 12, -0.25],
    LABEL: [0, 1, 0],
}
HEADER, *LINES = CLEAN.splitlines(keepends=True)
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"card": str})


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in members.items():
                archive.writestr(name, text)

    return written(write)


FORMS = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "index.csv": FRAME.to_csv(),
    "european.csv": FRAME.to_csv(sep=";", decimal=",", index=False),
    "tabs.txt": FRAME.to_csv(sep="\t", index=False),
    "pipes.dat": FRAME.to_csv(sep="|", index=False),
    "hint.csv": "sep=;\n" + FRAME.to_csv(sep=";", index=False),
    "title.csv": "Card report,,,,,\nRun on 1 May, by ops\n\n" + CLEAN,
    "described.csv": "Payment ref,When it was,Card number,Shop name,Paid in euros,Is it fraud\n"
    + CLEAN,
    "units.csv": HEADER + ",UTC,,,EUR,0/1\n" + "".join(LINES),
    "types.csv": HEADER + "text,datetime,text,text,number,boolean\n" + "".join(LINES),
    "gaps.csv": HEADER + LINES[0] + "\n,,,,,\n" + "".join(LINES[1:]) + ",,,,,\n\n",
    "total.csv": CLEAN + "Total,,,,1246.25,\n",
    "footer.csv": CLEAN + "(3 rows)\n",
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "newest-first.csv": HEADER + "".join(reversed(LINES)),
    "header-again.csv": HEADER + LINES[0] + HEADER + "".join(LINES[1:]),
    "spaced.csv": CLEAN.replace("4532015112830366123", "4532 0151 1283 0366 123"),
    "guarded.csv": CLEAN.replace("0032015112830367", '="0032015112830367"'),
    "day-first.csv": re.sub(r"2024-01-(..)", r"\1/01/2024", CLEAN),
    "windows.csv": CLEAN.encode("cp1252"),
    "unmarked.txt": FRAME.to_csv(sep="\t", index=False).encode("utf-16-le"),
    "unicode.txt": FRAME.to_csv(sep="\t", index=False).encode("utf-16"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "parts.zip": zipped(
        {"a.csv": HEADER + LINES[0], "b.csv": HEADER + "".join(LINES[1:]), "__MACOSX/._a.csv": "x"}
    ),
    "table.parquet": FRAME.to_parquet(),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "lines.txt": FRAME.to_json(orient="records", lines=True).replace("12.0", '"12"'),
    "records.json": FRAME.to_json(orient="records", indent=1),
    "book.xlsx": written(lambda f: FRAME.to_excel(f, startrow=2, engine="xlsxwriter")),
}


@pytest.fixture
def file_with(save):
    """A file with these columns, and plain ones for the roles that they leave open."""

    def saved(sep=",", **columns):
        rows = range(len(next(iter(columns.values()))))
        plain = {"time": [1_700_000_000 + row for row in rows], "fraud": 0}
        return save(pd.DataFrame(plain | columns).to_csv(index=False, sep=sep))

    return saved


@pytest.mark.parametrize("name", FORMS)
def test_every_form_is_read_as_the_clean_file_in_training_and_scoring(save, name):
    assert contents(load(save(FORMS[name], name))) == MEANT
    assert contents(load_as(load(save(CLEAN)), save(FORMS[name], name))) == MEANT


def test_a_folder_is_its_parts_with_rows(save):
    parts = {"1.csv": HEADER + LINES[0], "2.csv": HEADER, "_SUCCESS": "", "README.md": "Notes"}
    for name, content in parts.items():
        save(content, f"parts/{name}")
    folder = save(FRAME[1:].to_parquet(), "parts/3.parquet").parent
    assert contents(load(folder)) == MEANT
    save("id,time\nz,2024-01-16\n", "parts/4.csv")
    with pytest.raises(InputError, match=r"4.csv and .*1.csv differ in the column 'amount'"):
        load(folder)


@pytest.mark.parametrize(
    ("encoding", "shops"),
    [
        ("cp1251", ["Пятёрочка", "Аптека", "Кафе Москва"]),
        ("cp1252", ["São Paulo", "Crème", "Peña €"]),
        ("cp1252", ["£286.43", "£370.41"]),
        ("cp1250", ["Żabka Łódź", "Księgarnia"]),
        ("shift_jis", ["東京ストア", "セブンイレブン", "山田商店", "大阪駅前店", "ローソン"]),
    ],
)
def test_a_code_page_is_found_however_late_it_shows(save, encoding, shops):
    lines = [f"2024-01-13,0,{shop}\n" for shop in ["Bar"] * 20_000 + shops]
    table = load(save("".join(["time,fraud,shop\n", *lines]).encode(encoding)))
    assert set(table.levels["shop"]) == {"Bar", *shops}
    for saved_as in encoding, "utf-8":  # one name would be too few to tell the code page by
        scored = load_as(table, save(f"time,shop\n2024-01-14,{shops[1]}\n".encode(saved_as)))
        assert contents(scored)["shop"] == [shops[1]]


def test_rows_may_stop_at_their_last_filled_field(save):
    text = "time,fraud,shop,note\n2024-01-13,0,a,x\n2024-01-14,1\n2024-01-15,0,b"
    found = contents(load(save(text)))
    assert (found["shop"], found["note"]) == (["a", None, "b"], ["x", None, None])
    with pytest.raises(InputError, match="line 3 has 2 fields"):  # here others keep theirs
        load(save(text + ",\n"))


def test_na_is_namibia_among_country_codes_only(file_with):
    table = load(file_with(country=["ZA", "NA", "DE", ""], shop=["Bar", "NA", "Inn", "NULL"]))
    assert contents(table)["country"] == ["ZA", "NA", "DE", None]
    assert contents(table)["shop"] == ["Bar", None, "Inn", None]
    assert contents(load_as(table, file_with(country=["NA"], shop=["NA"])))["country"] == ["NA"]
    request = FieldReader(table.schema.columns).read({"country": "NA", "shop": "NA"})
    assert (request["country"].level, request["shop"].level) == ("NA", None)


def test_na_stays_namibia_beside_an_odd_country(file_with):
    table = load(file_with(country=["ZA", "NA", "de", ""]))
    assert contents(table)["country"] == ["ZA", "NA", "de", None]
    odd = load_as(table, file_with(country=["NA", "unknown", "other"]))
    assert contents(odd)["country"] == ["NA", "unknown", "other"]


def test_another_code_page_is_read_once_it_is_named(save):
    file = save(CLEAN.replace("Café Müller", "Кафе").encode("cp1251"))
    assert contents(load(file, encoding="cp1251"))["shop"][0] == "Кафе"


@pytest.mark.parametrize(
    "labels",
    [
        "0 1",
        "FALSE TRUE",
        "No Yes",
        "legit fraud",
        "0.0 1.0",
        "N Y",
        "f t",
        "FALSCH WAHR",
        "'0' '1'",
    ],
)
def test_labels_are_read_as_meant_and_a_blank_is_unknown(file_with, labels):
    assert contents(load(file_with(fraud=[*labels.split(), ""])))[LABEL] == [0, 1, None]


def test_three_labels_are_a_question_with_its_answer(file_with):
    file = file_with(fraud=[0, 1, 2])
    with pytest.raises(InputError, match=r"line 4.* holds 0, 1, 2.*fraud_values.*unknown_values"):
        load(file)
    assert contents(load(file, fraud_values=1, unknown_values=2))[LABEL] == [0, 1, None]


def test_frauds_and_blanks_alone_are_a_question(file_with):
    file = file_with(fraud=["", "Y"])
    with pytest.raises(InputError, match="blank_is_legitimate=true"):
        load(file)
    assert contents(load(file, blank_is_legitimate=True))[LABEL] == [0, 1]


def test_a_column_of_chargeback_dates_is_the_label_and_its_time(save):
    table = load(save("time,chargeback_date\n2024-01-13,\n2024-01-14,2024-02-20\n"))
    assert (contents(table)[LABEL], table.schema.label_time) == ([0, 1], "chargeback_date")


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["$1,234.50", "(12.00)", "-$3", "$-3.10"], [1234.5, -12, -3, -3.1]),
        (["1.234,50 €", "12,00 €", "5,10-", "1.000"], [1234.5, 12, -5.1, 1000]),
        (["1\N{NO-BREAK SPACE}234,50", "EUR 7"], [1234.5, 7]),
        (["1'234.50", "CHF 2"], [1234.5, 2]),
        (["Rs. 1,23,456.50", "N/A", "-", "?"], [123456.5, None, None, None]),
        (["12.00 CR", "8.50 DR", "$1,200.00Dr", "3"], [-12, 8.5, 1200, 3]),
        (["5000000001.25", "1.0E7"], [5000000001.25, 1e7]),
    ],
)
def test_money_is_read_as_meant(file_with, texts, numbers):
    assert contents(load(file_with(amount=texts)))["amount"] == numbers


@pytest.mark.parametrize(("sep", "text", "decimal"), [(",", "1,234", "."), (";", "1.234", ",")])
def test_a_mark_that_could_be_either_is_a_question(file_with, sep, text, decimal):
    with pytest.raises(InputError, match="--set decimal="):
        load(file_with(sep, amount=[text, "12"]))
    assert contents(load(file_with(sep, amount=[text, "12"]), decimal=decimal))["amount"][0] == 1234


@pytest.mark.parametrize("bad", ["abc", "inf", "1e39"])
def test_a_bad_amount_is_named_with_its_line(file_with, bad):
    with pytest.raises(InputError, match=r"f.csv, line 4, row 3, column 'amount'"):
        load(file_with(amount=["1.5", "2", bad]))


@pytest.mark.parametrize("name", ["card_number", "x"])
@pytest.mark.parametrize(
    "codes",
    [
        [4532015112830366, None, 4532015112830367],
        [9999999999999999998, 9999999999999999999, None],
        [-727612092139916043, -727612092139916044, 3527213246127876953],
        ["007", "07", 7],
    ],
)
def test_codes_are_kept_exactly(file_with, name, codes):
    assert contents(load(file_with(**{name: pd.array(codes, object)})))[name] == codes


@pytest.mark.parametrize("late", [[4532015112830366123, 4532015112830366124], ["007", 7]])
def test_codes_that_first_appear_far_down_are_kept_exactly(file_with, late):
    table = load(file_with(card_id=pd.array([7] * 20_000 + late, object)))
    assert contents(table)["card_id"][-2:] == late


def test_card_numbers_that_a_spreadsheet_rounded_are_never_a_key(file_with):
    file = file_with(cc_num=["4.53E+15", "630423337322", "4.54E+15"])
    assert "spreadsheet has rounded" in load(file).schema.left_out["cc_num"]
    with pytest.raises(InputError, match=r"line 2.*'cc_num'.*spreadsheet has rounded"):
        load(file, entity="cc_num")


@pytest.mark.parametrize(
    "time",
    [
        *("2024-01-13T14:05:00", "2024-01-13T15:05:00+01:00", "2024-01-13T14:05:00.000Z"),
        *("2024-01-13 14:05:00 UTC", "2024-01-13 06:05:00.000 -0800", "2024/01/13 14:05"),
        *("1705154700", "1705154700000", "1705154700.0", "20240113140500", "13.01.2024 14:05"),
        *("1/13/2024 2:05 PM", "13/01/24 14:05:00", "Jan 13, 2024, 2:05 PM", "13JAN2024:14:05:00"),
        *("13-JAN-24 02.05.00.000000 PM", "'2024-01-13 14:05:00.000'", "2024-1-13 14:05:00"),
        *("13/01/2024 16:05:00 CEST", "2024-01-13 9:05:00 EST", "2024-01-13 19:35 GMT+05:30"),
        *("Sat, 13 Jan 2024 14:05:00 +0000", "Sat Jan 13 06:05:00 PST 2024", "45304.586805556"),
        "January 13th, 2024 2:05 PM",
    ],
)
def test_times_are_read_as_meant(file_with, time):
    table = load(file_with(time=[time]))
    assert contents(table)["time"] == ["2024-01-13 14:05:00"]
    assert table.schema.clock.parse(time) == 1705154700 * 10**6


def test_an_hour_may_lack_its_zero(file_with):
    table = load(file_with(time=["2024-01-01 0:05:42", *["2024-01-01 10:05:42"] * 2]))
    assert contents(table)["time"][0] == "2024-01-01 00:05:42"


def test_date_and_time_may_stand_apart(file_with):
    table = load(file_with(date=["13/01/2024", "02/03/2024"], time=["9:05", "23:59"]))
    assert contents(table)["time"] == ["2024-01-13 09:05:00", "2024-03-02 23:59:00"]


def test_day_and_month_are_settled_by_a_row_or_a_setting_and_remembered(file_with):
    with pytest.raises(InputError, match="--set time_format='%d/%m/%Y' or"):
        load(file_with(time=["3/8/2020", "4/8/2020"]))
    given = load(file_with(time=["3/8/2020"]), time_format="%m/%d/%Y")
    assert contents(given)["time"] == ["2020-03-08 00:00:00"]
    table = load(file_with(time=["3/8/2020 9:00", "13/8/2020 9:00", "4/8/2020"]))
    assert [time[:10] for time in contents(table)["time"]] == [
        f"2020-08-{d:02}" for d in (3, 4, 13)
    ]
    scored = load_as(table, file_with(time=["1/9/2020 10:00"]))
    assert contents(scored)["time"] == ["2020-09-01 10:00:00"]


@pytest.mark.parametrize(
    "times",
    [
        ["2023-02-27", "2023-02-28", "2023-02-30"],
        ["2023-02-27 10:00:00", "2023-02-28 10:00:00", "2023-02-29 10:00:00"],
        ["27/02/2023", "28/02/2023", "31/04/2023"],
        ["27/02/2023", "28/02/2023", "now"],
        ["2023-02-27", "2023-02-28", ""],
    ],
)
def test_a_time_that_does_not_exist_is_named_with_its_line(file_with, times):
    with pytest.raises(InputError, match=r"line 4, row 3, column 'time'"):
        load(file_with(time=times))


def test_a_step_number_needs_its_unit(file_with):
    with pytest.raises(InputError, match="--time-unit"):
        load(file_with(time=[1, 25]))
    assert load(file_with(time=[1, 25]), time_unit="h").span == 86_400 * 10**6


def test_two_columns_of_one_name_are_both_read(save):
    table = load(save("time,fraud,Account,Account\n2024-01-13,0,a,b\n"))
    assert (contents(table)["Account"], contents(table)["Account.1"]) == (["a"], ["b"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.csv", "", "is empty"),
        ("f.csv", HEADER, "has no rows"),
        ("f.csv", CLEAN + "d,2024-01-16", "line 5 has 2 fields and the header has 6"),
        ("f.csv", CLEAN.replace("1234.5", "1,234.5"), "line 2 has 7 fields"),
        ("f.csv.gz", FORMS["packed.csv.gz"][:-20], "cannot be read"),
        ("f.parquet", FORMS["table.parquet"][:-20], "cannot be read"),
        ("f.xlsx", CLEAN, "cannot be read as a spreadsheet"),
        ("f.json", "[1, 2]", "one JSON object for each"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_broken_file_is_named(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(save(content, name))


def test_a_message_never_shows_a_whole_card_number(file_with):
    with pytest.raises(InputError, match=r"\*0366") as error:
        load(file_with(fraud=["4532015112830366", "4532 0151 1283 0366"]))
    assert "1283" not in str(error.value)
