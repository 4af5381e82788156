"""The report that is stored with a version, for a model-risk reviewer."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpufraud.analysis.html.charts import left_out, number, span
from gpufraud.analysis.html.page import Bullets, Grid, Section, Tiles, render
from gpufraud.analysis.report.explanation import explanation_section
from gpufraud.analysis.report.holdout import Holdout
from gpufraud.analysis.report.search import FIGURE_NAMES, feature_sections, trials_section
from gpufraud.analysis.report.top_rows import top_rows_section
from gpufraud.model.bundle import Bundle
from gpufraud.model.card import Card
from gpufraud.model.wording import definition

REPORT, EXPLANATION = "report.html", "explanation.json"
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
        top_rows_section(explanation.get("top_rows", [])),
        explanation_section(explanation),
        _definitions(bundle),
        _data(card),
        *feature_sections(card),
        trials_section(card),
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
    whole = "of the money lost to fraud, " if bundle.schema.amount else ""
    remark = f"{whole}by flagging {number(at['false_positive_rate'], '.2%')} of legitimate rows"
    note = (
        f"The holdout is the latest {holdout['rows']:,} transactions ({span(holdout['period'])}), "
        f"with {holdout['frauds']:,} frauds. They played no part in choosing features or settings, "
        "and are scored by a model trained on earlier rows."
    )
    tiles.append((f"{what} caught", number(at[key], ".0%"), remark))
    return Section("Holdout: the figures to quote", [Tiles(tiles)], note)


def _definitions(bundle: Bundle) -> Section:
    rows = [(feature.name, definition(feature, bundle)) for feature in bundle.featurizer.features]
    return Section("Features", [Grid("", ("Name", "Definition"), rows, wide=True, prose=True)])


def _data(card: Card) -> Section:
    config = card.config
    facts = {
        "Period": span(card.period),
        "Labelled rows": f"{card.rows:,}; {left_out(card.duplicates)}",
        "Frauds": f"{card.frauds:,} ({card.frauds / card.rows:.2%})",
        "Label": config["label"] or "a chargeback file",
        "Label delay": config["label_delay"],
        "Each model saw": f"every fraud and {100 * card.legit_share:.3g}% of the other rows",
        "Entities": "; ".join(" + ".join(key) for key in card.entities) or "none",
        "Data fingerprint": card.fingerprint,
        "Device": card.device,
        "Libraries": ", ".join(f"{name} {version}" for name, version in card.libraries.items()),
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
        Grid(
            f"Not used: {len(dropped)}", ("Why", "Column or feature"), rows, wide=True, prose=True
        ),
    ]
    return Section("Data", blocks)


def _limits(card: Card) -> Iterator[str]:
    holdout = card.holdout
    yield (
        f"The figures are for {span(holdout['period'])}. Fraud changes; watch the model "
        "with gpufraud monitor, and retrain it."
    )
    if holdout["frauds"] < FEW_FRAUDS:
        yield f"The holdout has only {holdout['frauds']} frauds, so quote figures with intervals."
    yield (
        "The calibration and the thresholds were set on the holdout, so it meets the requested "
        "false-positive rate or review load by construction. AUC and average precision do not "
        "depend on them."
    )
    yield (
        "The registered model is refitted on all rows, the holdout included, with the same "
        "settings. To measure that model itself, run gpufraud evaluate on later rows."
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
