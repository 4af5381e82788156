"""Concurrent runs, `kill -9` and a full disk leave the registry whole."""

import itertools
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import serving_kit as kit
from bentoml._internal.models.model import ModelStore

import gpufraud
from gpufraud.registry import Registry

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

# For each line read, forks a child that makes one change and is killed at that line of the
# registry's code that it runs. A line in a loop counts once.
KILLER = """
import os, signal, sys
from gpufraud.registry import Registry
registry = Registry()
bundle, second = registry.resolve("pay").load(), registry.resolve("pay:2")
WATCHED = {"Registry.register", "Registry.delete", "ModelStore.add", "ModelStore.sweep", "seal"}

def trace(frame, event, _):
    if frame.f_code.co_qualname in WATCHED:
        seen.add((frame.f_code, frame.f_lineno))
        if len(seen) == int(line):
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

for line in sys.stdin:
    if not os.fork():
        seen = set()
        sys.settrace(trace)
        registry.register("pay", bundle) if sys.argv[1] == "save" else registry.delete(second)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def in_bentoml(home):
    return {str(model.tag) for model in ModelStore(home / "models").list()}


def assert_whole(home):
    """Gives the version numbers, after checking that the next change clears what was left."""
    registry = Registry()
    versions = registry.versions("pay")
    for version in versions:
        version.verify()
    assert {version.tag for version in versions} <= in_bentoml(home)
    assert set(registry.aliases("pay").values()) <= {version.number for version in versions}
    added = kit.register()
    assert in_bentoml(home) == {version.tag for version in (*versions, added)}
    assert not list((home / "gpufraud" / "pending").iterdir())
    return tuple(version.number for version in versions)


@pytest.mark.parametrize(("change", "after"), [("save", (1, 2, 3, 4)), ("delete", (1, 3))])
def test_a_change_killed_at_any_line_is_whole_or_absent(home, tmp_path, change, after):
    for _ in range(3):
        kit.register()
    shutil.copytree(home, tmp_path / "before")
    command, outcomes = [sys.executable, "-c", KILLER, change], []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as killer:
        for line in itertools.count(1):
            killer.stdin.write(b"%d\n" % line)
            killer.stdin.flush()
            status = int(killer.stdout.readline())
            outcomes.append(assert_whole(home))
            if status != -signal.SIGKILL:
                break
            shutil.rmtree(home)
            shutil.copytree(tmp_path / "before", home)
    assert status == 0
    assert [numbers for numbers, _ in itertools.groupby(outcomes)] == [(1, 2, 3), after]


@pytest.mark.parametrize("room", [0, 30_000])
def test_a_full_disk_registers_nothing(home, room):
    kit.register()
    script = f"""
import resource
from gpufraud.registry import Registry
bundle = Registry().resolve("pay").load()
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
Registry().register("pay", bundle)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError" in done.stderr.splitlines()[-1]
    assert "check the free space" in done.stderr
    assert not list((home / "gpufraud" / "pending").iterdir())
    assert assert_whole(home) == (1,)


@pytest.fixture
def rows(tmp_path):
    kit.days(0, 30).to_parquet(tmp_path / "rows.parquet")
    return str(tmp_path / "rows.parquet")


def start_tune(rows, prelude="", **options):
    script = f"{prelude}\nimport gpufraud\ngpufraud.tune({rows!r}, **{kit.OPTIONS | options!r})"
    return subprocess.Popen([sys.executable, "-c", script])


def test_two_first_tunes_at_once_share_a_key_and_get_a_number_each(home, rows):
    runs = [start_tune(rows, seed=seed, max_trees=10, parallel=1) for seed in (1, 2)]
    assert [run.wait() for run in runs] == [0, 0]
    registry = Registry()
    assert registry.aliases("pay") == {"production": 1, "candidate": 2}
    bundles = [version.load() for version in registry.versions("pay")]
    assert {bundle.card["config"]["search"]["seed"] for bundle in bundles} == {1, 2}
    assert {bundle.featurizer.hash_key for bundle in bundles} == {registry.hash_key("pay")}


def test_a_tune_killed_after_two_trials_resumes_its_study(home, rows):
    def stored():
        with closing(sqlite3.connect(home / "gpufraud" / "studies.sqlite")) as studies:
            found = studies.execute("SELECT record FROM work WHERE kind = 'Trial'")
            return [json.loads(text) for (text,) in found]

    prelude = """
import os, signal
from gpufraud.progress import Progress
Progress.trial = lambda _, finished, best: finished == 2 and os.kill(os.getpid(), signal.SIGKILL)
"""
    options = {"trials": 4, "parallel": 1, "max_trees": 10}
    assert start_tune(rows, prelude, **options).wait() == -signal.SIGKILL
    before = stored()
    assert (len(before), Registry().names()) == (2, [])
    run = gpufraud.tune(rows, **kit.OPTIONS | options)
    assert (run.model, run.card["trials"]) == ("pay:1", 4)
    assert stored()[:2] == before
    assert len({json.dumps(trial["settings"]) for trial in stored()}) == len(stored()) == 4
