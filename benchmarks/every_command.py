"""Every command on a simulated processor's export, in an order in which a user could run them.

A command is the Python verb of its name plus start-up, which `startup` times. The verbs that have
no command are timed in this process. `serve` has a benchmark of its own, `latency.py`.
"""

import re
import shlex
import sys
import warnings
from contextlib import chdir
from pathlib import Path
from string import Template

import pandas as pd
import typer.main
from common import best_of, in_fresh_process, report, timed

import gpufraud
from gpufraud.cli.app import app

SIDES = "customers.csv merchants.csv"
LABELS = "--labels disputes.csv --labels-as-of final"
ROLES = "--labels disputes.csv --set labels_as_of=final --set ignore=[vendor_score]"
ROLES += " --set fraud_values=[fraudulent]"
ROLES += " --set 'rates={USD: 1, EUR: 1.1, GBP: 1.25, JPY: 0.007}'"
COMMANDS = f"""
    doctor --device cpu
    init earlier.csv {SIDES} {ROLES} --out payments.yaml
    profile payments.yaml --out profile.html
    features payments.yaml --entity customer_id --out features.parquet
    compare payments.yaml --entity customer_id --budget 3s
    tune payments.yaml --name m --budget 3s
    backtest payments.yaml --from m --periods 1 --budget 3s
    score m later.csv {SIDES} --out scores.csv
    score m later.csv {SIDES} --out scores.csv --explain
    evaluate m later.csv {SIDES} {LABELS} --baseline vendor_score
    rules test m 'card_bin == 499999' payments.csv {SIDES} {LABELS}
    rules test m "count(by=ip_address, over='1h') > 3" payments.csv {SIDES} {LABELS}
    rules test m 'score > 0.1 and amount > 100' payments.csv {SIDES} {LABELS}
    models threshold m --false-positive-rate 0.005
    models compare m:2 --on later.csv --on customers.csv --on merchants.csv {LABELS}
    models promote m:2 --force --reason timing
    models rollback m
    models list
    models show m
    models history m
    models key m
    models export m --out m.zip
    models import m.zip --name copy
    models promote m:2 --to spare --force --reason timing
    models unalias m@spare
    models delete m:2
    bundle m
    ingest m later.csv {SIDES} --labels disputes.csv
    lists add m stolen --file earlier.csv --column card_fingerprint
    lists show m
    lists remove m stolen --file later.csv --column card_fingerprint
    rules add m busy "count(by=customer_id, over='1h') > 5" --action review
    ingest m latest.csv {SIDES} --score
    rules list m
    rules remove m busy
    monitor m
    decisions m --out decisions.csv
    explain m $payment_id
    history m card_fingerprint=$card_fingerprint
"""
UNSHOWN = re.compile(
    r"( --(out|on|labels|file))? \w+\.[a-z]+| m(:2)?(?= |$)| --(set|labels-as-of|reason).*"
)


def check_all_are_timed():
    def names(command, words):
        for name, own in getattr(command, "commands", {}).items():
            yield from names(own, [*words, name]) if hasattr(own, "commands") else [[*words, name]]

    for words in names(typer.main.get_command(app), []):
        if f"  {' '.join(words)}" not in COMMANDS and words[0] not in ("serve", "simulate"):
            sys.exit(f"`{' '.join(words)}` is not timed")


def split_payments():
    """Seven tenths to train on, and the last fiftieth to answer as a service would."""
    header, *lines = Path("payments.csv").read_text().splitlines(keepends=True)
    ends = {"earlier": 0.7, "later": 0.98, "latest": 1}
    for start, (name, end) in zip([0, *ends.values()], ends.items(), strict=False):
        own = lines[round(start * len(lines)) : round(end * len(lines))]
        Path(f"{name}.csv").write_text("".join([header, *own]))
    return len(lines)


def time_commands(customers):
    def run(line):
        words = shlex.split(line)
        # `monitor` exits 1 on an alarm.
        done = timed(sys.executable, "-m", "gpufraud", *words, may_fail=words[0] == "monitor")
        name = UNSHOWN.sub("", line)
        report(f"  {name.strip()[:36]}", seconds=done.seconds, cpu=done.cpu, GB=done.gigabytes)

    run(f"simulate --like processor --seed 7 --out . --customers {customers}")
    report("  of which", payments=in_fresh_process(split_payments))
    last = pd.read_csv("latest.csv").iloc[-1]
    for line in Template(COMMANDS).substitute(last).strip().splitlines():
        run(line)


def time_verbs():
    later, sides = pd.read_csv("later.csv"), [pd.read_csv(name) for name in SIDES.split()]
    model = gpufraud.load("m", live=False)
    features = gpufraud.Features(entity="customer_id", ignore=["vendor_score", "status"])
    verbs = {
        "load": lambda: gpufraud.load("m"),
        "Model.score": lambda: model.score(later, *sides),
        "Model.score, one row": lambda: model.score(later[:1], *sides),
        "Model.features": lambda: model.features(later, *sides),
        "Model.contributions, 1,000 rows": lambda: model.contributions(later[:1000], *sides),
        "Features.fit": lambda: features.fit(later),
        "Features.transform": lambda: features.transform(later),
    }
    with warnings.catch_warnings(action="ignore"):
        for name, verb in verbs.items():
            report(f"  {name}", seconds=best_of(1, verb)[0])


def time_everything(folder, customers):
    check_all_are_timed()
    with chdir(folder):
        time_commands(customers)
        time_verbs()
