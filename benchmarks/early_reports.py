"""What it is worth on the Handbook's data that a fraud counts from its report.

A model is tuned on days 0 to 89 with a fixed label delay and no report times. It then scores days
90 to 149 with every fraud reported so many days after its payment. Figures are of the last 30.
"""

import argparse
from pathlib import Path

import pandas as pd
from common import report, scratch
from quality import figures

import gpufraud

ID, TIME, LABEL = "TRANSACTION_ID", "TX_DATETIME", "TX_FRAUD"
QUICK = {"discovery.enabled": False, "trials": 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="The Handbook's folder.")
    parser.add_argument("--delays", type=int, nargs="+", default=[7, 30], help="Of training.")
    parser.add_argument("--reported-after", type=int, nargs="+", default=[14, 7, 2, 1])
    arguments = parser.parse_args()
    rows = pd.read_parquet(arguments.data / "transactions.parquet")
    day = (rows[TIME] - rows[TIME].min().normalize()).dt.days
    later = rows[(day >= 90) & (day < 150)]
    measured, frauds = day[later.index] >= 120, later[later[LABEL] == 1]
    with scratch() as folder:
        rows[day < 90].to_parquet(folder / "transactions.parquet", index=False)
        for delay in arguments.delays:
            run = gpufraud.tune("handbook", data=folder, label_delay=f"{delay}d", **QUICK)
            model = gpufraud.load(run.model)
            for days in delay, *(own for own in arguments.reported_after if own < delay):
                times = frauds[TIME] + pd.Timedelta(days=days)
                scored = model.score(later, labels=frauds[[ID]].assign(reported=times))
                found = figures(later[LABEL][measured], scored[measured])
                report(f"delay {delay} d, reported after {days} d", **found)


if __name__ == "__main__":
    main()
