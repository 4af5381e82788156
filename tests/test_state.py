"""The rules of live history, each held against batch scoring."""

import gc
import shutil
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from serving_kit import (
    CARD,
    ID,
    LABEL,
    TIME,
    as_labels,
    as_requests,
    assert_same_history,
    batch_scores,
    days,
    later,
    redis_server,
    register,
    register_bundle,
    same,
    scores,
    unlabelled,
    worker,
)

import gpufraud
from gpufraud.features.expressions import Expression
from gpufraud.registry import Registry
from gpufraud.serving import maintenance as maintenance_module
from gpufraud.serving.state import retention
from gpufraud.serving.state.index import folder as folder_module
from gpufraud.serving.state.live_log import unlogged_columns
from gpufraud.serving.state.logged_columns import own_columns
from gpufraud.serving.state.reading import position_at, read_records
from gpufraud.serving.state.stores import open_store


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


def test_workers_restarts_segments_and_call_sizes_change_no_score(any_store, monkeypatch):
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 100)
    rows, served, workers = days(50, 62), [], [worker(), worker()]
    reports = pd.DataFrame(as_labels(rows))
    reports["label_time"] = (rows[TIME][rows[LABEL] == 1] + pd.Timedelta("49h")).astype(str).values
    workers[0][0].label(reports[::2].to_dict("records"))  # these come before their rows
    for turn, part in enumerate(np.array_split(np.arange(len(rows)), 12)):
        live_scorer, maintenance = workers[turn % 2]
        served += scores(live_scorer, rows.iloc[part], size=[1, 7, 1000][turn % 3])
        own = reports[1::2][reports["id"][1::2].isin(rows[ID].iloc[part])]
        live_scorer.label(own.to_dict("records"))
        maintenance.run_once()
        if turn == 6:
            workers[1] = worker()
    assert served == same(batch_scores(unlabelled(rows), labels=reports))
    assert 2 <= len(live_scorer.index.segments) < 6 and live_scorer.index.size == 0
    assert served != same(batch_scores(unlabelled(rows)))
    assert gpufraud.monitor("pay")["batch"]["different"] == 0


def test_large_jobs_run_in_a_process_of_their_own(first, monkeypatch):
    monkeypatch.setattr(folder_module, "SMALL_BYTES", 1000)
    rows, (live_scorer, _) = unlabelled(later(900)), worker()
    scores(live_scorer, rows[:800], size=400)
    restarted = worker()[0]
    assert len(restarted.index.segments) == 2 and restarted.index.size == 0
    assert scores(restarted, rows[800:]) == same(batch_scores(rows)[800:])


def test_calls_from_an_event_loop_share_their_appends(any_store):
    rows, live_scorer = unlabelled(later(60)), worker()[0]
    before, calls = live_scorer.index.cursor.position, as_requests(rows)
    waiting = live_scorer.read_index(lambda _: [live_scorer.score_soon([own]) for own in calls])
    served = [answer.result()["results"][0]["score"] for answer in waiting]
    assert served == same(batch_scores(rows)) and live_scorer.index.cursor.position == before + 2


def test_concurrent_requests_on_one_card_lose_no_update(any_store):
    rows = later(120).assign(**{CARD: 7, TIME: later(1)[TIME][0]})
    live_scorers = [worker()[0] for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:  # every row twice, to both workers at once
        answers = list(pool.map(lambda n: scores(live_scorers[n % 2], rows[n // 2 :: 2]), range(4)))
    assert answers[0] == answers[1] and answers[2] == answers[3]
    log = gpufraud.decisions("pay")
    assert sorted(log["id"]) == rows[ID].tolist()
    # A row may be answered after one that was logged behind it, and the rows' order counts.
    logged = read_records(live_scorers[0].store).of("rows")["id"].tolist()
    hashed = live_scorers[0].served.bundle.featurizer.hasher.level
    arrived = rows.iloc[np.argsort([logged.index(hashed(own)) for own in rows[ID].tolist()])]
    served = log.set_index("id")["score"][arrived[ID]]
    assert served.tolist() == same(batch_scores(unlabelled(arrived)))
    assert gpufraud.monitor("pay")["batch"] == {
        "compared": 120,
        "overtaken": 0,
        "different": 0,
        "features": {},
    }


@pytest.mark.parametrize("longest_tail", [1, 1000])
def test_a_retry_gets_its_first_answer_even_after_a_restart(first, monkeypatch, longest_tail):
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", longest_tail)
    (live_scorer, maintenance), rows = worker(), as_requests(later(40))
    answers = live_scorer.score(rows, explain=True)["results"]
    assert not any(answer["repeat"] for answer in answers)
    maintenance.run_once()
    for own in live_scorer, worker()[0]:
        assert own.score(rows, explain=True)["results"] == [a | {"repeat": True} for a in answers]
    stamped_anew = {ID: str(rows[0][ID]), TIME: str(later(1)[TIME][0] + pd.Timedelta("5s"))}
    assert scores(worker()[0], [rows[0] | stamped_anew] * 2, size=2) == [answers[0]["score"]] * 2
    assert gpufraud.monitor("pay")["live_rows"] == 40


@pytest.mark.parametrize("size", [1, 1000])
def test_an_id_that_is_used_again_is_another_transaction(first, monkeypatch, size):
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 1)
    rows, (live_scorer, maintenance) = unlabelled(later(300)), worker()
    dearer = rows[-1:].assign(TX_AMOUNT=5000.0)  # the same id, card and time
    expected = batch_scores(pd.concat([rows, dearer]).assign(**{ID: np.arange(301) + 10**7}))
    rows = pd.concat([rows, dearer]).assign(**{ID: [*range(7)] * 42 + [0, 1, 2, 3, 4, 5, 5]})
    served = scores(live_scorer, rows[:150], size)
    maintenance.run_once()
    assert served + scores(live_scorer, rows[150:], size) == same(expected)
    for _ in range(2):
        retried = live_scorer.score(as_requests(rows))["results"]
        assert [own["score"] for own in retried if own["repeat"]] == same(expected)
        maintenance.run_once()
    assert gpufraud.decisions("pay")["score"].tolist() == same(expected)
    assert gpufraud.monitor("pay")["batch"] | {"features": 0} == {
        "compared": 301,
        "overtaken": 0,
        "different": 0,
        "features": 0,
    }


def test_a_call_is_read_like_a_file_in_any_order_and_with_duplicates(first):
    rows = unlabelled(later(300))
    rows = pd.concat([rows, rows[:20]]).sample(frac=1, random_state=0)
    assert scores(worker()[0], rows, size=1000) == same(batch_scores(rows))


def test_a_dry_run_scores_as_a_real_one_and_leaves_nothing(first):
    live_scorer, rows = worker()[0], later(300)
    assert scores(live_scorer, rows, size=300, dry_run=True) == same(batch_scores(rows))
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


def test_a_call_with_a_wrong_clock_deletes_and_blocks_nothing(first):
    rows, (live_scorer, maintenance) = unlabelled(later(1300)), worker(retention="180d")
    served = scores(live_scorer, rows[:200], size=100)
    ahead = rows[300:].assign(**{TIME: rows[TIME][300:] + pd.Timedelta(days=6 * 365)})
    scores(live_scorer, ahead, size=1000)
    live_scorer.label([{"id": own, "fraud": True} for own in rows[ID][:200].tolist()])
    maintenance.run_once()
    maintenance.run_once()
    reports = pd.DataFrame({ID: rows[ID][:200], "reported": rows[TIME][199]})
    expected = batch_scores(rows[:300], labels=reports)[200:]
    assert scores(live_scorer, rows[200:300]) == same(expected) != batch_scores(rows[:300])[200:]
    assert gpufraud.decisions("pay")["score"][:200].tolist() == served


def test_a_replaced_index_is_freed(first, monkeypatch, request):
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 1)
    monkeypatch.setattr(gc, "collect", lambda: None)
    gc.disable()
    request.addfinalizer(gc.enable)
    live_scorer, maintenance = worker()
    scores(live_scorer, later(20))
    held = weakref.ref(live_scorer.index), weakref.ref(live_scorer.index.history)
    maintenance.run_once()
    assert [reference() for reference in held] == [None, None]


def test_another_models_state_is_refused(first, tmp_path, monkeypatch):
    bundle, folder = first.load(), str(tmp_path / "state")
    worker(state=folder)
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "elsewhere"))
    register_bundle(replace(bundle, featurizer=replace(bundle.featurizer, hash_key="x")))
    with pytest.raises(gpufraud.InputError, match="another model"):
        worker(state=folder)


@pytest.mark.parametrize("added", [20, 3000])  # taken in row by row, and through segments
def test_ingest_any_number_of_times_reaches_a_running_service(any_store, added):
    rows = pd.concat([days(48, 50), later(added + 200)])
    live_scorer, gap = worker()[0], rows[:-200]
    summary = gpufraud.ingest("pay", gap)
    assert summary["added"] == added
    position = read_records(open_store("pay")).position
    again = gpufraud.ingest("pay", gap, labels=pd.DataFrame(as_labels(gap)))
    assert again == summary | {"added": 0, "labels": 0}
    assert read_records(open_store("pay")).position == position
    expected = batch_scores(rows)
    assert scores(live_scorer, rows[len(gap) :]) == same(expected[len(gap) :])
    # An ingested row that is asked for is scored where it stands.
    assert scores(live_scorer, gap[-50:]) == same(expected[len(gap) - 50 : len(gap)])


def test_ingest_refuses_an_absurd_time_and_records_nothing(first):
    rows = later(5)
    rows.loc[3, TIME] = pd.Timestamp("1970-01-01")
    with pytest.raises(gpufraud.InputError, match="row 4, column 'TX_DATETIME'"):
        gpufraud.ingest("pay", rows)
    assert not open_store("pay").exists()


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
    rows, (live_scorer, maintenance) = unlabelled(later(900)), worker()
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


@pytest.mark.parametrize("indexed", [False, True])
def test_batch_scoring_uses_live_history_and_changes_nothing(first, indexed):
    rows, model = unlabelled(later(1500)), gpufraud.load("pay")
    expected = batch_scores(rows)
    assert model.score(rows[:1])["score"].tolist() == same(expected[:1])
    with pytest.warns(UserWarning, match="ends on 2018-05-20, \\d days before the first row"):
        assert model.score(rows[-20:])["score"].tolist() != same(expected[-20:])

    live_scorer, store = worker()[0], open_store("pay")
    scores(live_scorer, rows[:1400], size=1000)
    if not indexed:
        shutil.rmtree(store.index_folder)
    before = sorted(store.index_folder.rglob("*")), read_records(store).position
    for part in slice(1300, 1500), slice(700, 701):
        assert model.score(rows[part])["score"].tolist() == same(expected[part])
    assert before == (sorted(store.index_folder.rglob("*")), read_records(store).position)

    scores(live_scorer, rows[1400:-1], size=1000)
    assert model.score(rows[-1:])["score"].tolist() == same(expected[-1:])
    second = register("second").ref  # it needs a column that only the file has
    assert gpufraud.load(second).score(rows)["score"].tolist() == same(batch_scores(rows, second))


def test_another_versions_expression_cannot_refuse_a_row(first, monkeypatch):
    column = replace(
        own_columns(first.load())[0], name="odd", derived={"odd": "TX_AMOUNT + 1"}, spellings={}
    )
    live_scorer, rows = worker()[0], unlabelled(later(3))
    live_scorer.write(live_scorer.index.logged_columns.unannounced([column]))
    expected, evaluate = batch_scores(rows), Expression.__call__

    def refusing(expression, inputs):
        if expression.source == "TX_AMOUNT + 1":
            raise gpufraud.InputError("a bad value")
        return evaluate(expression, inputs)

    monkeypatch.setattr(Expression, "__call__", refusing)
    assert live_scorer.index.logged_columns.others == [column]
    assert scores(live_scorer, rows) == same(expected)


def test_old_answers_expire_by_the_servers_clock_and_no_score_changes(any_store, monkeypatch):
    monkeypatch.setattr(retention, "BLOCKS_MERGED", 20)
    monkeypatch.setattr(maintenance_module, "BLOCKS_MERGED", 20)
    monkeypatch.setattr(maintenance_module, "_UNCOMPACTED", 0)
    rows, (live_scorer, maintenance), now = unlabelled(later(400)), worker(), time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 400 * 86400)
        scores(live_scorer, rows[:199])
    scores(live_scorer, rows[199:300])
    store, recent = open_store("pay"), rows[ID][199:300].tolist()
    assert gpufraud.decisions("pay", since="1d")["id"].tolist() == recent
    since = read_records(store, position_at(store, int(now - 86400) * 10**6)).of("answers")
    assert 101 <= len(since) <= 120
    for _ in range(3):
        maintenance.run_once()
    assert gpufraud.decisions("pay")["id"].tolist() == recent
    report = gpufraud.monitor("pay")
    assert report["expired_before"] and (report["live_rows"], report["problems"]) == (300, [])
    for path in store.index_folder.glob("*/*.segment"):  # as on a new host
        path.unlink()
    assert scores(worker()[0], rows[300:]) == same(batch_scores(rows)[300:])


def test_frequent_jobs_go_to_a_process_whose_death_costs_nothing(first, monkeypatch):
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 1)
    (live_scorer, maintenance), rows, served = worker(), later(100), []
    jobs, processes = maintenance._jobs, []
    jobs.may_start = True
    try:
        for at in range(0, 80, 20):
            served += scores(live_scorer, rows[at : at + 20], size=20)
            maintenance.run_once()
            assert live_scorer.index.size == 0
            processes.append(jobs._process)
            if at == 40:
                jobs._process.kill()
    finally:
        jobs.stop()
    assert processes[0] is None and processes[1] is processes[2] is not None
    assert processes[3] is not processes[2]
    assert served + scores(live_scorer, rows[80:]) == same(batch_scores(unlabelled(rows)))


def test_a_replaced_index_is_freed_without_the_collector(first, monkeypatch):
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 1)
    monkeypatch.setattr(gc, "collect", lambda: 0)
    live_scorer, maintenance = worker()
    scores(live_scorer, later(41), size=40)
    old = [*map(weakref.ref, (live_scorer.index, live_scorer.index.history))]
    gc.disable()
    try:
        maintenance.run_once()
        assert [own() for own in old] == [None, None]
    finally:
        gc.enable()
