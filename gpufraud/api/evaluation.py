"""`evaluate`: a registered version on later rows, beside what the user has now."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpufraud.analysis.html.output import check_page_name, write_page
from gpufraud.analysis.performance.pages import evaluation_page
from gpufraud.api.scoring import load
from gpufraud.config import Config
from gpufraud.data.table import LABEL
from gpufraud.engine import memory_advice, to_host
from gpufraud.errors import InputError
from gpufraud.evaluation.baselines.reading import named, read_baselines
from gpufraud.evaluation.findings import findings, input_notes
from gpufraud.evaluation.labels import labels_to_measure, unmatched_reports
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.evaluation.performance import Decided, Evaluation, checked_baselines
from gpufraud.evaluation.segments import Segmenter
from gpufraud.model.unseen import unseen_columns


def evaluate(
    model: str,
    transactions: Any,
    *side_files: Any,
    labels: Any = None,
    labels_as_of: str | None = None,
    baseline: Any = None,
    by: str | Sequence[str] = (),
    out: str | Path | None = None,
    device: str = "auto",
    state: str | None = None,
    live: bool = True,
) -> Evaluation:
    """Measure a version on the rows that are later than its training and have a mature label.

    `baseline` is a column's name, a file or frame of ids and scores, or a score for each row; or a
    list of these, or a mapping from names to them. `by` names columns, or `day`, `week` or `month`.
    `out` is a page to write, and the last three are those of `load`. Nothing is stored.

    >>> result = gpufraud.evaluate("payments", later, baseline="TX_AMOUNT", by="week")
    >>> result.rows == sum(week.rows for week in result.by["week"].values())
    True
    >>> list(result.baselines)
    ['TX_AMOUNT']
    """
    check_page_name(out)
    version, sources = load(model, device, state=state, live=live), [transactions, *side_files]
    bundle = version.bundle
    schema, hasher = bundle.schema, bundle.featurizer.hasher
    segmenter = Segmenter([by] if isinstance(by, str) else by, transactions, schema)
    with memory_advice():
        table = (loaded := version._load(sources, segmenter.schema, labels)).table
        if labels is None and not table.has(LABEL):
            column = f"the column {schema.label!r}, or " if schema.label else ""
            raise InputError(f"evaluating needs labels: {column}a chargeback file in --labels")
        baselines = read_baselines(named(baseline), sources, table, hasher)
        mature, log = labels_to_measure(bundle, table, labels_as_of), bundle.featurizer.log(table)
        rows, notes = mature.rows, mature.left_out.describe()
        if not len(rows):
            raise InputError(" ".join(["no row can be measured.", *notes]))
        scores, about_history = version._decide(loaded)
        notes += [*table.remarks, *about_history, *unseen_columns(bundle, table)]
        notes += unmatched_reports(table)
    outcomes = Outcomes.of(log, rows, mature.label[rows], scores.amount[rows], schema.currency)
    theirs, remarks = checked_baselines(baselines, outcomes, rows, to_host(log.declined))
    costs = Config().updated({k: bundle.card.config.get(k) for k in ("decision", "costs")}).prices
    decided = Decided(
        outcomes, scores.score[rows], scores.decision[rows], theirs, costs, schema.clock
    )
    whole = decided.performance()
    result = Evaluation(
        **whole,
        version=version.ref,
        currency=schema.currency,
        findings=findings(whole, schema.currency),
        notes=[*remarks, *input_notes(baselines, bundle.featurizer.raw_columns), *notes],
        left_out=mature.left_out,
        curve=decided.curve(),
        baseline_curves=decided.baseline_curves(),
        by={
            name: {value: decided.take(places).performance() for value, places in parts.items()}
            for name, parts in segmenter.segments(table, rows, outcomes).items()
        },
    )
    if out:
        write_page(evaluation_page(result), out)
    return result
