"""`pytest -m gpu`: a real GPU against the CPU. Needs neither cuDF nor BentoML."""

import pytest
from device_cases import check_frames_in_and_out, check_whole_tune

from gpufraud.diagnostics.gpu_comparison import COMPARISONS
from gpufraud.engine import choose_engine, gpu_obstacle

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(bool(gpu_obstacle()), reason=gpu_obstacle() or ""),
]


def test_auto_chooses_the_gpu():
    assert choose_engine("auto").device == "cuda"


@pytest.mark.parametrize("name", COMPARISONS)
def test_the_gpu_agrees_with_the_cpu(name):
    assert COMPARISONS[name](choose_engine("cuda")) == []


def test_a_whole_tune_with_discovery_and_every_cleaning_rule():
    check_whole_tune(choose_engine("cuda"))


def test_a_cudf_frame_is_read_without_its_index_and_answered_with_it():
    pytest.importorskip("cudf")
    check_frames_in_and_out(choose_engine("cuda"))
