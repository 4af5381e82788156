"""The contract of a store, on SQLite and on a real Redis or Valkey server."""

import secrets
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from serving_kit import free_port, redis_server

from gpufraud import InputError
from gpufraud.serving.state.records import FORMAT, Records, encode, heading, table
from gpufraud.serving.state.retention import BLOCKS_MERGED, compact
from gpufraud.serving.state.stores import Block, StoreError, open_store, sqlite


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def place(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    if request.param == "sqlite":
        yield str(folder)
    else:
        with redis_server(folder) as server:
            yield server.url


@pytest.fixture
def connect(place):
    return partial(open_store, secrets.token_hex(4), place)


def append(store, after, *blocks):
    with store.write_lock():
        store.append(after, blocks)


def test_blocks_come_back_in_order_to_every_reader(connect):
    store = connect()
    assert store.read(0) == []
    append(store, 0, b"same", b"same")
    append(store, 2, b"\0\xff")
    assert connect().read(0) == [(1, b"same"), (2, b"same"), (3, b"\0\xff")]
    assert connect().read(2) == [(3, b"\0\xff")]
    assert connect().read(3) == []


def test_names_do_not_share_a_log(connect, place):
    append(connect(), 0, b"mine")
    assert open_store("another", place).read(0) == []


@pytest.mark.parametrize("after", [0, 1, 3])
def test_a_writer_that_has_not_read_to_the_end_writes_nothing(connect, after):
    store = connect()
    append(store, 0, b"a", b"b")
    with pytest.raises(StoreError, match="does not end"):
        append(store, after, b"c", b"d")
    append(connect(), 2, b"e")  # and its turn is over
    assert [block.data for block in store.read(0)] == [b"a", b"b", b"e"]


def test_a_log_that_has_lost_blocks_is_not_read_as_if_nothing_were_new(connect):
    append(connect(), 0, b"a")
    with pytest.raises(StoreError, match="holds less"):
        connect().read(2)


def test_writers_take_turns(connect):
    def count(store):
        for _ in range(25):
            with store.write_lock():
                seen = len(store.read(0))
                store.append(seen, [b"%d" % (seen + 1)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [connect() for _ in range(4)]))
    assert [int(block.data) for block in connect().read(0)] == list(range(1, 101))


def test_of_two_overlapping_merges_one_stands(connect):
    store = connect()
    append(store, 0, b"a", b"b", b"c", b"d")
    assert store.merge([1, 2, 3], b"abc")
    assert not store.merge([1, 2], b"ab") and not store.merge([2, 3, 4], b"bcd")
    assert store.read(1) == [(3, b"abc"), (4, b"d")]


def test_compaction_changes_nothing_for_a_reader_at_any_position(connect):
    store, size = connect(), 2 * BLOCKS_MERGED + 7
    labels = [(position, 10 * position, 0, 1) for position in range(1, size + 1)]
    append(store, 0, *(encode(table(heading("labels"), [label])) for label in labels))
    assert compact(store, 0) == 2 * BLOCKS_MERGED and len(store.read(0)) == 9
    for after in 0, 1, BLOCKS_MERGED - 1, BLOCKS_MERGED, size - 1, size:
        records = Records.decode(store.read(after), after)
        assert records.of("labels").tolist() == labels[after:] and records.position == size


def test_the_journal_stays_bounded_and_a_backup_causes_no_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LONGEST_JOURNAL", 1 << 16)
    store, journal = open_store("pay", str(tmp_path)), tmp_path / "pay.sqlite-wal"

    def write(first, last):
        for position in range(first, last):
            append(store, position, bytes(10_000))
            store.flush()

    write(0, 1)
    with closing(sqlite3.connect(tmp_path / "pay.sqlite", isolation_level=None)) as backup:
        backup.execute("BEGIN").execute("SELECT count(*) FROM log").fetchall()
        write(1, 20)
        assert journal.stat().st_size > 200_000
    write(20, 40)
    assert journal.stat().st_size <= 1 << 16 and len(store.read(0)) == 40


def test_a_newer_format_is_refused():
    with pytest.raises(InputError, match="upgrade gpufraud"):
        Records.decode([Block(1, bytes([FORMAT + 1]))])


def test_an_unusable_store_is_named_without_its_password(tmp_path):
    (tmp_path / "pay.sqlite").write_text("not a database, but long enough to look for a header")
    with pytest.raises(StoreError, match=r"pay\.sqlite"):
        open_store("pay", str(tmp_path)).read(0)
    with pytest.raises(StoreError, match=r"at 127\.0\.0\.1") as caught:
        open_store("pay", f"valkey://:sesame@127.0.0.1:{free_port()}").read(0)
    assert "sesame" not in str(caught.value)
    with pytest.raises(InputError, match="GPUFRAUD_STATE"):
        open_store("pay", "postgres://localhost")
