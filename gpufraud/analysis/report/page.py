"""The report that is stored with a version, for a model-risk reviewer."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import GREY, RED, axis, left_out, number, span
from gpufraud.analysis.html.page import Block, Bullets, Chart, Grid, Section, Tiles, render
from gpufraud.analysis.report.explanation import explanation_section
from gpufraud.analysis.report.holdout import Holdout
from gpufraud.model.bundle import Bundle
from gpufraud.model.card import Card

REPORT, EXPLANATION = "report.html", "explanation.json"
FIGURE_NAMES = {
    "roc_auc": "AUC",
    "average_precision": "Average precision",
    "recall_at_1pct_fpr": "Recall at 1% false positives",
}
FEWEST_TRIALS_TO_RANK = 8
FEW_FRAUDS = 200


def save_with_report(bundle: Bundle, explanation: dict[str, Any], folder: Path, ref: str) -> None:
    bundle.save(folder)
    (folder / EXPLANATION).write_text(json.dumps(explanation))
    (folder / REPORT).write_text(report_page(bundle, explanation, ref), "utf-8")


def save_like(bundle: Bundle, original: Path, folder: Path, ref: str) -> None:
    """For a version with the trees of the one in `original`, and other thresholds."""
    if (original / EXPLANATION).exists():
        save_with_report(bundle, json.loads((original / EXPLANATION).read_bytes()), folder, ref)
    else:
        bundle.save(folder)


def report_page(bundle: Bundle, explanation: dict[str, Any], ref: str) -> str:
    card = bundle.card
    sections = [
        _headline(bundle),
        *Holdout(bundle).sections(),
        explanation_section(explanation),
        _data(card),
        _search(card),
        Section("Limits", [Bullets(list(_limits(card)))]),
        Section("Notes from the run", [Bullets(card.notes) if card.notes else None]),
    ]
    subtitle = (
        f"XGBoost with {card.features} features, from {card.rows:,} labelled transactions, "
        f"{span(card.period)}"
    )
    return render(f"Model report: {ref}", subtitle, sections)


def _headline(bundle: Bundle) -> Section:
    holdout = bundle.card.holdout
    tiles = [
        (words, number(holdout[key]), "95%: " + " to ".join(map(number, holdout["intervals"][key])))
        for key, words in FIGURE_NAMES.items()
    ]
    at = holdout["at_threshold"]
    what, key = ("Money", "money_caught") if bundle.schema.amount else ("Frauds", "recall")
    remark = f"flagging {number(at['false_positive_rate'], '.2%')} of legitimate rows"
    note = (
        f"{holdout['rows']:,} transactions with {holdout['frauds']:,} frauds, "
        f"{span(holdout['period'])}. No cleaning, selection or search saw them, and they "
        "are scored by a model trained on earlier rows."
    )
    tiles.append((f"{what} caught", number(at[key], ".0%"), remark))
    return Section("Holdout: the figures to quote", [Tiles(tiles)], note)


def _data(card: Card) -> Section:
    config = card.config
    facts = {
        "Period": span(card.period),
        "Labelled rows": f"{card.rows:,}; {left_out(card.duplicates)}",
        "Frauds": f"{card.frauds:,} ({card.frauds / card.rows:.2%})",
        "Label": config["label"] or "a chargeback file",
        "Label delay": config["label_delay"],
        "Trained on": f"every fraud and {card.legit_share:.0%} of the other rows",
        "Entities": "; ".join(" + ".join(key) for key in card.entities) or "none",
        "Fingerprint": card.fingerprint,
        "Device": card.device,
        "Libraries": ", ".join(f"{name} {version}" for name, version in card.libraries.items()),
        "Features": ", ".join(card.feature_names),
    }
    dropped = card.dropped | card.skipped
    by_reason: dict[str, list[str]] = {}
    for name, reason in dropped.items():
        by_reason.setdefault(reason.partition(": ")[0], []).append(name)
    # After the colon come a feature's own figures, which a group does not share.
    rows = [
        (kind if names[1:] else dropped[names[0]], ", ".join(names))
        for kind, names in by_reason.items()
    ]
    blocks = [
        Grid("What was read", (), list(facts.items()), wide=True, prose=True),
        Grid(f"Dropped or skipped: {len(dropped)}", ("Why", "What"), rows, wide=True, prose=True),
    ]
    return Section("Data", blocks)


def _search(card: Card) -> Section:
    cv, trials = card.cv, [trial for trial in card.search if trial["scores"]]
    rows = [(words, number(cv[k]), number(card.holdout[k])) for k, words in FIGURE_NAMES.items()]
    settings = [
        (n, f"{v:.4g}" if isinstance(v, float) else str(v)) for n, v in card.xgboost.items()
    ]
    title, final = "Cross-validation: the search", Grid("Final settings", (), settings)
    if not cv["folds"]:
        note = "The budget left no time for a full trial, so there are no cross-validation figures."
        return Section(title, [final], note)
    blocks: list[Block] = [
        _progress(trials, cv["objective"].replace("_", " ")),
        _settings_that_mattered(trials),
        Grid("Cross-validation beside the holdout", ("", "Cross-validation", "Holdout"), rows),
        final,
    ]
    looks_ahead = cv["scheme"] not in ("forward", "prequential")
    note = (
        f"Trials: {card.trials}, under {cv['scheme']}; the best ran {cv['folds']} folds. These "
        f"figures rank trials, and are optimistic: the best of many is chosen"
        f"{', and folds train on later rows too' if looks_ahead else ''}."
    )
    return Section(title, blocks, note)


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


def _settings_that_mattered(trials: list[dict[str, Any]]) -> Block:
    title = "Which settings mattered"
    if len(trials) < FEWEST_TRIALS_TO_RANK:
        why = f"That takes {FEWEST_TRIALS_TO_RANK} trials to tell; this search had {len(trials)}."
        return Grid(title, (), (), why)
    # Every trial ran the first fold, so only there can all be compared.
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
    return charts.bars(
        title, names, {"Explained": [shares[n] for n in names]}, axis("", True), note
    )


def _ranked(values: list[float]) -> np.ndarray:
    return np.searchsorted(np.sort(values), values) / len(values)


def _limits(card: Card) -> Iterator[str]:
    holdout = card.holdout
    yield (
        f"The figures are for {span(holdout['period'])}. Fraud changes; watch the model "
        "with gpufraud monitor, and retrain it."
    )
    if holdout["frauds"] < FEW_FRAUDS:
        yield f"The holdout has only {holdout['frauds']} frauds, so quote intervals, not points."
    yield (
        "The intervals treat rows as independent. Frauds come in bursts on one card or terminal, "
        "so the true uncertainty is larger."
    )
    yield (
        "The calibration and the thresholds were set on the holdout, so a rate or a load that "
        "was asked for is met there by construction. They do not change the ranking."
    )
    yield (
        "The registered model is refitted on all rows, the holdout included, with the same "
        "settings. No unseen rows are left to measure that model itself."
    )
    yield (
        "Fraud that nobody reported counts as legitimate, and payments that were blocked have no "
        "outcome. The model learns both blind spots."
    )
    if card.entities:
        yield "History features need every transaction and fraud report to reach the service."
    yield (
        "Fairness between groups of people was not tested. Importance and SHAP describe the "
        "model, not the causes of fraud."
    )
