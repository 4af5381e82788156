"""Every history statistic the slow and obvious way, one row at a time. Shares no code with the
package. A row is a dict; `verdicts` lists (report time or None, fraud) in the order received."""

import math
import statistics
from fractions import Fraction
from functools import cache

MINUTE = 60_000_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NAN = math.nan
LATEST_OUTCOMES, MOST_OUTCOMES = 256, 2000


def reference(feature, row, others, delay):
    """`others` are the rows received before this one, or with it in a file, in time order."""
    if row[feature.by[0]] is None:
        return NAN
    roles = list(zip(feature.seen_as or feature.by, feature.by, strict=True))
    same = [other for other in others if all(other[its] == row[own] for its, own in roles)]
    if feature.besides and row[feature.besides] is not None:
        same = [other for other in same if other[feature.besides] != row[feature.besides]]
    same = [other for other in same if other["time"] <= row["time"] and _passes(feature, other)]
    if feature.kind == "label" and feature.of:
        return _of_likeness(feature, row, same, delay)
    if feature.kind == "label":
        return _of_labels(feature, row["time"], same, delay)
    earlier = [other for other in same if _in_window(feature, row["time"], other["time"])]
    if feature.stat in ("trend", "std_trend"):
        return _against_all_time(feature, earlier, same)
    return _of_rows(feature, row, earlier)


def _against_all_time(feature, earlier, ever):
    (column,) = feature.of
    recent, ever = (
        [Fraction(str(r[column])) for r in rows if r[column] is not None]
        for rows in (earlier, ever)
    )
    measure, fewest = (statistics.mean, 1) if feature.stat == "trend" else (statistics.stdev, 2)
    return measure(recent) / measure(ever) if len(recent) >= fewest and measure(ever) else NAN


def _passes(feature, row):
    return feature.where is None or bool(row[feature.where])


def _in_window(feature, now, time):
    return time <= now and (feature.window is None or now - time < feature.window)


def _of_rows(feature, row, earlier):
    stat, now = feature.stat, row["time"]
    with_own = [*earlier, row] if _passes(feature, row) and not feature.seen_as else earlier
    if stat == "count":
        return len(with_own)
    if stat in ("since_first", "since_last"):
        return (now - earlier[0 if stat == "since_first" else -1]["time"]) / DAY if earlier else NAN
    if stat in ("distance", "speed"):
        return _of_places(feature, row, earlier)
    (column,) = feature.of
    own = row[column]
    before, values = (
        [r[column] for r in rs if r[column] is not None] for rs in (earlier, with_own)
    )
    if stat == "distinct":
        return len(set(values))
    if stat == "share":
        return before.count(own) / len(earlier) if earlier and own is not None else NAN
    if stat == "is_new":
        return NAN if own is None else own not in before
    return _of_numbers(stat, own, before, values)


def _of_numbers(stat, own, before, values):
    # As written, so that 0.1 + 0.2 - 0.3 is zero.
    before, values = ([Fraction(str(value)) for value in each] for each in (before, values))
    if stat == "sum":
        return sum(values)
    if stat == "mean":
        return statistics.mean(values) if values else NAN
    if stat == "std":
        return statistics.stdev(values) if len(values) > 1 else NAN
    if stat in ("last", "max", "min"):
        return {"last": before[-1], "max": max(before), "min": min(before)}[stat] if before else NAN
    if own is None or not before:
        return NAN
    own, usual = Fraction(str(own)), statistics.mean(before)
    if stat == "change":
        return own - before[-1]
    if stat == "max_ratio":
        return own / max(before) if max(before) else NAN
    if stat == "ratio":
        return own / usual if usual else NAN
    assert stat == "zscore", f"no reference for {stat}"
    return (own - usual) / statistics.stdev(before) if len(set(before)) > 1 else NAN


def _of_places(feature, row, earlier):
    def direction(of):
        if any(of[column] is None for column in feature.of):
            return None
        north, east = (math.radians(of[column]) for column in feature.of)
        return math.cos(north) * math.cos(east), math.cos(north) * math.sin(east), math.sin(north)

    placed = [other for other in earlier if direction(other)]
    if not placed or not direction(row):
        return NAN
    kilometres = 2 * 6371 * math.asin(math.dist(direction(row), direction(placed[-1])) / 2)
    hours = max(row["time"] - placed[-1]["time"], MINUTE) / HOUR
    return kilometres if feature.stat == "distance" else kilometres / hours


@cache
def _changes(time, verdicts, delay):
    """Each moment at which what is known of a row changes: (moment, before, after)."""
    ends = [(at + DAY if at is not None and at % DAY == 0 else at, fraud) for at, fraud in verdicts]
    known = [(time + delay if at is None or at <= time else at, fraud) for at, fraud in ends]
    known.sort(key=lambda verdict: verdict[0])
    changes, state = [], "unknown"
    for moment in sorted({time + delay, *(at for at, _ in known)}):
        heard = [fraud for at, fraud in known if at <= moment]
        new = "fraud" if heard and heard[-1] else "legit" if moment >= time + delay else "unknown"
        if new != state:
            changes.append((moment, state, new))
        state = new
    return changes


def _of_likeness(feature, row, rows, delay):
    changes = [
        (*change, sum(other[column] != row[column] for column in feature.of))
        for other in rows
        if not other["declined"]
        for change in _changes(other["time"], tuple(other["verdicts"]), delay)
        if _in_window(feature, row["time"], change[0])
    ]

    def latest(own):
        edge = min(sorted(change[0] for change in own)[-LATEST_OUTCOMES:], default=0)
        own = [change for change in own if change[0] >= edge]
        return own if len(own) <= MOST_OUTCOMES else [c for c in own if c[0] > edge]

    def weight(state):
        entered = latest([change for change in changes if change[2] == state])
        since = min((change[0] for change in entered), default=math.inf)
        left = latest([change for change in changes if change[1] == state and change[0] >= since])
        gained, lost = (sum(Fraction(1, 16 ** min(c[3], 13)) for c in cs) for cs in (entered, left))
        return gained if lost > gained else gained - lost

    fraud, legit = weight("fraud"), weight("legit")
    from_fraud, from_legit = (-math.log2(net) / 4 if net > 0 else 13 for net in (fraud, legit))
    return {
        "fraud_mismatch": from_fraud if fraud > 0 else NAN,
        "legit_mismatch": from_legit if legit > 0 else NAN,
        "fraud_likeness": from_legit - from_fraud if max(fraud, legit) > 0 else NAN,
    }[feature.stat]


def _of_labels(feature, now, rows, delay):
    histories = [
        _changes(r["time"], tuple(r["verdicts"]), delay) for r in rows if not r["declined"]
    ]
    histories = [[change for change in changes if change[0] <= now] for changes in histories]
    standing = sum(changes[-1][2] == "fraud" for changes in histories if changes)
    ever = [change for changes in histories for change in changes]
    recent = [change for change in ever if _in_window(feature, now, change[0])]

    def net(state):
        return max(0, sum((after == state) - (before == state) for _, before, after in recent))

    frauds, outcomes = net("fraud"), net("fraud") + net("legit")
    reports = sorted(moment for moment, _, after in recent if after == "fraud")
    cleared = max((moment for moment, _, after in ever if after == "legit"), default=-math.inf)
    return {
        "count": outcomes,
        "sum": frauds if feature.window else standing,
        "mean": frauds / outcomes if outcomes else NAN,
        "rate": (frauds + 0.1) / (outcomes + 5),
        "since_first": (now - reports[0]) / DAY if reports and standing else NAN,
        "since_last": (now - reports[-1]) / DAY if reports and standing else NAN,
        "streak": min(standing, sum(moment > cleared for moment in reports)),
    }[feature.stat]
