"""`load` a registered version and score files or frames with it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.data.io.files import check_output, write_table
from gpufraud.data.io.frames import feature_frame, id_column, like_source
from gpufraud.data.schema import Schema
from gpufraud.data.table import LABEL, Table
from gpufraud.engine import choose_engine, memory_advice, to_host
from gpufraud.errors import InputError
from gpufraud.evaluation.figures import labelled_figures
from gpufraud.evaluation.labels import LeftOut, labels_to_measure
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.model.batch import Scores, score_table, score_with_history
from gpufraud.model.bundle import Bundle
from gpufraud.model.card import Card, Figures
from gpufraud.model.policy import DECISIONS
from gpufraud.model.reasons import Explainer
from gpufraud.model.shap import BIAS, shap_values
from gpufraud.model.unseen import unseen_columns
from gpufraud.record import Record
from gpufraud.registry import Registry
from gpufraud.rules.tables import Loaded, load_with_rules
from gpufraud.serving.rules.files import FileRules
from gpufraud.serving.state.scoring_history import ScoringHistory


class ScoredFile(Record):
    model: str
    rows: int
    out: str
    decisions: dict[str, int]
    metrics: Figures | None
    rows_too_early_to_measure: int
    left_out: LeftOut | None = None  # of the metrics
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Model:
    """A registered version, from `load`. Its methods take a frame or file of transactions, then
    any side tables, and return a frame of the same kind and index. History is training's, the
    live state's if there is one, and the earlier rows given. They store nothing."""

    ref: str  # such as "payments:3"
    bundle: Bundle
    device: str = "auto"
    state: str | None = None
    live: bool = True

    def __repr__(self) -> str:
        return f"Model({self.ref!r})"

    @property
    def card(self) -> Card:
        return self.bundle.card

    def score(
        self, transactions: Any, *side_files: Any, labels: Any = None, explain: bool = False
    ) -> Any:
        """The id, `score` and `decision` of each row; and the `rule` that decided, if the name has
        rules.

        `labels` is a chargeback file or frame, whose verdicts feed history once they are known.
        `explain` adds `reasons`.

        >>> list(gpufraud.load("payments").score(later).columns)[:3]
        ['TRANSACTION_ID', 'score', 'decision']
        """
        table, scores, notes = self._score([transactions, *side_files], labels)
        for sentence in *notes, *unseen_columns(self.bundle, table):
            warnings.warn(sentence, stacklevel=2)
        return like_source(self._results(table, scores, explain), transactions)

    def features(self, transactions: Any, *side_files: Any, labels: Any = None) -> Any:
        """The features that the version scores these rows by, with or without labels.

        >>> model = gpufraud.load("payments")
        >>> list(model.features(later).columns) == model.card.feature_names
        True
        """
        table, scores, _ = self._score([transactions, *side_files], labels)
        return feature_frame(to_host(scores.features), self.card.feature_names, table, transactions)

    def contributions(self, transactions: Any, *side_files: Any, labels: Any = None) -> Any:
        """Exact SHAP values: a column for each feature, and `bias`. A row's values add up to the
        log odds of its score.

        >>> model = gpufraud.load("payments")
        >>> log_odds = model.contributions(later[:5]).sum(axis=1)
        >>> np.allclose(1 / (1 + np.exp(-log_odds)), model.score(later[:5])["score"], atol=1e-5)
        True
        """
        table, scores, _ = self._score([transactions, *side_files], labels)
        values = shap_values(self.bundle, scores.features, table.engine)
        return feature_frame(values, [*self.card.feature_names, BIAS], table, transactions)

    def score_to_file(
        self,
        files: Sequence[Path],
        out: Path,
        labels: Path | None = None,
        kaggle: bool = False,
        explain: bool = False,
        labels_as_of: str | None = None,
    ) -> ScoredFile:
        """What `gpufraud score` does. The summary has the figures of the rows that are later than
        training's and whose labels are mature at `labels_as_of`, a time or "final".

        >>> model = gpufraud.load("payments")
        >>> model.score_to_file([Path("later.csv")], Path("scores.csv")).rows == len(later)
        True
        """
        check_output(out, [*files, *filter(None, [labels])])
        if kaggle and not self.bundle.schema.id:
            raise InputError(f"a Kaggle submission needs ids, and {self.ref} has none")
        if kaggle and explain:
            raise InputError("a Kaggle submission has no place for reasons; leave --explain out")
        table, scores, notes = self._score(files, labels)
        results = self._results(table, scores, explain)
        if kaggle:
            results = pa.table(results.columns[:2], names=["TransactionID", "isFraud"])
        write_table(results, out)
        counts = np.bincount(scores.decision[table.row_of_input], minlength=len(DECISIONS))
        metrics, left_out = None, None
        if labels or table.has(LABEL):
            mature = labels_to_measure(self.bundle, table, labels_as_of)
            label, left_out = mature.label, mature.left_out
            log = self.bundle.featurizer.log(table)
            outcomes = Outcomes.of(log, slice(None), label, scores.amount)
            metrics = labelled_figures(outcomes, scores.score, scores.decision > 0)
        return ScoredFile(
            model=self.ref,
            rows=len(results),
            out=str(out),
            decisions=dict(zip(DECISIONS, counts.tolist(), strict=True)),
            metrics=metrics,
            rows_too_early_to_measure=left_out.trained_on if left_out else 0,
            left_out=left_out,
            notes=(*table.remarks, *notes, *unseen_columns(self.bundle, table)),
        )

    def _results(self, table: Table, scores: Scores, explain: bool) -> pa.Table:
        results = _results(table, scores)
        if not explain:
            return results
        texts = Explainer(self.bundle).texts(scores.features, table)
        return results.append_column("reasons", texts.take(table.row_of_input))

    def _score(self, sources: Sequence[Any], labels: Any) -> tuple[Table, Scores, list[str]]:
        with memory_advice():
            loaded = self._load(sources, self.bundle.schema, labels)
            return loaded.table, *self._decide(loaded)

    def _load(self, sources: Sequence[Any], schema: Schema, labels: Any) -> Loaded:
        engine = choose_engine(self.device)
        return load_with_rules(sources, schema, engine, self._rules.current(), labels)

    def _decide(self, loaded: Loaded) -> tuple[Scores, list[str]]:
        """The scores and decisions, and notes on the history behind them. `evaluate` measures
        these, so whatever changes a decision here is measured too."""
        table, featurizer = loaded.table, self.bundle.featurizer
        if loaded.rules.statistics:  # the service's index then has these too, after the model's
            featurizer.log(table)  # it refuses values that rules take as missing
            indexed = self._rules.history_for(loaded.rules).features(loaded.for_rules)
        else:
            indexed = self._history.features(table)
        if indexed:
            history, notes = indexed
            scores = score_with_history(
                self.bundle, table, history[: len(featurizer.history_places)]
            )
        else:
            history, (log, notes) = None, self._history.of(table)
            scores = score_table(replace(self.bundle, log=log), table)
        scores, about_rules = self._rules.applied(loaded, scores, history)
        return scores, notes + about_rules

    @cached_property
    def _rules(self) -> FileRules:
        return FileRules(self.ref, self.bundle, self.state, self.live)

    @cached_property
    def _history(self) -> ScoringHistory:
        return ScoringHistory(self.ref, self.bundle, self.state, self.live)


def _results(table: Table, scores: Scores) -> pa.Table:
    rows, (id_name, ids) = table.row_of_input, id_column(table)
    decisions = pa.array(DECISIONS).take(scores.decision[rows])
    results = pa.table([ids, scores.score[rows], decisions], names=[id_name, "score", "decision"])
    if scores.rule is None:
        return results
    return results.append_column("rule", pa.array(scores.rule[rows], pa.string()))


def load(model: str, device: str = "auto", *, state: str | None = None, live: bool = True) -> Model:
    """A registered version: `NAME:3`, `NAME@alias`, or `NAME` for its production version.

    `state` is where the live state is, if not where the name was last served. With `live=False`,
    history is training's alone, and no rule applies.

    >>> gpufraud.load("payments:1")
    Model('payments:1')
    """
    version = Registry().resolve(model)
    return Model(version.ref, version.load(), device, state, live)
