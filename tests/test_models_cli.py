"""`gpufraud models`, as a user types it."""

import json
import shlex
import sys

import pytest
import serving_kit as kit

from gpufraud.cli.app import run


@pytest.fixture
def models(home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["gpufraud", "models", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            run()
        out, err = capsys.readouterr()
        assert stopped.value.code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return command


def test_an_empty_registry_says_how_to_begin(models):
    assert "gpufraud tune demo" in models("list")
    assert models("list --json") == []
    assert "no model 'pay'" in models("show pay", status=2)


def test_list_and_show(models):
    card = kit.register().card
    kit.register()
    _, first, second = (line.split() for line in models("list").splitlines())
    assert first[:2] == ["pay:1", "production"] and second[:2] == ["pay:2", "candidate"]
    assert f"{card['holdout']['roc_auc']:.3f}" in first
    assert [row["aliases"] for row in models("list pay --json")] == [["production"], ["candidate"]]
    assert "pay:2 @candidate" in models("show pay@candidate")
    assert models("show pay --json").items() >= card.items()


def test_compare_promote_and_roll_back(models):
    kit.register("first")
    kit.register("second")
    kit.later(10_000).to_csv("later.csv", index=False)
    comparison = models("compare pay:2 --on later.csv --json")
    assert (comparison["baseline"], comparison["rows"]) == ("pay:1", 10_000)
    assert f"pay:2 is {comparison['verdict']}." in models("compare pay:2 pay:1 --on later.csv")
    assert "name two different ones" in models("compare pay:1", status=2)

    kit.later(10).to_csv("few.csv", index=False)
    assert "--force" in models("promote pay:2 --on few.csv", status=2)
    done = models("promote pay:2 --on few.csv --force --reason '{new} [rules]'")
    assert "pay:2 is production, in place of pay:1, by force." in done
    assert "it was production already" in models("promote pay:2")
    assert "name alone: pay" in models("rollback pay:2", status=2)
    assert models("rollback pay") == "pay:1 is production again.\n"
    forced = models("history pay").splitlines()[-2]
    assert "promote (forced)" in forced and "{new} [rules]" in forced
    assert [event["forced"] for event in models("history pay --json")] == [0, 0, 1, 0]


def test_threshold_export_delete_and_import(models):
    kit.register()
    assert "Registered pay:2 as candidate" in models("threshold pay --reviews-per-day 20")
    assert models("export pay:2") == "Wrote pay:2 to pay-2.zip\n"
    assert ".zip" in models("export pay:2 --out rows.csv", status=2)
    assert "here already: pay:2" in models("import pay-2.zip")
    assert "name one version" in models("delete pay", status=2)
    models("unalias pay@candidate")
    assert models("delete pay:2") == "Deleted pay:2.\n"
    assert models("import pay-2.zip") == "Imported pay:3 as candidate.\n"
    assert models("show pay:3 --json")["config"]["decision"]["reviews_per_day"] == 20
