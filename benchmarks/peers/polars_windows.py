"""The window features of `windows.py` in Polars, written in the two ways that an expert would try.

`Grouped` is the usual way, with `.over(key)`. `Sorted` avoids its cost for each group: it sorts by
the key and moves each key's times far apart, so that one rolling pass serves every key.
"""

import polars as pl

DELAY = 7  # days
DAY = 86_400_000_000
TIME, AMOUNT, FRAUD = pl.col("time"), pl.col("amount"), pl.col("fraud")


class Grouped:
    def __init__(self, key):
        self.key = key

    def prepare(self, frame):
        return frame.with_columns(axis=TIME, position=pl.int_range(pl.len()).over(self.key))

    def rolling(self, values, statistic, days, **options):
        method = getattr(values, f"rolling_{statistic}_by")
        return self.within(method("axis", f"{round(days * DAY)}i", **options))

    def within(self, expression):
        return expression.over(self.key)

    def running(self, values):
        return values.cum_sum().over(self.key)

    def first(self, values):
        return values.first().over(self.key)

    def previous(self, values):
        return values.shift().over(self.key)

    def restore(self, frame):
        return frame.drop("row")


class Sorted(Grouped):
    def prepare(self, frame):
        row, starts = pl.int_range(pl.len()), pl.col("starts")
        ordered = frame.sort(self.key, maintain_order=True).with_columns(
            starts=pl.col(self.key).ne_missing(pl.col(self.key).shift())
        )
        # No window is 40 days long, so a pause that long keeps the keys apart.
        step = pl.when(starts).then(40 * DAY).otherwise(TIME.diff().clip(upper_bound=40 * DAY))
        first_row = (row * starts).cum_max()
        return ordered.with_columns(
            axis=step.cum_sum().set_sorted(), first_row=first_row, position=row - first_row
        )

    def within(self, expression):
        return expression

    def running(self, values):
        total = values.cum_sum()
        return total - self.first(total - values)

    def first(self, values):
        return values.gather("first_row")

    def previous(self, values):
        return pl.when(~pl.col("starts")).then(values.shift())

    def restore(self, frame):
        back = pl.col("row").arg_sort()
        return frame.with_columns(back=back).select(pl.exclude("row", "back").gather("back"))


def _totals(way, values, name, spans):
    return {f"{name} {days}": way.rolling(values, "sum", days) for days in spans}


def _outcomes(name, days):
    """In a window that ends a label delay ago."""
    return pl.col(f"{name} {DELAY + days}") - pl.col(f"{name} {DELAY}")


def spending(way):
    """The Handbook's six features of a customer."""
    totals = _totals(way, pl.col("one"), "rows", [1, 7, 30])
    totals |= _totals(way, AMOUNT, "spent", [1, 7, 30])
    features = []
    for days in 1, 7, 30:
        features += [pl.col(f"rows {days}"), pl.col(f"spent {days}") / pl.col(f"rows {days}")]
    return totals, features


def risk(way):
    """The Handbook's six features of a terminal."""
    spans = [DELAY + days for days in (0, 1, 7, 30)]
    totals = _totals(way, pl.col("one"), "rows", spans) | _totals(way, FRAUD, "frauds", spans)
    features = []
    for days in 1, 7, 30:
        features += [_outcomes("rows", days), _outcomes("frauds", days) / _outcomes("rows", days)]
    return totals, features


def candidates(way):
    """Twenty features of one key, in the order of `windows.candidates`."""
    col, earlier = pl.col, pl.col("position")
    totals = _totals(way, col("one"), "rows", [1 / 24, 1, 7, 30, DELAY + 7, DELAY + 30])
    totals |= _totals(way, AMOUNT, "spent", [1, 7, 30])
    totals |= _totals(way, FRAUD, "frauds", [DELAY, DELAY + 7, DELAY + 30])
    totals |= {
        "std": way.rolling(AMOUNT, "std", 30),
        "max": way.rolling(AMOUNT, "max", 30, closed="none"),
        "spent": way.running(AMOUNT) - AMOUNT,
        "frauds": way.running(FRAUD),
        "first": way.first(TIME),
        "previous": way.previous(TIME),
        "last": way.previous(AMOUNT),
        "new": (col(way.key).cast(pl.Int64) * 2**32 + col("other")).is_first_distinct(),
    }
    count_30, spent_30 = col("rows 30"), col("spent 30")
    return totals, [
        *(col(f"rows {days}") for days in (1 / 24, 1, 7, 30)),
        col("spent 1"),
        col("spent 7") / col("rows 7"),
        spent_30 / count_30,
        col("std"),
        col("max"),
        pl.when(count_30 > 1).then(AMOUNT * (count_30 - 1) / (spent_30 - AMOUNT)),
        pl.when(earlier > 0).then(AMOUNT * earlier / col("spent")),
        col("last"),
        pl.when(earlier > 0).then((TIME - col("first")) / DAY),
        (TIME - col("previous")) / DAY,
        col("new"),
        way.running(col("new").cast(pl.Int32)),
        _outcomes("frauds", 30),
        *(_outcomes("frauds", days) / _outcomes("rows", days) for days in (7, 30)),
        (col("frauds") - col(f"frauds {DELAY}")) / (earlier + 1 - col(f"rows {DELAY}")),
    ]


def build(frame, jobs):
    """One frame of features for each (way, definition, other column); all run side by side."""
    plans = []
    for way, definition, other in jobs:
        rows = frame.lazy().select(
            way.key,
            TIME.cast(pl.Int64),
            AMOUNT,
            FRAUD.cast(pl.Int32),
            other=other,
            one=pl.lit(1, pl.Int32),
            row=pl.int_range(pl.len(), dtype=pl.UInt32),
        )
        totals, features = definition(way)
        named = {str(place): feature.cast(pl.Float32) for place, feature in enumerate(features)}
        plans.append(way.restore(way.prepare(rows).with_columns(**totals).select("row", **named)))
    return pl.collect_all(plans)
