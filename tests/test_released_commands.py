"""A program that follows a release's README and docs keeps working.

Every release's frozen `examples.json` is parsed. The first release's is also run, made small and
quick but otherwise as it was written. What its docs give in tables and prose is spelt out here.
"""

import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
import released_kit as kit
import yaml
from released_kit import ID, LABEL, NAME, TIME, cli, cli_json

import gpufraud

ROLES = {"entity": ["CUSTOMER_ID", "TERMINAL_ID"], "label_delay": "7d"}
SMALL = {"days": 60, "customers": 60, "terminals": 120, "seed": 2}


def pages_of(release):
    return json.loads((release / "examples.json").read_text())


@pytest.fixture
def pages():
    return pages_of(kit.RELEASES[0])


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """The files that the pages name."""
    with chdir(tmp_path_factory.mktemp("exports")):
        gpufraud.simulate("all.parquet", days=220, customers=40, terminals=80, seed=3)
        rows = pd.read_parquet("all.parquet")[[ID, TIME, *ROLES["entity"], "TX_AMOUNT", LABEL]]
        day = (rows[TIME] - rows[TIME].min()).dt.days
        rows[day < 130].to_csv("payments.csv", index=False)
        for name in "since-export.csv", "export.csv", "new.csv":
            rows[day.between(130, 139)].to_csv(name, index=False)
        rows.to_csv("june.csv", index=False)
        rows.loc[rows[LABEL] == 1, [ID]].to_csv("chargebacks.csv", index=False)
        return Path.cwd()


@pytest.fixture(autouse=True)
def _folder(exports, tmp_path, monkeypatch):
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GPUFRAUD_STATE", raising=False)
    monkeypatch.chdir(shutil.copytree(exports, tmp_path / "work"))


def commands(page):
    return [shlex.split(line)[1:] for line in page["commands"]]


def quick(words):
    """The same command, with less data and time. Of a repeated option, the last counts."""
    words = list(words)
    if "--budget" in words:
        words[words.index("--budget") + 1] = "1s"
    elif words[0] == "tune":
        trees = 40 if "--from" in words else 1  # so that the gate prefers a retrained version
        words += ["--trials", 1, "--set", f"search.max_trees={trees}"]
    if words[0] == "simulate":
        sizes = {"days": 30, "customers": 300} if "ieee-cis" in words else SMALL
        words += [f"--{key}={size}" for key, size in sizes.items()]
    if words[1:2] == ["demo"]:
        words += [f"--set=simulate.{key}={size}" for key, size in SMALL.items()]
    return words


def follow(page):
    """Run a page's commands in order, but for `serve`. Each `--out` must then exist."""
    for words in commands(page):
        if words[0] != "serve":
            cli(*quick(words))
            assert "--out" not in words or Path(words[words.index("--out") + 1]).exists(), words


def execute(page, **names):
    for code in page["python"]:
        exec(re.sub(r'budget="\w+"', 'budget="1s"', code), names)
    return names


def aliases():
    return {alias: row["model"] for row in gpufraud.list_models() for alias in row["aliases"]}


@pytest.mark.parametrize("release", kit.RELEASES, ids=lambda folder: folder.name)
def test_every_command_and_option_is_still_there(release):
    """With `--help` a command is parsed and not run, so this covers clusters and `--host` too."""
    shown = [words for page in pages_of(release).values() for words in commands(page)]
    assert len(shown) > 30
    for words in shown:
        assert "Usage" in cli(*words, "--help")
    assert kit.run("tune", "--no-such-option", "--help").returncode == 2


def test_the_readme_goes_from_a_file_to_a_served_score(pages):
    readme = pages["README.md"]
    follow(readme)
    scores = pd.read_csv("scores.csv")
    assert list(scores)[:3] == [ID, "score", "decision"]
    assert scores[ID].equals(pd.read_csv("payments.csv")[ID])

    with kit.service(*commands(readme)[-1][1:]) as client:
        calls = readme["calls"] + pages["serving.md"]["calls"]
        answer, _, labelled = (kit.post(client, call["path"], **call["body"]) for call in calls)
        for path in "/", "/demo", "/readyz", "/livez", "/docs.json":
            assert client.get(path).status_code == 200, path
        wrong = calls[0]["body"]["transactions"][0] | {ID: 900002, TIME: "no time"}
        refused = client.post("/score", json={"transactions": [wrong]})
        kit.wait_until(lambda: "gpufraud_decisions_total" in client.get("/metrics").text)
    (result,) = answer["results"]
    assert (answer["model"], result["id"]) == (f"{NAME}:1", 900001)
    assert 0 <= result["score"] <= 1
    assert result["decision"] in ("approve", "review")
    assert result["reasons"][0].keys() >= {"about", "text", "feature", "contribution"}
    assert (labelled["accepted"], labelled["unknown"]) == (1, [])
    assert refused.status_code == 400
    assert TIME in refused.json()["error"]

    log = gpufraud.decisions(NAME)
    assert log["id"].tolist() == [900001, 900001]  # two pages give it to different payments
    assert log["score"][0] == pytest.approx(result["score"])
    columns = {"answered_at", "model", "version", "decision", "threshold", "decline_threshold"}
    assert columns <= set(log)

    names = execute(readme)
    assert names["scores"].index.equals(names["payments"].tail().index)
    assert names["scores"]["score"].between(0, 1).all()


def test_own_data(pages):
    follow(pages["own-data.md"])
    assert len(pd.read_csv("scores.csv")) == len(pd.read_csv("new.csv"))
    cli("score", NAME, "new.csv", "--out", "explained.csv", "--explain")
    assert "reasons" in pd.read_csv("explained.csv")


def test_configuration(pages):
    follow(pages["configuration.md"])
    assert aliases() == {"production": f"{NAME}:1"}
    assert "label_delay" in json.loads(cli("init", "--schema"))["properties"]


@pytest.mark.parametrize("page", ["configuration.md", "features.md"])
def test_a_pages_config_builds_features(pages, page):
    names = {LABEL: "is_fraud", TIME: "created_at", "TX_AMOUNT": "amount"}
    names |= {"CUSTOMER_ID": "card_id", "TERMINAL_ID": "merchant_id"}
    rows = pd.read_csv("payments.csv").rename(columns=names)
    card, shop = rows["card_id"], rows["merchant_id"]
    rows.assign(
        email=(card % 2).map({0: "a@gmail.com", 1: "b@hotmail.com"}),
        country=(shop % 2).map({0: "DE", 1: "FR"}),
        items=1 + rows.index % 3,
        card_age_days=card * 10,
        postcode=card % 7,
        latitude=45 + shop / 20,
        longitude=shop / 10,
        reviewer_note="seen",
    ).to_csv("payments.csv", index=False)
    (config,) = map(yaml.safe_load, pages[page]["yaml"])
    Path("config.yaml").write_text(yaml.safe_dump({"files": "payments.csv"} | config))
    cli("features", "config.yaml", "--out", "features.parquet")
    features = pd.read_parquet("features.parquet")
    assert len(features) == len(rows)
    named = {
        "configuration.md": {"amount_cents", "hour", "weekday"},
        "features.md": {
            *("frequency_of_card", "amount_mean_by_card_30d", "frauds_by_shop_7d"),
            *("price_per_item", "country_distinct_by_card_7d_when_night"),
        },
    }
    assert named[page] <= set(features)


def test_production_and_serving(pages):
    for words in commands(pages["production.md"]):
        if "--from" in words:
            Path("june.csv").replace("payments.csv")
        follow({"commands": [shlex.join(["gpufraud", *words])]})
    assert aliases()["production"] == f"{NAME}:1"
    assert "retrained on June" in [event["reason"] for event in gpufraud.model_history(NAME)]
    follow(pages["serving.md"])
    report = gpufraud.monitor(NAME)
    assert report["live_rows"] == len(pd.read_csv("export.csv"))
    parts = "batch", "holes", "unlogged_columns", "label_feed", "performance", "drift", "shadows"
    assert report.keys() >= set(parts)
    assert report["performance"].keys() >= {"so_far", "mature"}


def test_the_registry(pages):
    gpufraud.tune("payments.csv", trials=1, max_trees=1)
    follow(pages["registry.md"])
    assert aliases()["production"] == f"{NAME}:1"
    assert "too many reviews" in [event["reason"] for event in gpufraud.model_history(NAME)]
    assert list(Path("../home/bentos", NAME).glob("*/bento.yaml"))

    second = f"{NAME}:2"
    for verb, function, argument in (
        ("list", gpufraud.list_models, NAME),
        ("show", gpufraud.show_model, second),
        ("compare", gpufraud.compare_versions, second),
        ("history", gpufraud.model_history, NAME),
    ):
        assert cli_json("models", verb, argument) == function(argument)
    assert gpufraud.promote(second, on="june.csv", force=True)["previous"] == f"{NAME}:1"
    assert gpufraud.rollback(NAME, reason="again")["model"] == f"{NAME}:1"
    assert cli_json("models", "promote", second, "--to", "shadow")["alias"] == "shadow"
    assert gpufraud.unalias(f"{NAME}@shadow")["model"] == second
    assert gpufraud.export_model(second, "second.zip")["out"] == "second.zip"
    assert gpufraud.import_model("second.zip", name="other")["model"] == "other:2"
    for rule in (
        "--false-positive-rate 0.02",
        "--reviews-per-day 15",
        "--review-cost 5",
        "--decline-false-positive-rate 0.001",
    ):
        assert cli_json("models", "threshold", second, *rule.split())["model"] != second
    assert gpufraud.set_thresholds(second, false_positive_rate=0.03)["model"] == f"{NAME}:7"
    assert gpufraud.delete_model(f"{NAME}:3")["model"] == f"{NAME}:3"
    assert kit.run("models", "delete", f"{NAME}:1").returncode == 2
    with pytest.raises(gpufraud.InputError, match="production"):
        gpufraud.delete_model(f"{NAME}:1")


def test_the_analysis_commands(pages):
    """The IEEE-CIS preset's 434 columns are too slow here, so its commands are only parsed."""
    shown = [line for line in pages["analysis.md"]["commands"] if "ieee-cis --data" not in line]
    follow({"commands": shown})
    assert "<html" in Path("profile.html").read_text()
    assert list(Path("full").iterdir())


def test_a_notebook_and_its_results(pages):
    frame = pd.read_csv("payments.csv").rename(columns={LABEL: "is_fraud"})
    # Under the default delay this file's few terminal frauds cannot be learnt; large amounts can.
    frame.loc[frame["TX_AMOUNT"] > frame["TX_AMOUNT"].quantile(0.99), "is_fraud"] = 1
    names = execute(pages["analysis.md"], frame=frame)
    profile, board, run = names["profile"], names["board"], names["run"]
    assert all(result._repr_html_() for result in (profile, board, run))
    assert all(isinstance(finding, str) for finding in profile.findings)
    assert "XGBoost" in str(board)
    assert 0 <= run.holdout["roc_auc"] <= 1
    assert Path(run.report).is_file()
    assert gpufraud.show_model(run.model)["aliases"] == ["production"]
    assert len(names["features"].drop(columns=ID)) == len(frame)


def test_the_doctor(pages):
    (words,) = commands(pages["gpus.md"])
    assert "xgboost" in cli(*words).lower()
