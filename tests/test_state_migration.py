"""State of format 1 is read as it is, and rewritten block by block, safely under `kill -9`."""

import signal
import subprocess
import sys

import released_kit as kit

from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.retention import compact
from gpufraud.serving.state.stores import Cursor, open_store


def migrate(place):
    store, after = open_store(kit.NAME, place), 0
    while (reached := compact(store, after, 2**62)) > after:
        after = reached


MIGRATE_AND_DIE = """
import os, signal, sys
from gpufraud.serving.state.retention import compact
from gpufraud.serving.state.stores import open_store

def die_before_the_commit(statement):
    if statement == "COMMIT":
        os.kill(os.getpid(), signal.SIGKILL)

store = open_store(*sys.argv[1:])
store._connection().set_trace_callback(die_before_the_commit)
compact(store, 0, 2**62)
"""


def test_every_record_survives_a_kill_and_the_migration(tmp_path):
    kit.unpack(kit.RELEASES[0] / "sqlite.zip", tmp_path)
    store = open_store(kit.NAME, str(tmp_path))
    before = read_records(store).tables

    def assert_whole(is_current):
        found = read_records(store).tables
        assert {title: found[title].tobytes() for title in before} == {
            title: records.tobytes() for title, records in before.items()
        }
        assert {block.is_current for block in store.read(Cursor(), 1 << 30)} == {is_current}

    killed = subprocess.run([sys.executable, "-c", MIGRATE_AND_DIE, kit.NAME, tmp_path])
    assert killed.returncode == -signal.SIGKILL
    assert_whole(is_current=False)
    migrate(str(tmp_path))
    assert_whole(is_current=True)
