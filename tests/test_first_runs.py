"""From a processor's raw files to a model by following the messages, and again with new rows."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from reading_kit import load
from typer.testing import CliRunner

import gpufraud
from gpufraud.cli.app import app
from gpufraud.data.simulate.processor import DOLLARS, simulate_processor
from gpufraud.errors import InputError
from gpufraud.training.sources import configure

QUICK = {"trials": 1, "max_trees": 10, "folds": 2}


@pytest.fixture(scope="module")
def export():
    tables = simulate_processor(days=150, customers=300, seed=1)
    return {name: table.to_pandas() for name, table in tables.items()}


def write(export, folder, spelt=lambda frame: frame, **options):
    folder.mkdir()
    for name in "payments.csv", "disputes.csv", "customers.csv", "merchants.csv":
        spelt(export[name]).to_csv(folder / name, index=False, **options)
    return [
        folder / name for name in ("payments.csv", "disputes.csv", "customers.csv", "merchants.csv")
    ]


def test_the_messages_lead_to_a_right_model_that_can_be_retrained(
    export, home, tmp_path, monkeypatch
):
    command = ["tune", *map(str, write(export, tmp_path / "may"))]
    command += [f"--set=search.{key}={value}" for key, value in QUICK.items()]
    with pytest.raises(InputError) as asked:
        CliRunner().invoke(app, command, catch_exceptions=False)
    for answer in re.findall(r"--set '[^']+'", str(asked.value)):
        command += shlex.split(
            re.sub(r"(\w+): (RATE|1)", lambda m: f"{m[1]}: {DOLLARS[m[1]]}", answer)
        )
    done = CliRunner().invoke(app, command, catch_exceptions=False)

    bundle = gpufraud.load("payments:1").bundle
    card, schema = bundle.card, bundle.schema
    assert card.frauds == (export["disputes.csv"].reason == "fraudulent").sum()
    assert bundle.log.declined.sum() == (export["payments.csv"].status != "succeeded").sum()
    assert (schema.currency, schema.label_time) == ("USD", "created")
    assert "days_since_signup_date" in [*card.feature_names, *card.dropped]
    opening = done.stdout.partition("\n\nRead ")[0]
    for expected in "id = payment_id", "reason is 'fraudulent'", "Left out   status":
        assert expected in opening
    assert card.entities and all(" + ".join(key) in opening for key in card.entities)

    # The side tables are found again: the newer export where there is one, or else the old one.
    payments, disputes, customers, merchants = write(export, tmp_path / "june")
    merchants.unlink()
    card.config["search"]["scheduler"] = "tcp://127.0.0.1:9"
    config, _ = configure(payments, options={"labels": disputes}, earlier=bundle)
    assert [side.file for side in config.side_files] == [
        str(customers),
        str(tmp_path / "may" / "merchants.csv"),
    ]
    assert config.search.scheduler is None
    assert list(config.entities.values()) == card.entities
    # Two files for two tables, but one is the disputes; and a table is known by its columns too.
    customers = customers.rename(customers.with_name("june customers.csv"))
    again = gpufraud.tune(payments, disputes, customers, from_model="payments:1")
    assert len(again.card.config["side_files"]) == 2
    assert (again.card.entities, again.card.frauds) == (card.entities, card.frauds)
    assert again.card.fingerprint == card.fingerprint


def test_the_config_that_init_writes_reads_the_files_as_init_did(export, tmp_path):
    payments, disputes, *sides = write(export, tmp_path / "may")
    answers = {"labels": disputes, "fraud_values": "fraudulent"}
    config = gpufraud.init(payments, *sides, out=tmp_path / "payments.yaml", **answers)
    assert load(config).schema == load(payments, side_files=sides, **answers).schema


def test_the_same_files_saved_another_way_give_the_same_model(export, home, tmp_path):
    def respelt(frame):
        frame = frame[frame.columns[::-1]].copy()
        for name in frame.columns.intersection(["created_at", "created", "signup_date"]):
            frame[name] = pd.to_datetime(frame[name]).dt.strftime("%d.%m.%Y %H:%M:%S")
        for name in frame.columns.intersection(["status", "reason", "cvc_check"]):
            frame[name] = frame[name].str.upper()
        return frame.rename(columns=str.upper)

    def scores(files):
        run = gpufraud.tune(*files, fraud_values="fraudulent", rates=DOLLARS, **QUICK)
        return gpufraud.load(run.model).score(files[0], *files[2:], labels=files[1])["score"]

    plain = scores(write(export, tmp_path / "plain"))
    european = scores(write(export, tmp_path / "european", respelt, sep=";", decimal=","))
    assert plain.nunique() > 10
    np.testing.assert_array_equal(plain, european)
