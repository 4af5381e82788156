"""What goes wrong around the live state: outages, failovers, kills, damage and wrong places."""

import os
import sqlite3
import stat
import time
from contextlib import closing, contextmanager

import pytest
import redis
from serving_kit import (
    CARD,
    ID,
    as_requests,
    assert_same_history,
    batch_scores,
    later,
    redis_server,
    register,
    same,
    scores,
    unlabelled,
    wait_until,
    worker,
)

import gpufraud
from gpufraud.registry import home as own_folder
from gpufraud.serving import maintenance as maintenance_module
from gpufraud.serving.state.index import warming
from gpufraud.serving.state.live_log import unlogged_columns
from gpufraud.serving.state.stores import StoreError, WouldWait, open_store, store_to_serve


@pytest.fixture
def rows(home):
    register()
    return unlabelled(later(200))


@pytest.fixture
def server(rows, tmp_path, monkeypatch):
    with redis_server(tmp_path, "--repl-diskless-sync-delay", "0") as own:
        monkeypatch.setenv("GPUFRAUD_STATE", own.url)
        own.client = redis.Redis.from_url(own.url)
        yield own


def test_nothing_is_scored_while_the_store_is_down_or_a_replica(server, rows, tmp_path):
    live_scorer, maintenance = worker()
    served = scores(live_scorer, rows[:100])
    server.kill()
    with pytest.raises(StoreError):
        scores(live_scorer, rows[100:], dry_run=True)
    maintenance.run_once()
    assert live_scorer.outage
    server.start()
    (tmp_path / "other").mkdir()
    with redis_server(tmp_path / "other", "--repl-diskless-sync-delay", "60") as other:
        server.client.replicaof("127.0.0.1", other.port)
        maintenance.run_once()
        assert "read only" in live_scorer.outage
        server.client.replicaof("no", "one")
    maintenance.run_once()
    assert served + scores(live_scorer, rows[100:]) == same(batch_scores(rows))


@contextmanager
def lost_in_a_failover(server, folder):
    """What is written inside reaches only the old primary."""
    folder.mkdir()
    options = "--replicaof", "127.0.0.1", str(server.port), "--repl-diskless-sync-delay", "0"
    with redis_server(folder, *options) as replica:
        stale = redis.Redis.from_url(replica.url)
        wait_until(lambda: stale.info()["master_link_status"] == "up")
        stale.replicaof("no", "one")
        yield
        # The workers' address now leads to the replica's data.
        server.client.replicaof("127.0.0.1", replica.port)
        wait_until(lambda: server.client.info()["master_link_status"] == "up")
        server.client.replicaof("no", "one")


def test_lost_writes_go_back_to_their_places_and_a_large_list_is_restored(server, rows, tmp_path):
    gpufraud.add_to_list("pay", "cards", [-1])
    gpufraud.add_rule("pay", "stolen", f"listed({CARD}, 'cards')", "review")
    one, other = worker()[0], worker()[0]
    with lost_in_a_failover(server, tmp_path / "first"):
        served = scores(one, rows[:20]) + scores(other, rows[20:40])
    index = other.index
    served += scores(other, rows[40:60]) + scores(one, rows[60:80])
    assert served == same(batch_scores(rows)[:80]) and other.index is index

    with lost_in_a_failover(server, tmp_path / "second"):
        gpufraud.add_to_list("pay", "cards", range(1000))
        scores(one, rows[80:81])
    one.refresh()
    for live_scorer, row in zip((one, other, worker()[0]), as_requests(rows[81:84]), strict=True):
        assert live_scorer.score([row])["results"][0]["rule"] == "stolen"
    server.client.config_set("maxmemory", int(1.1 * server.client.info()["used_memory"]))
    health = gpufraud.monitor("pay")
    assert [own.writes - own.restored for own in health.losses] == [0, 0]
    assert "of its memory" in health.problems[-1]
    assert gpufraud.decisions("pay")["id"].tolist() == rows[ID][:84].tolist()


@pytest.mark.parametrize("in_a_segment", [False, True])
def test_hosts_agree_after_a_failover_to_a_stale_replica(
    server, rows, tmp_path, monkeypatch, in_a_segment
):
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 1)
    (one, maintenance), (other, _) = worker(), worker()
    served = scores(one, rows[:50]) + scores(other, rows[50:100])
    with lost_in_a_failover(server, tmp_path / "replica"):
        served += scores(one, rows[100:102])
        if in_a_segment:
            maintenance.run_once()
    scores(other, rows[102:105])  # the log is as long as it was, with other rows
    retried = one.score(as_requests(rows[100:102]))["results"]
    assert [(own["score"], own["repeat"]) for own in retried] == [(s, True) for s in served[100:]]
    expected = batch_scores(rows)
    assert scores(other, rows[105:150]) + scores(one, rows[150:]) == same(expected[105:])
    assert_same_history(one, other, later(300)[200:])
    report = gpufraud.monitor("pay")
    [loss] = report["losses"]
    assert loss["writes"] == loss["restored"] >= 2
    assert report["answered"] == 200 and "lost its last" in report["problems"][0]


def test_an_emptied_server_stops_the_scoring_even_when_its_log_is_long_again(server, rows):
    scores(worker()[0], rows[:3])
    live_scorer, maintenance = worker()
    server.client.flushall()
    scores(worker()[0], rows[3:9])
    maintenance.run_once()
    with pytest.raises(StoreError, match="holds less"):
        scores(live_scorer, rows[9:10])


def test_a_worker_that_dies_between_its_rows_and_their_answers_holds_nobody_up(server, rows):
    dying, append = worker()[0], None

    def die_after_one(*arguments, **options):
        dying.store.append = None
        return append(*arguments, **options)

    append, dying.store.append = dying.store.append, die_after_one
    with pytest.raises(TypeError):
        scores(dying, rows[:10], size=10)
    assert scores(worker()[0], rows, size=7) == same(batch_scores(rows))
    assert gpufraud.decisions("pay")["id"].tolist() == rows[ID].tolist()


def test_a_call_that_must_not_wait_changes_nothing_if_it_would(rows):
    live_scorer, calls = worker()[0], as_requests(rows)
    with closing(sqlite3.connect(own_folder() / "state" / "pay.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        for size in 1, 3:
            with pytest.raises(WouldWait):
                live_scorer.score(calls[100 : 100 + size], wait=False)
    assert scores(live_scorer, rows, size=3, wait=False) == same(batch_scores(rows))


def test_a_worker_that_is_far_behind_does_not_wait_for_an_ingest(rows):
    rows, (busy, _), (behind, _) = unlabelled(later(2300)), worker(), worker()
    scores(busy, rows[:2200], size=1000)
    with behind.follower.folder.reserved():
        assert scores(behind, rows[2200:], size=100) == same(batch_scores(rows)[2200:])


def test_a_deleted_state_file_stops_the_scoring(rows):
    live_scorer, maintenance = worker()
    (own_folder() / "state" / "pay.sqlite").unlink()
    maintenance.run_once()
    with pytest.raises(StoreError, match="holds less"):
        scores(live_scorer, rows[:1])


def test_a_flipped_bit_in_the_log_is_found(rows):
    scores(worker()[0], rows[:3])
    with closing(sqlite3.connect(own_folder() / "state" / "pay.sqlite")) as file:
        [(data,)] = file.execute("SELECT data FROM log WHERE position = 3")
        for place in range(0, len(data), 37):
            flipped = data[:place] + bytes([data[place] ^ 2]) + data[place + 1 :]
            file.execute("UPDATE log SET data = ? WHERE position = 3", (flipped,))
            file.commit()
            with pytest.raises(StoreError, match="block 3 of the live state is damaged"):
                gpufraud.decisions("pay")
    with pytest.raises(StoreError, match="damaged"):
        worker()


def test_a_damaged_index_is_built_again_and_all_files_are_the_owners_only(rows):
    gpufraud.ingest("pay", rows[:100])
    files = sorted(open_store("pay").index_folder.glob("*/*.segment"))
    for path, place in zip(files, (-20, 500), strict=True):
        data = bytearray(path.read_bytes())
        data[place] ^= 1
        path.write_bytes(data)
    live_scorer = worker()[0]
    assert scores(live_scorer, rows[100:]) == same(batch_scores(rows)[100:])
    for path in (state := own_folder() / "state"), *state.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_warming_reads_each_segment_once_and_only_what_there_is_room_for(rows, monkeypatch):
    gpufraud.ingest("pay", rows)
    segments = worker()[0].index.segments

    def steps(done):
        return len(list(warming.warming(segments, done)))

    assert steps([]) > steps(segments[:1]) > steps(segments) == 0
    monkeypatch.setattr(warming, "_SHARE_OF_MEMORY", 0)
    assert steps([]) == 0


def test_a_name_remembers_its_state_and_refuses_an_absent_one(rows, tmp_path):
    real, mistyped = str(tmp_path / "state"), str(tmp_path / "stale")
    with pytest.raises(gpufraud.InputError, match="holds nothing"):
        gpufraud.monitor("pay", state=mistyped)
    scores(worker(state=real)[0], rows[:5])
    second = register("second")
    assert gpufraud.monitor("pay")["answered"] == 5
    assert unlogged_columns("pay", second.load()) == ["REGION"]
    for verb in (
        lambda: gpufraud.ingest("pay", rows, state=mistyped),
        lambda: gpufraud.monitor("pay", state=mistyped),
        lambda: unlogged_columns("pay", second.load(), mistyped),
    ):
        with pytest.raises(gpufraud.InputError, match=f"live state is at {real}"):
            verb()
    assert not (tmp_path / "stale").exists()


def test_a_scratch_state_does_not_redirect_the_next_start(rows, tmp_path):
    scores(own := worker()[0], rows[:2])
    scores(worker(state=str(tmp_path / "scratch"))[0], rows[2:4])
    assert store_to_serve("pay", "").place == own.store.place


def test_only_a_few_idle_indexes_are_kept(home):
    register()
    live_scorer, maintenance = worker()
    own = live_scorer.follower.folder.path
    for minutes in 1, 20, 30, 40, 50:
        (other := own.with_name(str(minutes))).mkdir()
        os.utime(other, (time.time() - 60 * minutes,) * 2)
    maintenance.run_once(), maintenance.run_once()  # the first reads the log for old answers
    assert {path.name for path in own.parent.iterdir()} == {own.name, "1", "20", "30"}
