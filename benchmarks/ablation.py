"""What each step is worth on IEEE-CIS: the preset with one thing changed, and one trial.

Defaults are chosen on these figures, so they use days up to 90 alone. To fit in those days, labels
count after 18 days: tune on days up to 54, score the rest in order, report days 73 to 90.
"""

import argparse
from pathlib import Path

import pandas as pd
from common import report, scratch
from quality import DAY, figures, split_ieee_cis

import gpufraud
from gpufraud.config import PRESETS, read_config

PRESET = read_config(PRESETS / "ieee-cis.yaml")
ONLY_COLUMNS = {"derived": {}, "helpers": {}, "frequencies": [], "aggregates": [], "history": []}
CHANGES = {
    "the preset": {},
    "raw columns only": {**ONLY_COLUMNS, "entities": {}, "discovery.enabled": False},
    "no label history": {"history": [h for h in PRESET.history if h.of != ["label"]]},
    "entities and features found, no preset": {**ONLY_COLUMNS, "history": None, "entities": {}},
    "no derived columns": {"derived": {}, "helpers": PRESET.helpers | PRESET.derived},
    "no frequencies or aggregates": {"frequencies": [], "aggregates": []},
    "feature groups kept untested": {"cleaning.min_group_gain": None},
    "no importance cut": {"cleaning.importance_kept": None},
    "one model, not averaged": {"search.max_models": 1},
    "bursts weighted down": {"search.soften_bursts": True},
    "every legitimate row": {"search.legit_share": 1},
    "+ collinearity": {"cleaning.max_vif": 10},
    "+ missing-together blocks": {"cleaning.block_correlation": 0.75},
    "+ time consistency": {"cleaning.min_time_consistency": 0.5},
    "+ adversarial validation": {"cleaning.max_adversarial_auc": 0.7},
    "average of the folds' models": {
        "search.final": "fold-average",
        "search.validation": "month-group-kfold",
        "search.max_trees": 1200,
    },
}


def main(data, seeds, only):
    with scratch() as folder:
        rows = split_ieee_cis(data, folder, last_day=54)
        later = rows[(rows.TransactionDT // DAY).between(55, 90)]
        reported = later.TransactionDT // DAY >= 73
        for name in only:
            results = []
            for seed in range(seeds):
                search = {"trials": 1, "seed": seed, "validation": "forward", "max_trees": 300}
                settings = {"label_delay": "18d", "search": search}
                run = gpufraud.tune(PRESET.updated(settings | CHANGES[name]), data=folder)
                scored = gpufraud.load(run.model).score(later)[reported]
                result = figures(later.isFraud[reported], scored)
                results.append({**result, "features": run.card["features"]})
            report(name, **pd.DataFrame(results).mean()[["AUC", "AP", "features"]].to_dict())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="IEEE-CIS's folder")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=CHANGES, default=CHANGES)
    main(**vars(parser.parse_args()))
