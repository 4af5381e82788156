"""Model quality under each data set's protocol. Every step is a whole `gpufraud` command.

ieee-cis  Tune on days up to 90. Score days 91-150 in order, labels counting after 30 days.
          Report days 121-150, with those labels and without any after day 90.
handbook  Four folds: train up to days 121, 128, 135 and 142; skip 7 days; test on 7 days,
          without the customers known by then to be compromised.
ulb       Tune on the first 80% of the rows; score the rest.

Arguments that this script does not know go to `gpufraud tune`, such as --budget 120s.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROOT, gpufraud, report, scratch, timed

from gpufraud.evaluation.metrics import Ranking, card_precision

DAY = 86_400


def figures(label, scored):
    label, score = np.asarray(label), scored.score.to_numpy()
    ranking = Ranking.of(label, score)
    return {
        "AUC": ranking.roc_auc(),
        "AP": ranking.average_precision(),
        "recall": ranking.recall_at(0.01),
        "FPR at threshold": float((scored.decision.to_numpy() != "approve")[label == 0].mean()),
        "mean score/rate": float(score.mean() / label.mean()),
    }


def tune(source, arguments):
    done = gpufraud("tune", source, "--name", "bench", "--json", *arguments)
    run = done.json
    cost = {"seconds": done.seconds, "GB": done.gigabytes}
    return run, {**cost, "trials": run["trials"], "features": run["features"]}


def score(run, rows, folder):
    rows.to_parquet(folder / "later.parquet", index=False)
    gpufraud("score", run["model"], folder / "later.parquet", "--out", folder / "scores.parquet")
    return pd.read_parquet(folder / "scores.parquet")


def split_ieee_cis(data, folder, last_day=90):
    """Writes the training days as the preset's files; returns all rows, joined."""
    identity = pd.read_csv(data / "train_identity.csv")
    rows = pd.read_csv(data / "train_transaction.csv", engine="pyarrow")
    early = rows.TransactionDT // DAY <= last_day
    with (data / "train_transaction.csv").open() as source:
        lines = [line for line, keep in zip(source, [True, *early], strict=True) if keep]
    (folder / "train_transaction.csv").write_text("".join(lines))
    known = identity.TransactionID.isin(rows.TransactionID[early])
    identity[known].to_csv(folder / "train_identity.csv", index=False)
    return rows.merge(identity, how="left", on="TransactionID")


def ieee_cis(options, arguments, folder):
    rows = split_ieee_cis(options.data, folder)
    day = rows.TransactionDT // DAY
    later = rows[(day > 90) & (day <= 150)]
    reported = (later.TransactionDT // DAY > 120).to_numpy()
    rows[day <= 90].to_parquet(folder / "plain.parquet", index=False)
    if options.autogluon:
        autogluon(options.autogluon, later[reported], folder)
    if options.plain:
        run, cost = tune(folder / "plain.parquet", ["--time-unit", "s", *arguments])
        print("entities:", "; ".join("+".join(key) for key in run["entities"]))
    else:
        run, cost = tune("ieee-cis", ["--data", folder, *arguments])
    report("ieee-cis tune", **cost)
    for name, given in (
        ("delayed labels", later),
        ("no later labels", later.drop(columns="isFraud")),
    ):
        scored = score(run, given, folder)[reported]
        report(f"ieee-cis, {name}", **figures(later.isFraud[reported], scored))


def autogluon(python, later, folder):
    later.to_parquet(folder / "later.parquet", index=False)
    done = timed(python, ROOT / "benchmarks/peers/autogluon_tabular.py", folder, 300)
    scores = pd.read_parquet(folder / "scores.parquet").score.to_numpy()
    ranking = Ranking.of(later.isFraud.to_numpy(), scores)
    quality = {"AUC": ranking.roc_auc(), "AP": ranking.average_precision()}
    seconds = float(done.stdout.split()[-1])
    report("AutoGluon", **quality, recall=ranking.recall_at(0.01), seconds=seconds)


def handbook(options, arguments, folder):
    rows = pd.read_parquet(options.data / "transactions.parquet")
    day, results = (rows.TX_DATETIME - pd.Timestamp("2018-04-01")).dt.days, []
    for first in (115, 122, 129, 136):
        rows[day < first + 7].to_parquet(folder / "transactions.parquet", index=False)
        since = pd.Timestamp("2018-04-01") + pd.Timedelta(days=first)
        week = ["--set", f"train_from={since.date()}"] if options.book else []
        source = ["handbook", "--data", folder]
        if options.plain:
            source = [folder / "transactions.parquet", "--label-delay", "7d"]
        run, cost = tune(source[0], [*source[1:], *week, *arguments])
        later = rows[(day >= first + 7) & (day < first + 21)]
        scored, later_day = score(run, later, folder), day[later.index]
        frauds = rows[(rows.TX_FRAUD == 1) & (day >= first)]
        known_on = later.CUSTOMER_ID.map(day[frauds.index].groupby(frauds.CUSTOMER_ID).min() + 8)
        tested = ((later_day >= first + 14) & ~(known_on <= later_day)).to_numpy()
        test, scored = later[tested], scored[tested]
        columns = test.TX_FRAUD, scored.score, test.CUSTOMER_ID, later_day[tested]
        result = figures(test.TX_FRAUD, scored)
        result["CP@100"] = card_precision(*(column.to_numpy() for column in columns), 100)
        report(f"handbook, fold of day {first}", **result, **cost)
        results.append(result)
    report("handbook, mean", **pd.DataFrame(results).mean().to_dict())


def ulb(options, arguments, folder):
    rows = pd.read_csv(options.data / "creditcard.csv").sort_values("Time", kind="stable")
    cut = int(0.8 * len(rows))
    rows[:cut].to_csv(folder / "creditcard.csv", index=False)
    run, cost = tune("ulb", ["--data", folder, *arguments])
    report("ulb", **figures(rows.Class[cut:], score(run, rows[cut:], folder)), **cost)


if __name__ == "__main__":
    protocols = {"ieee-cis": ieee_cis, "handbook": handbook, "ulb": ulb}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("protocol", choices=protocols)
    parser.add_argument("--data", type=Path, required=True, help="the data set's folder")
    parser.add_argument("--plain", action="store_true", help="one file, no preset, no entities")
    parser.add_argument("--book", action="store_true", help="handbook: train on 7 days only")
    parser.add_argument("--autogluon", metavar="PYTHON", help="ieee-cis: run this peer too")
    options, arguments = parser.parse_known_args()
    with scratch() as folder:
        protocols[options.protocol](options, arguments, folder)
