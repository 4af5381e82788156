"""`evaluate` beside `score`, and `backtest` beside `tune`, on a simulated processor's export."""

import pandas as pd
from common import gpufraud, report, scratch

from gpufraud.data.simulate.processor import DOLLARS

with scratch() as folder:
    gpufraud("simulate", "--like", "processor", "--out", folder)
    every, earlier, later = (folder / f"{name}.csv" for name in ("payments", "earlier", "later"))
    rows = pd.read_csv(every)
    rows[rows.created_at < "2025-09"].to_csv(earlier, index=False)
    rows[rows.created_at >= "2025-09"].to_csv(later, index=False)
    rest = folder / "customers.csv", folder / "merchants.csv", "--labels", folder / "disputes.csv"
    settings = "--set", "fraud_values=[fraudulent]", "--set", f"rates={DOLLARS}", "--trials", 1
    vendor = "--baseline", "vendor_score"

    tune = gpufraud("tune", every, *rest, *settings).seconds
    backtest = gpufraud("backtest", every, *rest, *settings, *vendor, "--periods", 6).seconds
    report("backtest, six periods", seconds=backtest, tune=tune, ratio=backtest / tune)

    gpufraud("tune", earlier, *rest, *settings)
    score = gpufraud("score", "earlier", later, *rest, "--out", folder / "scores.csv").seconds
    for by in [], ["--by", "month", "--out", folder / "page.html"]:
        seconds = gpufraud("evaluate", "earlier", later, *rest, *vendor, *by).seconds
        report(" ".join(["evaluate", *by[:3]]), seconds=seconds, score=score, ratio=seconds / score)
