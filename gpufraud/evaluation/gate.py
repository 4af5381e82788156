"""Is one version worse than another? A paired bootstrap on rows that neither was trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpufraud.errors import InputError
from gpufraud.evaluation.intervals import RESAMPLES
from gpufraud.evaluation.metrics import FIGURES, Ranking
from gpufraud.model.bundle import TREES, Bundle
from gpufraud.registry.version import Version

FEWEST_OF_EACH_CLASS = 10  # with fewer, hardly any model could be shown to be worse
DECIDING = ("average_precision", "roc_auc")  # the first with a clear difference decides
# A holdout's model has older rows than production, which can cost an equal recipe this much.
SMALLEST_DIFFERENCE = 0.01
# `tune` leaves production's scores in a bundle's holdout, and says whose they are in its card.
RIVAL_SCORE = "rival_score"


class NoFairComparison(InputError):
    """Too few labelled rows are new to both versions."""


@dataclass(frozen=True)
class Paired:
    source: str  # which rows these are, in words
    label: np.ndarray
    candidate: np.ndarray
    baseline: np.ndarray


def scorer_id(version: Version) -> str:
    """The same for versions that differ only in thresholds, and after an import."""
    return version.checksums[TREES]


def stored_scores(candidate: Version, baseline: Version) -> Paired:
    """Scores that the two bundles already hold, each from a model that had not seen the rows."""
    ours, theirs = candidate.load(), baseline.load()
    if found := _against_rival(candidate, ours, baseline):
        return found
    if found := _against_rival(baseline, theirs, candidate):
        return Paired(found.source, found.label, found.baseline, found.candidate)
    if all(map(np.array_equal, _holdout_rows(ours), _holdout_rows(theirs))):
        source = "their common holdout, scored by both models from before the refit"
        return Paired(source, ours.holdout["label"], ours.holdout["score"], theirs.holdout["score"])
    raise NoFairComparison(
        f"{candidate.ref} and {baseline.ref} have no scores of the same unseen rows"
    )


def _against_rival(version: Version, bundle: Bundle, rival: Version) -> Paired | None:
    if bundle.card.holdout_rival != scorer_id(rival):
        return None
    scored = ~np.isnan(bundle.holdout[RIVAL_SCORE])
    source = f"the holdout of {version.ref} that is later than the training rows of {rival.ref}"
    return Paired(source, *(bundle.holdout[key][scored] for key in ("label", "score", RIVAL_SCORE)))


def _holdout_rows(bundle: Bundle) -> tuple[np.ndarray, ...]:
    rows = bundle.holdout["row"]
    return bundle.log.time[rows], bundle.log.id[rows], bundle.holdout["label"]


def judge(paired: Paired) -> dict[str, Any]:
    """Both sides' figures, 95% intervals of the differences, and the verdict on the candidate."""
    rows, frauds = len(paired.label), int(paired.label.sum())
    if min(frauds, rows - frauds) < FEWEST_OF_EACH_CLASS:
        raise NoFairComparison(
            f"there are {frauds:,} frauds and {rows - frauds:,} legitimate rows in "
            f"{paired.source}, and a comparison needs {FEWEST_OF_EACH_CLASS} of each"
        )
    # Sorted once, the scores are ranked several times faster in each resample.
    orders = [(np.argsort(score), score) for score in (paired.candidate, paired.baseline)]
    sides = [(order, paired.label[order], score[order]) for order, score in orders]

    def measured(weight: np.ndarray) -> list[list[float]]:
        rankings = (Ranking.of(label, score, weight[order]) for order, label, score in sides)
        return [list(ranking.figures().values()) for ranking in rankings]

    random = np.random.default_rng(0)
    draws = np.array([measured(random.poisson(1, rows)) for _ in range(RESAMPLES)])
    intervals = np.nanquantile(draws[:, 0] - draws[:, 1], [0.025, 0.975], axis=0).T.tolist()
    figures = {
        name: {"candidate": ours, "baseline": theirs, "difference": ours - theirs, "interval": ends}
        for name, ours, theirs, ends in zip(
            FIGURES, *measured(np.ones(rows)), intervals, strict=True
        )
    }
    verdicts = {name: _verdict(figures[name]) for name in DECIDING}
    decided_by = next((name for name in DECIDING if verdicts[name]), DECIDING[0])
    return {
        "verdict": verdicts[decided_by] or "not clearly different",
        "decided_by": decided_by,
        "source": paired.source,
        "rows": rows,
        "frauds": frauds,
        "figures": figures,
    }


def _verdict(figure: dict[str, Any]) -> str | None:
    low, high = figure["interval"]
    if low <= 0 <= high or abs(figure["difference"]) < SMALLEST_DIFFERENCE:
        return None
    return "worse" if high < 0 else "better"
