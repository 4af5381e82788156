"""Nothing is lost: outputs are whole, never over an input, and Ctrl-C keeps the study."""

import csv
import signal
import subprocess
import sys
from contextlib import closing

import exports
import pyarrow as pa
import pytest
from serving_kit import wait_until

import gpufraud
from gpufraud.data.io.files import write_table, written_whole
from gpufraud.errors import InputError
from gpufraud.training.search.study import Study


def test_a_spreadsheet_runs_nothing_in_a_csv_that_we_write(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+A1*2", "-2+3", "\t=1", "\r=1", "=A1\n", "-\n1+cmd|x"]
    plain = ["-12", "+254700000001", "a=b", "-1.5e-3"]
    write_table(pa.table({"=id": formulas + plain, "n": [-1.5] * 12}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        first, numbers = zip(*csv.reader(file), strict=True)
    assert list(first) == [f"'{text}" for text in ["=id", *formulas]] + plain
    assert set(numbers) == {"n", "-1.5"}


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (out := tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), written_whole(out) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(out, "old")]


def test_no_output_replaces_or_joins_an_input(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "parts").mkdir()
    source, labels = exports.processor(tmp_path), tmp_path / "disputes.csv"
    (folder / "1.csv").hardlink_to(source)
    (tmp_path / "link.csv").symlink_to(source)
    model = gpufraud.load(
        gpufraud.tune(source, labels=labels, trials=1, max_trees=5, folds=2).model
    )
    before = source.read_bytes(), labels.read_bytes()
    for given, out in [
        *((source, out) for out in (source, labels, tmp_path / "link.csv", tmp_path / "s.txt")),
        (folder, folder / "scores.csv"),
        (f"~/{source.name}", source),
    ]:
        with pytest.raises(InputError, match=out.name):
            model.score_to_file([given], out, labels)
        with pytest.raises(InputError, match=out.name):
            gpufraud.build_features({"files": [str(given)]}, labels=labels, out=out)
    assert (source.read_bytes(), labels.read_bytes()) == before


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_keeps_the_finished_trials_and_says_how_to_go_on(home, tmp_path):
    def trials():
        for file in home.rglob("studies.sqlite"):
            with closing(Study(file, "")._connect(file)) as study:
                return study.execute("SELECT record FROM work WHERE kind = 'Trial'").fetchall()
        return []

    source = exports.sparkov(tmp_path)
    flags = ["--trials", "100", "--set", "max_trees=20", "--set", "discovery.enabled=false"]
    with subprocess.Popen(
        [sys.executable, "-m", "gpufraud", "tune", source, *flags],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: len(trials()) >= 2 or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        message = process.communicate(timeout=60)[1]
    assert process.returncode in (130, -signal.SIGINT), message
    assert message.endswith("run the same command to go on.\n")
    assert "Traceback" not in message
    kept = trials()
    run = gpufraud.tune(source, trials=len(kept) + 1, max_trees=20, **{"discovery.enabled": False})
    assert (run.model, trials()[:-1]) == ("fraudtrain:1", kept)
