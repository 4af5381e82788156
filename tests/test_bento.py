"""A built Bento, moved to an empty BENTOML_HOME and served by the real BentoML."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import serving_kit as kit

import gpufraud
from gpufraud import InputError


def run(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_a_bento_is_pinned_self_contained_and_serves_elsewhere(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kit.later(10).to_csv("transactions.csv")
    kit.register("first")
    pinned = kit.register("second")
    tag = json.loads(run("gpufraud", "bundle", "pay@candidate", "--json"))["bento"]
    kit.register("first")
    with pytest.raises(InputError, match=f"bentoml delete {tag}"):
        gpufraud.delete_model("pay:2")
    rows = kit.later(100)
    expected = kit.batch_scores(rows, "pay:2")

    archive = tmp_path / "pay.tar"
    run("bentoml", "export", tag, archive)
    with tarfile.open(archive) as packed:
        files = {
            m.name.removeprefix("./"): packed.extractfile(m).read() for m in packed if m.isfile()
        }
    folders = {name.split("/")[2] for name in files if name.startswith("models/")}
    assert folders - {"latest"} == {pinned.path.name}
    sources = {name for name in files if name.startswith("src/")}
    checkout = Path(gpufraud.__file__).parents[1]
    foreign = {name for name in sources if not (checkout / name.removeprefix("src/")).exists()}
    assert foreign == {"src/bentofile.yaml", "src/service.py"}
    assert {"src/gpufraud/serving/service.py", "src/gpufraud/serving/http/demo.html"} <= sources
    assert not any(b"region 1" in content for content in files.values())
    requirements = files["env/python/requirements.txt"].decode()
    assert "numpy==" in requirements and "cudf" not in requirements and "cupy" not in requirements

    # This machine has its own pay:2, which the Bento must not pick up.
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "other machine"))
    kit.register("first")
    kit.register("first")
    run("bentoml", "import", archive)
    with kit.service("bentoml", "serve", tag) as server:
        answer = server.client.post("/score", json={"transactions": kit.as_requests(rows)}).json()
    assert answer["model"] == "pay:2"
    assert [result["score"] for result in answer["results"]] == pytest.approx(expected, abs=1e-6)


def test_a_damaged_version_is_neither_built_nor_served(home):
    (kit.register().path / "history.npz").write_bytes(b"")
    with pytest.raises(InputError, match="pay:1 is damaged"):
        gpufraud.build_bento("pay")
    assert not list(home.glob("bentos/*"))
    command = [sys.executable, "-m", "gpufraud", "serve", "pay", "--port", str(kit.free_port())]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "pay:1 is damaged" in done.stderr
