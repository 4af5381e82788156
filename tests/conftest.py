import gc
import os

import pytest

os.environ["BENTOML_DO_NOT_TRACK"] = "true"
# Test processes share the cores; spinning OpenMP threads would slow them all.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Dask would sample its threads and time its event loops 150 times a second, for a dashboard.
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "500ms")
gc.set_threshold(20_000)  # a full collection walks every library that any test has imported

# Files that take over ten seconds, slowest first, so that no worker is left alone with one.
SLOWEST = (
    *("cluster_parts", "discovery", "state", "docs", "released_commands", "analysis"),
    *("registry_gate", "soak", "search", "lifecycle", "periods", "tutorial", "stand_in"),
    *("history_live", "registry_crashes", "service", "history_batch", "cli", "rules"),
    *("released_formats", "awkward", "service_processes", "analysis_pages", "several_gpus"),
    *("docstrings", "feature_search", "state_labels", "monitor", "cluster_trials", "service_pages"),
)


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start the files with the most tests


def pytest_collection_modifyitems(items):
    places = {f"test_{name}.py": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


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
