"""`load` a registered version and score files or frames with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.data.io.files import check_output, write_table
from gpufraud.data.io.frames import id_column, like_source
from gpufraud.data.load import load_for_scoring
from gpufraud.data.table import LABEL, TIME, Table
from gpufraud.engine import choose_engine, memory_advice, to_host
from gpufraud.errors import InputError
from gpufraud.evaluation.labels import labels_after
from gpufraud.evaluation.metrics import labelled_figures
from gpufraud.model.batch import Scores, score_table
from gpufraud.model.bundle import Bundle
from gpufraud.model.card import Card
from gpufraud.model.policy import DECISIONS
from gpufraud.model.reasons import Explainer
from gpufraud.registry import Registry


@dataclass(frozen=True)
class Model:
    ref: str  # such as "payments:3"
    bundle: Bundle
    device: str = "auto"

    def __repr__(self) -> str:
        return f"Model({self.ref!r})"

    @property
    def card(self) -> Card:
        return self.bundle.card

    def score(
        self, transactions: Any, *side_files: Any, labels: Any = None, explain: bool = False
    ) -> Any:
        """A frame of id, `score` and `decision`, with the kind and index of the frame given.

        `labels` is a chargeback file or frame, whose verdicts feed history once they are known.
        `explain` adds `reasons`.
        """
        table, scores = self._score([transactions, *side_files], labels)
        return like_source(self._results(table, scores, explain), transactions)

    def score_to_file(
        self,
        files: Sequence[Path],
        out: Path,
        labels: Path | None = None,
        kaggle: bool = False,
        explain: bool = False,
    ) -> dict[str, Any]:
        """Returns a summary, with metrics of the labelled rows that are later than training's."""
        check_output(out, [*files, *filter(None, [labels])])
        if kaggle and not self.bundle.schema.id:
            raise InputError(f"a Kaggle submission needs ids, and {self.ref} has none")
        if kaggle and explain:
            raise InputError("a Kaggle submission has no place for reasons; leave --explain out")
        table, scores = self._score(files, labels)
        results = self._results(table, scores, explain)
        if kaggle:
            results = pa.table(results.columns[:2], names=["TransactionID", "isFraud"])
        write_table(results, out)
        counts = np.bincount(scores.decision[table.row_of_input], minlength=len(DECISIONS))
        trained_until, metrics, too_early = self.card.trained_until, None, 0
        if labels or table.has(LABEL):
            label = labels_after(trained_until, self.bundle, table)
            metrics = labelled_figures(label, scores.score, scores.decision > 0, scores.amount)
            too_early = int((table.array(TIME) <= trained_until).sum())
        return {
            "model": self.ref,
            "rows": len(results),
            "out": str(out),
            "decisions": dict(zip(DECISIONS, counts.tolist(), strict=True)),
            "metrics": metrics,
            "rows_too_early_to_measure": too_early,
        }

    def _results(self, table: Table, scores: Scores, explain: bool) -> pa.Table:
        results = _results(table, scores)
        if not explain:
            return results
        reasons = map(Explainer(self.bundle).reasons, to_host(scores.features).T)
        texts = pa.array(("; ".join(r["text"] for r in row) for row in reasons), pa.string())
        return results.append_column("reasons", texts.take(table.row_of_input))

    def _score(self, sources: Sequence[Any], labels: Any) -> tuple[Table, Scores]:
        bundle, engine = self.bundle, choose_engine(self.device)
        with memory_advice():
            table = load_for_scoring(
                sources, bundle.schema, engine, bundle.featurizer.hasher, labels
            )
            return table, score_table(bundle, table)


def _results(table: Table, scores: Scores) -> pa.Table:
    rows, (id_name, ids) = table.row_of_input, id_column(table)
    decisions = pa.array(DECISIONS).take(scores.decision[rows])
    return pa.table([ids, scores.score[rows], decisions], names=[id_name, "score", "decision"])


def load(model: str, device: str = "auto") -> Model:
    """`model` is `NAME:3`, `NAME@alias`, or `NAME` for its production version."""
    version = Registry().resolve(model)
    return Model(version.ref, version.load(), device)
