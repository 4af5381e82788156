"""Findings about the file itself: what would surprise someone who expects a clean export."""

from collections.abc import Iterator

import numpy as np

from gpufraud.analysis.html.charts import listed
from gpufraud.analysis.profile.sample import Sample
from gpufraud.durations import DAY

SHORTEST_HOLE = 2 * DAY
USUAL_SILENCES = 10  # weekends and holidays recur, so a hole must stand out among this many


def oddities(sample: Sample) -> Iterator[str]:
    yield from _times(sample)
    rows = len(sample.time)
    for count, what in (sample.unlabelled, "have no label"), (sample.declined, "were declined"):
        if count:
            yield (
                f"{count:,} rows ({count / rows:.0%}) {what}. They feed history, and count in no "
                "fraud rate."
            )
    if sample.amount is not None and (negative := int((sample.amount < 0).sum())):
        yield f"{negative:,} amounts ({negative / rows:.1%}) are negative, as refunds are."
    if constant := [name for name, column in sample.columns.items() if column.is_constant]:
        yield f"Constant or empty, so of no use to a model: {listed(constant)}."


def _times(sample: Sample) -> Iterator[str]:
    describe, time = sample.data.table.schema.clock.describe, sample.time[sample.period]
    strays = np.delete(sample.time, sample.period)
    if len(strays):
        days = listed(dict.fromkeys(describe(int(moment)) for moment in strays[:1000]))
        yield (
            f"Times far from all others, on {len(strays):,} of the rows, are probably wrong, and "
            f"the charts over time leave them out: {days}."
        )
    silences = np.diff(time)
    if len(silences) > 2 * USUAL_SILENCES:
        usual = np.partition(silences, -USUAL_SILENCES)[-USUAL_SILENCES]
        holes = [
            f"{silences[at] / DAY:.0f} days after {describe(int(time[at]))}"
            for at in np.flatnonzero(silences > max(SHORTEST_HOLE, 3 * usual))
        ]
        if holes:
            yield f"The data has a hole, in which history is missing: no rows for {listed(holes)}."
