"""The Handbook's 12 window features in pandas. Rows come in time order."""

import pandas as pd

WINDOWS = (1, 7, 30)
DELAY = 7


def build(frame):
    def totals(key, column, spans):
        ordered = frame.sort_values(key, kind="stable")
        groups = ordered.set_index("time").groupby(key)[column]
        for days in spans:
            rolling = groups.rolling(f"{days}D")
            yield [pd.Series(s.to_numpy(), ordered.index) for s in (rolling.count(), rolling.sum())]

    features = {}
    recent, *delayed = totals("terminal", "fraud", [DELAY, *(DELAY + d for d in WINDOWS)])
    spending = totals("customer", "amount", WINDOWS)
    for days, (count, spent), (rows, frauds) in zip(WINDOWS, spending, delayed, strict=True):
        features[f"customer count {days}"] = count.sort_index()
        features[f"customer mean {days}"] = (spent / count).sort_index()
        features[f"terminal count {days}"] = (rows - recent[0]).sort_index()
        features[f"terminal rate {days}"] = ((frauds - recent[1]) / (rows - recent[0])).sort_index()
    return [features[name] for name in sorted(features, key=lambda name: name.split()[0])]
