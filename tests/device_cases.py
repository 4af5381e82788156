"""A whole tune that reaches all the array code of training, for any engine."""

import importlib

import numpy as np
import pyarrow as pa

from gpufraud.data.io.frames import like_source
from gpufraud.diagnostics.gpu_comparison import (
    read_sample,
    sample,
    scoring_differences,
    train_sample,
)
from gpufraud.engine import CPU

EVERY_RULE = {
    "max_vif": 10,
    "block_correlation": 0.9,
    "min_time_consistency": 0.35,
    "max_adversarial_auc": 0.9,
}
PLANTED = {
    "remark": "the label in disguise",
    "line": "a row number",
    "currency": "constant",
    "rare": "missing",
    "twin": "the same as",
    "block_b": "missing together",
    "drifting": "drifts",
    "turncoat": "unstable in time",
}


def with_planted_columns(payments):
    """Something for each cleaning rule to find."""
    rng, size = np.random.default_rng(0), len(payments)
    fraud, line = payments["fraud"].to_numpy(), np.arange(size)
    noise, gaps = rng.normal(size=(6, size)), rng.random(size) < 0.5
    columns = {
        "remark": pa.array(np.full(size, "stolen"), mask=~fraud),
        "line": line,
        "currency": np.full(size, "EUR"),
        "rare": pa.array(noise[0], mask=line % 4000 > 0),
        "twin": payments["latitude"],
        "block_a": pa.array(noise[1], mask=gaps),
        "block_b": pa.array(noise[1].round(1), mask=gaps),
        "C1": noise[2],
        "C2": noise[3],
        "C3": noise[2] + noise[3],
        "drifting": noise[4] + 4 * (line > 0.4 * size),
        "turncoat": np.where(fraud, line < 0.4 * size, noise[5] > 0),
    }
    return pa.table({**dict(zip(payments.column_names, payments.columns, strict=True)), **columns})


def check_whole_tune(engine):
    earlier, later = map(with_planted_columns, sample())
    data = read_sample(engine, earlier, cleaning=EVERY_RULE, categories=["customer", "terminal"])
    bundle = train_sample(data)
    card = bundle.card
    assert card["device"] == engine.device
    # A terminal's place names it as well as its id does.
    assert any({"terminal", "latitude", "longitude"} & set(key) for key in card["entities"])
    assert card["holdout"]["roc_auc"] > 0.7
    for name, reason in PLANTED.items():
        assert reason in card["dropped"].get(name, "kept"), name
    assert scoring_differences(bundle, later, engine) == []
    return bundle


def check_frames_in_and_out(engine):
    """For an engine with cuDF."""
    plain = sample()[0][:50].to_pandas().set_axis(np.arange(50)[::-1] * 3)
    frame = importlib.import_module("cudf").from_pandas(plain)
    assert read_sample(engine, frame).table.schema == read_sample(CPU, plain).table.schema
    kept = np.arange(50) % 2 == 0
    answer = like_source(pa.table({"score": np.ones(25)}), frame, kept)
    assert type(answer) is type(frame)
    assert answer.to_pandas().index.tolist() == plain.index[kept].tolist()
