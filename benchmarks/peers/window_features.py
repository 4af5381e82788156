"""The Handbook's 12 window features in Polars and in pandas. Rows come in time order."""

WINDOWS = (1, 7, 30)
DELAY = 7


def with_polars(frame):
    import polars as pl

    def total(column, days):
        return pl.col(column).rolling_sum_by("TX_DATETIME", f"{days}d")

    customer, terminal = {}, {}
    for days in WINDOWS:
        count = total("one", days)
        customer[f"count {days}"] = count.over("CUSTOMER_ID")
        customer[f"spent {days}"] = total("TX_AMOUNT", days).over("CUSTOMER_ID")
    for days in (DELAY, *(DELAY + days for days in WINDOWS)):
        terminal[f"rows {days}"] = total("one", days).over("TERMINAL_ID")
        terminal[f"frauds {days}"] = total("TX_FRAUD", days).over("TERMINAL_ID")
    features = {}
    for days in WINDOWS:
        rows = pl.col(f"rows {DELAY + days}") - pl.col(f"rows {DELAY}")
        frauds = pl.col(f"frauds {DELAY + days}") - pl.col(f"frauds {DELAY}")
        features[f"customer count {days}"] = pl.col(f"count {days}")
        features[f"customer mean {days}"] = pl.col(f"spent {days}") / pl.col(f"count {days}")
        features[f"terminal count {days}"] = rows
        features[f"terminal rate {days}"] = frauds / rows
    feature_table = frame.lazy().with_columns(
        pl.col("TX_FRAUD").cast(pl.Int32), one=pl.lit(1, pl.Int32)
    )
    return feature_table.select(**customer, **terminal).select(**features).collect()


def with_pandas(frame):
    import pandas as pd

    def totals(key, column, spans):
        ordered = frame.sort_values(key, kind="stable")
        groups = ordered.set_index("TX_DATETIME").groupby(key)[column]
        for days in spans:
            rolling = groups.rolling(f"{days}D")
            yield [pd.Series(s.to_numpy(), ordered.index) for s in (rolling.count(), rolling.sum())]

    features = {}
    recent, *delayed = totals("TERMINAL_ID", "TX_FRAUD", [DELAY, *(DELAY + d for d in WINDOWS)])
    spending = totals("CUSTOMER_ID", "TX_AMOUNT", WINDOWS)
    for days, (count, spent), (rows, frauds) in zip(WINDOWS, spending, delayed, strict=True):
        features[f"customer count {days}"] = count.sort_index()
        features[f"customer mean {days}"] = (spent / count).sort_index()
        features[f"terminal count {days}"] = (rows - recent[0]).sort_index()
        features[f"terminal rate {days}"] = ((frauds - recent[1]) / (rows - recent[0])).sort_index()
    return pd.DataFrame(features)
