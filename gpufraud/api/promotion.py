"""`compare_versions`, and `promote` behind its gate."""

from typing import Any

from gpufraud.engine import choose_engine, memory_advice
from gpufraud.errors import InputError
from gpufraud.evaluation.gate import NoFairComparison, judge, scorer_id, stored_scores
from gpufraud.registry import PRODUCTION, Registry, Version
from gpufraud.serving.state.live_log import unlogged_columns
from gpufraud.training.incumbent import scores_of_files

_FILE_ADVICE = "give a labelled file of later transactions with --on"


def compare_versions(
    candidate: str, baseline: str | None = None, *, on: Any = None, labels: Any = None
) -> dict[str, Any]:
    """Compare a version with another, by default production, on rows new to both.

    `on` is a labelled file or frame, or a list of one and its side files; `labels` is a chargeback
    file for it. Without `on`, the holdout scores stored with the versions are used.
    """
    registry = Registry()
    version = registry.resolve(candidate)
    try:
        return _compare(version, registry.resolve(baseline or version.name), on, labels)
    except NoFairComparison as error:
        raise InputError(f"{error}; {_FILE_ADVICE}") from None


def promote(
    model: str,
    to: str = PRODUCTION,
    *,
    on: Any = None,
    labels: Any = None,
    force: bool = False,
    reason: str = "",
) -> dict[str, Any]:
    """Point an alias at a version. Production refuses one that is worse, or cannot be compared.

    `on` and `labels` are those of `compare_versions`. History records a use of `force`.
    """
    registry = Registry()
    version = registry.resolve(model)
    number = registry.aliases(version.name).get(to)
    holder = registry.resolve(f"{version.name}:{number}") if number else None
    bundle, comparison, finding, forced = version.load(), None, "", False
    if holder == version:
        finding = f"it was {to} already"
    elif holder and to == PRODUCTION:
        if columns := unlogged_columns(version.name, bundle):
            raise InputError(
                f"the history of {version.ref} needs {', '.join(columns)}, which the service has "
                "not logged for the transactions it served; load those transactions first with "
                f"`gpufraud ingest {version.ref} FILE`"
            )
        comparison, finding, advice = _gate(version, holder, on, labels)
        forced = bool(advice)
        if forced and not force:
            raise InputError(f"{version.ref} was not promoted: {finding}; {advice}")
    elif on is not None or labels is not None:
        raise InputError("only a promotion to production is compared; leave out --on and --labels")
    if holder != version:
        registry.promote(
            version, to, replacing=holder, reason=reason, detail=finding, forced=forced
        )
    return {
        "model": version.ref,
        "alias": to,
        "previous": holder and holder.ref,
        "forced": forced,
        "finding": finding,
        "comparison": comparison,
    }


def _gate(
    version: Version, production: Version, on: Any, labels: Any
) -> tuple[dict[str, Any] | None, str, str]:
    """The comparison, its finding in words, and the way on if the gate stays shut."""
    try:
        production.verify()
    except InputError as error:
        return None, str(error), "or use --force"
    if on is None and labels is None and scorer_id(version) == scorer_id(production):
        return None, f"the same trees as {production.ref}", ""
    try:
        comparison = _compare(version, production, on, labels)
    except NoFairComparison as error:
        return None, str(error), f"{_FILE_ADVICE}, or use --force"
    name, verdict = comparison["decided_by"], comparison["verdict"]
    figure = comparison["figures"][name]
    finding = (
        f"{verdict} {'than' if verdict in ('better', 'worse') else 'from'} {production.ref} on "
        f"{comparison['rows']:,} rows: {name} {figure['candidate']:.3f} against "
        f"{figure['baseline']:.3f} (95% of the difference: {figure['interval'][0]:+.3f} to "
        f"{figure['interval'][1]:+.3f})"
    )
    if verdict != "worse":
        return comparison, finding, ""
    # Holdout scores come from before the refit, so the refitted version may yet do better.
    retry = f"to judge it after its refit, {_FILE_ADVICE}; " if on is None else ""
    return comparison, finding, f"{retry}--force promotes it all the same"


def _compare(candidate: Version, baseline: Version, on: Any, labels: Any) -> dict[str, Any]:
    if candidate == baseline:
        raise InputError(f"both versions are {candidate.ref}; name two different ones")
    if on is None and labels is not None:
        raise InputError("--labels needs the transactions that it judges; give them with --on")
    if on is None:
        paired = stored_scores(candidate, baseline)
    else:
        sources, engine = on if isinstance(on, list | tuple) else [on], choose_engine("auto")
        with memory_advice():
            paired = scores_of_files(candidate.load(), baseline.load(), sources, labels, engine)
    return {"candidate": candidate.ref, "baseline": baseline.ref, **judge(paired)}
