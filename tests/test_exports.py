"""Exports of ten shapes, each from `tune` to a scored file and a served score."""

import json

import exports
import numpy as np
import pandas as pd
import pytest
from serving_kit import LiveScorer, open_store, resolve

import gpufraud
from gpufraud.progress import Progress

# The options that a user must give, the roles that are found, and the columns left out.
SHAPES = {
    "processor": (
        {"labels": "disputes.csv"},
        "label = disputes.csv, time = Created date (UTC), id = id, amount = Amount",
        "Amount Refunded|Status|Card Name|Card Address Line1|Disputed Amount",
    ),
    "ledger": (
        {},
        "label = Fraud Ind, time = Trans Date + Trans Time, id = Reference No, "
        "amount = Billing Amount",
        "Post Date|Cardholder Name|Account Opened|Running Balance",
    ),
    "mobile_money": (
        {},
        "label = FraudResult, time = initiated_at, id = TransactionId, amount = amount_ugx",
        "completed_at|sender_balance_after",
    ),
    "european_workbook": (
        {},
        "label = Betrug, time = Buchungsdatum + Uhrzeit, id = Belegnummer, amount = Betrag (€)",
        "Karteninhaber|Straße|Geschlecht",
    ),
    "european_csv": (
        {},
        "label = Betrug, time = Buchungsdatum + Uhrzeit, id = Belegnummer, amount = Betrag (€)",
        "Karteninhaber|Straße|Geschlecht",
    ),
    "parquet_folder": (
        {},
        "label = is_chargeback, time = created_at, id = payment_id, amount = amount",
        "event_date|updated_at|tags|month",
    ),
    "sparkov": (
        {},
        "label = is_fraud, time = trans_date_trans_time, id = trans_num, amount = amt",
        "first|last|street|gender|dob|unix_time",
    ),
    "paysim": (
        {"time_unit": "h"},
        "label = isFraud, time = step, id = none, amount = amount",
        "newbalanceOrig|isFlaggedFraud",
    ),
    "banksim": (
        {"time_unit": "d"},
        "label = fraud, time = step, id = none, amount = amount",
        "age|gender",
    ),
    "tabformer": (
        {},
        "label = Is Fraud?, time = Year + Month + Day + Time, id = none, amount = Amount",
        "",
    ),
}
PRIVATE = [*exports.FIRST, *exports.LAST, exports.STREET, exports.CARD_PREFIX]
QUICK = {"trials": 1, "max_trees": 10, "folds": 2, "discovery.enabled": False}


def as_a_client_reads(source):
    """The export's rows as text, by another reader than ours."""
    if source.is_dir():
        return pd.json_normalize(pd.read_parquet(source).to_dict("records")).astype(str)
    if source.suffix == ".xlsx":
        return pd.read_excel(source, "Daten", header=2, dtype=str, engine="calamine")
    options = {
        "transfers.tsv.gz": {"sep": "\t"},
        "Umsätze.csv": {"sep": ";", "encoding": "cp1252"},
        "Card Ledger 2018.csv": {"skiprows": 3, "nrows": len(exports.payments())},
    }
    return pd.read_csv(source, dtype=str, keep_default_na=False, **options.get(source.name, {}))


@pytest.mark.parametrize("shape", SHAPES)
def test_an_export_is_tuned_scored_and_served(shape, home, tmp_path, monkeypatch):
    options, roles, left_out = SHAPES[shape]
    monkeypatch.chdir(tmp_path)
    source, payments, progress = getattr(exports, shape)(tmp_path), exports.payments(), Progress()
    rows = as_a_client_reads(source)
    card = [name for name in rows if rows[name].str.startswith(exports.CARD_PREFIX).any()]
    entities = {"entity": card} if card else {}
    run = gpufraud.tune(source, progress=progress, **QUICK, **options, **entities)
    assert f"Roles: {roles}." in progress.notes
    assert (run.card["rows"], run.card["frauds"]) == (len(payments), payments.fraud.sum())
    model = gpufraud.load(run.model)
    assert "|".join(model.bundle.schema.left_out) == left_out

    model.score_to_file([source], tmp_path / "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv", dtype=str)
    assert len(scores) == len(payments)
    rows = rows[-20:].reset_index(drop=True)
    if id_name := model.bundle.schema.id:
        assert scores[id_name][-20:].tolist() == rows[id_name].tolist()
        rows[id_name] = "9" + rows[id_name]
    live_scorer = LiveScorer(resolve(run.model), open_store(run.model.partition(":")[0], None))
    (served,) = live_scorer.score(rows[-1:].to_dict("records"), explain=True)["results"]
    assert served["score"] == model.score(rows[-1:]).score.item()
    progress.note(json.dumps(served["reasons"], ensure_ascii=False))

    stored = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    everything = b"".join([*stored, " ".join(progress.notes).encode()])
    numbers = payments.card.unique().astype(np.uint64)
    secrets = [*(text.encode() for text in PRIVATE), *(number.tobytes() for number in numbers)]
    assert [secret for secret in secrets if secret in everything] == []


def test_a_profile_names_nobody(tmp_path):
    source = exports.sparkov(tmp_path)
    gpufraud.profile(source, out=tmp_path / "p.html", keep=["first", "street"])
    page = (tmp_path / "p.html").read_text()
    assert "grocery_pos" in page
    assert [text for text in PRIVATE if text in page] == []


def test_a_date_that_a_model_cannot_read_is_an_error_not_a_missing_feature(tmp_path):
    rows = as_a_client_reads(exports.ledger(tmp_path))[:300]
    rows.loc[5, "Account Opened"] = "soon"
    derived = {"age": "day - days(col('Account Opened'), '%m/%d/%Y')"}
    with pytest.raises(gpufraud.InputError, match=r"Account Opened.*'soon' is not a time"):
        gpufraud.build_features(rows, derived=derived, time_format="%m/%d/%Y %I:%M:%S %p")
