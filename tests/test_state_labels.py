"""No label is lost, and a confirmed fraud counts from its report."""

import numpy as np
import pandas as pd
import pytest
from serving_kit import (
    CARD,
    ID,
    LABEL,
    TIME,
    assert_same_history,
    batch_scores,
    days,
    history_features,
    later,
    register,
    same,
    scores,
    unlabelled,
    worker,
)

import gpufraud
from gpufraud.serving import maintenance as maintenance_module

ROWS = 200


class Service:
    """A worker that has served some rows. Its `history` is checked in its tail and in segments."""

    def __init__(self):
        (self.scorer, self._maintenance), rows = worker(), unlabelled(later(ROWS + 100))
        self.rows, self.served, self.probe = rows, rows[:ROWS], rows[ROWS:]
        self.ids = self.served[ID][:100].tolist()
        scores(self.scorer, self.served, size=100)

    def label(self, ids=None, **fields):
        return self.scorer.label([{"id": own, **fields} for own in ids or self.ids])

    def history(self, days_later=0):
        probe = self.probe.assign(**{TIME: self.probe[TIME] + pd.Timedelta(days=days_later)})
        found = history_features(self.scorer, probe)
        self._maintenance.run_once()
        assert self.scorer.index.size == 0
        np.testing.assert_array_equal(history_features(self.scorer, probe), found)
        return found.tobytes()


@pytest.fixture
def service(home, monkeypatch):
    monkeypatch.setattr(maintenance_module, "LONGEST_TAIL", 1)
    register()
    return Service()


@pytest.mark.parametrize("way", ["call", "call with a time", "file"])
def test_a_fraud_counts_from_its_report_though_training_had_no_report_times(service, way):
    reported = service.rows[TIME][ROWS + 30 if way == "call with a time" else ROWS - 1]
    reported += pd.Timedelta(microseconds=1)
    if way == "file":
        assert gpufraud.ingest("pay", labels=pd.DataFrame({ID: service.ids})).labels == 100
    else:
        service.label(fraud=True, label_time=str(reported) if way != "call" else None)
    reports = pd.DataFrame({ID: service.ids, "reported": reported})
    expected = batch_scores(service.rows, labels=reports)[ROWS:]
    assert scores(service.scorer, service.probe) == same(expected)
    assert expected != same(batch_scores(service.rows)[ROWS:])


@pytest.mark.parametrize("way", ["call", "file"])
def test_a_label_without_a_time_is_unknown_to_the_payment_just_before_it(service, way):
    last = service.served[-1:].assign(**{ID: 10**9})
    last[TIME] += pd.Timedelta(seconds=1)
    model, ids = gpufraud.load("pay"), service.served[ID].tolist()
    scores(service.scorer, last)
    before = history_features(service.scorer, last)
    answered = model.score(last)["score"].tolist()
    if way == "file":
        gpufraud.ingest("pay", labels=pd.DataFrame({ID: ids}))
    else:
        service.label(ids, fraud=True)
    np.testing.assert_array_equal(history_features(service.scorer, last), before)
    assert model.score(last)["score"].tolist() == answered
    assert gpufraud.monitor("pay").batch.overtaken == 0


@pytest.mark.parametrize("in_a_segment", [False, True])
def test_a_label_waits_for_its_row_and_counts_from_then(service, tmp_path, in_a_segment):
    early = service.probe[ID][:50].tolist()
    assert service.label(early, fraud=True) == {"accepted": 0, "unknown": early}
    service.label(early[:10], fraud=False)
    if in_a_segment:
        service.history()
    scores(service.scorer, service.probe)

    on_time = worker(state=str(tmp_path / "other"))[0]
    scores(on_time, service.rows, size=1000)
    without = history_features(on_time, service.probe).tobytes()
    times = (service.probe[TIME] + pd.Timedelta(microseconds=1)).astype(str).tolist()
    reports = zip(early[10:], times[10:], strict=False)
    on_time.label([{"id": own, "fraud": True, "label_time": at} for own, at in reports])
    assert service.history() == history_features(on_time, service.probe).tobytes() != without


def test_verdicts_and_declines_can_be_corrected(service):
    service.ids += days(49, 50).query(f"{LABEL} == 0")[ID][:30].tolist()
    untouched = service.history(10)
    assert service.label(fraud=True) == {"accepted": 130, "unknown": []}
    reported = service.history(10)
    service.label(fraud=False)
    assert service.history(10) == untouched != reported
    service.label(fraud=True, declined=True)
    assert service.history(10) not in (untouched, reported)
    service.label(declined=False)
    assert service.history(10) == reported
    assert_same_history(service.scorer, worker()[0], service.probe)


def test_files_can_report_withdraw_and_report_again(service, tmp_path):
    def load(name, *verdicts):
        if verdicts:
            lines = [(own, verdict) for verdict in verdicts for own in service.ids]
            pd.DataFrame(lines, columns=[ID, "fraud"]).to_csv(tmp_path / name, index=False)
        return gpufraud.ingest("pay", labels=tmp_path / name).labels, service.history()

    untouched, (news, reported) = service.history(), load("monday.csv", True)
    assert news == 100 and reported != untouched
    assert load("tuesday.csv", False) == (100, untouched)
    assert load("monday.csv") == (0, untouched)
    assert load("wednesday.csv", True) == (100, reported)
    service.label(fraud=False)
    assert load("all reports.csv", True, False, True) == (0, untouched)
    assert load("all reports since.csv", True, False, True, False, True) == (100, reported)


def test_an_old_export_does_not_undo_a_correction(service):
    export = service.served.assign(**{LABEL: 1})
    untouched = service.history(10)
    assert gpufraud.ingest("pay", export).labels == ROWS and service.history(10) != untouched
    service.label(export[ID].tolist(), fraud=False)
    assert gpufraud.ingest("pay", export).labels == 0 and service.history(10) == untouched


def test_a_label_on_a_row_that_only_an_earlier_version_has_is_kept_for_it(service):
    recent = gpufraud.tune(days(25, 50), from_model="pay", trials=1, max_trees=1).model
    old, untouched = days(20, 21).query(f"{LABEL} == 0")[ID].tolist(), service.history()
    answer = worker(recent)[0].label([{"id": own, "fraud": True} for own in old])
    assert answer["unknown"] == old and service.history() != untouched


def test_a_label_stays_with_its_row_when_the_id_is_used_again_at_that_time(service):
    follower, first = worker()[0], service.served[:20]
    service.label(first[ID].tolist(), fraud=True)
    scores(service.scorer, first.assign(**{CARD: first[CARD] + 10_000}), size=20)
    assert_same_history(service.scorer, follower, service.probe)
    service.history()
