"""Does the Isolation Forest's score help as a feature?

The same features and XGBoost settings with and without it, over several seeds, on `tune`'s
holdout. Only the rows that quality.py tunes on are used, so its test rows guide no default.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd
from common import report, scratch
from quality import split_ieee_cis

from gpufraud.engine import CPU
from gpufraud.evaluation.metrics import Ranking
from gpufraud.progress import Progress
from gpufraud.training import boosting
from gpufraud.training.budget import Budget
from gpufraud.training.selection.pipeline import select_features
from gpufraud.training.sources import configure, read_training_data

FEATURE, SEEDS, TREES = "anomaly_score", 5, 120


def write_early_rows(preset, data, folder):
    if preset == "ieee-cis":
        split_ieee_cis(data, folder)
    elif preset == "handbook":
        rows = pd.read_parquet(data / "transactions.parquet")
        rows[rows.TX_DATETIME < "2018-08-01"].to_parquet(folder / "transactions.parquet")
    else:
        rows = pd.read_csv(data / "creditcard.csv", engine="pyarrow")
        rows[: int(0.8 * len(rows))].to_csv(folder / "creditcard.csv", index=False)


def measured(train, holdout, settings):
    """AUC and average precision, for each seed."""
    matrix = train.quantized(settings.get("max_bin", boosting.MAX_BIN))
    for seed in range(SEEDS):
        booster = boosting.fit(boosting.parameters(settings, CPU, seed), matrix, TREES)
        ranking = Ranking.of(holdout.label, booster.inplace_predict(holdout.features.T))
        yield ranking.roc_auc(), ranking.average_precision()


def main(preset, folder):
    config = configure(preset, folder, {FEATURE: True, "keep": [FEATURE], "device": "cpu"})[0]
    data = read_training_data(config, None, "key", Progress())
    feature_table = select_features(data, "key", Budget(0, math.inf), Progress())
    periods, results = feature_table.periods, []
    for name, each in ("without", feature_table.without({FEATURE: ""})), ("with", feature_table):
        each = each.covering(np.concatenate([periods.known_at_holdout.rows, periods.holdout]))
        rows = each.to_train_on(periods.known_at_holdout), each.examples(periods.holdout)
        results.append(np.array([*measured(*rows, boosting.QUICK | config.search.xgboost)]))
        auc, precision = results[-1].mean(axis=0)
        report(f"{preset}, {name}", features=len(each.features), AUC=auc, AP=precision)
    change = results[1] - results[0]
    error = change.std(axis=0, ddof=1) / math.sqrt(SEEDS)
    auc, precision = map("{:+.4f} ± {:.4f}".format, change.mean(axis=0), error)
    report("change, with its standard error", AUC=auc, AP=precision)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=("ieee-cis", "handbook", "ulb"))
    parser.add_argument("--data", type=Path, required=True, help="the data set's folder")
    options = parser.parse_args()
    with scratch() as folder:
        write_early_rows(options.preset, options.data, folder)
        main(options.preset, folder)
