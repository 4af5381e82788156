"""`explain` and `history`: in a worker, from Python and from the command line."""

import json
import zlib

import pandas as pd
import pytest
import serving_kit as kit
from serving_kit import CARD, ID, LABEL, TIME
from typer.testing import CliRunner

import gpufraud
from gpufraud.cli.app import app
from gpufraud.errors import InputError
from gpufraud.registry import Registry
from gpufraud.serving.lookup import history as history_module
from gpufraud.serving.lookup.explain import explain
from gpufraud.serving.lookup.history import history
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.retention import compact, expire
from gpufraud.serving.state.stores import Cursor

TERMINAL, PAN = "TERMINAL_ID", 4_111_111_111_111_111
LARGE = {"TX_AMOUNT": 50_000}


@pytest.fixture
def scorer(home):
    kit.register()
    return kit.worker()[0]


def result(scorer, row, **flags):
    return scorer.score([row], **flags)["results"][0]


def test_a_review_is_explained_as_score_did_also_after_a_promotion_and_compaction(scorer):
    *before, row = kit.as_requests(kit.later(30))
    scorer.score(before)
    told = result(scorer, row | LARGE, explain=True, dry_run=True)
    assert result(scorer, row | LARGE)["decision"] == "review" and told["reasons"]
    found, bundle = explain(scorer, row[ID]), scorer.served.bundle
    assert {name: found[name] for name in told.keys() - {"repeat"}}.items() <= told.items()
    assert (found.model, found.stored, found.note, found.label) == ("pay:1", True, None, None)
    assert found.thresholds.review_above == bundle.policy.review_above
    assert list(found.features) == bundle.featurizer.names
    assert found.features["TX_AMOUNT"] == found.amount == 50_000

    compact(scorer.store, 0, scorer.index.cursor.position)
    scorer.follower.folder.update()
    Registry().promote(kit.register("second"), "production")
    again = gpufraud.explain("pay", str(row[ID]))
    assert CARD in again.entities
    assert {**again, "entities": None} == {**found, "entities": None}


def test_a_rules_decline_keeps_its_expression_and_its_key_can_be_looked_up(scorer):
    expression = f"distinct(of={CARD}, by=device, over='1d') > 2"
    gpufraud.add_rule("pay", "testing", expression, "decline", force=True, fields=["device"])
    scorer, rows = kit.worker()[0], kit.as_requests(kit.later(3))
    scorer.score([row | {CARD: card, "device": "Phone"} for card, row in enumerate(rows)])
    device = gpufraud.history("pay", "device=Phone")
    assert [own.rule for own in device.transactions] == ["testing", None, None]
    assert (device.linked[0].column, device.linked[0].distinct) == (CARD, 3)
    assert "kept without device" in device.notes[0]
    gpufraud.remove_rule("pay", "testing")
    found = gpufraud.explain("pay", rows[2][ID])
    assert (found.decision, found.rule, found.rule_expression) == ("decline", "testing", expression)
    assert found.features[f"{CARD}_distinct_by_device_1d"] == 3


def test_an_approval_stores_nothing_and_is_rebuilt_without_what_came_later(scorer):
    frame = kit.later(200)
    rows = kit.as_requests(frame)
    results = scorer.score(rows)["results"]
    flagged = sum(own["decision"] != "approve" for own in results)
    assert len(read_records(scorer.store).of("explanations")) == flagged < 20
    place = next(at for at in range(50, 200) if results[at]["decision"] == "approve")
    found = explain(scorer, rows[place][ID])
    assert (found.score, found.stored, found.reasons) == (results[place]["score"], False, [])
    assert "rebuilt" in found.note and "equal those" in found.note
    batch = gpufraud.load("pay", live=False).features(frame.drop(columns=LABEL)).iloc[place]
    assert pd.Series(found.features, dtype=float).tolist() == pytest.approx(
        batch[list(found.features)].tolist(), nan_ok=True
    )
    earlier = str(frame[TIME][place] - pd.Timedelta(minutes=1))
    scorer.score([rows[place] | {ID: "late", TIME: earlier}])
    assert "arrived late" in explain(scorer, rows[place][ID]).note


def test_the_label_is_the_latest_verdict_or_legitimate_once_mature(scorer):
    first, second = kit.as_requests(kit.later(2))
    scorer.score([first, second])
    labels = [explain(scorer, first[ID]).label]
    for fraud in True, False:
        scorer.label([{"id": first[ID], "fraud": fraud}])
        labels.append(explain(scorer, first[ID]).label)
    assert labels == [None, True, False] and explain(scorer, first[ID]).label_time
    scorer.score([third := second | {ID: "refused", "TX_AMOUNT": 1}])
    scorer.label([{"id": third[ID], "declined": True}])
    scorer.score(kit.as_requests(kit.days(60, 61)[:1]))
    assert [explain(scorer, own[ID]).label for own in (second, third)] == [False, None]


@pytest.mark.parametrize("in_one_call", [True, False])
def test_a_reused_id_has_each_payments_own_explanation(scorer, in_one_call):
    first, second = kit.as_requests(kit.later(2))
    rows = [first | LARGE | {ID: "a"}, second | {ID: "a", "TX_AMOUNT": 20}]
    scores = kit.scores(scorer, rows, size=2 if in_one_call else 1)
    found = explain(scorer, "a")
    assert [(own.score, own.decision, own.stored) for own in (*found.earlier, found)] == [
        (scores[0], "review", True),
        (scores[1], "approve", False),
    ]


def test_an_expired_answer_keeps_its_decision_and_loses_its_id_and_reasons(scorer):
    [row] = kit.as_requests(kit.later(1))
    result(scorer, row | LARGE)
    scorer.follower.folder.update()
    expire(scorer.store, 0, 2**62)
    assert not len(read_records(scorer.store).of("explanations"))
    found = explain(scorer, row[ID])
    assert (found.decision, found.reasons, found.thresholds) == ("review", [], None)
    assert found.id.startswith("anon-") and "expired" in found.note


def test_history_lists_training_ingested_and_served_rows_with_their_links(scorer):
    ingested, indexed, recent = (kit.days(*own) for own in ((50, 53), (53, 56), (56, 58)))
    gpufraud.ingest("pay", ingested)
    scorer.score(kit.as_requests(indexed))
    scorer.follower.folder.update()
    scorer = kit.worker()[0]
    scorer.score(kit.as_requests(recent))
    everything = kit.days(0, 58)
    card = everything[everything[LABEL] == 1][CARD].mode()[0]
    own = everything[everything[CARD] == card][::-1].copy()
    served = own[ID].isin(pd.concat([indexed, recent])[ID])
    own.loc[served, LABEL] = 0
    reported = [indexed[indexed[CARD] == card][ID].tolist()[0], own[ID].tolist()[0]]
    own.loc[own[ID].isin(reported), LABEL] = 1
    scorer.label([{"id": each, "fraud": True} for each in reported])

    found = history(scorer, {CARD: card.item()})
    assert found == gpufraud.history("pay", f"card={card}")
    listed = pd.DataFrame(found.transactions)
    assert pd.to_datetime(listed["time"]).tolist() == own[TIME].tolist()
    assert listed["label"].eq(True).tolist() == own[LABEL].eq(1).tolist()
    assert listed["id"][served.to_numpy()].tolist() == own[ID][served].tolist()
    assert listed["decision"].notna().tolist() == served.tolist()
    assert listed["source"].unique().tolist() == ["served", "ingested", "training"]
    assert (found.payments, found.frauds) == (len(own), own[LABEL].sum())
    assert explain(scorer, found.transactions[-1].id).time == found.transactions[-1].time

    [terminals], expected = found.linked, own.groupby(TERMINAL)[LABEL].agg(["sum", "size"])
    assert sorted((link.frauds, link.payments) for link in terminals.entities) == sorted(
        expected.itertuples(index=False, name=None)
    )
    link = terminals.entities[0]
    shared = history(scorer, {TERMINAL: link.pseudonym, CARD: found.entity[CARD]}).transactions
    assert (len(shared), shared[-1].time, shared[0].time) == (link.payments, link.first, link.last)


def test_a_large_entity_says_that_only_its_latest_payments_count(scorer, monkeypatch):
    whole = history(scorer, {CARD: 1})
    monkeypatch.setattr(history_module, "MOST_PAYMENTS", 5)
    found = history(scorer, {CARD: 1}, limit=3)
    assert (found.payments, found.transactions) == (5, whole.transactions[:3])
    assert found.notes and not whole.notes


def test_no_card_number_is_stored_or_shown(scorer):
    [row] = kit.as_requests(kit.later(1))
    assert result(scorer, row | LARGE | {CARD: str(PAN)})["decision"] == "review"
    found = history(scorer, {CARD: "4111 1111 1111 1111"})
    assert [own.id for own in found.transactions] == [row[ID]]
    [stored] = read_records(scorer.store).of("explanations")["document"]
    seen = [found, explain(scorer, row[ID]), history(scorer, {TERMINAL: row[TERMINAL]})]
    kept = b"".join(block.data for block in scorer.store.read(Cursor())) + zlib.decompress(stored)
    assert (
        b"41111111" not in kept + json.dumps(seen).encode()
        and PAN.to_bytes(8, "little") not in kept
    )


def test_a_value_is_found_in_any_letter_case_without_a_live_state(home):
    kit.register("second")
    trained = kit.days(0, kit.TRAINING_DAYS)
    region = trained["REGION"][0]
    found = gpufraud.history("pay", {"REGION": region.upper()})
    assert found.payments == (trained["REGION"] == region).sum()
    assert gpufraud.history("pay", "REGION=nowhere").transactions == []
    assert not (home / "state").exists()


def test_a_model_without_ids_is_looked_up_by_the_ids_that_it_gave(home):
    kit.register("no ids")
    scorer, [row] = kit.worker()[0], kit.as_requests(kit.later(1))
    given = result(scorer, row | LARGE)["id"]
    assert explain(scorer, given).stored
    assert {own.id for own in history(scorer, {CARD: row[CARD]}).transactions} == {given, None}


def test_the_commands_print_json_or_text_and_name_mistakes(scorer):
    [row], own_id = kit.as_requests(kit.later(1)), "a\x1b[2Jb"
    told = result(scorer, row | LARGE | {ID: own_id}, explain=True)

    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    assert json.loads(run("explain", "pay", own_id, "--json"))["reasons"] == told["reasons"]
    assert told["reasons"][0]["text"] in run("explain", "pay", own_id)
    card = f"{CARD}={row[CARD]}"
    assert json.loads(run("history", "pay", card, "--json"))["transactions"][0]["id"] == own_id
    assert repr(own_id) in run("history", "pay", card)
    for arguments, words in (
        (("explain", "pay", "nothing"), "no payment with this id"),
        (("history", "pay", "7"), "COLUMN=VALUE"),
        (("history", "pay", f"{CARD}="), "is empty"),
        (("history", "pay", "colour=red"), f"not kept by 'colour', but by {CARD}"),
    ):
        with pytest.raises(InputError, match=words):
            run(*arguments)
