"""Input past the limits is refused before the work, and no input crashes a parser."""

import gzip
import math
import random
from contextlib import suppress

import pyarrow as pa
import pytest
from reading_kit import load, load_as
from test_reading import CLEAN, FORMS, zipped

from gpufraud.config import PRESETS, parse_yaml, validate_config
from gpufraud.data.columns import read_categories
from gpufraud.data.io import limits
from gpufraud.data.io.raw import Raw
from gpufraud.data.times import Clock, clock_of_texts
from gpufraud.data.values import canonical, parse_label, parse_number
from gpufraud.durations import parse_duration
from gpufraud.errors import InputError
from gpufraud.features.expressions import Expression

PIECES = [
    *"\",;|\t\n\r\0 '()-+.:/%$€=[]{}*&!#\\",
    "E+15",
    "1e400",
    "nan",
    "9" * 30,
    "0",
    "é",
    "²",
    "٣",
]


def mutated(text, chance):
    """Text or bytes, with a few pieces cut, repeated or put in."""
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(text) + 1)
        end = start + chance.choice([0, 0, 1, 1, 5, 40])
        piece = chance.choice(PIECES)
        if isinstance(text, bytes):
            piece = chance.choice([piece.encode(), chance.randbytes(1)])
        text = (
            text[:start] + chance.choice([piece, piece, text[start:end] * 2, text[:0]]) + text[end:]
        )
    return text


TOO_MUCH = {
    "wide.csv": (lambda: "\n".join([",".join(map(str, range(20_001)))] * 2), "limit is 20,000"),
    "long.csv": (lambda: CLEAN + "x" * limits.LONGEST_LINE, "a row of over 4 MB"),
    "bomb.csv.gz": (lambda: gzip.compress(bytes(1 << 24)), "more than 200 times its size"),
    "bomb.zip": (lambda: zipped({"a.csv": bytes(1 << 22)}), "more than 200 times its size"),
    "bomb.xlsx": (lambda: zipped({"xl/a.xml": bytes(1 << 22)}), "more than 200 times its size"),
    "many.zip": (lambda: zipped({f"{n}.csv": "" for n in range(10_001)}), "over 10,000 files"),
    "long.yaml": (lambda: "#" * (1 << 20) + "\n", "over 1 MB"),
    "deep.yaml": (lambda: "a: " + "[" * 600, "not valid YAML"),
    "aliases.yaml": (
        lambda: (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
        ),
        "more than 200,000 values",
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_input_past_a_limit_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_FITS", 1 << 20)
    make, message = TOO_MUCH[name]
    content = make()
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_a_stray_cell_in_a_sheets_far_corner_is_refused(tmp_path):
    import xlsxwriter

    with xlsxwriter.Workbook(tmp_path / "f.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "time")
        sheet.write("XFD1048576", "x")
    with pytest.raises(InputError, match="limit exceeded"):
        load(tmp_path / "f.xlsx")


@pytest.mark.parametrize("name", ["clean.csv", "table.parquet", "packed.csv.gz", "records.json"])
def test_a_file_too_large_for_memory_is_told_the_way_out(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_FITS", 0)
    monkeypatch.setattr(limits, "free_memory", lambda: 10)
    content = FORMS[name]
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=r"needs at least .* GB .* --scheduler"):
        load(tmp_path / name)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_damaged_file_is_read_or_refused(tmp_path, seed=0, rounds=8):
    chance, read = random.Random(seed), 0
    (tmp_path / "clean.csv").write_text(CLEAN, "utf-8")
    trained = load(tmp_path / "clean.csv")
    for name, content in list(FORMS.items()) * rounds:
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(mutated(content, chance))
        with suppress(InputError):
            table = (
                load(tmp_path / name)
                if chance.random() < 0.6
                else load_as(trained, tmp_path / name)
            )
            assert len(table) <= 6
            read += 1
    assert read > rounds


def test_a_damaged_value_is_read_or_refused(seed=0, rounds=400):
    chance = random.Random(seed)
    samples = ["$1,234.50", "(1.234,50 €)", "4.53E+15", "2024-01-13T14:05:00+01:00", "1705154700"]
    clocks = [Clock(), Clock("s"), Clock("d", origin=1), Clock(format="%d/%m/%Y")]
    for sample in samples * rounds:
        text = mutated(sample, chance)
        for mark in ".,":
            with suppress(ValueError):
                assert not math.isinf(parse_number(text, mark))
        with suppress(ValueError):
            assert isinstance(canonical(text), int | str | None)
        with suppress(ValueError):
            assert not parse_label(text, [], []) > 1
        with suppress(ValueError):
            assert abs(chance.choice(clocks).parse(text)) <= 2**62


def test_a_column_of_codes_is_read_as_each_value_would_be(seed=0, rounds=300):
    chance = random.Random(seed)
    samples = [
        "False",
        "NULL",
        "ch_3N00a1",
        "0000123",
        "123456.0",
        "1234e56789",
        "Café Müller",
        "#N/A",
    ]
    texts = [mutated(sample, chance) for sample in samples * rounds] + samples + [None]
    texts = [text for text in texts if "E+" not in (text or "") and "\0" not in (text or "")]
    coded = read_categories(Raw("f", pa.table({"x": texts})), "x")
    assert [[*coded.levels, None][code] for code in coded.codes] == list(map(canonical, texts))
    assert len(set(coded.levels)) == len(coded.levels)


def test_a_damaged_setting_is_read_or_refused(seed=0, rounds=60):
    chance, config = random.Random(seed), (PRESETS / "handbook.yaml").read_text()
    for _ in range(rounds):
        with suppress(InputError):
            assert validate_config(parse_yaml(mutated(config, chance), "f"), "f").delay > 0
        with suppress(InputError):
            assert parse_duration(mutated("1.5d", chance)) > 0
        with suppress(InputError):
            assert Expression(mutated("where(a > 1, extract(b, 'x(.)') == 2, 3)", chance)).inputs
    for _ in range(rounds // 20):
        with suppress(InputError):
            assert clock_of_texts("time", [mutated("13/01/2024 14:05", chance)]).calendar


@pytest.mark.parametrize("texts", [["-0.0", "0"], ["-0", "7"], ["-0.00", "a"], [-0.0, 0.5]])
def test_zero_is_one_key_whatever_its_sign(texts):
    coded = read_categories(Raw("f", pa.table({"x": texts})), "x")
    assert coded.levels[coded.codes[0]] == canonical(-0.0) == canonical(texts[0]) == 0
