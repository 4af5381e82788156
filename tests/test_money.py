"""Amounts: derived ones, currencies and rates, in training, scoring and the service."""

import numpy as np
import pandas as pd
import pytest
from reading_kit import load, load_as
from training_kit import loaded, trained

from gpufraud import InputError
from gpufraud.data.load import load_for_scoring
from gpufraud.engine import CPU
from gpufraud.evaluation.gate.scoring import as_read_by
from gpufraud.features.feature import Feature
from gpufraud.features.featurizer import Featurizer
from gpufraud.features.plan import Plan
from gpufraud.model.batch import score_table
from gpufraud.model.bundle import Bundle
from gpufraud.model.money import amounts
from gpufraud.model.row import RowScorer
from gpufraud.model.unseen import unseen_columns
from gpufraud.model.wording import definition

RATES = {"USD": 1, "EUR": 1.25, "JPY": 0.01}
SETTINGS = {
    "entities": {"card": "card"},
    "history": [{"of": "amount", "stats": "sum", "over": "1d"}],
    "cleaning.importance_kept": None,
    "search.max_trees": 10,
}


def payments(size=1500):
    random = np.random.default_rng(0)
    unit, dollars = random.choice(list(RATES), size), random.integers(1, 100, size) * 5.0
    shop = random.choice(["Corner Shop", "eMart", "PETROL 24"], size)
    frame = {
        "id": range(size),
        "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(range(size), "h"),
        "card": [f"Card {n}x" for n in random.integers(5, size=size)],
        "amount": dollars / [RATES[name] for name in unit],
        "unit": unit,
        "shop": shop,
        "fraud": random.random(size) < 0.03 + 0.3 * (dollars > 350) + 0.3 * (shop == "eMart"),
    }
    return pd.DataFrame(frame), dollars


def money(frame, **settings):
    data = loaded(frame, {"entities": {}, **settings})
    derived = Plan(data.config, data.table).derived
    return amounts(data.table, Featurizer((), derived, "test", 1)), data


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    trained(payments()[0][:1400], SETTINGS | {"rates": RATES}).save(folder)
    return Bundle.load(folder)


def scored(bundle, frame):
    table = load_for_scoring([frame], bundle.schema, CPU, bundle.featurizer.hasher)
    scorer = RowScorer(bundle, bundle.log)
    rows = list(map(scorer.parse, frame.astype({"time": str}).to_dict("records")))
    scores = score_table(bundle, table)
    served = [scorer.decide(row, scorer.features(row, record=True))[0] for row in rows]
    np.testing.assert_allclose(served, scores.score, atol=1e-6)
    np.testing.assert_array_equal([row.amount for row in rows], scores.amount)
    return scores, list(unseen_columns(bundle, table))


def test_rates_convert_history_figures_and_requests(converted):
    frame, dollars = payments()
    assert converted.schema.currency == "USD"
    np.testing.assert_allclose(converted.log.numbers["amount_in_usd"], dollars[:1400])
    frame.loc[1499, "unit"], dollars[1499] = "CHF", np.nan
    scores, notes = scored(converted, frame[1400:])
    np.testing.assert_allclose(scores.amount, dollars[1400:])
    assert notes[0].startswith("1 rows are in a currency that the model has no rate for")


@pytest.mark.parametrize("settings", [{"currency": ""}, {"rates": {**RATES, "JPY": 1, "EUR": 1}}])
def test_a_statements_negative_amounts_are_the_money_spent(settings):
    frame, dollars = payments(60)
    dollars[::10] *= -1  # refunds
    assert money(frame.assign(amount=-dollars), **settings)[0].tolist() == dollars.tolist()


def test_a_statistic_of_the_given_amount_becomes_one_of_the_converted_amount():
    data = money(payments(60)[0], rates=RATES)[1]
    asked = Feature("history", "mean", ("amount",), ("card",))
    assert Plan(data.config, data.table).in_one_currency(asked).of == ("amount_in_usd",)


def test_without_rates_nothing_is_added_across_currencies():
    frame = payments()[0]
    amount, data = money(frame)
    assert np.isnan(amount).all() and "rates={" in data.remarks[0]
    bundle = trained(frame, SETTINGS)
    assert [feature.by for feature in bundle.featurizer.history_features] == [("card", "unit")]
    assert bundle.card.holdout.at_threshold.money_caught is None
    with pytest.raises(InputError, match="rates"):
        trained(frame, SETTINGS | {"decision.review_cost": 5})


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (lambda f: f.assign(unit=f.unit.str.lower()), {"rates": RATES}),
        (lambda f: f.assign(fx=f.unit.map(RATES)), {"rates": "fx"}),
        (
            lambda f: f.assign(ccy=f.pop("unit").map({"USD": 840, "EUR": 978, "JPY": 392})),
            {"rates": {840: 1, 978: 1.25, 392: 0.01}},
        ),
        (lambda f: f.assign(amount_usd=f.pop("amount") * f.unit.map(RATES)), {}),
    ],
)
def test_ways_to_one_currency(change, settings):
    frame, dollars = payments(60)
    frame = change(frame.copy()).drop(columns=["unit"] * ("840" in str(settings)), errors="ignore")
    np.testing.assert_allclose(money(frame, **settings)[0], dollars, rtol=1e-6)


def test_a_model_of_one_currency_refuses_another(tmp_path):
    frame = payments(400)[0].assign(unit="USD")
    trained(frame[:350], SETTINGS | {"search.max_trees": 2}).save(tmp_path)
    bundle, later = Bundle.load(tmp_path), frame[350:]
    expected = scored(bundle, later)[0].score.tolist()
    for alike in later.drop(columns="unit"), later.assign(unit="usd"), later.assign(unit=None):
        assert scored(bundle, alike)[0].score.tolist() == expected
    later = later.assign(unit=["USD"] * 49 + ["JPY"])
    with pytest.raises(InputError, match=r"row 50, column 'unit'.*rates=\{USD: 1, JPY: RATE"):
        scored(bundle, later)
    requests = later.astype({"time": str}).to_dict("records")
    with pytest.raises(InputError, match=r"transactions\[49\]: the field 'unit' is not in USD"):
        RowScorer(bundle, bundle.log).parser.parse_many(requests)


def test_the_sign_of_later_amounts_must_be_trainings():
    frame = payments(60)[0].drop(columns="unit")
    table = load(frame.assign(amount="$5"))
    assert len(load_as(table, frame.assign(amount=["USD 5", "7"] * 30))) == 60
    named = frame.assign(amount="A$5", currency="AUD")
    assert len(load_as(load(named), named)) == 60
    with pytest.raises(InputError, match=r"'¥700' is not in \$"):
        load_as(table, frame.assign(amount="¥700"))


def test_a_missing_rate_and_an_unclear_currency_are_named():
    frame = payments(60)[0]
    with pytest.raises(InputError, match="also holds JPY"):
        load(frame, rates={"USD": 1, "EUR": 1.25})
    with pytest.raises(InputError, match=r"'other' or 'unit'.*currency=COLUMN"):
        load(frame.assign(other=frame.unit[::-1].to_numpy()))
    with pytest.raises(InputError, match="cannot be added"):
        load(frame.assign(amount=["$5", "¥700"] * 30))


@pytest.mark.parametrize(
    "settings",
    [{}, {"amount": "Debit,Credit"}, {"amount": "net", "derived": {"net": "price * 2"}}],
)
def test_a_derived_amount(settings):
    frame, dollars = payments(60)
    out = frame.index % 3 > 0
    frame = frame.drop(columns=["amount", "unit"]).assign(
        Debit=np.where(out, dollars, np.nan), Credit=np.where(out, 0, dollars), price=dollars / 2
    )
    amount, data = money(frame, **settings)
    assert amount.tolist() == dollars.tolist() and data.config.amount != "price"


@pytest.mark.parametrize("case", [str.lower, str.upper, str.swapcase])
def test_categories_in_other_letter_case_get_the_same_scores(converted, case):
    later = payments()[0][1400:]
    respelt = later.assign(**{name: later[name].map(case) for name in ("card", "unit", "shop")})
    scores, unseen = scored(converted, respelt)
    assert scores.score.tolist() == scored(converted, later)[0].score.tolist() and not unseen


def test_production_reads_a_new_runs_rows_in_its_own_letter_case(converted):
    later = payments()[0][1400:]
    respelt = later.assign(card=later.card.str.upper(), shop=later.shop.str.lower())
    table = as_read_by(converted, loaded(respelt, SETTINGS | {"rates": RATES}).table)
    expected = scored(converted, later)[0].score
    assert score_table(converted, table).score.tolist() == expected.tolist()


def test_mostly_unseen_columns_are_named(converted):
    later = payments()[0][1400:]
    unseen = scored(converted, later.assign(shop=later.shop + " Ltd", card=later.card + "y"))[1]
    assert [sentence.split("'")[1] for sentence in unseen] == ["card", "shop"]


def test_the_converted_amount_is_defined_in_words(converted):
    amount = Feature("row", of=("amount_in_usd",))
    assert definition(amount, converted) == "The payment's amount, converted to one currency."
