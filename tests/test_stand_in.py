"""The GPU path without a GPU: the array and frame code on the strict stand-ins."""

import numpy as np
import pytest
from device_cases import check_frames_in_and_out, check_whole_tune
from strict_arrays import CALLS, xp
from strict_engine import stand_in_engine

from gpufraud.diagnostics.gpu_comparison import COMPARISONS
from gpufraud.engine.self_check import compare_frames


@pytest.mark.parametrize("frames", ["cudf", "pandas"])
@pytest.mark.parametrize("name", ["features", "predictions"])
def test_the_stand_in_agrees_with_the_cpu(name, frames):
    with stand_in_engine(frames) as engine:
        assert COMPARISONS[name](engine) == []


def test_a_whole_tune_with_discovery_and_every_cleaning_rule():
    with stand_in_engine() as engine:
        CALLS.clear()
        compare_frames(engine)
        checked = frame_calls()
        CALLS.clear()
        check_whole_tune(engine)
    unchecked = {call: place for call, place in frame_calls().items() if call not in checked}
    assert not unchecked, "add these to gpufraud/engine/frame_operations.py"


def frame_calls():
    """Each with its options, but not its columns' names; and where it was made."""
    return {
        (call.owner, call.name, call.name == "agg" and call.arguments, call.keywords): place
        for call, place in CALLS.items()
        if call.owner.startswith("cudf")
    }


def test_a_cudf_frame_is_read_without_its_index_and_answered_with_it():
    with stand_in_engine() as engine:
        check_frames_in_and_out(engine)


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        np.sin,
        np.sort,
        list,
        lambda x: x + np.ones(3),
        lambda x: np.ones(3) * x,
        lambda x: np.ones(3)[x],
        lambda x: x[np.arange(2)],
        lambda x: x.__setitem__(slice(None), np.arange(3)),
        lambda x: xp.concatenate([x, np.ones(1)]),
        lambda x: xp.maximum(x, [1, 2, 3]),
        lambda x: xp.lexsort((x, x)),
        lambda x: xp.maximum.accumulate(x),
        lambda x: xp.insert(x, 0, 1),
        lambda x: x.take(x, mode="clip"),
        lambda x: xp.argsort(x, kind="mergesort"),
        lambda x: x[::2].sort(),
        lambda x: xp.asarray(["text"]),
        lambda x: {x.sum()},
        lambda x: range(x.max()),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_would(misuse):
    with pytest.raises((TypeError, AttributeError, ValueError, NotImplementedError)):
        misuse(xp.arange(3))
