"""The holdout's highest scores, each with its reasons, so that a reviewer sees real cases."""

from typing import TYPE_CHECKING

import numpy as np

from gpufraud.analysis.html.charts import number
from gpufraud.analysis.html.page import Grid, Section
from gpufraud.data.table import INPUT_ROW, Table
from gpufraud.engine import to_host
from gpufraud.model.bundle import Bundle
from gpufraud.model.reasons import Explainer

if TYPE_CHECKING:
    from gpufraud.training.pipeline import Trained

SHOWN = 6  # of each class
_HEADER = ("Row in the file", "When", "Amount", "Score", "Outcome", "Reasons")


def top_rows(bundle: Bundle, trained: "Trained", table: Table) -> list[list[str]]:
    """The frauds and the false alarms with the highest scores. No key or id is among the cells."""
    own = {name: values[trained.holdout_places] for name, values in bundle.holdout.items()}
    order = np.argsort(-own["score"], kind="stable")
    best = np.concatenate([order[own["label"][order] == value][:SHOWN] for value in (1, 0)])
    features, explainer = to_host(trained.holdout.rows(best).features), Explainer(bundle)
    lines = to_host(table.array(INPUT_ROW))[own["row"][best]] + 1
    return [
        [
            f"{line:,}",
            bundle.schema.clock.describe(int(bundle.log.time[own["row"][place]])),
            number(own["amount"][place], ",.2f"),
            number(own["score"][place]),
            "fraud" if own["label"][place] else "legitimate",
            "; ".join(reason["text"] for reason in explainer.reasons(values.copy())),
        ]
        for place, line, values in zip(best, lines, features.T, strict=True)
    ]


def top_rows_section(rows: list[list[str]]) -> Section:
    note = (
        "The frauds and the legitimate rows that scored highest. Scores are from the model that "
        "had not seen these rows, and reasons from the registered one."
    )
    grid = Grid("", _HEADER, rows, wide=True) if rows else None
    return Section("Holdout: the highest scores, right and wrong", [grid], note)
