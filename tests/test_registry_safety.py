"""Who can read a registry, where the hash key goes, and archives that are no export."""

import io
import json
import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import serving_kit as kit
from test_registry import rewrite, with_keys

import gpufraud
from gpufraud import InputError
from gpufraud.registry import Registry
from gpufraud.registry.keys import has_card_numbers
from gpufraud.registry.usage import pinned

pytestmark = pytest.mark.usefixtures("home")


def with_card_numbers(frame):
    return frame.assign(**{kit.CARD: frame[kit.CARD].astype("int64") * 1009 + 4111_1100_0000_0000})


def test_only_the_owner_can_read_the_registry_and_an_export(home, tmp_path):
    (home / "gpufraud").mkdir(mode=0o755, parents=True)  # as an earlier release left it
    before = os.umask(0o022)
    try:
        version = kit.register()
        export = Path(gpufraud.export_model("pay", tmp_path).out)
    finally:
        os.umask(before)
    own = [home / "gpufraud", home / "gpufraud" / "registry.sqlite", export, version.path]
    assert [p for p in (*own, *version.path.iterdir()) if p.stat().st_mode & 0o077] == []


def test_where_keys_are_card_numbers_the_hash_key_travels_apart(tmp_path, monkeypatch):
    options = kit.OPTIONS | {"ignore": ["REGION"], "max_trees": 5}
    gpufraud.tune(with_card_numbers(kit.days(0, 30)), **options)
    rows, key = with_card_numbers(kit.days(30, 31)), gpufraud.model_key("pay")
    expected = kit.batch_scores(rows)
    # A later version shares the key, so it must not give it away either.
    second = gpufraud.set_thresholds("pay", false_positive_rate=0.02)["model"]
    exported = gpufraud.export_model(second, tmp_path)
    files = [Path(exported.out), *tmp_path.glob("home/models/pay/*/*")]
    assert exported.key_apart and not any(key.encode() in file.read_bytes() for file in files)

    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "other machine"))
    with pytest.raises(InputError, match="set GPUFRAUD_HASH_KEY to what `gpufraud models key pay`"):
        gpufraud.import_model(exported.out)
    monkeypatch.setenv("GPUFRAUD_HASH_KEY", key[::-1])
    with pytest.raises(InputError, match="another model's key"):
        gpufraud.import_model(exported.out)
    monkeypatch.setenv("GPUFRAUD_HASH_KEY", key)
    gpufraud.import_model(exported.out)
    monkeypatch.delenv("GPUFRAUD_HASH_KEY")
    assert kit.batch_scores(rows) == expected
    assert gpufraud.export_model("pay", tmp_path / "again.zip").key_apart


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([378282246310005, 6011111111111117], True),
        ([180011453250192, 676173792455, "cash"], True),  # rarer brands, by Luhn's check
        (range(1_700_000_000_000, 1_700_000_001_000), False),
        (["411111******1111", 411111, "tok_4111111111111111"], False),
        ([], False),
    ],
)
def test_card_numbers_are_told_from_other_keys(values, expected):
    assert has_card_numbers([np.array(list(values), object)]) is expected


def test_a_version_that_a_service_has_pinned_is_not_deleted():
    kit.register()
    version = kit.register()
    gpufraud.unalias("pay@candidate")
    with pinned(version), pytest.raises(InputError, match="a running service uses pay:2"):
        gpufraud.delete_model("pay:2")
    assert gpufraud.delete_model("pay:2").model == "pay:2"


def zeros_in_a_zip(_):
    packed = io.BytesIO()
    np.savez_compressed(packed, zeros=np.zeros(60_000_000, np.int8))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "change", "reseal", "words"),
    [
        ("version.json", lambda old: with_keys(old, number=10**20), False, "cannot be read"),
        ("version.json", lambda old: with_keys(old, number=-1), False, "cannot be read"),
        ("version.json", lambda old: with_keys(old, name="\x1b[2J"), False, "cannot be read"),
        ("version.json", lambda _: b"[" * 100_000, False, "cannot be read"),
        ("holdout.npz", zeros_in_a_zip, True, "would unpack to 6. MB"),
        ("holdout.npz", lambda old: old[:100], True, "damaged"),
        ("card.json", lambda _: json.dumps([]).encode(), True, "damaged"),
    ],
)
def test_an_archive_that_no_export_wrote_is_refused(tmp_path, name, change, reseal, words):
    kit.register()
    archive = gpufraud.export_model("pay", tmp_path).out
    rewrite(archive, name, change, reseal)
    with pytest.raises(InputError, match=words):
        gpufraud.import_model(archive, "other")
    assert Registry().names() == ["pay"]


def test_an_archive_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "small.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("trees.json", bytes(5_000_000))
    with pytest.raises(InputError, match="would unpack to 5 MB"):
        gpufraud.import_model(tmp_path / "small.zip")


def test_a_name_may_be_without_a_production_version():
    bundle, registry = kit.register().load(), Registry()

    def with_precision(share):
        holdout = replace(bundle.card.holdout, roc_auc=0.5, average_precision=share)
        return replace(bundle, card=replace(bundle.card, holdout=holdout))

    assert registry.register("weak", with_precision(0.01))[1] == "candidate"
    assert gpufraud.set_thresholds("weak:1", false_positive_rate=0.02)["alias"] == "candidate"
    for verb in gpufraud.load, gpufraud.rollback, lambda _: gpufraud.compare_versions("weak:1"):
        with pytest.raises(InputError, match=r"weak has no production version; .* as in weak:2"):
            verb("weak")
    assert [row.aliases for row in gpufraud.list_models("weak")] == [[], ["candidate"]]
    assert registry.register("weak", with_precision(0.9))[1] == "production"
