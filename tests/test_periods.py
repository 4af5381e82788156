"""What is trained on, what is held out, and how folds are cut."""

import time

import numpy as np
import pandas as pd
import pytest
from training_kit import feature_table, payments, trained

from gpufraud import InputError
from gpufraud.analysis.leaderboard.ranking import compare_models
from gpufraud.config import Search
from gpufraud.durations import DAY
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.search.folds import make_folds


def test_the_holdout_is_the_last_fifth_and_its_model_waits_for_labels():
    periods = feature_table(payments()).periods
    assert len(periods.holdout) == pytest.approx(len(periods.time) / 5, abs=2)
    begins = periods.time[periods.holdout[0]]
    assert periods.time[periods.development].max() < begins
    latest = periods.time[periods.known_at_holdout.rows].max()
    assert begins - 7.2 * DAY < latest <= begins - 7 * DAY


def test_the_holdouts_model_learns_a_fraud_reported_later_as_legitimate():
    frame = payments()
    frauds = frame.index[frame.TX_FRAUD == 1]
    frame.loc[frauds, "reported"] = frame.TX_DATETIME[frauds] + pd.Timedelta(days=3)
    frame.loc[frauds[:5], "reported"] = frame.TX_DATETIME.max()
    periods = feature_table(frame, {"label_time": "reported"}).periods
    known = periods.known_at_holdout
    assert known.label[np.isin(known.rows, frauds[:10])].tolist() == [0] * 5 + [1] * 5
    assert periods.label[frauds].all()


def test_nothing_before_the_final_fits_depends_on_the_holdout():
    frame, changed = payments(), payments()
    held_out = changed.index > 0.8 * len(frame) + 2
    changed.loc[held_out, "TX_FRAUD"] = changed.TX_FRAUD[held_out].to_numpy()[::-1]
    changed.loc[held_out, "TX_AMOUNT"] *= 3
    settings = {"entities": {}, "search.trials": 2, "frequencies": ["TERMINAL_ID"]}
    first, second = (trained(rows, settings).card for rows in (frame, changed))
    for choice in "entities", "feature_names", "dropped", "cv", "xgboost":
        assert first[choice] == second[choice]
    assert first["holdout"]["roc_auc"] > second["holdout"]["roc_auc"] + 0.1


def test_row_order_and_the_hash_key_change_nothing():
    frame = payments().drop_duplicates("TX_DATETIME")
    in_order = trained(frame)
    shuffled = trained(frame.sample(frac=1, random_state=0), key="another")
    assert shuffled.trees.document == in_order.trees.document
    assert shuffled.card["holdout"] == in_order.card["holdout"]
    assert shuffled.card["fingerprint"] == in_order.card["fingerprint"]
    frame.loc[frame.index[5], "TX_AMOUNT"] += 0.01
    assert trained(frame).card["fingerprint"] != in_order.card["fingerprint"]


def _last_trainable_age(frame, settings):
    periods = feature_table(frame, {"labels_as_of": None, **settings}).periods
    return (periods.time[-1] - periods.time[periods.trainable[-1]]) / DAY


def test_an_export_made_yesterday_is_not_trained_on_its_last_weeks():
    frame = payments()
    frame["TX_DATETIME"] += pd.Timestamp.now().floor("s") - frame.TX_DATETIME.max()
    assert _last_trainable_age(frame, {}) == pytest.approx(7, abs=0.8)


def test_a_fresh_export_has_the_same_periods_all_day(monkeypatch):
    frame = payments()
    tomorrow = frame.TX_DATETIME.max().normalize() + pd.Timedelta(days=1)

    def trainable(hours):
        now = tomorrow + pd.Timedelta(hours=hours)
        monkeypatch.setattr(time, "time_ns", lambda: now.value)
        return len(feature_table(frame, {"labels_as_of": None}).periods.trainable)

    assert trainable(1) == trainable(23) < trainable(25)


def test_an_old_export_without_its_last_chargebacks_is_recognised():
    frame, settings = payments(customers=400), {"label_delay": "21d"}
    assert _last_trainable_age(frame, settings) == 0
    frame.loc[frame.TX_DATETIME.max() - pd.Timedelta(days=10) < frame.TX_DATETIME, "TX_FRAUD"] = 0
    assert _last_trainable_age(frame, settings) == pytest.approx(21, abs=0.3)


def test_unlabelled_and_declined_rows_are_not_trained_on():
    frame = payments().astype({"TX_FRAUD": float})
    frame.loc[::7, "TX_FRAUD"] = None
    frame["outcome"] = np.where(frame.index % 5 == 0, "declined", "approved")
    periods = feature_table(frame, {"declined": "outcome"}).periods
    assert periods.trainable.tolist() == [row for row in frame.index if row % 7 and row % 5]


def test_a_chargeback_file_trains_the_same_model_as_a_label_column(tmp_path):
    frame = payments()
    frame[frame.TX_FRAUD == 1][["TRANSACTION_ID"]].to_csv(tmp_path / "cb.csv", index=False)
    by_file = trained(frame.drop(columns="TX_FRAUD"), {"labels": str(tmp_path / "cb.csv")})
    assert by_file.trees.document == trained(frame).trees.document


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_is_refused(label):
    with pytest.raises(InputError, match="of each class"):
        feature_table(payments().assign(TX_FRAUD=label))


def test_twelve_frauds_train_and_the_intervals_show_the_doubt():
    frame = payments()[:1000].assign(TX_FRAUD=0)
    frame.loc[40::80, "TX_FRAUD"] = 1
    card = trained(frame).card
    low, high = card["holdout"]["intervals"]["roc_auc"]
    assert card["frauds"] == 12
    assert high - low > 0.15


def _folds(days, validation="month-group-kfold", calendar=True):
    time = np.linspace(0, days * DAY - 1, 3000).astype(np.int64)
    label = (np.arange(3000) % 10 == 0) * 1.0
    return time, *make_folds(time, label, calendar, 7 * DAY, Search(validation=validation))


@pytest.mark.parametrize(
    ("days", "unit", "count"),
    [
        (120, "month", 4),
        (123, "month", 4),
        (7300, "month", 6),
        (35, "week", 5),
        (4, "day", 4),
        (1, "block", 5),
    ],
)
def test_group_folds_share_no_row_and_the_latest_comes_first(days, unit, count):
    time, scheme, folds = _folds(days)
    assert (scheme, len(folds)) == (f"{unit}-group-kfold", count)
    assert sorted(np.concatenate([fold.valid for fold in folds])) == list(range(len(time)))
    assert all(sorted([*fold.train, *fold.valid]) == list(range(len(time))) for fold in folds)
    assert folds[0].valid[-1] == len(time) - 1


@pytest.mark.parametrize(
    ("calendar", "starts"), [(True, [90, 59, 31, 0]), (False, [90, 60, 30, 0])]
)
def test_months_follow_the_calendar_where_there_is_one(calendar, starts):
    time, _, folds = _folds(120, calendar=calendar)
    assert [time[fold.valid[0]] // DAY for fold in folds] == starts


@pytest.mark.parametrize(("scheme", "gap"), [("forward", 0), ("prequential", 7 * DAY)])
def test_forward_schemes_train_on_the_past_only(scheme, gap):
    time, used, folds = _folds(120, scheme)
    assert used == scheme
    assert all(time[fold.train].max() + gap < time[fold.valid].min() for fold in folds)


def test_stratified_folds_share_the_frauds_evenly():
    assert [(fold.valid % 10 == 0).sum() for fold in _folds(120, "stratified")[2]] == [50] * 6


def test_large_data_is_searched_on_a_sample_and_measured_on_its_whole_holdout(monkeypatch):
    whole = trained(payments())
    monkeypatch.setattr("gpufraud.training.periods.MOST_SHOWN_ROWS", 1000)
    monkeypatch.setattr("gpufraud.training.periods.MOST_DEVELOPMENT_ROWS", 8000)
    held, sampled = feature_table(payments()), trained(payments())
    assert len(held.rows) < len(payments()) / 2
    assert np.array_equal(sampled.holdout["row"], whole.holdout["row"])
    assert sampled.card.holdout.roc_auc == pytest.approx(whole.card.holdout.roc_auc, abs=0.08)
    board = compare_models(held, Budget(time.monotonic(), 0.01), Progress(), False, False)
    assert board.holdout.rows == len(whole.holdout["row"])
