"""Every history statistic, written once for batch and service, CPU and GPU.

A window's total is the difference of two running totals; an elementwise finish follows.
"""

import math
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from gpufraud.durations import DAY, HOUR, MINUTE
from gpufraud.engine import Array
from gpufraud.features.feature import Feature
from gpufraud.features.geography import great_circle_km
from gpufraud.features.history.log import FRAUD, LEGIT, NOT_FRAUD, NOT_LEGIT
from gpufraud.features.history.past import ROWS, RUN_ENDS, RUN_STARTS, Past, Source, Timeline
from gpufraud.features.history.terms import CLOSEST_POWER, POWER_STEP, SQUARE_SPLIT, Term

# A fixed prior: one learnt from the labels would let later labels into earlier features.
PRIOR_RATE, PRIOR_ROWS = 0.02, 5
# Of a key and of one kind, that a row is compared with. The most must fit their total in an int64.
LATEST_OUTCOMES, MOST_OUTCOMES = 256, 2000


def _if(past: Past, condition: Array, value: Array) -> Array:
    return past.xp.where(condition, value, math.nan)


def _events(past: Past, source: Source, window: int | None) -> Array:
    timeline = past.timeline(source)
    return timeline.end - timeline.since(window)


def _counts_itself(past: Past, feature: Feature, source: Source) -> Array:
    """A row is no part of its key's history in another role."""
    return False if feature.seen_as else past.belongs(source)


def _total(past: Past, feature: Feature, part: str, with_own: bool) -> Array:
    source, term = Source(ROWS, feature.where), Term(feature.of[0], part)
    timeline = past.timeline(source)
    earlier = timeline.total(term, timeline.since(feature.window), timeline.end)
    if not with_own:
        return earlier
    return earlier + past.term(term) * _counts_itself(past, feature, source)


def _mean(past: Past, feature: Feature, with_own: bool) -> Array:
    total = _total(past, feature, "value", with_own)
    return past.divide(total * 1.0, _total(past, feature, "present", with_own))


def _deviation(past: Past, feature: Feature, with_own: bool) -> Array:
    rows = _total(past, feature, "present", with_own)
    total = _total(past, feature, "value", with_own) * 1.0
    high = _total(past, feature, "square high", with_own)
    squares = high * SQUARE_SPLIT + _total(past, feature, "square low", with_own)
    spread = squares - past.divide(total * total, rows)
    spread = past.xp.where(spread > squares * 1e-13, spread, 0.0)  # equal values, but for rounding
    return _if(past, rows > 1, past.xp.sqrt(spread / past.xp.maximum(rows - 1, 1)))


def _own(past: Past, column: str) -> Array:
    return _if(past, past.term(Term(column, "present")) > 0, past.term(Term(column, "value")) * 1.0)


def _previous(past: Past, feature: Feature, column: str) -> Array:
    """The value on the entity's last earlier row that has all of the feature's columns."""
    timeline = past.timeline(Source(ROWS, feature.where, feature.of))
    latest = past.xp.maximum(timeline.end - 1, timeline.start)
    value = timeline.total(Term(column, "value"), latest, timeline.end)
    return _if(past, timeline.end > timeline.since(feature.window), value * 1.0)


def _extreme(past: Past, feature: Feature, largest: bool) -> Array:
    timeline = past.timeline(Source(ROWS, feature.where, feature.of))
    first = timeline.since(feature.window)
    value = timeline.extreme(Term(feature.of[0], "value"), first, timeline.end, largest)
    return _if(past, timeline.end > first, value * 1.0)


def _age(past: Past, source: Source, window: int | None, of_first: bool) -> Array:
    timeline = past.timeline(source)
    first = timeline.since(window)
    time = timeline.time(first if of_first else timeline.end - 1)
    return _if(past, timeline.end > first, (past.now - time) * 1.0)


def count(past: Past, feature: Feature) -> Array:
    source = Source(ROWS, feature.where)
    return _events(past, source, feature.window) + _counts_itself(past, feature, source)


def total(past: Past, feature: Feature) -> Array:
    return _total(past, feature, "value", with_own=True) / past.scale(feature.of[0])


def mean(past: Past, feature: Feature) -> Array:
    return _mean(past, feature, with_own=True) / past.scale(feature.of[0])


def deviation(past: Past, feature: Feature) -> Array:
    return _deviation(past, feature, with_own=True) / past.scale(feature.of[0])


def ratio(past: Past, feature: Feature) -> Array:
    return past.divide(_own(past, feature.of[0]), _mean(past, feature, with_own=False))


def zscore(past: Past, feature: Feature) -> Array:
    excess = _own(past, feature.of[0]) - _mean(past, feature, with_own=False)
    return past.divide(excess, _deviation(past, feature, with_own=False))


def trend(past: Past, feature: Feature) -> Array:
    """The earlier rows' mean in the window, against their mean over all time."""
    return past.divide(_mean(past, feature, False), _mean(past, feature.lifelong, False))


def std_trend(past: Past, feature: Feature) -> Array:
    recent, ever = (_deviation(past, f, with_own=False) for f in (feature, feature.lifelong))
    return past.divide(recent, ever)


def change(past: Past, feature: Feature) -> Array:
    column = feature.of[0]
    return (_own(past, column) - _previous(past, feature, column)) / past.scale(column)


def last(past: Past, feature: Feature) -> Array:
    return _previous(past, feature, feature.of[0]) / past.scale(feature.of[0])


def maximum(past: Past, feature: Feature) -> Array:
    return _extreme(past, feature, largest=True) / past.scale(feature.of[0])


def minimum(past: Past, feature: Feature) -> Array:
    return _extreme(past, feature, largest=False) / past.scale(feature.of[0])


def max_ratio(past: Past, feature: Feature) -> Array:
    return past.divide(_own(past, feature.of[0]), _extreme(past, feature, largest=True))


def since_first(past: Past, feature: Feature) -> Array:
    return _age(past, Source(ROWS, feature.where), feature.window, of_first=True) / DAY


def since_last(past: Past, feature: Feature) -> Array:
    return _age(past, Source(ROWS, feature.where), feature.window, of_first=False) / DAY


def _first_of_its_value(past: Past, feature: Feature) -> Array:
    return _events(past, Source(ROWS, feature.where, same=feature.of[0]), feature.window) == 0


def is_new(past: Past, feature: Feature) -> Array:
    return _if(past, past.has(feature.of[0]), _first_of_its_value(past, feature) * 1.0)


def share(past: Past, feature: Feature) -> Array:
    """The share of earlier rows that have this row's value."""
    alike = _events(past, Source(ROWS, feature.where, same=feature.of[0]), feature.window)
    earlier = _events(past, Source(ROWS, feature.where), feature.window)
    return _if(past, past.has(feature.of[0]), past.divide(alike * 1.0, earlier))


def distinct(past: Past, feature: Feature) -> Array:
    """Runs of a value that have begun, less those that ended before the window."""
    runs = Source(RUN_STARTS, feature.where, runs_of=feature.of[0], gap=feature.window)
    values = _events(past, runs, None)
    if feature.window:
        ends = past.timeline(runs._replace(kind=RUN_ENDS))
        values = values - (ends.since(feature.window) - ends.start)
    own = past.has(feature.of[0]) & _counts_itself(past, feature, runs)
    return values + (own & _first_of_its_value(past, feature))


def distance(past: Past, feature: Feature) -> Array:
    """Kilometres from the last payment."""
    north, east = (math.pi / 180 / past.scale(column) for column in feature.of)
    latitude, longitude = feature.of
    here, there = _own(past, latitude) * north, _previous(past, feature, latitude) * north
    across = (_own(past, longitude) - _previous(past, feature, longitude)) * east
    return great_circle_km(past.xp, here, there, across)


def speed(past: Past, feature: Feature) -> Array:
    """Kilometres an hour. Payments at one moment count as a minute apart."""
    age = _age(past, Source(ROWS, feature.where, feature.of), feature.window, of_first=False)
    return distance(past, feature) / (past.xp.maximum(age, MINUTE) / HOUR)


def _standing(past: Past, feature: Feature, begun: str, ended: str, window: int | None) -> Array:
    """How many more rows entered a state than left it."""

    def net(same: str | None) -> Array:
        gained = _events(past, Source(begun, feature.where, same=same), window)
        return gained - _events(past, Source(ended, feature.where, same=same), window)

    def standing() -> Array:
        own = net(None) - net(feature.besides) if feature.besides else net(None)
        return past.xp.maximum(own, 0)

    return past.once((begun, feature.where, feature.besides, window), standing)


def frauds(past: Past, feature: Feature) -> Array:
    return _standing(past, feature, FRAUD, NOT_FRAUD, feature.window)


def _legitimate(past: Past, feature: Feature) -> Array:
    return _standing(past, feature, LEGIT, NOT_LEGIT, feature.window)


def outcomes(past: Past, feature: Feature) -> Array:
    return frauds(past, feature) + _legitimate(past, feature)


def fraud_share(past: Past, feature: Feature) -> Array:
    reported = frauds(past, feature)
    return past.divide(reported, reported + _legitimate(past, feature))


def fraud_rate(past: Past, feature: Feature) -> Array:
    reported = frauds(past, feature)
    known = reported + _legitimate(past, feature)
    return (reported + PRIOR_RATE * PRIOR_ROWS) / (known + PRIOR_ROWS)


def _fraud_age(past: Past, feature: Feature, of_first: bool) -> Array:
    age = _age(past, Source(FRAUD, feature.where), feature.window, of_first)
    return _if(past, _standing(past, feature, FRAUD, NOT_FRAUD, None) > 0, age / DAY)


def since_first_fraud(past: Past, feature: Feature) -> Array:
    return _fraud_age(past, feature, of_first=True)


def since_last_fraud(past: Past, feature: Feature) -> Array:
    return _fraud_age(past, feature, of_first=False)


def streak(past: Past, feature: Feature) -> Array:
    """Frauds reported since a row last became known as legitimate."""
    xp = past.xp
    legit, reports = (past.timeline(Source(kind, feature.where)) for kind in (LEGIT, FRAUD))
    broken = xp.where(legit.end > legit.start, reports.after(legit.time(legit.end - 1)), 0)
    since = xp.maximum(broken, reports.since(feature.window))
    return xp.minimum(reports.end - since, _standing(past, feature, FRAUD, NOT_FRAUD, None))


def _latest(past: Past, timeline: Timeline, first: Array) -> Array:
    """Where the outcomes that are compared begin. Those of one moment have no order, so all of
    them count, or none if they are too many."""
    xp, end = past.xp, timeline.end
    edge = timeline.time(xp.maximum(end - LATEST_OUTCOMES, first))
    start = xp.minimum(xp.maximum(timeline.after(edge - 1), first), end)
    if_too_many = 0 - (end - start > MOST_OUTCOMES)  # a mask, since `live_steps` cannot choose
    return start + ((timeline.after(edge) - start) & if_too_many)


def _mismatch(past: Past, feature: Feature, begun: str, ended: str) -> tuple[Array, Array]:
    """The columns in which the closest row in a state differs, and whether there is such a row.
    The closest outweighs all others in a sum, and from a sum a withdrawn report can be taken."""
    xp = past.xp
    entered, left = (past.timeline(Source(kind, feature.where)) for kind in (begun, ended))
    start = _latest(past, entered, entered.since(feature.window))
    since = _latest(past, left, xp.minimum(left.after(entered.time(start) - 1), left.end))
    gained = entered.closeness(feature.compared, start, entered.end)
    lost = left.closeness(feature.compared, since, left.end)
    net = xp.where(lost > gained, gained, gained - lost)  # then older outcomes were undone
    return (CLOSEST_POWER - xp.log2(xp.maximum(net, 1) * 1.0)) / POWER_STEP, net > 0


def fraud_mismatch(past: Past, feature: Feature) -> Array:
    columns, exists = _mismatch(past, feature, FRAUD, NOT_FRAUD)
    return _if(past, exists, columns)


def legit_mismatch(past: Past, feature: Feature) -> Array:
    columns, exists = _mismatch(past, feature, LEGIT, NOT_LEGIT)
    return _if(past, exists, columns)


def fraud_likeness(past: Past, feature: Feature) -> Array:
    fraud, has_fraud = _mismatch(past, feature, FRAUD, NOT_FRAUD)
    legit, has_legit = _mismatch(past, feature, LEGIT, NOT_LEGIT)
    return _if(past, has_fraud | has_legit, legit - fraud)


class Statistic(NamedTuple):
    compute: Callable[[Past, Feature], Array]
    takes: Literal["nothing", "number", "category", "coordinates", "columns"] = "nothing"
    allows_besides: bool = False


STATISTICS: dict[str, dict[str, Statistic]] = {
    "history": {
        "count": Statistic(count),
        "since_first": Statistic(since_first),
        "since_last": Statistic(since_last),
        "sum": Statistic(total, "number"),
        "mean": Statistic(mean, "number"),
        "std": Statistic(deviation, "number"),
        "ratio": Statistic(ratio, "number"),
        "zscore": Statistic(zscore, "number"),
        "trend": Statistic(trend, "number"),
        "std_trend": Statistic(std_trend, "number"),
        "change": Statistic(change, "number"),
        "last": Statistic(last, "number"),
        "max": Statistic(maximum, "number"),
        "min": Statistic(minimum, "number"),
        "max_ratio": Statistic(max_ratio, "number"),
        "share": Statistic(share, "category"),
        "distinct": Statistic(distinct, "category"),
        "is_new": Statistic(is_new, "category"),
        "distance": Statistic(distance, "coordinates"),
        "speed": Statistic(speed, "coordinates"),
    },
    "label": {
        "count": Statistic(outcomes, allows_besides=True),
        "sum": Statistic(frauds, allows_besides=True),
        "mean": Statistic(fraud_share, allows_besides=True),
        "rate": Statistic(fraud_rate, allows_besides=True),
        "since_first": Statistic(since_first_fraud),
        "since_last": Statistic(since_last_fraud),
        "streak": Statistic(streak),
        "fraud_mismatch": Statistic(fraud_mismatch, "columns"),
        "legit_mismatch": Statistic(legit_mismatch, "columns"),
        "fraud_likeness": Statistic(fraud_likeness, "columns"),
    },
}


def statistic(feature: Feature) -> Statistic:
    return STATISTICS[feature.kind][feature.stat]


def logged_columns(features: Iterable[Feature]) -> tuple[list[str], list[str]]:
    """The columns that history keeps as hashes, and those that it keeps as numbers."""
    hashes: list[str] = []
    numbers: list[str] = []
    for feature in features:
        hashes += [*feature.by, *feature.seen_as, *filter(None, [feature.besides])]
        numbers += [feature.where] if feature.where else []
        is_hashed = statistic(feature).takes in ("category", "columns")
        (hashes if is_hashed else numbers).extend(feature.compared or feature.of)
    return list(dict.fromkeys(hashes)), list(dict.fromkeys(numbers))
