"""Two versions' scores of the same unseen rows, from what their bundles already hold."""

from dataclasses import dataclass

import numpy as np

from gpufraud.errors import InputError
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.bundle import TREES, Bundle
from gpufraud.registry.version import Version

# `tune` leaves production's scores in a bundle's holdout, and says whose they are in its card.
RIVAL_SCORE = "rival_score"


class NoFairComparison(InputError):
    """Too few labelled rows are new to both versions."""


@dataclass(frozen=True)
class Side:
    """A version, loaded."""

    version: Version
    bundle: Bundle

    @classmethod
    def of(cls, version: Version) -> "Side":
        return cls(version, version.load())


@dataclass(frozen=True)
class Paired:
    source: str  # which rows these are, in words
    outcomes: Outcomes
    candidate: np.ndarray
    baseline: np.ndarray


def scorer_id(version: Version) -> str:
    """The same for versions that differ only in thresholds, and after an import."""
    return version.checksums[TREES]


def stored_scores(candidate: Side, baseline: Side) -> Paired:
    """Each score is from a model that had not seen its row."""
    if found := _against_rival(candidate, baseline.version):
        return found
    if found := _against_rival(baseline, candidate.version):
        return Paired(found.source, found.outcomes, found.baseline, found.candidate)
    ours, theirs = candidate.bundle, baseline.bundle
    if all(map(np.array_equal, _holdout_rows(ours), _holdout_rows(theirs))):
        source = "their common holdout, scored by both models from before the refit"
        return Paired(source, _outcomes(ours), ours.holdout["score"], theirs.holdout["score"])
    raise NoFairComparison(
        f"{candidate.version.ref} and {baseline.version.ref} have no scores of the same unseen rows"
    )


def _against_rival(side: Side, rival: Version) -> Paired | None:
    holdout, ref = side.bundle.holdout, side.version.ref
    if side.bundle.card.holdout_rival != scorer_id(rival):
        return None
    scored = ~np.isnan(holdout[RIVAL_SCORE])
    source = f"the holdout of {ref} that is later than the training rows of {rival.ref}"
    outcomes = _outcomes(side.bundle).take(scored)
    return Paired(source, outcomes, holdout["score"][scored], holdout[RIVAL_SCORE][scored])


def _outcomes(bundle: Bundle) -> Outcomes:
    holdout = bundle.holdout
    return Outcomes.of(bundle.log, holdout["row"], holdout["label"], holdout["amount"])


def _holdout_rows(bundle: Bundle) -> tuple[np.ndarray, ...]:
    rows = bundle.holdout["row"]
    return bundle.log.time[rows], bundle.log.id[rows], bundle.holdout["label"]
