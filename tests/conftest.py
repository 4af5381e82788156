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


@pytest.fixture(params=["numpy", "stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def engine(request):
    """Each engine in turn: the CPU, strict stand-ins for CuPy and cuDF, and a GPU if one works."""
    from strict_engine import stand_in_engine

    from gpufraud.engine import CPU, choose_engine, gpu_obstacle

    if request.param == "stand-in":
        with stand_in_engine() as stand_in:
            yield stand_in
    elif request.param == "gpu" and gpu_obstacle():
        pytest.skip(gpu_obstacle())
    else:
        yield CPU if request.param == "numpy" else choose_engine("cuda")


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a scratch file, and returns its path."""

    def saved(content, name="f.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved
