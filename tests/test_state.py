"""The rules of live history, each held against batch scoring."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import redis
from serving_kit import (
    CARD,
    ID,
    LABEL,
    TIME,
    as_labels,
    as_requests,
    batch_scores,
    days,
    later,
    redis_server,
    register,
    scores,
    worker,
)

import gpufraud
from gpufraud.data.times import NO_TIME
from gpufraud.registry import Registry
from gpufraud.registry import home as own_folder
from gpufraud.serving import maintenance as maintenance_module
from gpufraud.serving.state.index import Index
from gpufraud.serving.state.live_log import read_records, unlogged_columns
from gpufraud.serving.state.stores import StoreError, open_store


@pytest.fixture
def first(home):
    return register()


@pytest.fixture(params=["sqlite", "redis"])
def any_store(request, first, tmp_path, monkeypatch):
    if request.param == "sqlite":
        yield None
    else:
        with redis_server(tmp_path) as server:
            monkeypatch.setenv("GPUFRAUD_STATE", server.url)
            yield server


def new_worker(model="pay", **settings):
    return worker(model, state=os.environ.get("GPUFRAUD_STATE", ""), **settings)


def same(expected):
    return pytest.approx(list(expected), abs=1e-9)


def unlabelled(frame):
    return frame.assign(**{LABEL: 0})


def history_features(live_scorer, frame):
    """Scores can hide a wrong feature that no tree looks at."""
    live_scorer.refresh()
    scorer = live_scorer.index.scorer
    return np.array([scorer.features(scorer.parse(row), False) for row in as_requests(frame)])


def assert_same_history(one, other, frame):
    np.testing.assert_array_equal(history_features(one, frame), history_features(other, frame))


def test_workers_restarts_rebuilds_and_call_sizes_change_no_score(any_store, monkeypatch):
    monkeypatch.setattr(maintenance_module, "MOST_EXTENSIONS", 300)
    rows, served, workers = days(50, 62), [], [new_worker(), new_worker()]
    built_first = workers[0][0].index
    for turn, part in enumerate(np.array_split(np.arange(len(rows)), 12)):
        live_scorer, maintenance = workers[turn % 2]
        served += scores(live_scorer, rows.iloc[part], size=[1, 7, 1000][turn % 3])
        live_scorer.label(as_labels(rows.iloc[part]))
        maintenance.run_once()
        if turn == 6:
            workers[1] = new_worker()
    assert served == same(batch_scores(rows))
    assert workers[0][0].index is not built_first
    assert served != same(batch_scores(unlabelled(rows)))


def test_concurrent_requests_on_one_card_lose_no_update(any_store):
    rows = later(120).assign(**{CARD: 7, TIME: later(1)[TIME][0]})
    live_scorers = [new_worker()[0] for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:  # every row twice, to both workers at once
        answers = list(pool.map(lambda n: scores(live_scorers[n % 2], rows[n // 2 :: 2]), range(4)))
    assert answers[0] == answers[1] and answers[2] == answers[3]
    log = gpufraud.decisions("pay")
    assert sorted(log["id"]) == rows[ID].tolist()
    arrived = rows.set_index(ID).loc[log["id"]].reset_index()
    assert log["score"].tolist() == same(batch_scores(unlabelled(arrived)))
    assert gpufraud.monitor("pay")["batch"] == {
        "compared": 120,
        "overtaken": 0,
        "different": 0,
        "features": {},
    }


def test_a_repeated_id_gets_its_first_answer_even_after_a_restart(first):
    live_scorer, rows = worker()[0], as_requests(later(40))
    answer = live_scorer.score(rows, explain=True)
    assert live_scorer.score(rows, explain=True) == answer == worker()[0].score(rows, explain=True)
    changed = rows[0] | {ID: str(rows[0][ID]), "TX_AMOUNT": 9999}
    assert scores(worker()[0], [changed, changed], size=2) == [answer["results"][0]["score"]] * 2
    assert gpufraud.monitor("pay")["live_rows"] == 40


def test_a_call_is_read_like_a_file_in_any_order_and_with_duplicates(first):
    rows = unlabelled(later(300))
    rows = pd.concat([rows, rows[:20]]).sample(frac=1, random_state=0)
    assert scores(worker()[0], rows, size=1000) == same(batch_scores(rows))


def test_a_dry_run_scores_as_a_real_one_and_leaves_nothing(first):
    live_scorer, rows = worker()[0], later(300)
    assert scores(live_scorer, rows, size=300, dry_run=True) == same(batch_scores(rows))
    assert live_scorer.index.extensions == 300  # so a rebuild frees what they left in memory
    assert_same_history(live_scorer, worker()[0], days(60, 61))
    assert gpufraud.monitor("pay")["live_rows"] == 0


def test_a_training_row_is_not_counted_twice(first):
    rows = pd.concat([days(49, 50), later(100)])
    assert scores(worker()[0], rows) == same(batch_scores(rows))


def test_a_late_row_sees_what_came_before_it_and_then_takes_its_place(first):
    rows, live_scorer = unlabelled(later(600)), worker()[0]
    is_late = rows.index.isin(range(0, 300, 3))
    on_time, late = rows[:400][~is_late[:400]], rows[is_late]
    assert scores(live_scorer, on_time) == same(batch_scores(on_time))
    expected = np.array(batch_scores(rows))
    assert scores(live_scorer, late) == same(expected[is_late])
    assert scores(live_scorer, rows[400:]) == same(expected[400:])


def test_late_corrected_and_declined_labels_count_from_then_on(any_store):
    rows, probe, (live_scorer, _) = days(50, 60), days(60, 61), new_worker()
    scores(live_scorer, rows, size=500)
    untouched = history_features(live_scorer, probe)
    ids = [*days(49, 50)[ID][days(49, 50)[LABEL] == 0][:30].tolist(), *rows[ID][:30].tolist()]
    assert live_scorer.label([{"id": own, "fraud": True} for own in [*ids, "nobody"]]) == {
        "accepted": 60,
        "unknown": ["nobody"],
    }
    reported = pd.DataFrame({ID: ids})
    expected = gpufraud.load("pay").score(unlabelled(days(50, 61)), labels=reported)["score"]
    assert scores(live_scorer, probe, size=1000, dry_run=True) == same(expected[len(rows) :])
    assert not np.array_equal(history_features(live_scorer, probe), untouched, equal_nan=True)

    live_scorer.label([{"id": own, "fraud": False} for own in ids])
    np.testing.assert_array_equal(history_features(live_scorer, probe), untouched)
    live_scorer.label([{"id": own, "declined": True} for own in ids])
    assert not np.array_equal(history_features(live_scorer, probe), untouched, equal_nan=True)
    assert_same_history(live_scorer, new_worker()[0], probe)


@pytest.mark.parametrize("trained_with_times", [False, True])
def test_a_labels_time_counts_only_if_training_had_such_times(first, trained_with_times):
    bundle, rows = first.load(), unlabelled(days(50, 53))
    if trained_with_times:
        schema = replace(bundle.schema, label_time="label_time", label_clock=bundle.schema.clock)
        bundle = replace(bundle, schema=schema)
    ref = Registry().register("pay", bundle)[0].ref
    live_scorer = worker(ref)[0]
    served = scores(live_scorer, rows[:100])
    reports = pd.DataFrame({"id": rows[ID][:50], "fraud": True, "label_time": str(rows[TIME][200])})
    live_scorer.label(reports.to_dict("records"))
    served += scores(live_scorer, rows[100:])
    assert served == same(gpufraud.load(ref).score(rows, labels=reports)["score"])
    assert (served != same(batch_scores(rows))) == trained_with_times


def test_a_row_from_the_future_changes_no_other_score(first):
    rows, (live_scorer, maintenance) = unlabelled(later(300)), worker()
    scores(live_scorer, rows[:1].assign(**{ID: -1, TIME: pd.Timestamp("2024-01-01")}))
    maintenance.run_once()
    assert scores(live_scorer, rows) == same(batch_scores(rows))
    assert gpufraud.monitor("pay")["problems"] == []


def test_a_failed_write_is_undone(first, monkeypatch):
    rows, live_scorer = unlabelled(later(200)), worker()[0]
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(live_scorer.index, "position", 0)
        patch.setattr(live_scorer.store, "read", lambda after: [])
        scores(live_scorer, rows, size=200)
    assert scores(live_scorer, rows) == same(batch_scores(rows))


def test_nothing_is_scored_while_the_store_is_down(first, tmp_path):
    rows = unlabelled(later(200))
    with redis_server(tmp_path) as server:
        live_scorer, maintenance = worker(state=server.url)
        served = scores(live_scorer, rows[:100])
        server.kill()
        with pytest.raises(StoreError):
            scores(live_scorer, rows[100:], dry_run=True)
        maintenance.run_once()
        assert live_scorer.outage
        server.start()
        maintenance.run_once()
        assert served + scores(live_scorer, rows[100:]) == same(batch_scores(rows))


def test_a_deleted_state_file_stops_the_scoring(first):
    live_scorer, maintenance = worker()
    (own_folder() / "state" / "pay.sqlite").unlink()
    maintenance.run_once()
    with pytest.raises(StoreError, match="holds less"):
        scores(live_scorer, later(1))


def test_an_emptied_server_stops_the_scoring_even_when_its_log_is_long_again(first, tmp_path):
    with redis_server(tmp_path) as server, redis.Redis.from_url(server.url) as client:
        live_scorer, maintenance = worker(state=server.url)
        client.flushall()
        maintenance.run_once()
        scores(worker(state=server.url)[0], later(3))
        maintenance.run_once()
        with pytest.raises(StoreError, match="holds less"):
            scores(live_scorer, later(1))


def test_a_replaced_index_is_freed_without_the_collector(first, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    gpufraud.ingest("pay", later(10))
    live_scorer = worker()[0]
    scores(live_scorer, later(20))
    [stream, *_] = live_scorer.index.scorer.history.entities[0].streams.values()
    held = [
        weakref.ref(stream),
        weakref.ref(live_scorer.index.live.log.time),
        weakref.ref(live_scorer.index),
    ]
    del stream, _
    live_scorer.switch(Index(live_scorer.index.served, live_scorer.store))
    assert [reference() is None for reference in held] == [True] * 3


def test_another_models_state_is_refused(first, tmp_path, monkeypatch):
    bundle, folder = first.load(), str(tmp_path / "state")
    worker(state=folder)
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "elsewhere"))
    Registry().register("pay", replace(bundle, featurizer=replace(bundle.featurizer, hash_key="x")))
    with pytest.raises(gpufraud.InputError, match="another model"):
        worker(state=folder)


@pytest.mark.parametrize("last_day", [52, 70])  # taken in row by row, and by a new index
def test_ingest_any_number_of_times_reaches_a_running_service(any_store, last_day):
    live_scorer, gap, rows = new_worker()[0], days(45, last_day), days(45, last_day + 1)
    summary = gpufraud.ingest("pay", gap)
    assert summary["added"] == len(days(50, last_day))
    position = read_records(open_store("pay")).position
    again = gpufraud.ingest("pay", gap, labels=pd.DataFrame(as_labels(gap)))
    assert again == summary | {"added": 0, "labels": 0}
    assert read_records(open_store("pay")).position == position
    expected = batch_scores(rows)
    assert scores(live_scorer, rows[len(gap) :]) == same(expected[len(gap) :])
    # An ingested row that is asked for is scored where it stands.
    assert scores(live_scorer, gap[-50:]) == same(expected[len(gap) - 50 : len(gap)])


def test_an_old_file_does_not_undo_a_correction(first):
    rows = later(100).assign(**{LABEL: 1})
    gpufraud.ingest("pay", rows)
    worker()[0].label([{"id": own, "fraud": False} for own in rows[ID].tolist()])
    assert gpufraud.ingest("pay", rows)["labels"] == 0


def test_ingest_refuses_an_absurd_time_and_records_nothing(first):
    rows = later(5)
    rows.loc[3, TIME] = pd.Timestamp("1970-01-01")
    with pytest.raises(gpufraud.InputError, match="row 4, column 'TX_DATETIME'"):
        gpufraud.ingest("pay", rows)
    assert open_store("pay").read(0) == []


def test_without_ids_answers_get_one_and_ingest_still_counts_once(home):
    register("no ids")
    rows, live_scorer = unlabelled(later(300)), worker()[0]
    results = live_scorer.score(as_requests(rows[:100]))["results"]
    assert len({result["id"] for result in results}) == 100
    assert live_scorer.label([{"id": results[0]["id"], "fraud": False}])["accepted"] == 1
    export = pd.concat([days(49, 50), rows[:200]])
    assert [gpufraud.ingest("pay", export)["added"] for _ in range(2)] == [100, 0]
    assert scores(live_scorer, rows[200:]) == same(batch_scores(rows)[200:])


def test_a_new_version_asks_for_its_columns_and_a_rollback_finds_its_own(any_store):
    rows, (live_scorer, maintenance) = unlabelled(later(900)), new_worker()
    scores(live_scorer, rows[:200])
    second = register("second")
    assert unlogged_columns("pay", second.load()) == ["REGION"]
    assert gpufraud.ingest(second.ref, rows[:300])["completed"] == 200
    scores(live_scorer, rows[300:400])  # the first version now logs the region too
    assert unlogged_columns("pay", second.load()) == []

    Registry().promote(second)
    maintenance.run_once()
    assert scores(live_scorer, rows[400:700]) == same(batch_scores(rows, "pay:2")[400:700])
    assert live_scorer.score(as_requests(rows[:1]))["results"][0]["model"] == "pay:1"
    Registry().rollback("pay")
    maintenance.run_once()
    assert scores(live_scorer, rows[700:]) == same(batch_scores(rows, "pay:1")[700:])
    assert gpufraud.monitor("pay:1")["problems"] == gpufraud.monitor("pay:2")["problems"] == []


def test_a_damaged_version_is_not_followed(first):
    (live_scorer, maintenance), second = worker(), register("second")
    Registry().promote(second)
    (second.path / "trees.json").write_text("{}")
    maintenance.run_once()
    assert live_scorer.score(as_requests(later(1)))["model"] == "pay:1"


def test_a_shadow_scores_every_row_and_decides_none(first):
    register("second")
    rows, served = unlabelled(later(400)), []
    workers = [worker(shadow="pay@candidate") for _ in range(2)]
    for start in range(0, 400, 50):
        for _, maintenance in workers:
            maintenance.run_once()
        served += scores(workers[start // 50 % 2][0], rows[start : start + 50], size=3)
    workers[1][1].run_once()
    assert served == same(batch_scores(rows))
    assert gpufraud.decisions("pay")["shadow_score"].tolist() == same(batch_scores(rows, "pay:2"))
    [shadow] = gpufraud.monitor("pay")["shadows"]
    assert (shadow["model"], shadow["rows"]) == ("pay:2", 400)


def test_a_shadows_alias_may_be_unset_as_it_is_after_a_promotion(first, caplog):
    live_scorer, maintenance = worker(shadow="pay@candidate")
    maintenance.run_once()
    maintenance.run_once()
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    register("second")
    maintenance.run_once()
    scores(live_scorer, later(5))
    maintenance.run_once()
    assert gpufraud.decisions("pay")["shadow_version"].tolist() == [2] * 5


def test_old_rows_expire_and_labels_are_accepted_for_180_days(any_store, caplog):
    old, recent = unlabelled(days(50, 70)), unlabelled(days(70, 90))
    recent = recent.assign(**{TIME: recent[TIME] + pd.Timedelta(days=100)})
    newest = unlabelled(days(90, 100))
    newest = newest.assign(**{TIME: newest[TIME] + pd.Timedelta(days=245)})
    live_scorer, _ = new_worker()
    for rows in old, recent, newest[:-100]:
        scores(live_scorer, rows, size=1000)

    def size():
        return sum(len(block.data) for block in open_store("pay").read(0))

    before, (live_scorer, maintenance) = size(), new_worker(retention="180d")
    assert live_scorer.index.live.horizon == NO_TIME
    maintenance.run_once()
    maintenance.run_once()
    assert size() < 0.8 * before and "Lifetime windows" in caplog.text
    assert gpufraud.monitor("pay")["expired_before"]
    ids = [int(old[ID].iloc[-1]), int(recent[ID][0])]
    assert live_scorer.label([{"id": own, "fraud": False} for own in ids])["unknown"] == ids[:1]
    assert scores(live_scorer, newest[-100:]) == same(
        batch_scores(pd.concat([recent, newest]))[-100:]
    )
    with pytest.raises(gpufraud.InputError, match="is outside"):
        scores(live_scorer, old[:1])  # its first answer is gone, so it would count twice
    assert gpufraud.ingest("pay", old)["expired"] == len(old)
