"""Two versions side by side: how they rank frauds, and what they would decide."""

from gpufraud.engine import memory_advice
from gpufraud.errors import InputError
from gpufraud.evaluation.figures import FEWEST_OF_EACH_CLASS, Comparison, compare_scores
from gpufraud.evaluation.gate.decisions import DecisionChange, decision_changes
from gpufraud.evaluation.gate.scoring import LaterRows, scores_of_files
from gpufraud.evaluation.gate.stored import NoFairComparison, Paired, Side, stored_scores

# A holdout's model has older rows than production, which can cost an equal recipe this much.
SMALLEST_DIFFERENCE = 0.01
FILE_ADVICE = "give a labelled file of later transactions with --on"


class VersionComparison(Comparison):
    candidate: str  # such as "payments:3"
    baseline: str
    source: str  # which rows these are, in words
    decisions: dict[str, DecisionChange]


def compare(candidate: Side, baseline: Side, later: LaterRows | None) -> VersionComparison:
    """On the given rows, or else on the holdout scores that are stored with the versions."""
    if candidate.version == baseline.version:
        raise InputError(f"both versions are {candidate.version.ref}; name two different ones")
    with memory_advice():
        paired = (
            scores_of_files(candidate.bundle, baseline.bundle, later)
            if later
            else stored_scores(candidate, baseline)
        )
    return VersionComparison(
        candidate=candidate.version.ref,
        baseline=baseline.version.ref,
        source=paired.source,
        **compare_rankings(paired),
        decisions=decision_changes(paired, candidate.bundle.policy, baseline.bundle.policy),
    )


def compare_rankings(paired: Paired) -> Comparison:
    rows, frauds = len(paired.outcomes), paired.outcomes.frauds
    if min(frauds, rows - frauds) < FEWEST_OF_EACH_CLASS:
        raise NoFairComparison(
            f"there are {frauds:,} frauds and {rows - frauds:,} legitimate rows in "
            f"{paired.source}, and a comparison needs {FEWEST_OF_EACH_CLASS} of each"
        )
    return compare_scores(paired.outcomes, paired.candidate, paired.baseline, SMALLEST_DIFFERENCE)
