"""Scores of a really tuned model: nothing later changes them, nor how the rows are cut up."""

from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pytest

from gpufraud.data.load import load_for_scoring
from gpufraud.data.simulate.awkward import simulate_awkward
from gpufraud.diagnostics.gpu_comparison import read_sample, score_rows, train_sample
from gpufraud.durations import DAY
from gpufraud.engine import CPU, to_host
from gpufraud.errors import InputError
from gpufraud.model.batch import merged_log, score_table
from gpufraud.model.bundle import Bundle
from gpufraud.model.parity import ParityError, check_parity
from gpufraud.model.parsing import TransactionParser
from gpufraud.model.row import RowScorer
from gpufraud.model.transactions import Transactions

PAYMENTS = simulate_awkward(days=70, customers=40, seed=1)
TRAINED_ROWS = len(PAYMENTS) * 3 // 4
EARLIER, LATER = PAYMENTS[:TRAINED_ROWS], PAYMENTS[TRAINED_ROWS:]
SETTINGS = {
    "entities": {"customer": "customer", "terminal": "terminal"},
    "derived": {"provider": "email_provider(email)"},
    "frequencies": ["customer"],
    "history": [
        {"of": "amount", "stats": ["count", "mean", "std", "ratio"], "over": ["7d", "30d"]},
        {"of": "device", "stats": ["distinct", "is_new", "since_last"], "over": "7d"},
        {"of": "label", "stats": ["count", "mean", "streak", "since_last"], "over": ["7d", "all"]},
    ],
    "cleaning": {"importance_kept": None, "time_correlation": None},
    "search.trials": 1,
}


@pytest.fixture(scope="module")
def bundle():
    return train_sample(read_sample(CPU, EARLIER, **SETTINGS))


def scored(bundle, payments, engine=CPU):
    """For each row in its order: every feature, then the score."""
    table = load_for_scoring([payments], bundle.schema, engine, bundle.featurizer.hasher)
    scores = score_table(bundle, table)
    return np.vstack([to_host(scores.features), scores.score]).T[table.row_of_input]


def served(bundle, rows):
    scorer, lines = RowScorer(bundle, bundle.log), []
    for row in rows:
        transaction = scorer.parse(row)
        features = scorer.features(transaction, record=True)
        lines.append([*features, scorer.decide(transaction, features)[0]])
        if row.get("fraud"):
            reported = bundle.schema.label_clock.parse(row["reported"])
            scorer.history.rejudge(event := transaction.event, [(reported, True)], event.declined)
    return np.array(lines)


def changed(payments, **columns):
    return pa.table(dict(zip(payments.column_names, payments.columns, strict=True)) | columns)


def microseconds(column):
    return column.cast(pa.int64()).fill_null(0).to_numpy()


def remembering(bundle, payments):
    """The bundle with these rows in its history, as after a call to the service."""
    table = load_for_scoring([payments], bundle.schema, CPU, bundle.featurizer.hasher)
    return replace(bundle, log=merged_log(bundle.log, bundle.featurizer.log(table), table)[0])


@pytest.mark.parametrize("cut", [1, 400, 1000])
def test_later_rows_change_no_score(bundle, engine, cut):
    rest = LATER[cut:]
    others = changed(rest, amount=np.full(len(rest), 9999.0), fraud=np.ones(len(rest), bool))
    expected = scored(bundle, LATER[:cut], engine)
    for later in rest, others:
        found = scored(bundle, pa.concat_tables([LATER[:cut], later]), engine)
        np.testing.assert_array_equal(found[:cut], expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_large_call_is_parsed_by_column_as_its_rows_are_alone(bundle, seed):
    random, parser = np.random.default_rng(seed), TransactionParser(bundle)
    rows = LATER[:200].to_pylist()
    odd = {"amount": [None, "12.50", 7], "customer": [None, "7", 7.0, True, 2**70, "new", "NA"]}
    for name, values in list(odd.items())[:seed]:
        for row in rows[::3]:
            row[name] = values[random.integers(len(values))]
    ours, alone = parser._parse_by_column(rows), Transactions.of([*map(parser.parse, rows)])
    np.testing.assert_equal(*([*map(asdict, each.events)] for each in (ours, alone)))
    np.testing.assert_equal(*([t.ids, t.id_hashes, t.times, t.amounts] for t in (ours, alone)))
    places = bundle.featurizer.history_places
    np.testing.assert_equal(*(np.delete(t.own_features, places, 1) for t in (ours, alone)))
    rows[150]["amount"] = [1]
    with pytest.raises(InputError, match=r"transactions\[150\]: the field 'amount'"):
        parser.parse_many(rows)


def test_a_label_changes_scores_from_the_moment_that_it_is_known(bundle, engine):
    time = microseconds(LATER["time"])
    moment = time[len(time) * 3 // 4]
    legit = ~LATER["fraud"].to_numpy()
    reported = np.where(legit, moment, microseconds(LATER["reported"])).astype("datetime64[us]")
    relabelled = changed(LATER, fraud=np.ones(len(LATER), bool), reported=reported)
    before, after = scored(bundle, LATER, engine), scored(bundle, relabelled, engine)
    np.testing.assert_array_equal(after[time < moment], before[time < moment])
    assert (after[time == moment, -1] != before[time == moment, -1]).any()


def test_without_label_times_a_label_changes_scores_only_after_the_delay():
    settings = SETTINGS | {"label_time": None, "ignore": ["reported"]}
    bundle = train_sample(read_sample(CPU, EARLIER, **settings))
    time = microseconds(LATER["time"])
    waiting = time < time[0] + 7 * DAY
    before = scored(bundle, LATER)
    after = scored(bundle, changed(LATER, fraud=~LATER["fraud"].to_numpy()))
    np.testing.assert_array_equal(after[waiting], before[waiting])
    assert (after[~waiting, -1] != before[~waiting, -1]).mean() > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_the_same_however_the_rows_are_cut_into_calls(bundle, seed):
    cuts = np.sort(np.random.default_rng(seed).choice(len(LATER) - 1, 5, replace=False) + 1)
    parts, current = [], bundle
    for start, stop in zip([0, *cuts], [*cuts, len(LATER)], strict=True):
        parts.append(scored(current, LATER[start:stop]))
        current = remembering(current, LATER[start:stop])
    np.testing.assert_array_equal(np.concatenate(parts), scored(bundle, LATER))


@pytest.mark.parametrize("spell", [lambda value: value, str], ids=["values", "text"])
def test_one_row_at_a_time_equals_the_file_with_its_nulls(bundle, spell):
    rows = [
        {
            name: value if value is None or name == "fraud" else spell(value)
            for name, value in row.items()
        }
        for row in LATER[:700].to_pylist()
    ]
    assert any(row["latitude"] is None for row in rows)
    found, expected = served(bundle, rows), scored(bundle, LATER[:700])
    np.testing.assert_array_equal(found[:, :-1], expected[:, :-1])
    np.testing.assert_allclose(found[:, -1], expected[:, -1], rtol=0, atol=1e-6)


def test_the_order_and_repeats_in_a_file_change_no_score(bundle, engine):
    # One row of each moment, since tied rows do go by their order.
    payments = LATER.take(np.unique(microseconds(LATER["time"]), return_index=True)[1])
    order = np.random.default_rng(0).permutation(np.tile(np.arange(len(payments)), 2))
    expected = scored(bundle, payments, engine)[order]
    np.testing.assert_array_equal(scored(bundle, payments.take(order), engine), expected)


def test_a_training_row_is_counted_once_and_sees_nothing_later(bundle, engine):
    table = read_sample(engine, EARLIER, **SETTINGS).table
    in_training = to_host(bundle.featurizer.transform(table)).T
    rows = np.arange(0, TRAINED_ROWS, 7)
    mixed = scored(bundle, pa.concat_tables([LATER, EARLIER.take(rows)]), engine)
    np.testing.assert_array_equal(mixed[len(LATER) :, :-1], in_training[rows])
    np.testing.assert_array_equal(mixed[: len(LATER)], scored(bundle, LATER, engine))


def test_without_ids_a_training_row_is_counted_once_too(engine):
    earlier, settings = EARLIER.drop_columns("id"), SETTINGS | {"id": ""}
    bundle = train_sample(read_sample(CPU, earlier, **settings))
    table = read_sample(CPU, earlier, **settings).table
    in_training = bundle.featurizer.transform(table).T[table.row_of_input]
    for rows in np.arange(TRAINED_ROWS), np.arange(0, TRAINED_ROWS, 7):
        again = scored(bundle, earlier.take(rows), engine)
        np.testing.assert_array_equal(again[:, :-1], in_training[rows])


def test_a_saved_model_scores_the_same(bundle, tmp_path):
    bundle.save(tmp_path)
    np.testing.assert_array_equal(scored(Bundle.load(tmp_path), LATER), scored(bundle, LATER))


def test_a_file_without_rows_has_no_scores(bundle, engine):
    assert score_rows(bundle, LATER[:0], engine).score.tolist() == []


def test_categories_never_seen_in_training_get_a_normal_score(bundle, engine):
    payments = changed(LATER[:1], email=["new@new.example"], device=["新"], customer=["X-1"])
    (line,) = scored(bundle, payments, engine)
    assert 0 < line[-1] < 1
    assert line[bundle.featurizer.names.index("count_by_customer_30d")] == 1
    np.testing.assert_allclose(served(bundle, payments.to_pylist())[0], line, atol=1e-6)


@pytest.mark.parametrize("spell", [float, str, lambda card: f"{card}.0"])
def test_a_card_is_one_card_however_it_is_written(bundle, engine, spell):
    cards = [None if card is None else spell(card) for card in LATER["customer"].to_pylist()]
    respelt = changed(LATER, customer=cards)
    np.testing.assert_array_equal(scored(bundle, respelt, engine), scored(bundle, LATER, engine))
    np.testing.assert_array_equal(*(served(bundle, p[:20].to_pylist()) for p in (respelt, LATER)))


@pytest.mark.parametrize("column", ["amount", "email", "terminal", "time", "id"])
def test_an_absent_column_is_named(bundle, column):
    with pytest.raises(InputError, match=repr(column)):
        scored(bundle, LATER.drop_columns(column))


@pytest.mark.parametrize("amounts", [[1.0, np.inf], [1.0, 1e39], ["1", "inf"], ["1", "abc"]])
def test_an_impossible_amount_is_named_with_its_row(bundle, amounts):
    payments = changed(LATER[:2], amount=amounts)
    with pytest.raises(InputError, match="row 2, column 'amount'"):
        scored(bundle, payments)
    with pytest.raises(InputError, match="'amount'"):
        served(bundle, payments.to_pylist())


@pytest.mark.parametrize("history_rows", [1, 300, 10**6])
def test_the_parity_check_notices_a_wrong_feature_and_a_wrong_score(
    bundle, history_rows, monkeypatch
):
    monkeypatch.setattr("gpufraud.model.parity.MOST_HISTORY_ROWS", history_rows)
    last = EARLIER[-20:]
    features = score_rows(bundle, last, CPU).features
    margins = bundle.trees.margins(features, CPU)
    check_parity(bundle, last.to_pylist(), features, margins)
    with pytest.raises(ParityError, match="scores"):
        check_parity(bundle, last.to_pylist(), features, margins + 0.1)
    features[bundle.featurizer.names.index("count_by_customer_7d")] += 1
    with pytest.raises(ParityError, match="count_by_customer_7d"):
        check_parity(bundle, last.to_pylist(), features, margins)
