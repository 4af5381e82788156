"""95% intervals that allow for frauds coming in runs.

Forty frauds on one card are caught or missed together, so resampling rows gives intervals that
are far too narrow. Here whole days are resampled, then each kind of entity, and the widest
interval counts. Days and entities are folded into a few hundred groups, so that all resamples
of a ranking are one matrix product, whatever the number of rows.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from gpufraud.durations import DAY
from gpufraud.evaluation.metrics import FIGURES, Ranking, places_in_ranking
from gpufraud.evaluation.outcomes import Outcomes

RESAMPLES = 200
GROUPS = 397
MOST_STEPS = 500  # a ranking's spread hardly changes when neighbouring frauds are tied
FEWEST_DAYS = 10  # a shorter span is cut into twice as many equal parts
LARGEST_ENTITY = 0.05  # a value on more of the rows, such as a country, is nobody in particular
Z = 1.96

Interval = list[float | None]
_thread_pools = cache(ThreadpoolController)


def ranking_intervals(outcomes: Outcomes, score: np.ndarray) -> dict[str, Interval]:
    """For each ranking figure, Wilson's interval at the sample size that its spread implies."""
    figures = Ranking.of(outcomes.label, score, outcomes.weight).figures()
    reach, runs = _reach(outcomes, [score])
    return {name: _wilson(figures[name], reach[place], runs) for place, name in enumerate(FIGURES)}


def difference_intervals(
    outcomes: Outcomes, ours: np.ndarray, theirs: np.ndarray
) -> dict[str, Interval]:
    """For each ranking figure, of ours minus theirs, with both measured on the same resamples."""
    first, second = (
        Ranking.of(outcomes.label, s, outcomes.weight).figures() for s in (ours, theirs)
    )
    reach, _ = _reach(outcomes, [ours, theirs])
    return {
        name: _around(first[name] - second[name], reach[place], limit=1)
        for place, name in enumerate(FIGURES)
    }


def total_interval(outcomes: Outcomes, values: np.ndarray) -> Interval:
    """For the sum of a value of each row, such as the money saved."""
    if not len(values):
        return [None, None]
    centred, reach = values - values.mean(), 0.0
    for group in _groupings(outcomes):
        spread = math.sqrt((np.bincount(group, centred) ** 2).sum())
        reach = max(reach, spread * _student(_runs(outcomes, group)))
    return _around(float(values.sum()), reach)


def dispersion(outcomes: Outcomes, hits: np.ndarray, trials: np.ndarray) -> float:
    """How many times more a count varies than if its rows were independent: about the length of
    its runs. Each row is `trials` chances of a hit."""
    if not hits.any() or not trials.any():
        return 1.0
    surplus = hits - trials * (hits.sum() / trials.sum())
    variance = max(float((surplus**2).sum()), 1.0)
    spreads = ((np.bincount(group, surplus) ** 2).sum() for group in _groupings(outcomes))
    return max(1.0, float(max(spreads)) / variance)


def _groupings(outcomes: Outcomes) -> Iterator[np.ndarray]:
    """Each way to put the rows into groups that are resampled whole."""
    time, span = outcomes.time - outcomes.time.min(), int(np.ptp(outcomes.time))
    alone = np.arange(len(outcomes)) % GROUPS
    yield alone
    part = DAY if span >= FEWEST_DAYS * DAY else span // (2 * FEWEST_DAYS) + 1
    if len(np.unique(group := time // part % GROUPS)) >= FEWEST_DAYS:
        yield group
    for key in outcomes.keys.values():
        codes, values = pd.factorize(key)  # by first appearance, whatever the hash key
        shared = (key != 0) & (np.bincount(codes) <= LARGEST_ENTITY * len(key))[codes]
        # A column like the country names no entities, not even by its rare values.
        if 2 * shared.sum() > (key != 0).sum() or len(values) > GROUPS:
            yield np.where(shared, codes % GROUPS, alone)


def _reach(outcomes: Outcomes, scores: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """Half the width of each figure's interval, or of the difference between two scores' figures,
    and the fewest independent runs that the frauds amount to."""
    reach, fewest = np.full(len(FIGURES), np.nan), float(outcomes.frauds)
    if not outcomes.has_both_classes:
        return reach, fewest
    sides = [places_in_ranking(outcomes.label, score, MOST_STEPS) for score in scores]
    for group in _groupings(outcomes):
        draws = [_resampled(group, *side, outcomes.weight) for side in sides]
        spread = np.nanstd(draws[0] - sum(draws[1:]), axis=1)
        runs = _runs(outcomes, group)
        reach, fewest = np.fmax(reach, spread * _student(runs)), min(fewest, runs)
    return reach, fewest


def _resampled(
    group: np.ndarray, place: np.ndarray, places: int, weight: np.ndarray | None
) -> np.ndarray:
    """Each ranking figure in each resample."""
    table = np.bincount(group * places + place, weight, GROUPS * places).astype(np.float32)
    # On a busy machine, BLAS's threads wait far longer for each other than this product takes.
    with _thread_pools().limit(limits=1, user_api="blas"):
        drawn = _draws() @ table.reshape(GROUPS, places)
    ranking = Ranking.of_places(drawn.astype(np.float64))
    return np.array([measure(ranking) for measure in FIGURES.values()])


@cache
def _draws() -> np.ndarray:
    """How often each resample holds each group: a Poisson bootstrap."""
    return np.random.default_rng(0).poisson(1, (RESAMPLES, GROUPS)).astype(np.float32)


def _runs(outcomes: Outcomes, group: np.ndarray) -> float:
    """The effective number of groups with frauds (Kish's)."""
    frauds = np.bincount(group[outcomes.label == 1]).astype(float)
    return float(frauds.sum() ** 2 / max((frauds**2).sum(), 1))


def _student(runs: float) -> float:
    """Standard errors to the end of an interval. A few runs understate their own spread, so this
    is Student's t (by its series, which spares scoring an import of SciPy) with Bessel's factor."""
    freedom = max(runs - 1, 1)
    return (Z + 2.37 / freedom + 2.82 / freedom**2) * math.sqrt(1 + 1 / freedom)


def _wilson(share: float, reach: float, runs: float) -> Interval:
    if math.isnan(share) or math.isnan(reach):
        return [None, None]
    variance = share * (1 - share)
    # A perfect figure is the same in every resample, and only as sure as the runs are many.
    k = reach**2 / variance if variance > 1e-9 and reach else Z**2 / runs
    centre, half = (share + k / 2) / (1 + k), math.sqrt(k * max(variance, 0) + k**2 / 4) / (1 + k)
    return [float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))]


def _around(value: float, reach: float, limit: float = math.inf) -> Interval:
    if math.isnan(value) or math.isnan(reach):
        return [None, None]
    return [float(max(value - reach, -limit)), float(min(value + reach, limit))]
