"""What a release wrote still opens, and gives the answers that the release gave.

The fixtures are from `scripts/freeze_release.py`, and are never made again. Results may gain
fields, but must keep those that they had.
"""

from pathlib import Path

import pandas as pd
import pytest
import released_kit as kit
from released_kit import ID, NAME, SIDE_FILE, cli, cli_json

import gpufraud

FIRST, SECOND = f"{NAME}:1", f"{NAME}:2"


@pytest.fixture(params=kit.RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """The release's folder. Its data is in the working directory, and the registry is empty."""
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GPUFRAUD_STATE", raising=False)
    monkeypatch.chdir(tmp_path)
    kit.unpack(request.param / "data.zip")
    return request.param


@pytest.fixture
def recorded(release):
    """What the release answered, with its registry in place."""
    kit.unpack(release / "home.zip", "home")
    return kit.read_json(release / "recorded.json.xz")


@pytest.fixture(params=["sqlite", "redis"])
def live(request, release, recorded):
    """Where the released state is, and what the release answered on it."""
    if request.param == "sqlite":
        kit.unpack(release / "sqlite.zip", "state")
        yield str(Path("state").resolve()), recorded["sqlite"]
        return
    kit.need_redis()
    with kit.redis_server() as url:
        kit.restore_redis(url, kit.read_json(release / "redis.json.xz"))
        yield url, recorded["redis"]


def assert_keeps(found, released, where="result"):
    """`found` has all that `released` has. Numbers may differ as they do between processors."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in found, f"{where} has lost {key}"
            assert_keeps(found[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), where
        for place, value in enumerate(released):
            assert_keeps(found[place], value, f"{where}[{place}]")
    elif isinstance(released, float):
        assert found == pytest.approx(released, rel=1e-5, abs=1e-9), where
    else:
        assert found == released, where


def aliases():
    return {alias: row["model"] for row in cli_json("models", "list") for alias in row["aliases"]}


def test_there_is_a_frozen_release():
    assert kit.RELEASES


def test_the_registry_lists_its_versions_and_their_history(recorded):
    assert_keeps(cli_json("models", "list"), recorded["list"])
    assert_keeps(gpufraud.list_models(NAME), recorded["list"])
    assert_keeps(cli_json("models", "history", NAME), recorded["history"])
    for model, card in recorded["show"].items():
        assert_keeps(cli_json("models", "show", model), card)


@pytest.mark.parametrize("model", [FIRST, SECOND])
def test_a_version_gives_its_scores(recorded, model):
    assert_keeps(kit.scored(model, "batch.csv"), recorded["scores"][model])
    frame = gpufraud.load(model).score(pd.read_csv("batch.csv"), pd.read_csv(SIDE_FILE))
    assert_keeps(kit.records(frame), recorded["scores"][model])


def test_the_export_is_imported_with_its_scores(release):
    scores = kit.read_json(release / "recorded.json.xz")["scores"][SECOND]
    kit.unpack(release / "export.zip")
    imported = cli_json("models", "import", "exported.zip")
    assert_keeps(imported, {"model": SECOND, "new": True})
    assert_keeps(kit.scored(SECOND, "batch.csv"), scores)


def test_the_export_is_known_to_the_registry_that_made_it(release, recorded):
    kit.unpack(release / "export.zip")
    assert_keeps(gpufraud.import_model("exported.zip"), {"model": SECOND, "new": False})


def test_a_version_is_compared_promoted_and_rolled_back(recorded):
    comparison = cli_json("models", "compare", SECOND)
    for key in "candidate", "baseline", "rows":
        assert comparison[key] == recorded["compare"][key]
    # The figures stand. Their intervals, and so the verdict, now allow for runs of fraud.
    for name, figure in recorded["compare"]["figures"].items():
        assert comparison["figures"][name]["difference"] == pytest.approx(figure["difference"])
    promoted = cli_json("models", "promote", f"{NAME}@candidate", "--force")
    assert promoted["forced"] == (comparison["verdict"] == "worse")
    assert aliases()["production"] == SECOND
    cli("models", "rollback", NAME)
    assert aliases()["production"] == FIRST
    history = cli_json("models", "history", NAME)
    assert_keeps(history[: len(recorded["history"])], recorded["history"])


def test_new_thresholds_keep_the_scores_and_can_be_exported(recorded):
    cli("models", "threshold", FIRST, "--reviews-per-day", 20)
    cli("models", "export", f"{NAME}:3", "--out", "third.zip")
    imported = cli_json("models", "import", "third.zip", "--name", "other")["model"]
    scores = [{"score": row["score"]} for row in recorded["scores"][FIRST]]
    assert_keeps(kit.scored(imported, "batch.csv"), scores)


def test_a_search_runs_on_the_released_study(recorded):
    """Its trials are reused only by the same gpufraud and XGBoost, but the file must open."""
    run = cli_json("tune", "second.yaml", "--trials", 3)
    assert_keeps(run, {"model": f"{NAME}:3", "alias": "candidate"})
    assert run["trials"] >= 3
    assert run["rows"] == recorded["show"][SECOND]["rows"]


def test_a_retrained_version_takes_over_the_settings_and_the_state(release, recorded):
    kit.unpack(release / "sqlite.zip", "state")
    sides = f"side_files=[{{file: {SIDE_FILE}, key: TERMINAL_ID}}]"
    run = cli_json("tune", "second.csv", "--from", NAME, "--trials", 1, "--set", sides)
    assert run["model"] == aliases()["candidate"] == f"{NAME}:3"
    config, earlier = gpufraud.show_model(run["model"])["config"], recorded["show"][FIRST]["config"]
    for key in "label", "label_delay", "derived", "entities", "history", "decision":
        assert_keeps(config[key], earlier[key], key)
    # It hashes ids as the release did, so it finds the rows that were served.
    state = str(Path("state").resolve())
    again = gpufraud.ingest(run["model"], "served.csv", SIDE_FILE, state=state)
    assert (again["rows"], again["added"]) == (len(recorded["sqlite"]["answers"]), 0)


def test_the_state_has_its_decisions_and_labels(live):
    state, recorded = live
    assert_keeps(kit.decision_log(state), recorded["decisions"])
    report, released = cli_json("monitor", NAME, "--state", state), recorded["monitor"]
    for key in "model", "answered", "live_rows", "labels", "performance", "shadows", "problems":
        assert_keeps(report[key], released[key], key)
    assert report["batch"]["different"] == 0 < report["batch"]["compared"]

    # The withdrawn report is among these, and an old file must not bring it back.
    reported = [label["id"] for label in recorded["labels"] if label.get("fraud")]
    assert recorded["corrected"] in reported
    pd.DataFrame({ID: reported}).to_csv("reported.csv", index=False)
    again = cli_json("ingest", NAME, "--labels", "reported.csv", "--state", state)
    assert (again["labels"], again["unknown_labels"]) == (0, 0)
    assert_keeps(gpufraud.monitor(NAME, state=state)["performance"], released["performance"])


def test_the_service_goes_on_from_the_state(live):
    state, recorded = live
    first = sorted(recorded["answers"], key=lambda answer: answer["id"])
    served = sorted(kit.requests("served.csv"), key=lambda row: row[ID])
    retries = served
    latest = kit.requests("latest.csv")
    with kit.service(NAME, "--state", state) as client:
        repeats = [answer | {"repeat": True} for answer in first]
        assert_keeps(kit.answers(client, retries, size=500), repeats, "retries")
        assert_keeps(kit.answers(client, kit.requests("later.csv")), recorded["later"], "later")

        cli("models", "promote", SECOND, "--force")
        kit.wait_for_version(client, SECOND, latest[0])
        assert_keeps(kit.answers(client, latest), recorded["promoted"], "promoted")
        assert_keeps(kit.answers(client, retries[:20]), repeats[:20], "retries")

        labelled = kit.post(client, "/label", labels=[{"id": recorded["corrected"], "fraud": True}])
        assert_keeps(labelled, {"accepted": 1, "unknown": []})

    log, every = kit.decision_log(state), first + recorded["later"] + recorded["promoted"]
    assert_keeps(log[: len(first)], recorded["decisions"])
    assert sorted(row["id"] for row in log) == sorted(answer["id"] for answer in every)
    assert cli_json("monitor", NAME, "--state", state)["batch"]["different"] == 0
