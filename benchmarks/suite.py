"""`gpufraud tune`, told only the label and the time, beside a notebook by one who knows the keys.

Both learn from the first three quarters of each set, and score the rest in order; a label counts
30 days after its row. The two `processor` sets are simulated here. The others are files in --data,
as docs/benchmarks.md describes, and are skipped if absent.

Arguments that this script does not know go to `gpufraud tune`, such as --budget 30s.
"""

import argparse
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from common import report, scratch
from quality import figures, score, tune

from gpufraud.data.simulate.processor import DOLLARS, simulate_processor
from gpufraud.evaluation.metrics import Ranking

DELAY = pd.Timedelta(days=30)
PROCESSOR_KEYS = ["customer_id", "card_fingerprint", "device_id", "ip_address", "merchant_id"]


@dataclass(frozen=True)
class Knowledge:
    """What the notebook's author knows of a set."""

    label: str
    time: str
    amount: str | None
    keys: list[str]
    categories: list[str] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)  # expressions for `DataFrame.eval`
    opened: str | None = None  # the date from which the account's age is counted


PROCESSOR = Knowledge(
    "is_fraud",
    "created_at",
    "amount",
    PROCESSOR_KEYS,
    ["mcc", "cvc_check", "ip_country", "currency"],
    ["amount * dollars", "shipping_country != billing_country", "ip_country != billing_country"],
    "signup_date",
)
SETS = {
    "processor": PROCESSOR,
    "small_processor": PROCESSOR,
    "sparkov": Knowledge(
        "is_fraud", "trans_date_trans_time", "amt", ["cc_num", "merchant"], ["category"]
    ),
    "ecommerce": Knowledge(
        "class",
        "purchase_time",
        "purchase_value",
        ["device_id"],
        ["source", "browser"],
        opened="signup_time",
    ),
    "clicks": Knowledge(
        "label",
        "click_time",
        None,
        ["ip", "app", "channel"],
        numbers=["ip", "app", "device", "os", "channel"],
    ),
    "transfers": Knowledge("isFraud", "time", "value", ["sourceNodeId", "targetNodeId"]),
}


def processor_rows(days, customers):
    """The payments that went through, without the attack that begins after training."""
    files = {
        Path(name).stem: table.to_pandas()
        for name, table in simulate_processor(days, customers).items()
    }
    rows = files["payments"].merge(files["customers"], how="left")
    rows, kind = rows.merge(files["merchants"], how="left"), files["truth"].kind
    rows = rows.assign(is_fraud=kind != "ok", created_at=pd.to_datetime(rows.created_at, utc=True))
    rows = rows[(rows.status == "succeeded") & (kind != "new bin")]
    return rows.drop(columns=["status", "vendor_score"]).reset_index(drop=True)


def read(name, data):
    if name.endswith("processor"):
        return processor_rows(306, 7000) if name == "processor" else processor_rows(60, 4000)
    file = data and data / f"{name}.parquet"
    return pd.read_parquet(file) if file and file.exists() else None


def key_features(rows, key):
    """Velocity, spending and the fraud share of one key. `rows` has when, paid and fraud."""
    rows = rows.dropna(subset=key)
    own = rows.groupby(key)
    before = own.cumcount()
    usual = ((own.paid.cumsum() - rows.paid) / before).replace(0, np.nan)
    yield from (before, own.when.diff().dt.total_seconds(), rows.paid / usual)
    order = rows.index[np.argsort(own.ngroup().to_numpy(), kind="stable")]
    for window in "1h", "1D", "7D":
        recent = own.rolling(window, on="when").paid
        for values in recent.count(), recent.sum(), recent.max():
            yield pd.Series(values.to_numpy(), order)
    known = rows[[key]].assign(when=rows.when + DELAY, share=own.fraud.cumsum() / (before + 1))
    yield pd.merge_asof(rows[[key, "when"]], known, on="when", by=key).share.set_axis(rows.index)


def notebook(rows, knows, cut):
    rows = rows.assign(
        when=pd.to_datetime(rows[knows.time], utc=True),
        paid=rows[knows.amount] if knows.amount else 1.0,
        fraud=rows[knows.label].astype(int),
        dollars=rows.currency.map(DOLLARS).astype(float) if "currency" in rows else 1.0,
    )
    columns = [rows.paid, rows.when.dt.hour, *(rows.eval(text) for text in knows.numbers)]
    columns += [rows[name].astype("category") for name in knows.categories]
    if knows.opened:
        opened = pd.to_datetime(rows[knows.opened], utc=True)
        columns.append((rows.when - opened).dt.total_seconds())
    columns += [feature for key in knows.keys for feature in key_features(rows, key)]
    for key, other in permutations(knows.keys, 2):
        first = (~rows.duplicated([key, other])).astype(int)
        columns += [first, first.groupby(rows[key]).cumsum()]
    table = pd.DataFrame({f"f{n}": values for n, values in enumerate(columns)}, index=rows.index)
    settings = {"max_depth": 5, "eta": 0.04, "subsample": 0.8, "colsample_bytree": 0.6}
    settings |= {"objective": "binary:logistic", "num_parallel_tree": 2}
    past = xgboost.DMatrix(table[:cut], rows.fraud[:cut], enable_categorical=True)
    return xgboost.train(settings, past, 300).inplace_predict(table[cut:])


def compare(name, rows, arguments, folder):
    knows, cut = SETS[name], len(rows) * 3 // 4
    rows[:cut].to_parquet(past := folder / "past.parquet", index=False)
    run, cost = tune(past, ["--label", knows.label, "--time", knows.time, *arguments])
    label = rows[knows.label][cut:].to_numpy(int)
    scored = score(run, rows[cut:], folder)
    scores = scored.score.to_numpy(), notebook(rows, knows, cut)
    cost["FPR at threshold"] = figures(label, scored)["FPR at threshold"]
    ours, theirs = (Ranking.of(label, each).average_precision() for each in scores)
    report(name, frauds=label.sum(), AP=ours, notebook=theirs, **cost)
    return ours - theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--data", type=Path, help="the folder with the sets' Parquet files")
    parser.add_argument("--only", nargs="+", choices=SETS, default=SETS)
    options, arguments = parser.parse_known_args()
    leads = []
    for name in options.only:
        if (rows := read(name, options.data)) is not None:
            with scratch() as folder:
                leads.append(compare(name, rows, arguments, folder))
    report("mean", lead=float(np.mean(leads)))
