"""Versions, aliases, history, checksums, export and import, on the real store."""

import functools
import getpass
import hashlib
import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from dataclasses import replace

import pytest
import serving_kit as kit

import gpufraud
from gpufraud import InputError
from gpufraud.registry import Registry, Version

pytestmark = pytest.mark.usefixtures("home")


def add(count):
    return [kit.register() for _ in range(count)]


def production():
    return Registry().resolve("pay").ref


def test_the_first_version_is_production_and_later_ones_are_candidates():
    first, second, third = add(3)
    resolve = Registry().resolve
    assert resolve("pay") == resolve("pay@production") == resolve("pay:1") == first
    assert (resolve("pay:2"), resolve("pay@candidate")) == (second, third)
    assert Version.from_folder(third.path) == third


@pytest.mark.parametrize(
    ("ref", "words"),
    [
        ("pay:7", "there is no pay:7; pay has versions 1 and aliases production"),
        ("pay:0", "there is no pay:0"),
        ("pay@candidate", "there is no pay@candidate"),
        ("pya", "no model 'pya' .* the models are pay"),
        ("pay:latest", "write NAME, NAME:3 or NAME@alias"),
        ("../pay", "is not a model"),
    ],
)
def test_a_wrong_reference_says_what_there_is(ref, words):
    add(1)
    with pytest.raises(InputError, match=words):
        Registry().resolve(ref)


def test_reading_an_empty_registry_creates_nothing(home):
    assert gpufraud.list_models() == []
    assert not home.exists()


def test_a_failed_tune_leaves_no_model_and_keeps_the_key():
    with pytest.raises(InputError, match="0 frauds"):
        gpufraud.tune(kit.days(0, 10).assign(TX_FRAUD=0), **kit.OPTIONS)
    registry = Registry()
    assert registry.names() == []
    assert registry.hash_key("pay") == registry.hash_key("pay") != registry.hash_key("other")


def test_bentoml_reads_the_store_and_finds_the_latest_version():
    from bentoml._internal.models.model import ModelStore

    first = kit.register()
    store = ModelStore(first.path.parents[1])
    assert str(store.get("pay:latest").tag) == first.tag
    second = kit.register()
    assert [str(model.tag) for model in store.list()] == [first.tag, second.tag]
    assert store.get("pay:latest").path == str(second.path)
    gpufraud.unalias("pay@candidate")
    gpufraud.delete_model("pay:2")
    assert [str(model.tag) for model in store.list()] == [first.tag]


def test_rollback_goes_one_promotion_further_back_each_time():
    _, second, third, fourth = add(4)
    for version in second, third:
        Registry().promote(version)
    assert gpufraud.rollback("pay")["model"] == production() == "pay:2"
    Registry().promote(fourth)
    assert [gpufraud.rollback("pay")["model"] for _ in range(2)] == ["pay:2", "pay:1"]
    with pytest.raises(InputError, match="no earlier production version"):
        gpufraud.rollback("pay")


def test_rollback_passes_over_a_deleted_version_and_refuses_a_damaged_one():
    first, second, third, fourth = add(4)
    for version in second, third, fourth:
        Registry().promote(version)
    gpufraud.delete_model("pay:3")
    assert gpufraud.rollback("pay")["model"] == "pay:2"
    (first.path / "trees.json").unlink()
    with pytest.raises(InputError, match=r"pay:1 is damaged: trees\.json is missing"):
        gpufraud.rollback("pay")
    assert production() == "pay:2"


def test_a_promotion_is_refused_if_production_changed_during_the_comparison():
    first, second, third = add(3)
    Registry().promote(second)
    with pytest.raises(InputError, match="pay:2 has just become production"):
        Registry().promote(third, replacing=first)
    assert production() == "pay:2"


def test_history_says_who_did_what_and_why():
    add(2)
    gpufraud.promote("pay:2", "shadow", reason="trial")
    gpufraud.promote("pay:2", reason="monthly")
    gpufraud.rollback("pay", reason="too many reviews")
    events = gpufraud.model_history("pay")
    assert [(e["action"], e["number"], e["alias"], e["reason"]) for e in events] == [
        ("register", 1, "production", ""),
        ("register", 2, "candidate", ""),
        ("promote", 2, "shadow", "trial"),
        ("promote", 2, "production", "monthly"),
        ("rollback", 1, "production", "too many reviews"),
    ]
    assert {event["user"] for event in events} == {getpass.getuser()}
    assert Registry().aliases("pay") == {"production": 1, "shadow": 2}


@pytest.mark.parametrize(
    ("ref", "words"),
    [
        ("pay", "name one version"),
        ("pay@candidate", "name one version"),
        ("pay:1", "in production"),
        ("pay:2", "unalias pay@candidate"),
    ],
)
def test_delete_protects_aliased_versions(ref, words):
    versions = add(2)
    with pytest.raises(InputError, match=words):
        gpufraud.delete_model(ref)
    assert [version.load().card for version in Registry().versions("pay")] == [
        version.card for version in versions
    ]


def test_a_deleted_version_is_gone_and_its_number_is_not_used_again():
    _, second = add(2)
    gpufraud.unalias("pay@candidate")
    gpufraud.delete_model("pay:2")
    assert not second.path.exists()
    assert kit.register().ref == "pay:3"
    with pytest.raises(InputError, match="production cannot be removed"):
        gpufraud.unalias("pay@production")


def test_every_file_in_the_folder_has_a_checksum():
    bundle = kit.register().load()

    def write(folder, _):
        bundle.save(folder)
        (folder / "notes.html").write_text("<p>")

    version, _ = Registry().register("pay", bundle, write=write)
    files = [path for path in version.path.iterdir() if path.name != "model.yaml"]
    assert len(files) > 6
    for path in files:
        good = path.read_bytes()
        path.write_bytes(good[:-1] + b"?")
        with pytest.raises(InputError, match=f"pay:2 is damaged: {path.name}"):
            gpufraud.load("pay:2")
        path.write_bytes(good)


def test_a_damaged_version_does_not_hide_the_others():
    first, _ = add(2)
    (first.path / "card.json").write_text("{}")
    damaged, good = gpufraud.list_models()
    assert "pay:1 is damaged" in damaged["error"]
    assert good["rows"] > 0


def test_a_ledger_from_a_later_gpufraud_is_refused(home):
    add(1)
    with closing(sqlite3.connect(home / "gpufraud" / "registry.sqlite")) as ledger:
        ledger.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        gpufraud.list_models()


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """The archive of pay:2. The registry is then another machine's, and empty."""
    add(2)
    archive = gpufraud.export_model("pay:2", tmp_path)["out"]
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "other machine"))
    return archive


def test_an_import_scores_alike_and_keeps_number_and_key(exported, home, monkeypatch):
    Registry().hash_key("pay")  # as a failed tune leaves it
    done = gpufraud.import_model(exported)
    assert done == {"model": "pay:2", "aliases": ["production"], "new": True}
    assert gpufraud.import_model(exported) == {**done, "new": False}
    scores, key = kit.batch_scores(kit.later(200)), Registry().hash_key("pay")
    monkeypatch.setenv("BENTOML_HOME", str(home))
    assert scores == kit.batch_scores(kit.later(200), "pay:2")
    assert key == Registry().hash_key("pay")


def test_an_import_replaces_no_version_but_supplies_a_good_copy(exported):
    gpufraud.import_model(exported)
    (Registry().resolve("pay").path / "trees.json").write_text("")
    assert gpufraud.import_model(exported)["model"] == "pay:3"
    assert gpufraud.promote("pay:3", force=True)["forced"]


def test_an_import_into_a_name_with_another_key_needs_a_new_name(exported):
    gpufraud.import_model(exported, "theirs")
    bundle = gpufraud.load("theirs").bundle
    Registry().register("pay", replace(bundle, featurizer=replace(bundle.featurizer, hash_key="x")))
    with pytest.raises(InputError, match=r"another secret key.*--name"):
        gpufraud.import_model(exported)
    with pytest.raises(InputError, match="cannot be a model's name"):
        gpufraud.import_model(exported, "../pay")
    assert [row["model"] for row in gpufraud.list_models()] == ["pay:1", "theirs:2"]


def rewrite(archive, name, change, reseal=True):
    with zipfile.ZipFile(archive) as old:
        files = {part: old.read(part) for part in old.namelist()}
    files[name] = change(files.get(name))
    if reseal:
        seal = json.loads(files["version.json"])
        seal["sha256"][name] = hashlib.sha256(files[name]).hexdigest()
        files["version.json"] = json.dumps(seal)
    with zipfile.ZipFile(archive, "w") as new:
        for part, content in files.items():
            new.writestr(part, content)


def with_keys(document, **keys):
    return json.dumps(json.loads(document) | keys).encode()


@pytest.mark.parametrize(
    ("name", "change", "reseal", "words"),
    [
        ("trees.json", lambda old: old[:100], False, r"pay:2 is damaged: trees\.json"),
        ("version.json", functools.partial(with_keys, format=99), False, "format 99"),
        ("bundle.json", functools.partial(with_keys, format=99), True, "pay:2: .*format 99"),
        ("bundle.json", lambda _: b"[]", True, "pay:2 is damaged"),
        ("history.npz", lambda _: b"\x80\x04N.", True, "pay:2 is damaged.*pickle"),
        ("custom_objects.pkl", lambda _: b"\x80\x04N.", True, "could run code"),
        ("model.yaml", lambda _: b"module: this", True, "could run code"),
        ("../outside", lambda _: b"", True, r"version\.json cannot be read"),
    ],
)
def test_a_bad_archive_is_refused_by_name(exported, name, change, reseal, words):
    rewrite(exported, name, change, reseal)
    with pytest.raises(InputError, match=rf"pay-2\.zip: .*{words}"):
        gpufraud.import_model(exported)
    assert Registry().names() == []


def test_files_without_a_checksum_are_not_imported(exported):
    rewrite(exported, "custom_objects.pkl", lambda _: b"\x80\x04N.", reseal=False)
    gpufraud.import_model(exported)
    assert not list(Registry().resolve("pay").path.glob("*.pkl"))


def test_other_files_are_refused(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n")
    with pytest.raises(InputError, match="not from `gpufraud models export`"):
        gpufraud.import_model(tmp_path / "rows.csv")
    with pytest.raises(InputError, match="No such file"):
        gpufraud.import_model(tmp_path / "absent.zip")


def test_listing_loads_no_numpy_and_tuning_and_scoring_no_bentoml():
    add(1)
    script = """
import sys, gpufraud, gpufraud.cli.app
assert gpufraud.list_models() and gpufraud.show_model("pay")
assert "numpy" not in sys.modules
assert gpufraud.tune and gpufraud.load("pay")
assert "bentoml" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
