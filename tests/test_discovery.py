"""Finding entities, and choosing features."""

import numpy as np
import pytest
from training_kit import feature_table, payments

import gpufraud
from gpufraud.data.simulate import simulate_ieee_cis

NO_ENTITIES = {"entities": {}}


def _with_noise(frame):
    random = np.random.default_rng(0)
    return frame.assign(**{f"noise{n}": random.integers(n, size=len(frame)) for n in (5, 50, 500)})


def test_customers_and_terminals_are_found_and_noise_is_not():
    frame = _with_noise(payments(customers=400))
    found = feature_table(
        frame.rename(columns={"CUSTOMER_ID": "a", "TERMINAL_ID": "b"}), NO_ENTITIES
    )
    assert {("a",), ("b",)} <= set(found.entities.values())
    assert all(key[0] in "ab" for key in found.entities.values())


def test_an_entity_known_by_its_name_is_no_feature_itself():
    found = feature_table(payments(), NO_ENTITIES | {"cleaning.importance_kept": None})
    assert {"CUSTOMER_ID", "TERMINAL_ID"} <= set(found.entities)
    own = [f for f in found.featurizer.features if "ID" in f.name and not f.uses_history]
    assert own == []


def test_a_column_set_on_a_fifth_of_the_frauds_and_no_other_row_is_left_out():
    frame = payments()
    frame["case_type"] = np.where((frame.TX_FRAUD == 1) & (frame.index % 5 == 0), "x", None)
    assert "disguise" in feature_table(frame).dropped["case_type"]


@pytest.mark.parametrize("frauds", [13, 20, 30, 45, 80])
def test_among_few_frauds_only_a_leak_is_taken_for_one(frauds):
    frame, random = payments(), np.random.default_rng(frauds)
    frame["TX_FRAUD"] = frame.index % (len(frame) // frauds) == 0
    shifts = {"noise": 0, "useful": 1.5, "leak": 20}
    frame = frame.assign(**{n: random.normal(by * frame.TX_FRAUD) for n, by in shifts.items()})
    dropped = feature_table(frame).dropped
    assert [name for name, reason in dropped.items() if "disguise" in reason] == ["leak"]


def test_no_entity_is_found_where_there_is_none():
    frame = _with_noise(payments(customers=400)).drop(columns=["CUSTOMER_ID", "TERMINAL_ID"])
    frame["TX_FRAUD"] = np.random.default_rng(1).random(len(frame)) < 0.02
    assert feature_table(frame, NO_ENTITIES).entities == {}


def test_a_recurring_column_named_like_a_card_is_an_entity_even_with_few_frauds():
    frame = payments(customers=40).rename(columns={"CUSTOMER_ID": "Card Number"})
    frame = frame.drop(columns="TERMINAL_ID").assign(user_id=frame.index * 7 % 10_007)
    frame["TX_FRAUD"] = np.random.default_rng(1).random(len(frame)) < 0.005
    assert list(feature_table(frame, NO_ENTITIES).entities.values()) == [("Card Number",)]


def test_a_day_count_becomes_a_date_in_a_key():
    frame = simulate_ieee_cis(customers=15_000)["train_transaction.csv"]
    frame = frame.select([name for name in frame.column_names if name[0] not in "VM"])
    found = feature_table(
        frame, {**NO_ENTITIES, "discovery.max_entities": 2, "time_unit": "s", "label_delay": "30d"}
    )
    assert any({"card1", "D1_date"} <= set(key) for key in found.entities.values())


def test_a_ratio_that_decides_fraud_is_found():
    frame, random = payments(), np.random.default_rng(0)
    frame["spent"], frame["limit"] = random.lognormal(4, 1.5, (2, len(frame)))
    frame["TX_FRAUD"] = random.random(len(frame)) < np.where(
        frame.spent > 20 * frame.limit, 0.5, 0.01
    )
    names = feature_table(frame, NO_ENTITIES).featurizer.names
    assert {"spent_per_limit", "limit_per_spent"} & set(names)


def test_groups_of_history_stay_only_where_they_help():
    frame = payments(customers=240)
    tested = {"search.trials": 2, "discovery.max_rounds": 0}
    chance = feature_table(frame.assign(TX_FRAUD=frame.index % 50 == 0), tested)
    assert not any("trend" in name for name in chance.featurizer.names)
    useful = feature_table(frame, tested)
    assert any(name.startswith("TX_AMOUNT_ratio_by_customer") for name in useful.featurizer.names)
    (recent,) = (finding for finding in useful.found.findings if finding.part == "recent fraud")
    assert recent.kept
    assert recent.gain > 0.01


@pytest.mark.parametrize("keep", [[], ["reason", "old_score"]])
def test_the_label_in_disguise_is_left_out_unless_listed(keep):
    frame, random = payments(), np.random.default_rng(0)
    noise = random.normal(size=len(frame))
    frame["reason"] = np.where((frame.TX_FRAUD == 1) & (noise > -0.3), "stolen", None)
    frame["old_score"] = 8 * frame.TX_FRAUD + noise
    frame["strong"] = 2 * frame.TX_FRAUD + random.normal(size=len(frame))
    result = feature_table(frame, {"keep": keep})
    names = set(result.featurizer.names)
    assert "strong" in names
    assert names & {"reason", "old_score"} == set(keep)
    assert keep or all("disguise" in result.dropped[name] for name in ("reason", "old_score"))


def test_collinear_columns_go_only_if_the_auc_holds():
    frame, random = payments(customers=400), np.random.default_rng(0)
    base, other = random.normal(size=(2, len(frame)))
    settings = {
        "cleaning": {"max_vif": 10, "importance_kept": None, "leak_auc": None},
        "history": [],
    }

    def collinear(label, second):
        dropped = feature_table(
            frame.assign(TX_FRAUD=label, C1=base.round(), C2=second), settings
        ).dropped
        return [name for name, reason in dropped.items() if "collinear" in reason]

    assert len(collinear((base > 1.5) & (other > 0), base.round() * 2 + 1)) == 1
    # Nearly equal too, but fraud is where the two disagree.
    rare = other > 2.3
    assert collinear(rare, base.round() + rare) == []


def test_the_preset_runs_on_the_full_shape_and_finds_the_planted_cards(home, tmp_path):
    gpufraud.simulate(tmp_path, "ieee-cis", customers=8_000)
    small = {"trials": 1, "max_trees": 60}
    run = gpufraud.tune("ieee-cis", data=tmp_path, **small)
    assert (run.card["columns"], run.card["skipped"]) == (431, {})
    assert "fraud_share_by_cardholder" in run.card["feature_names"]

    table = gpufraud.build_features("ieee-cis", data=tmp_path)
    label = np.loadtxt(tmp_path / "train_transaction.csv", delimiter=",", skiprows=1, usecols=1)
    assert label[table.fraud_share_by_cardholder > 0].mean() > 0.9
    assert label[table.fraud_share_by_card_address > 0].mean() < 0.8

    tests = [tmp_path / "test_transaction.csv", tmp_path / "test_identity.csv"]
    gpufraud.load(run.model).score_to_file(tests, tmp_path / "submission.csv", kaggle=True)
    lines = (tmp_path / "submission.csv").read_text().splitlines()
    assert lines[0] == "TransactionID,isFraud"
    ids = [line.partition(",")[0] for line in tests[0].read_text().splitlines()[1:]]
    assert [line.partition(",")[0] for line in lines[1:]] == ids
    assert all(0 < float(line.partition(",")[2]) < 1 for line in lines[1:])
