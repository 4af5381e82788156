"""`compare_versions`, and `promote` behind its gate."""

from typing import Any

from gpufraud.errors import InputError
from gpufraud.evaluation.gate.comparison import FILE_ADVICE, VersionComparison, compare
from gpufraud.evaluation.gate.rules import NamesRules
from gpufraud.evaluation.gate.scoring import LaterRows
from gpufraud.evaluation.gate.stored import NoFairComparison, Side
from gpufraud.evaluation.gate.verdict import Promotion, Verdict, judge
from gpufraud.registry import PRODUCTION, Registry
from gpufraud.serving.rules.stored import StoredRules, rulebook
from gpufraud.serving.state.live_log import unlogged_columns


def compare_versions(
    candidate: str,
    baseline: str | None = None,
    *,
    on: Any = None,
    labels: Any = None,
    labels_as_of: str | None = None,
) -> VersionComparison:
    """Compare a version with another, by default production, on rows new to both.

    `on` is a labelled file or frame, or a list of one and its side files. `labels` is a chargeback
    file for it, and `labels_as_of` says when the labels were taken. Without `on`, the holdout
    scores stored with the versions are used.

    >>> comparison = gpufraud.compare_versions("payments:2", on=later)
    >>> comparison.baseline, comparison.verdict, comparison.decisions["review"].large_rise
    ('payments:1', 'not clearly different', False)
    """
    registry, later = Registry(), LaterRows.given(on, labels, labels_as_of)
    version = registry.resolve(candidate)
    other = registry.resolve(baseline or version.name)
    try:
        return compare(Side.of(version), Side.of(other), later)
    except NoFairComparison as error:
        raise InputError(f"{error}; {FILE_ADVICE}") from None


def promote(
    model: str,
    to: str = PRODUCTION,
    *,
    on: Any = None,
    labels: Any = None,
    labels_as_of: str | None = None,
    force: bool = False,
    reason: str = "",
    state: str | None = None,
) -> Promotion:
    """Point an alias at a version.

    Unless forced, production refuses one that is worse or cannot be compared, that would review or
    decline far more, that needs a field which live callers do not send, or with which a rule would
    no longer apply. `on`, `labels` and `labels_as_of` are those of `compare_versions`. History
    records a use of `force`. `state` is the live state's folder or URL, if it is not the one that
    the name's service uses.

    >>> done = gpufraud.promote("payments@candidate", reason="retrained")
    >>> done.model, done.previous, done.forced
    ('payments:2', 'payments:1', False)
    """
    registry, later = Registry(), LaterRows.given(on, labels, labels_as_of)
    version = registry.resolve(model)
    candidate, holder, verdict = Side.of(version), registry.holder(version.name, to), Verdict()
    if holder == version:
        verdict.findings.append(f"it was {to} already")
    elif holder and to == PRODUCTION:
        if columns := unlogged_columns(version.name, candidate.bundle, state):
            raise InputError(
                f"the history of {version.ref} needs {', '.join(columns)}, which the service has "
                "not logged for the transactions it served; load those transactions first with "
                f"`gpufraud ingest {version.ref} FILE`"
            )
        verdict = judge(candidate, holder, later, _rules_of(version.name, state))
    elif later:
        raise InputError("only a change of production is compared; leave out --on and --labels")
    forced, finding = bool(verdict.objections), "; ".join(verdict.findings)
    if forced and not force:
        raise verdict.refusal(version.ref)
    if holder != version:
        registry.promote(
            version, to, replacing=holder, reason=reason, detail=finding, forced=forced
        )
    return Promotion(
        model=version.ref,
        alias=to,
        previous=holder.ref if holder else None,
        forced=forced,
        finding=finding,
        comparison=verdict.comparison,
        decisions=verdict.decisions,
    )


def _rules_of(name: str, state: str | None) -> NamesRules:
    if not (stored := StoredRules.existing(name, state)):
        return NamesRules()
    documents = stored.documents()
    return NamesRules(rulebook(documents).rules, stored.lists(documents))
