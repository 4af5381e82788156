"""What rules cost: fifty and a list of a million in the service, and `rules test` on a file.

Two services of one model, with and without rules, take turns under wrk, so that both see the same
machine. Most rules never fire, as in production.
"""

import argparse
import os
import shutil
import sys
from statistics import median

import numpy as np
from common import gpufraud as command
from common import report
from latency import MOST_A_SECOND, Traffic, wrk
from servers import add_arguments, as_requests, chosen_model, read_rows, scratch_folder, serving

import gpufraud
from gpufraud.serving.versions import resolve

COLUMNS = {  # two keys, and a field that is no key
    "handbook": ("CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT"),
    "ieee-cis": ("card1", "addr1", "P_emaildomain"),
}


def fifty_rules(card, place, field):
    """Five of each of ten kinds. Twenty use history, through four statistics."""
    for n in range(5):
        yield from (
            f"amount > {20_000 + n}",
            f"score > 0.9{n} and amount > 5000",
            f"{place} == {10**7 + n}",
            f"{field} in [{n}.123, 'a', 'b'] and night",
            f"listed({card}, 'stolen') and amount > {n}",
            f"amount / 100 > {300 + n} or {card} == {10**7 + n}",
            f"count(by={card}, over='10m') > {500 + n}",
            f"sum(of=amount, by={card}, over='1h') > {10**6 + n}",
            f"distinct(of={place}, by={card}, over='1d') > {500 + n}",
            f"sum(of=label, by={card}, over='30d') > {500 + n}",
        )


def measure_service(served, rows, arguments, folder):
    states = {name: str(folder / name) for name in ("no rules", "fifty rules")}
    traffic, ruled = Traffic(rows, served.bundle), states["fifty rules"]
    first = {"transactions": as_requests(traffic.take(1))}

    def started(state):
        return serving("gpufraud", "serve", served.ref, "--state", state, first_request=first)

    with started(states["no rules"]) as plain, started(ruled) as other:
        gpufraud.add_to_list(served.ref, "stolen", np.arange(10**6) + 10**9, state=ruled)
        for number, rule in enumerate(fifty_rules(*COLUMNS[arguments.data_set])):
            gpufraud.add_rule(served.ref, f"rule-{number}", rule, "review", state=ruled)
        rounds = []
        for _ in range(arguments.rounds + 1):
            requests = as_requests(traffic.take(MOST_A_SECOND))
            rounds.append(
                [wrk(own.url, requests, 1, 1, folder)["p50 ms"] for own in (plain, other)]
            )
    for name, times in zip(states, zip(*rounds[1:], strict=True), strict=True):
        report(name, **{"p50 ms": median(times)})
    report("added", share=median(b / a for a, b in rounds[1:]) - 1)


def measure_test(served, rows, arguments, folder):
    card, place, _ = COLUMNS[arguments.data_set]
    file, label = folder / "rows.parquet", served.bundle.schema.label
    later = Traffic(rows, served.bundle).take(10**6)
    later.assign(**{label: np.resize(rows[label], len(later))}).to_parquet(file)
    for name, rule in {
        "a field": "amount > 220",
        "a statistic": f"distinct(of={place}, by={card}, over='1d') > 9",
        "the score": "score > 0.5 and amount > 100",
    }.items():
        runs = [command("rules", "test", served.ref, rule, file, "--json") for _ in range(2)]
        seconds = min(run.seconds for run in runs)
        report(f"rules test, {name}", seconds=seconds, hits=runs[0].json["hits"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--rounds", type=int, default=7, help="Of a second for each service.")
    parser.add_argument("--only", choices=("service", "test"))
    arguments = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("This needs wrk: apt-get install wrk")
    with scratch_folder() as folder:
        model = chosen_model(arguments, arguments.data, folder)
        # A copy of the version, since rules belong to a name, and would stay in its history.
        gpufraud.export_model(model, folder / "model.zip")
        os.environ["BENTOML_HOME"] = str(folder / "copy")
        served = resolve(gpufraud.import_model(folder / "model.zip").model)
        rows = read_rows(arguments.data_set, arguments.data)
        for name, measure in {"test": measure_test, "service": measure_service}.items():
            if arguments.only in (None, name):
                measure(served, rows, arguments, folder)


if __name__ == "__main__":
    main()
