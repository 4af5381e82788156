"""The command line, as a user's script sees it."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from released_kit import run
from training_kit import payments

import gpufraud
from gpufraud.engine import gpu_obstacle, memory_advice
from gpufraud.model.parity import ParityError
from gpufraud.model.row import RowScorer
from gpufraud.registry import Registry

QUICK = ["--trials", "1", "--label-delay", "7d", "--set", "search.max_trees=40"]


def run_alone(*arguments):
    """In a process of its own, where `run` uses this one."""
    command = [sys.executable, "-m", "gpufraud", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def file(home, tmp_path):
    frame = payments()
    pd.concat([frame, frame[:10]]).to_csv(tmp_path / "payments.csv", index=False)
    return tmp_path / "payments.csv"


def test_tune_then_score_then_retrain(file, tmp_path):
    entities = "--entity", "CUSTOMER_ID", "--entity", "TERMINAL_ID"
    done = run_alone("tune", file, *entities, *QUICK, "--json")
    summary, frame = json.loads(done.stdout), payments()
    assert summary["model"] == "payments:1"
    assert (summary["rows"], summary["frauds"]) == (len(frame), frame.TX_FRAUD.sum())
    assert summary["entities"] == [["CUSTOMER_ID"], ["TERMINAL_ID"]]
    assert summary["cv"]["scheme"] == "month-group-kfold"
    assert summary["holdout"]["roc_auc"] > 0.7
    assert "label = TX_FRAUD" in done.stderr

    scored = json.loads(
        run_alone("score", "payments", file, "--out", tmp_path / "s.csv", "--json").stdout
    )
    scores = pd.read_csv(tmp_path / "s.csv", float_precision="round_trip")
    assert scored["model"] == "payments:1"
    assert list(scores) == ["TRANSACTION_ID", "score", "decision"]
    assert scores.score[:-10].tolist() == gpufraud.load("payments").score(frame).score.tolist()
    assert scores[-10:].to_numpy().tolist() == scores[:10].to_numpy().tolist()

    again = run("tune", file, "--from", "payments")
    for words in (
        "payments:2 as candidate",
        "CUSTOMER_ID; TERMINAL_ID",
        "of frauds",
        "serve payments:2",
    ):
        assert words in again.stdout


def test_score_measures_only_rows_later_than_training_with_their_chargebacks(home, tmp_path):
    frame, files = payments(), {name: tmp_path / f"{name}.csv" for name in ("all", "cb", "out")}
    frame = frame.drop_duplicates("TX_DATETIME")
    tuned = gpufraud.tune(
        frame[:-3000], trials=1, max_trees=40, label_delay="7d", labels_as_of="final"
    )
    frame.drop(columns="TX_FRAUD").to_csv(files["all"], index=False)
    frame[frame.TX_FRAUD == 1].TRANSACTION_ID.to_csv(files["cb"], index=False)
    summary = gpufraud.load(tuned.model).score_to_file([files["all"]], files["out"], files["cb"])
    assert summary["rows_too_early_to_measure"] == len(frame) - 3000
    assert summary["metrics"]["rows"] == 3000
    assert summary["metrics"]["frauds"] == frame.TX_FRAUD[-3000:].sum()


def test_features_of_a_few_rows_can_be_checked_by_eye(home, tmp_path):
    (tmp_path / "few.csv").write_text(
        "id,time,card,amount,fraud\nd,4,A,4,0\na,1,B,1,0\nc,3,B,3,1\nb,2,A,2,0\n"
    )
    flags = ["--time-unit", "s", "--entity", "card", "--out", tmp_path / "out.csv"]
    assert run("features", tmp_path / "few.csv", *flags).returncode == 0
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.id.tolist() == list("dacb")
    assert table.amount_sum_by_card_1d.tolist() == [6, 1, 4, 2]


def test_simulated_rows_feed_the_handbook_preset(home, tmp_path):
    sizes = ["--days", 60, "--customers", 100, "--terminals", 200]
    assert "transactions.parquet" in run("simulate", *sizes, "--out", tmp_path / "data").stdout
    card = gpufraud.tune("handbook", data=tmp_path / "data", trials=1, max_trees=40).card
    assert card["rows"] == len(pd.read_parquet(tmp_path / "data" / "transactions.parquet"))


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--label", "TX_FRAUDS"], "did you mean 'TX_FRAUD'"),
        (["--entity", "CARD"], "no column 'CARD'"),
        (["--budget", "soon"], "'soon' is not a duration"),
        (["--set", "search.trails=3"], "did you mean 'trials'"),
        pytest.param(
            ["--device", "cuda"],
            "--device cuda cannot be used",
            marks=pytest.mark.skipif(not gpu_obstacle(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_exits_2_and_registers_nothing(file, flags, named):
    done = (run_alone if "--label" in flags else run)("tune", file, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr
    assert "Traceback" not in done.stderr
    assert Registry().names() == []


def test_a_model_that_the_service_would_score_differently_is_not_registered(home, monkeypatch):
    right = RowScorer.features
    monkeypatch.setattr(RowScorer, "features", lambda *a, **k: right(*a, **k) * 1.001)
    with pytest.raises(ParityError, match="in training but"):
        gpufraud.tune(payments(), entity="CUSTOMER_ID", trials=1, max_trees=40)
    assert Registry().names() == []


def test_running_out_of_memory_gives_advice():
    with pytest.raises(gpufraud.InputError, match="legit_share"), memory_advice():
        bytearray(2**60)


def test_help_loads_no_heavy_library():
    check = "import sys, gpufraud.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not {"numpy", "pandas", "pydantic", "xgboost", "bentoml"} & set(loaded)
