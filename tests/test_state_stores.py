"""The contract of a store, on SQLite and on a real Redis or Valkey server."""

import secrets
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import pytest
import redis
from serving_kit import Server, free_port, redis_server, wait_until

from gpufraud import InputError
from gpufraud.serving.state.reading import holds, pages, read_records
from gpufraud.serving.state.records import Records, encode, heading, table
from gpufraud.serving.state.retention import BLOCKS_MERGED, compact
from gpufraud.serving.state.stores import (
    Block,
    Cursor,
    Diverged,
    Origin,
    StoreError,
    open_store,
    sqlite,
)
from gpufraud.serving.state.stores.blocks import FORMAT, HEADER_BYTES, sealed


@pytest.fixture(scope="module", params=["sqlite", "redis", "redis with an archive"])
def place(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    if request.param == "sqlite":
        yield str(folder)
    else:
        with redis_server(folder) as server:
            yield server.url + (f"?archive={folder}" if "archive" in request.param else "")


@pytest.fixture
def connect(place):
    return partial(open_store, secrets.token_hex(4), place)


def append(store, *blocks):
    return [Block(store.append(Cursor(), data)[0], data) for data in blocks]


def test_blocks_come_back_in_order_to_every_reader(connect, place):
    assert not connect().exists()
    blocks = append(connect(), *map(sealed, (b"same", b"same", b"\0\xff")))
    assert connect().read(Cursor()) == blocks and [own.position for own in blocks] == [1, 2, 3]
    assert connect().read(blocks[1].cursor) == blocks[2:]
    assert connect().read(blocks[2].cursor) == []
    assert connect().exists() and not open_store("another", place).exists()


def test_a_writer_learns_what_came_before_its_block(connect):
    store = connect()
    first, second = append(store, sealed(b"a"), sealed(b"b"))
    assert store.append(first.cursor, sealed(b"c"), only_next=True) == (0, [second])
    assert store.append(first.cursor, third := sealed(b"c")) == (3, [second])
    assert store.append(Block(3, third).cursor, sealed(b"d"), only_next=True) == (4, [])


@pytest.mark.parametrize("cursor", [Cursor(1, b"another!"), Cursor(2, b"too long")])
def test_a_log_that_has_lost_blocks_is_not_read_as_if_nothing_were_new(connect, cursor):
    append(connect(), sealed(b"a"))
    with pytest.raises(Diverged):
        connect().read(cursor)
    assert not holds(connect(), cursor)


def test_blocks_are_put_back_only_in_their_own_places(connect):
    store = connect()
    first, second = append(store, sealed(b"a"), sealed(b"b"))
    third, fourth = Block(3, sealed(b"c")), Block(4, sealed(b"d"))
    store.append_all([(first.cursor, second.data), (second.cursor, third.data)])
    store.append_all([(Cursor(3, b"another!"), sealed(b"e")), (Cursor(), fourth.data)])
    assert store.read(Cursor()) == [first, second, third, fourth]


def test_an_archive_takes_over_what_the_server_held_and_must_be_the_shared_one(tmp_path):
    with redis_server(tmp_path) as server:
        client, plain = redis.Redis.from_url(server.url), open_store("pay", server.url)
        large = (sealed(bytes(100_000), Origin.FILE) for _ in range(10))
        blocks = append(plain, *large, sealed(b"a call"))
        client.config_set("maxmemory", 4 * client.info()["used_memory"])
        assert 0.2 < plain.memory_used() < 0.3
        store = open_store("pay", f"{server.url}?archive={tmp_path}")
        assert "add ?archive=" in plain.risks()[0] and store.risks() == []
        client.config_set("maxmemory-policy", "allkeys-lru"), client.config_set("appendonly", "no")
        assert len(store.risks()) == 2
        store.offload(), store.offload()
        assert client.memory_usage("gpufraud:pay:log", samples=0) < 10_000
        assert [block for page in pages(store) for block in page] == blocks
        (tmp_path / "not mounted").mkdir()
        with pytest.raises(StoreError, match="is not the archive"):
            append(open_store("pay", f"{store.place}/not mounted"), blocks[0].data)


def test_sentinels_lead_to_the_new_primary(tmp_path):
    port, folders = free_port(), [tmp_path / name for name in ("old", "new")]
    settings, quick = tmp_path / "sentinel.conf", ("--repl-diskless-sync-delay", "0")
    for folder in folders:
        folder.mkdir()
    with (
        redis_server(folders[0], *quick) as old,
        redis_server(folders[1], "--replicaof", "127.0.0.1", str(old.port)) as new,
    ):
        settings.write_text(f"bind 127.0.0.1\nport {port}\ndir {tmp_path}\n")
        program = shutil.which("valkey-server") or "redis-server"
        sentinel = redis.Redis.from_url(f"redis://127.0.0.1:{port}")
        with Server([program, settings, "--sentinel"], partial(answers, sentinel)).running():
            sentinel.sentinel_monitor("main", "127.0.0.1", old.port, 1)
            hosts = f"127.0.0.1:{free_port()},127.0.0.1:{port}"  # the first is down
            store, replica = open_store("pay", f"redis+sentinel://{hosts}/main/2"), f"{new.url}/2"
            blocks = append(store, sealed(b"a"))
            wait_until(open_store("pay", replica).exists)
            # As an election ends, which would take seconds. The old primary is still writable.
            redis.Redis.from_url(new.url).replicaof("no", "one")
            sentinel.sentinel_remove("main")
            sentinel.sentinel_monitor("main", "127.0.0.1", new.port, 1)
            store.check()
            blocks += append(store, sealed(b"b"))
            assert open_store("pay", replica).read(Cursor()) == blocks


def answers(client):
    with suppress(redis.RedisError):
        return client.ping()


def test_concurrent_writers_lose_nothing(connect):
    def write(store):
        return append(store, *(sealed(b"a") for _ in range(25)))

    connect().check()
    with ThreadPoolExecutor(4) as pool:
        written = [own for part in pool.map(write, [connect() for _ in range(4)]) for own in part]
    assert connect().read(Cursor()) == sorted(written) and max(written).position == 100


def test_a_files_blocks_are_read_in_pages_or_passed_over(connect, place):
    store = connect()
    blocks = append(store, *(sealed(bytes(600_000), Origin.FILE) for _ in range(5)))
    assert [len(page) for page in pages(store)] in ([2, 2, 1], [3, 2])
    assert [block for page in pages(store) for block in page] == blocks
    assert store.read(Cursor(), files=False) == [(at, own[:HEADER_BYTES]) for at, own in blocks]
    if "archive" in place:
        client = redis.Redis.from_url(place.partition("?")[0])
        assert client.memory_usage(f"gpufraud:{store.name}:log") < 1000


def test_of_two_overlapping_replacements_one_stands(connect):
    store = connect()
    blocks = append(store, *map(sealed, (b"a", b"b", b"c", b"d")))
    assert store.replace(blocks[:3], merged := sealed(b"abc", Origin.COMPACTION))
    assert not store.replace(blocks[:2], merged) and not store.replace(blocks[1:], merged)
    assert not store.replace(blocks[2:3], sealed(b"c, without its expired answers"))
    assert store.read(Cursor(1)) == [(3, merged), blocks[3]]


def test_compaction_changes_nothing_for_a_reader_at_any_position(connect):
    store, size = connect(), 2 * BLOCKS_MERGED + 7
    labels = [(10 * position, 0, 1, False, 0, 0) for position in range(1, size + 1)]
    blocks = append(store, *(encode(table(heading("labels"), [label])) for label in labels))
    assert compact(store, 0, size) == 2 * BLOCKS_MERGED and len(store.read(Cursor())) == 9
    for after in 1, BLOCKS_MERGED - 1, BLOCKS_MERGED, size - 1, size:
        cursor = blocks[after - 1].cursor
        records = Records.decode((block for page in pages(store, cursor) for block in page), after)
        expected = [(position, *label) for position, label in enumerate(labels, 1)][after:]
        assert records.of("labels").tolist() == expected and holds(store, cursor)


def test_fields_and_kinds_that_a_reader_does_not_know_or_expects_do_no_harm(connect):
    later = table("labels id:<i8 verdict:i1 analyst:S8", [(7, 1, b"ann")])
    append(connect(), encode(later | table("hits id:<i8", [(7,)])))
    [label] = read_records(connect()).of("labels")
    assert (label["position"], label["id"], label["verdict"], label["source"]) == (1, 7, 1, 0)


def test_the_journal_stays_bounded_and_a_backup_causes_no_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LONGEST_JOURNAL", 1 << 16)
    store, journal = open_store("pay", str(tmp_path)), tmp_path / "pay.sqlite-wal"

    def write(count):
        for _ in range(count):
            append(store, sealed(bytes(10_000)))
            store.check()

    write(1)
    with closing(sqlite3.connect(tmp_path / "pay.sqlite", isolation_level=None)) as backup:
        backup.execute("BEGIN").execute("SELECT count(*) FROM log").fetchall()
        write(19)
        assert journal.stat().st_size > 200_000
    write(20)
    assert journal.stat().st_size <= 1 << 16 and len(store.read(Cursor())) == 40


def test_a_newer_format_is_refused():
    with pytest.raises(InputError, match="upgrade gpufraud"):
        Records.decode([Block(1, bytes([FORMAT + 1]))])


def test_an_unusable_store_is_named_without_its_password(tmp_path):
    (tmp_path / "pay.sqlite").write_text("not a database, but long enough to look for a header")
    with pytest.raises(StoreError, match=r"pay\.sqlite"):
        open_store("pay", str(tmp_path)).read(Cursor())
    with pytest.raises(StoreError, match=r"at 127\.0\.0\.1") as caught:
        open_store("pay", f"valkey://:sesame@127.0.0.1:{free_port()}").read(Cursor())
    assert "sesame" not in str(caught.value)
    with pytest.raises(InputError, match="GPUFRAUD_STATE"):
        open_store("pay", "postgres://localhost")
