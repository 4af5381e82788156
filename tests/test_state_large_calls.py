"""A large call takes short cuts, which must change no answer."""

import logging

import numpy as np
import pandas as pd
import pytest
from serving_kit import (
    CARD,
    ID,
    TIME,
    as_labels,
    as_requests,
    days,
    register,
    worker,
)

import gpufraud
from gpufraud.features.history import live_timeline
from gpufraud.rules.lists import ValueList
from gpufraud.serving import maintenance as maintenance_module
from gpufraud.serving.rules.failures import FAILURES
from gpufraud.serving.state.reading import read_records


def test_a_large_call_is_answered_as_its_rows_are_one_at_a_time(home, tmp_path, monkeypatch):
    register()
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 100)
    monkeypatch.setattr(live_timeline, "_FEWEST_WORDS_FOR_THREADS", 0)
    live_timeline.KERNEL.load()
    rows = days(50, 54)
    rows[TIME] = rows[TIME].dt.floor("3h")  # ties
    rows.loc[::11, CARD] += 10_000  # keys that no segment has
    on_time, late = rows[rows.index % 5 > 0], rows[::5]
    early, rest = on_time[:250], on_time[250:]
    reused = early[:10].assign(TX_AMOUNT=1.23)
    mixed = pd.concat([rest, late, early[-20:], rest[:5], reused]).sort_values(TIME, kind="stable")

    def serve(name, size):
        state = str(tmp_path / name)
        live_scorer, maintenance = worker(state=state)
        busy = "count(by=REGION, over='1d') > 3"
        gpufraud.add_rule("pay", "busy", busy, "review", fields=["REGION"], force=True, state=state)
        large = "TX_AMOUNT > 150 and not REGION == 'region 7'"
        gpufraud.add_rule("pay", "large", large, "decline", force=True, state=state)
        maintenance.run_once()
        live_scorer.label(as_labels(rows))  # before their rows
        results = []
        for part in early[:200], early[200:], mixed:  # the first goes into a segment
            requests = as_requests(part)
            requests[-1]["REGION"] = ["no rule can read this"] if part is mixed else "region 1"
            for at in range(0, len(requests), size):
                results += live_scorer.score(requests[at : at + size], len(part) == 50)["results"]
            maintenance.run_once()
        assert len(live_scorer.index.segments) > 1
        return results, read_records(live_scorer.store).first_answers()

    (singly, logged), (together, also_logged) = serve("a", 1), serve("b", 1000)
    assert together == singly and any(own["reasons"] for own in together)
    assert sum(own["repeat"] for own in together) == 25
    assert {own["rule"] for own in together} == {None, "busy", "large"}
    for name in "id", "nth", "checksum":
        np.testing.assert_array_equal(also_logged[name], logged[name])


def test_a_row_that_is_scored_again_meets_the_rules_with_its_new_history(home, monkeypatch):
    register()
    second = "count(by=REGION, over='1d') == 2 and count(by=REGION, over='1d') / 2 >= 1"
    gpufraud.add_rule("pay", "second", second, "decline", fields=["REGION"], force=True)
    (one, _), (other, _) = worker(), worker()
    earlier, asked = as_requests(days(50, 51)[:2].assign(REGION="new"))
    append_next = one.follower.append_next

    def overtaken(*arguments):
        other.score([earlier])
        return append_next(*arguments)

    monkeypatch.setattr(one.follower, "append_next", overtaken)
    assert one.score([asked])["results"][0]["rule"] == "second"


def test_a_large_dry_run_gives_the_answers_that_the_call_then_gets(home):
    register()
    (live_scorer, _), requests = worker(), as_requests(days(50, 52))
    live_scorer.score(requests[100:110])
    live_scorer.label(as_labels(days(50, 52)[::9].assign(TX_FRAUD=1)))  # most before their rows
    tried = live_scorer.score(requests, dry_run=True)["results"]
    assert tried == live_scorer.score(requests)["results"] and len(tried) > 300


@pytest.mark.parametrize("seed", range(2))
def test_rows_sent_again_at_other_times_are_answered_alike_however_they_are_cut(
    home, tmp_path, monkeypatch, seed
):
    register()
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 1)
    random, trained_on = np.random.default_rng(seed), days(49, 50)[-25:]
    new = trained_on.assign(**{ID: trained_on[ID] + 10**6})  # late, and with the same keys
    rows = pd.concat([trained_on] * 3 + [new] * 2, ignore_index=True)
    rows[TIME] += pd.to_timedelta(random.integers(-9, 10, len(rows)) * 10, "min")
    requests = as_requests(rows.sort_values(TIME, kind="stable"))

    def serve(size, dry_run=False):
        state, results = str(tmp_path / f"{size} {dry_run}"), []
        live_scorer, maintenance = worker(state=state)
        for at in range(0, len(requests), size):
            results += live_scorer.score(requests[at : at + size], dry_run=dry_run)["results"]
            if size == 40:  # a segment must take the same rows for repeats
                maintenance.run_once()
        answers = read_records(live_scorer.store).first_answers()
        return results, answers[["id", "time", "nth", "checksum"]].tolist()

    singly, logged = serve(1)
    assert serve(1000) == serve(40) == (singly, logged)
    assert serve(1000, dry_run=True) == (singly, [])


@pytest.mark.parametrize("size", [1, 40])
def test_a_rule_that_fails_is_reported_and_spoils_no_other(home, monkeypatch, caplog, size):
    register()
    gpufraud.add_to_list("pay", "stolen", [1])
    gpufraud.add_rule("pay", "faulty", f"listed({CARD}, 'stolen')", "decline", force=True)
    gpufraud.add_rule("pay", "sound", "TX_AMOUNT >= 0", "review", force=True)
    (live_scorer, maintenance), requests = worker(), as_requests(days(50, 51)[:size])
    monkeypatch.setattr(FAILURES, "_logged", set())
    monkeypatch.setattr(logging.getLogger("bentoml"), "propagate", True)
    monkeypatch.setattr(ValueList, "holds", lambda *_: {}["secret".upper()])
    assert {own["rule"] for own in live_scorer.score(requests)["results"]} == {"sound"}
    assert caplog.text.count("The rule faulty failed") == 1 and "SECRET" not in caplog.text
    maintenance.count_answers()
    assert maintenance._metrics._rule_failures.labels("faulty")._value.get() >= size
