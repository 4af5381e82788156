import os

import pytest

os.environ["BENTOML_DO_NOT_TRACK"] = "true"
# Test processes share the cores; spinning OpenMP threads would slow them all.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True, scope="session")
def _never_the_users_home(tmp_path_factory):
    os.environ["BENTOML_HOME"] = str(tmp_path_factory.mktemp("session-home"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty registry for one test."""
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
