"""How often `monitor` alarms falsely, and how soon it names a new BIN: python alarms.py [SEEDS]

Each seed is a simulated processor's export. A model is trained on its first six months and never
retrained. The alarms then run once a day on its batch decisions, with the disputes known that day.
"""

import sys
from dataclasses import replace

import numpy as np
from common import report, scratch

import gpufraud
from gpufraud.data.columns import read_categories
from gpufraud.data.io.raw import Raw
from gpufraud.data.load import load_for_scoring
from gpufraud.data.simulate.processor import DOLLARS, simulate_processor
from gpufraud.data.simulate.processor_traffic import NEW_BIN
from gpufraud.data.table import INPUT_ROW
from gpufraud.durations import DAY
from gpufraud.engine import CPU
from gpufraud.features.history.log import Verdicts
from gpufraud.model.batch import merged_log, score_table
from gpufraud.serving.monitoring.alarms.answered import Answered
from gpufraud.serving.monitoring.alarms.evidence import Baseline
from gpufraud.serving.monitoring.alarms.flagged import check_flagged
from gpufraud.serving.monitoring.alarms.performance import check_performance

SETTINGS = {
    "fraud_values": ["fraudulent"],
    "rates": DOLLARS,
    "ignore": ["vendor_score"],
    "entity": ["customer_id", "device_id", "ip_address", "merchant_id"],
    "discovery.enabled": False,
    "trials": 1,
    "max_trees": 100,
    "max_models": 1,
}
DAYS_WATCHED = 21  # of the attack


def decided(files, name):
    """The bundle, all of history, and the later rows' places, decisions, amounts and values."""
    payments, disputes = files["payments.csv"].to_pandas(), files["disputes.csv"]
    sides, is_later = (
        (files["customers.csv"], files["merchants.csv"]),
        payments.created_at >= "2025-09",
    )
    run = gpufraud.tune(payments[~is_later], *sides, labels=disputes, name=name, **SETTINGS)
    bundle = gpufraud.load(run.model).bundle
    later = files["payments.csv"].filter(is_later.to_numpy())
    table = load_for_scoring(
        [later, *sides], bundle.schema, CPU, bundle.featurizer.hasher, disputes
    )
    scores = score_table(bundle, table)
    log, rows = merged_log(bundle.log, bundle.featurizer.log(table), table)
    raw = Raw("later", later.take(table.array(INPUT_ROW)))
    clear = {
        name: read_categories(raw, name) for name in bundle.card.clear_columns if raw.find(name)
    }
    return bundle, log, (rows, scores.decision, scores.amount, clear)


def daily_runs(bundle, log, answers):
    """For each midnight, the days since the attack began, the alarms and the segments."""
    rows, clear, baseline = answers[0], answers[-1]["card_bin"], Baseline.of(bundle)
    attack = log.time[rows[clear.levels[clear.codes] == NEW_BIN][0]]
    for now in range((log.time[rows[0]] // DAY + 1) * DAY, attack + DAYS_WATCHED * DAY, DAY):
        known = Verdicts(*(own[log.verdicts.time <= now] for own in vars(log.verdicts).values()))
        answered = Answered.of(bundle, replace(log, verdicts=known), now, *answers)
        so_far = answered.take(answered.outcomes.time <= now)
        alarms, segments = check_performance(baseline, so_far, now)
        alarms += check_flagged(baseline, so_far, so_far.decision, now)
        yield (now - attack) / DAY, alarms, segments


def measure(exports):
    false, quiet_runs, delays = 0, 0, []
    for name, files in exports:
        runs = list(daily_runs(*decided(files, name)))
        before = [alarms for day, alarms, _ in runs if day <= 0]
        named = (day for day, alarms, found in runs if alarms and names_the_bin(found))
        delays.append(next(named, np.inf))
        false, quiet_runs = false + sum(map(bool, before)), quiet_runs + len(before)
        report(name, false_alarms=sum(map(bool, before)), days_to_name_the_bin=float(delays[-1]))
    report("false alarms", alarms=false, daily_runs=quiet_runs)
    report("days to name the BIN", median=np.median(delays), most=np.max(delays))


def names_the_bin(segments):
    return any((own.column, own.value) == ("card_bin", str(NEW_BIN)) for own in segments)


if __name__ == "__main__":
    with scratch():
        seeds = range(int(sys.argv[1]) if sys.argv[1:] else 20)
        measure((f"seed-{seed}", simulate_processor(seed=seed)) for seed in seeds)
