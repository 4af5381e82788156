"""The report's account of the two searches: for features, and for XGBoost's settings."""

from typing import Any

import numpy as np

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import GREY, RED, axis, number
from gpufraud.analysis.html.page import Chart, Grid, Section
from gpufraud.model.card import Card
from gpufraud.model.findings import Finding

FIGURE_NAMES = {
    "roc_auc": "AUC",
    "average_precision": "Average precision",
    "recall_at_1pct_fpr": "Recall at 1% false positives",
}
FEWEST_TRIALS_TO_RANK = 8
NAMED_FEATURES = 3


def feature_sections(card: Card) -> list[Section]:
    if not (search := card.feature_search) or not search.findings:
        return []
    used = set(card.feature_names)

    def row(finding: Finding) -> list[str]:
        names = [name for name in finding.features if name in used or not finding.kept]
        more = f" and {len(names) - NAMED_FEATURES} more" if names[NAMED_FEATURES:] else ""
        return [
            finding.part,
            f"round {finding.round}" if finding.round else "the start",
            "not tested" if finding.gain is None else f"{finding.gain:+.1%}",
            "kept" if finding.kept else "left out",
            ", ".join(names[:NAMED_FEATURES]) + more or "all proved unimportant later",
        ]

    findings = sorted(search.findings, key=lambda finding: (not finding.kept, finding.round))
    header = ("Group", "From", "Gain", "Verdict", "Features")
    grid = Grid("What each group of features gained", header, list(map(row, findings)), wide=True)
    note = (
        "A gain is the share of a small model's loss that a group removes on later rows, all "
        "before the holdout. Groups that one round found share its gain. "
        f"{search.candidates:,} candidates were screened; the search ended since {search.ended}. "
        "To get these features as a config, run gpufraud init --from NAME."
    )
    return [Section("The feature search", [grid], note)]


def trials_section(card: Card) -> Section:
    cv, trials = card.cv, [trial for trial in card.search if trial["scores"]]
    rows = [(words, number(cv[k]), number(card.holdout[k])) for k, words in FIGURE_NAMES.items()]
    title, final = "Cross-validation: the search", _final_settings(card)
    if not cv["folds"]:
        note = "The budget left no time for a full trial, so there are no cross-validation figures."
        return Section(title, [final], note)
    blocks = [
        _progress(trials, cv["objective"].replace("_", " ")) if len(trials) > 1 else None,
        _settings_that_mattered(trials) if len(trials) >= FEWEST_TRIALS_TO_RANK else None,
        Grid("Cross-validation beside the holdout", ("", "Cross-validation", "Holdout"), rows),
        final,
    ]
    looks_ahead = cv["scheme"] not in ("forward", "prequential")
    note = (
        f"The search ran {card.trials} trial{'s' * (card.trials > 1)} under {cv['scheme']}, and "
        f"the chosen one {cv['folds']} fold{'s' * (cv['folds'] > 1)}. These figures only rank "
        "trials. They tend to be optimistic, since the best trial is chosen"
        f"{' and folds train on later rows too' if looks_ahead else ''}."
    )
    return Section(title, blocks, note)


def _final_settings(card: Card) -> Grid:
    settings = [
        (n, f"{v:.4g}" if isinstance(v, float) else str(v)) for n, v in card.xgboost.items()
    ]
    note = (
        f"The score averages {card.averaged_models} models with this many trees each. Unless the "
        "config fixes max_depth or reg_lambda, those may vary around the values here."
    )
    return Grid("Final settings", (), settings, note if card.averaged_models > 1 else "")


def _progress(trials: list[dict[str, Any]], objective: str) -> Chart:
    score = np.array([np.mean(trial["scores"]) for trial in trials])
    done = np.array([trial["state"] == "complete" for trial in trials])
    place = np.arange(1, len(trials) + 1)
    series = [
        charts.dots("Complete", place[done], score[done], size=4),
        charts.dots("Stopped early (fewer folds)", place[~done], score[~done], GREY, size=3),
        charts.line("Best so far", place, np.fmax.accumulate(np.where(done, score, np.nan)), RED),
    ]
    x = axis("Trial", min=0, max=len(trials) + 1)
    x["ticks"]["precision"] = 0
    return charts.plot("Progress", series, x, axis(objective.capitalize()))


def _settings_that_mattered(trials: list[dict[str, Any]]) -> Chart:
    # Every trial ran the first fold, so only there can all be compared. Optuna's importances
    # always add up to 100%, even for noise, so they could not say that nothing mattered.
    score = _ranked([trial["scores"][0] for trial in trials])
    shares = {}
    for name in trials[0]["settings"]:
        if np.ptp(values := _ranked([trial["settings"][name] for trial in trials])):
            curve = np.vander(values, 3)
            left = score - curve @ np.linalg.lstsq(curve, score)[0]
            shares[name] = 1 - left.var() / score.var() if score.var() else 0.0
    names = sorted(shares, key=lambda name: -shares[name])
    note = (
        "How much of the trials' order on the first fold each setting explains alone. By chance, "
        f"that is about {2 / (len(trials) - 1):.0%}."
    )
    series = {"Explained": [shares[name] for name in names]}
    return charts.bars("Which settings mattered", names, series, axis("", True), note)


def _ranked(values: list[float]) -> np.ndarray:
    return np.searchsorted(np.sort(values), values) / len(values)
