"""The tutorial, run as it is written but on a small export, and its pages in a browser."""

import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from browser_kit import chromium, drawn_charts, opened
from typer.testing import CliRunner

from gpufraud import InputError
from gpufraud.cli.app import app

TUTORIAL = (Path(__file__).parent.parent / "docs/tutorial.md").read_text()
QUICK = ["--trials", "1", "--set", "search.max_trees=20", "--set", "discovery.max_rounds=0"]
SMALLER = {
    "simulate": ["--customers", "1000"],
    "tune": QUICK,
    "backtest": [*QUICK, "--periods", "2"],
}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder, and what each command printed the last time that it ran."""
    folder, printed = tmp_path_factory.mktemp("tutorial"), {}
    lines = "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)).replace("\\\n", " ")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("BENTOML_HOME", str(folder / "home"))
        for line in lines.splitlines():
            expanded = re.sub(r"\$\((.*)\)", lambda inner: subprocess.getoutput(inner[1]), line)
            program, *words = shlex.split(re.sub(r"--budget \S+", "", expanded), comments=True)
            if program != "gpufraud":
                subprocess.run(line, shell=True, check=True)
                continue
            done = CliRunner().invoke(app, words + SMALLER.get(words[0], []))
            if "# stops" in line:
                assert isinstance(done.exception, InputError)
                printed["question"] = str(done.exception)
            else:
                assert done.exit_code == ("# exits 1" in line), (line, done.output, done.exception)
                printed[words[0]] = done.output
    return folder, printed


def test_it_goes_from_the_raw_export_to_money_saved_over_the_vendor(followed):
    printed = followed[1]
    assert "fraud_values" in printed["question"] and "rates" in printed["question"]
    assert re.search(r"saves [\d,]+ USD", printed["tune"]) and "Declines" in printed["models"]
    for command in "evaluate", "backtest":
        assert "better than vendor_score, and the lead is real" in printed[command]
        assert re.search(r"saves [\d,]+ USD over vendor_score", printed[command])
        assert "Declines hide outcomes" in printed[command]


def test_the_monitor_is_quiet_until_it_names_the_new_bin(followed):
    assert re.search(r"Alarm: recall has fallen .* have card_bin 499999", followed[1]["monitor"])


def test_a_rule_declines_the_attack(followed):
    decisions = pd.read_csv(followed[0] / "decisions.csv")
    is_attack = decisions.id.str.startswith("again_")
    assert is_attack.sum() > 10
    assert (decisions.decision[is_attack] == "decline").all()
    assert (is_attack == (decisions.rule == "new-bin")).all()


def test_a_declined_payment_is_looked_up(followed):
    for words in "again_", "decline by the rule new-bin", "card_bin == 499999", "=anon-":
        assert words in followed[1]["explain"]


def test_its_pages_draw_and_fit_a_phone(followed):
    with chromium() as browser:
        for name, charts in ("evaluation", 2), ("backtest", 4):
            with opened(browser, (followed[0] / f"{name}.html").as_uri()) as page:
                assert len(drawn_charts(page)) == charts
                assert "Saved over vendor_score" in page.inner_text(".tiles")
                page.set_viewport_size({"width": 390, "height": 800})
                page.wait_for_function("() => document.documentElement.scrollWidth <= 390")
