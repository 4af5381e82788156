"""A model beside one baseline: who ranks better, and who catches more for the same work."""

import numpy as np

from gpufraud.config import Costs
from gpufraud.evaluation.costs import fraud_losses
from gpufraud.evaluation.figures import Comparison, compare_scores, money_of, segment_figures
from gpufraud.evaluation.intervals import Interval, total_interval
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.card import Segment
from gpufraud.model.policy import APPROVE
from gpufraud.record import Record

FEWEST_BLOCKED = 5


class Catch(Record):
    """The frauds among one side's flagged rows. Money is None where there are no amounts."""

    frauds: int
    money: float | None
    alone: int  # those that the other side did not flag
    money_alone: float | None


class EqualLoad(Record):
    """Both sides flag the same number of rows, so their reviews cost the same."""

    flagged: int
    model: Catch
    baseline: Catch
    more_frauds: int
    more_frauds_interval: Interval
    saved: float | None  # the model's losses avoided, with any chargeback fees, less the baseline's
    saved_interval: Interval


class Against(Segment):
    """A baseline's own figures on the rows that it scored, and the model's lead there."""

    comparison: Comparison
    equal_load: EqualLoad


def against(
    outcomes: Outcomes,
    ours: tuple[np.ndarray, np.ndarray],
    theirs: tuple[np.ndarray, np.ndarray | None],
    costs: Costs | None,
) -> Against:
    """Each side is its scores and its decisions, which a plain score lacks."""
    scored = ~np.isnan(theirs[0])
    outcomes = outcomes if scored.all() else outcomes.take(scored)
    score, decision, baseline = ours[0][scored], ours[1][scored], theirs[0][scored]
    priority = baseline if theirs[1] is None else baseline + (theirs[1][scored] != APPROVE)
    return Against(
        **segment_figures(outcomes.label, baseline),
        comparison=compare_scores(outcomes, score, baseline),
        equal_load=_at_equal_load(outcomes, score, decision, priority, costs),
    )


def by_priority(score: np.ndarray, decision: np.ndarray) -> np.ndarray:
    """The rows that a model flags, then the others by score. Ties fall blind to the label."""
    shuffled = np.random.default_rng(0).permutation(len(score))
    return shuffled[np.argsort(-(score + (decision != APPROVE))[shuffled], kind="stable")]


def blocked_from(baseline: np.ndarray, declined: np.ndarray) -> tuple[float, int] | None:
    """The baseline's score from which 95% of the rows were declined, and how many they are."""
    scored = ~np.isnan(baseline)
    levels, level = np.unique(-baseline[scored], return_inverse=True)
    stopped = np.bincount(level, declined[scored], len(levels)).cumsum()
    passed = np.bincount(level, ~declined[scored], len(levels)).cumsum()
    gain = (stopped - 19 * passed)[:-1]
    if not len(gain) or gain.max() < FEWEST_BLOCKED:
        return None
    return float(-levels[gain.argmax()]), int(stopped[gain.argmax()])


def _at_equal_load(
    outcomes: Outcomes,
    score: np.ndarray,
    decision: np.ndarray,
    baseline: np.ndarray,
    costs: Costs | None,
) -> EqualLoad:
    theirs = _nearest_cut(baseline, int((decision != APPROVE).sum()))
    ours = np.zeros(len(score), bool)
    ours[by_priority(score, decision)[: theirs.sum()]] = True
    fraud, money, has_money = outcomes.label == 1, money_of(outcomes.amount), outcomes.has_money

    def catch(own: np.ndarray, other: np.ndarray) -> Catch:
        caught, alone = own & fraud, own & fraud & ~other
        return Catch(
            frauds=int(caught.sum()),
            money=float(money[caught].sum()) if has_money else None,
            alone=int(alone.sum()),
            money_alone=float(money[alone].sum()) if has_money else None,
        )

    lead = fraud * (ours.astype(int) - theirs)
    saved = lead * fraud_losses(outcomes, costs)
    return EqualLoad(
        flagged=int(theirs.sum()),
        model=catch(ours, theirs),
        baseline=catch(theirs, ours),
        more_frauds=int(lead.sum()),
        more_frauds_interval=total_interval(outcomes, lead),
        saved=float(saved.sum()) if has_money else None,
        saved_interval=total_interval(outcomes, saved) if has_money else [None, None],
    )


def _nearest_cut(baseline: np.ndarray, wanted: int) -> np.ndarray:
    """The baseline's top rows, as near this many as its ties allow. A flag has but one cut."""
    levels, counts = np.unique(-baseline, return_counts=True)
    flagged = counts.cumsum()[:-1]
    if not len(flagged):
        return np.zeros(len(baseline), bool)
    return -baseline <= levels[np.abs(flagged - wanted).argmin()]
