"""The manual's examples, run as they are written."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml
from serving_kit import service
from training_kit import payments
from typer.main import get_command
from typer.testing import CliRunner

from gpufraud.cli.app import app
from gpufraud.config import Config

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
QUICK = {"search.max_trees": 20, "discovery.max_rounds": 0}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    """The arguments of each gpufraud command."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines = [re.sub(r"\$\(.*\)", "VALUE", line) for line in lines]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gpufraud ")]


def post_examples(page, client):
    calls = re.findall(r"curl localhost:3000(\S+) -d '(.*?)'", "".join(blocks(page, "sh")), re.S)
    return [client.post(path, content=body).raise_for_status().json() for path, body in calls]


def printed(arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, (arguments, done.output)
    return done.output


@pytest.fixture
def folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readme_goes_from_a_file_to_a_served_score(folder):
    """In this process, and with a quick fit in place of the budget."""
    (simulate, tune, evaluate, serve), shell = commands("README.md"), blocks("README.md", "sh")
    printed(simulate)
    subprocess.run(re.search("^head .*", "".join(shell), re.MULTILINE)[0], shell=True, check=True)
    assert tune[-2] == "--budget"
    printed([*tune[:-2], "--trials=1", *(f"--set={key}={value}" for key, value in QUICK.items())])
    later = len(pd.read_csv("payments.csv")) - len(pd.read_csv("earlier.csv"))
    assert f"payments:1 on {later:,} transactions" in printed(evaluate)
    with service("gpufraud", *serve) as server:
        (answer,) = post_examples("README.md", server.client)
        assert post_examples("serving.md", server.client)[-1] == {"accepted": 1, "unknown": []}
    assert answer["results"][0]["decision"] == "review", json.dumps(answer)
    (code,), names = blocks("README.md", "python"), {}
    exec(re.sub(r'budget="\w+"', f"trials=1, **{QUICK}", code), names)
    assert names["result"].rows == later
    assert names["result"].model.average_precision > 0.2


def _write_exports():
    rows = payments(days=220, customers=40)
    day = (rows.TX_DATETIME - rows.TX_DATETIME.min()).dt.days
    rows[day < 130].to_csv("payments.csv", index=False)
    for name in "since-export.csv", "new.csv":
        rows[day.between(130, 139)].to_csv(name, index=False)
    rows.to_csv("june.csv", index=False)
    rows[rows.TX_FRAUD == 1][["TRANSACTION_ID"]].to_csv("chargebacks.csv", index=False)


@pytest.mark.parametrize("page", ["own-data.md", "configuration.md", "production.md"])
def test_a_pages_commands_work_in_order(page, folder):
    _write_exports()
    steps = [arguments for arguments in commands(page) if arguments[0] != "serve"]
    for arguments in steps:
        if retrains := "--from" in arguments:
            Path("june.csv").replace("payments.csv")
        trees = f"search.max_trees={40 if retrains else 1}"  # so that the gate prefers the second
        quick = ["--trials", "1", "--set", trees] * (arguments[0] == "tune")
        printed(arguments + quick)
    assert len(steps) > 1


@pytest.mark.parametrize("page", PAGES)
def test_every_command_config_and_link_exists(page):
    for arguments in commands(page):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_parser(command.context_class(command)).parse_args(arguments)
    for block in blocks(page, "yaml"):
        Config().updated(yaml.safe_load(block))
    text = PAGES[page].read_text()
    for script in re.findall(r"\b(?:benchmarks|scripts|tests|examples)/[\w/]+\.py", text):
        assert (ROOT / script).exists()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
