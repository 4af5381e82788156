"""How far the served scores and features have moved from the holdout's."""

import numpy as np

from gpufraud.model import drift
from gpufraud.model.bundle import Bundle
from gpufraud.serving.answers import is_drawn
from gpufraud.serving.monitoring.consistency import unpacked
from gpufraud.serving.monitoring.results import Drift, FeatureDrift

_ROWS = range(100, 10_000)  # the fewest that say anything, and the latest that are used


def measure_drift(bundle: Bundle, samples: np.ndarray, scores: np.ndarray) -> Drift | None:
    if len(samples) < _ROWS.start or not bundle.distributions:
        return None
    # A worker keeps all of its first answers, which would otherwise outweigh the days since.
    drawn = samples[is_drawn(samples["id"])]
    samples = drawn if len(drawn) >= 2 * _ROWS.start else samples
    names, samples = bundle.featurizer.names, samples[-_ROWS.stop :]
    expected = bundle.distributions["shares"]
    seen = drift.shares(unpacked(samples, "bins", np.uint8, len(names)))
    shifts = drift.stability_index(expected, seen)
    held_out = drift.distributions(bundle.holdout["score"][None])
    served_shares = drift.shares(drift.bins(scores[None, -_ROWS.stop :], held_out["edges"]))
    return Drift(
        rows=len(samples),
        score=float(drift.stability_index(held_out["shares"], served_shares)[0]),
        features=[
            FeatureDrift(
                feature=names[place],
                psi=float(shifts[place]),
                missing=float(seen[place, drift.MISSING_BIN]),
                missing_in_training=float(expected[place, drift.MISSING_BIN]),
            )
            for place in np.argsort(-shifts)
        ],
    )
