"""How many payments two versions would review and decline, and whether a rise is large."""

import math

import numpy as np

from gpufraud.evaluation.figures import share
from gpufraud.evaluation.gate.stored import Paired
from gpufraud.model.policy import DECLINE, REVIEW, DecisionInput, Policy
from gpufraud.record import Record

# By what share of the legitimate payments a decision may rise: at least and at most. Between the
# two, it may double.
_ALLOWED_RISE = {"review": (0.015, 0.05), "decline": (0.0025, 0.01)}


class DecisionShares(Record):
    """The shares of some payments that get one decision."""

    of_all: float | None
    of_legitimate: float | None
    of_frauds: float | None


class DecisionChange(Record):
    """One decision under two versions, on the same labelled rows."""

    candidate: DecisionShares
    baseline: DecisionShares
    large_rise: bool  # among the legitimate payments


def decision_changes(
    paired: Paired, candidate: Policy, baseline: Policy
) -> dict[str, DecisionChange]:
    """For `review` and for `decline`."""
    fraud, amount = paired.outcomes.label == 1, paired.outcomes.amount
    ours = candidate.decision(DecisionInput(paired.candidate, amount))
    theirs = baseline.decision(DecisionInput(paired.baseline, amount))
    return {
        name: DecisionChange(
            candidate=_shares(ours == decision, fraud),
            baseline=_shares(theirs == decision, fraud),
            large_rise=_is_large_rise(name, ours[~fraud] == decision, theirs[~fraud] == decision),
        )
        for name, decision in (("review", REVIEW), ("decline", DECLINE))
    }


def _shares(chosen: np.ndarray, fraud: np.ndarray) -> DecisionShares:
    every, legitimate, frauds = (
        share(own.sum(), len(own)) for own in (chosen, chosen[~fraud], chosen[fraud])
    )
    return DecisionShares(of_all=every, of_legitimate=legitimate, of_frauds=frauds)


def _is_large_rise(name: str, ours: np.ndarray, theirs: np.ndarray) -> bool:
    least, most = (allowed * len(ours) for allowed in _ALLOWED_RISE[name])
    by_chance = 2 * math.sqrt((ours != theirs).sum())  # two standard errors, as in McNemar's test
    return bool(ours.sum() - theirs.sum() > max(np.clip(theirs.sum(), least, most), by_chance))
