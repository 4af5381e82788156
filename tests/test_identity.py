"""Which rows are one transaction: in a file, against history, and for one row."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import serving_kit as kit
from reading_kit import KEY, load, load_as

from gpufraud import InputError
from gpufraud.config import Config
from gpufraud.data.hashing import Hasher
from gpufraud.data.load import load_for_training
from gpufraud.data.rows.identity import IdsAndTimes, is_repeat, labelled_rows, match_rows
from gpufraud.data.schema import ColumnSpec
from gpufraud.data.table import LABEL
from gpufraud.data.times import NO_TIME
from gpufraud.durations import DAY, HOUR, MINUTE
from gpufraud.engine import to_host
from gpufraud.features.history.live import Event
from gpufraud.features.history.log import EventLog, Verdicts


def log_of(*rows):
    ids, times, cards, amounts = (np.array(column) for column in zip(*rows, strict=True))
    nothing = np.zeros(0, np.int64)
    verdicts, declined = Verdicts(nothing, nothing, nothing > 0), np.zeros(len(ids), bool)
    return EventLog(times, ids, declined, verdicts, {"card": cards}, {"amount": amounts * 1.0})


def payments(size=40):
    return pd.DataFrame(
        {
            "id": np.arange(size) + 100,
            "time": pd.Timestamp("2024-03-01 09:00") + pd.to_timedelta(np.arange(size), "h"),
            "card": [f"c{n % 7}" for n in range(size)],
            "amount": np.arange(size) * 1.5 + 1,
            "fraud": np.arange(size) % 4 == 1,
        }
    )


@pytest.mark.parametrize(
    ("row", "same"),
    [
        ((1, DAY, 11, 5), True),
        ((1, DAY + MINUTE, 11, 5), True),
        ((1, DAY - MINUTE, 11, 5), True),
        ((1, DAY + 2 * HOUR, 11, 5), False),
        ((1, DAY, 13, 5), False),
        ((1, DAY, 11, 5000), False),
        ((1, DAY, 11, np.nan), False),
    ],
)
def test_arrays_and_one_row_agree_on_what_a_repeat_is(engine, row, same):
    known = log_of((3, 0, 11, 5), (1, DAY, 11, 5), (1, 9 * DAY, 15, 5)).moved(engine.xp.asarray)
    found = match_rows(log_of(row).moved(engine.xp.asarray), known, engine.xp)
    assert to_host(found).tolist() == [1 if same else -1]
    event = Event(row[1], {"card": row[2]}, {"amount": row[3]})
    assert is_repeat(event, Event(DAY, {"card": 11}, {"amount": 5.0})) == same


def test_only_columns_that_both_sides_logged_are_compared():
    new, known = log_of((1, 0, 11, 5)), log_of((1, 0, 13, 5))
    assert match_rows(new, replace(known, hashes={"device": np.array([7])})) == [0]
    assert match_rows(new, known, ignoring=["card"]) == [0]


def test_without_ids_the_third_copy_is_the_third_copy():
    row = (0, DAY, 11, 5)
    found = match_rows(log_of(row, row, row, (0, DAY + 1, 11, 5)), log_of((0, 0, 11, 5), row, row))
    assert found.tolist() == [1, 2, -1, -1]


def test_a_label_belongs_to_the_last_transaction_before_its_report(engine):
    xp = engine.xp
    times = np.array([DAY, 2 * DAY, 5 * DAY + HOUR, 9 * DAY])
    rows = IdsAndTimes(xp.asarray(np.array([1, 3, 1, 1])), xp.asarray(times))
    ids, reported = np.array([1, 1, 1, 1, 5]), np.array([4 * DAY, 5 * DAY, NO_TIME, 1, DAY])
    found = labelled_rows(xp.asarray(ids), xp.asarray(reported), rows, xp)
    assert to_host(found).tolist() == [0, 2, 3, 0, -1]


def test_a_repeat_counts_once_and_another_transaction_under_its_id_stays(engine):
    frame = payments()
    retry = frame.iloc[[0]].assign(time=frame.time[0] + pd.Timedelta("20s"), fraud=True)
    others = frame.iloc[[1, 2, 3]].assign(fraud=False)
    others["card"] = ["new", *others.card[1:]]
    others["amount"] += [0, 1, 0]
    others["time"] += pd.to_timedelta([0, 0, 3], "D")
    both = pd.concat([frame, retry, others], ignore_index=True).assign(line=range(44))
    table = load_for_training(Config(), both, engine, Hasher(KEY)).table
    assert len(table) == 43 and table.row_of_input[40] == table.row_of_input[0]
    assert table.on_host(LABEL)[0] == 1  # the later copy knew more
    assert table.on_host("amount")[table.row_of_input].tolist() == both.amount.tolist()


def test_a_report_without_a_time_on_a_reused_id_is_asked_about():
    frame = payments().drop(columns="fraud")
    frame.loc[30, "id"] = 100
    with pytest.raises(InputError, match="the id 100, which several transactions have"):
        load(frame, labels=pd.DataFrame({"id": [100, 105]}))


def orders():
    frame = payments().rename(columns={"id": "order_id"})
    items = frame.loc[frame.index.repeat(frame.index % 3 + 1)].reset_index(drop=True)
    return frame, items.assign(sku=[f"s{n % 5}" for n in range(len(items))])


@pytest.mark.parametrize("given", [{}, {"id": "order_id"}])
def test_a_row_for_each_item_is_asked_about(given):
    with pytest.raises(InputError, match=r"items of an order.*item_rows=true"):
        load(orders()[1], **given)
    assert len(load(orders()[1], item_rows=False, **given)) == len(orders()[1])


@pytest.mark.parametrize("amounts", ["of the items", "of the order"])
def test_an_orders_items_become_one_transaction_in_training_and_scoring(amounts):
    frame, items = orders()
    if amounts == "of the items":
        items["amount"] += items.index
        frame["amount"] = items.groupby("order_id").amount.sum().to_numpy()
    table = load(items, id="order_id", item_rows=True)
    assert "items of an order" in table.schema.left_out["sku"]
    for own in table, load_as(table, items):
        assert own.on_host("amount").tolist() == frame.amount.tolist()
        assert own.row_of_input.tolist() == (items.order_id - 100).tolist()
    assert table.on_host(LABEL).sum() == frame.fraud.sum()


def test_a_reused_id_gets_its_own_score_from_a_file_and_from_the_service(home):
    kit.register()
    trained_on, later = kit.days(0, kit.TRAINING_DAYS), kit.later(60)
    reused = later.assign(**{kit.ID: trained_on[kit.ID][-30:].tolist() * 2})
    expected = kit.batch_scores(later)
    assert kit.batch_scores(reused) == expected
    assert kit.scores(kit.worker()[0], reused, size=7) == kit.same(expected)


def test_a_retry_that_differs_in_a_column_outside_history_counts_once_everywhere(home):
    bundle, rows = kit.register().load(), kit.later(60).assign(age=30.0)
    columns = {**bundle.schema.columns, "age": ColumnSpec("float32")}
    version = kit.register_bundle(replace(bundle, schema=replace(bundle.schema, columns=columns)))
    model, retried = f"pay:{version.number}", rows[:30].assign(age=31.0)
    sent = pd.concat([rows, retried]).sort_values(kit.TIME, kind="stable", ignore_index=True)
    expected = dict(zip(rows[kit.ID], kit.batch_scores(rows, model), strict=True))
    assert kit.batch_scores(sent, model) == sent[kit.ID].map(expected).tolist()
    assert kit.scores(kit.worker(model)[0], sent, size=7) == kit.same(sent[kit.ID].map(expected))


@pytest.mark.parametrize(
    ("minutes", "amounts", "repeats"),
    [
        ([0, 40, 80, 120, 160], [20] * 5, [False, True, False, True, False]),
        ([0, 5, 10], [250000.37, 250000.38, 250001], [False, True, False]),
    ],
)
def test_a_file_tells_retries_as_the_service_does(home, minutes, amounts, repeats):
    kit.register()
    first = kit.later(1)
    times = first[kit.TIME].iloc[0] + pd.to_timedelta([*minutes, 300], "min")
    sent = pd.concat([first] * len(times), ignore_index=True)
    sent = sent.assign(**{kit.TIME: times, "TX_AMOUNT": [*amounts, 30.0]})
    expected = kit.batch_scores(sent)
    results = kit.worker()[0].score(kit.as_requests(sent))["results"]
    assert [result["repeat"] for result in results[:-1]] == repeats
    assert [result["score"] for result in results] == kit.same(expected)
