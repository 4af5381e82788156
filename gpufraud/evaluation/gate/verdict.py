"""What the gate finds, and what keeps it shut."""

from dataclasses import dataclass, field

from gpufraud.errors import InputError
from gpufraud.evaluation.gate.comparison import FILE_ADVICE, VersionComparison, compare
from gpufraud.evaluation.gate.decisions import DecisionChange, decision_changes
from gpufraud.evaluation.gate.fields import unsent_fields
from gpufraud.evaluation.gate.rules import NamesRules, broken_rules
from gpufraud.evaluation.gate.scoring import LaterRows
from gpufraud.evaluation.gate.stored import NoFairComparison, Side, scorer_id, stored_scores
from gpufraud.record import Record
from gpufraud.registry import Version
from gpufraud.registry.usage import SentFields


class Promotion(Record):
    """What `promote` did."""

    model: str
    alias: str
    previous: str | None
    forced: bool
    finding: str  # as the history records it
    comparison: VersionComparison | None  # None where the ranking was not compared
    decisions: dict[str, DecisionChange] | None


@dataclass
class Verdict:
    """Each finding is a clause. One that shuts the gate comes with the way on."""

    findings: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    comparison: VersionComparison | None = None
    decisions: dict[str, DecisionChange] | None = None

    def shut(self, finding: str, advice: str = "") -> None:
        self.findings.append(finding)
        self.objections.append(f"{finding}; {advice}" if advice else finding)

    def refusal(self, ref: str) -> InputError:
        objections = "; also, ".join(self.objections)
        return InputError(f"{ref} was not promoted: {objections}, or use --force")


def judge(
    candidate: Side, production: Version, later: LaterRows | None, rules: NamesRules
) -> Verdict:
    verdict = Verdict()
    try:
        baseline = Side.of(production)
    except InputError as error:
        verdict.shut(str(error))
        return verdict
    _judge_fields(verdict, candidate, baseline)
    for name, why in broken_rules(candidate.bundle, baseline.bundle, rules).items():
        verdict.shut(f"the rule {name} would no longer apply ({why})", "change or remove it first")
    try:
        if not later and scorer_id(candidate.version) == scorer_id(production):
            verdict.findings.append(f"the same trees as {production.ref}")
            policies = candidate.bundle.policy, baseline.bundle.policy
            verdict.decisions = decision_changes(stored_scores(candidate, baseline), *policies)
        else:
            _judge_ranking(verdict, compare(candidate, baseline, later), bool(later))
    except NoFairComparison as error:
        verdict.shut(str(error), FILE_ADVICE)
    _judge_decisions(verdict, production)
    return verdict


def _judge_fields(verdict: Verdict, candidate: Side, baseline: Side) -> None:
    sent = SentFields.load(candidate.version.name)
    if fields := unsent_fields(candidate.bundle.schema, baseline.bundle.schema, sent):
        verdict.shut(
            f"it needs {', '.join(fields)}, which live callers do not send",
            "have them do so first",
        )


def _judge_ranking(verdict: Verdict, comparison: VersionComparison, is_refitted: bool) -> None:
    verdict.comparison, verdict.decisions = comparison, comparison.decisions
    figure, word = comparison.figures[comparison.decided_by], comparison.verdict
    finding = (
        f"{word} {'than' if word in ('better', 'worse') else 'from'} {comparison.baseline} on "
        f"{comparison.rows:,} rows: {comparison.decided_by} {figure.candidate:.3f} against "
        f"{figure.baseline:.3f}"
    )
    low, high = figure.interval
    if low is not None and high is not None:
        finding += f" (95% of the difference: {low:+.3f} to {high:+.3f})"
    if word != "worse" and not _collapses(comparison):
        verdict.findings.append(finding)
    elif is_refitted:
        verdict.shut(finding, "train a better one")
    else:  # holdout scores come from before the refit, so the final model may yet do better
        verdict.shut(finding, f"to judge it after its refit, {FILE_ADVICE}")


def _collapses(comparison: VersionComparison) -> bool:
    """A few runs of fraud leave every difference unclear. That must not let a useless model in."""
    figure = comparison.figures["average_precision"]
    ours, theirs = figure.candidate or 0, figure.baseline or 0
    return ours < min(theirs / 2, theirs - 0.1)


def _judge_decisions(verdict: Verdict, production: Version) -> None:
    for name, change in (verdict.decisions or {}).items():
        if change.large_rise:
            verdict.shut(
                f"it would {name} {change.candidate.of_legitimate:.1%} of legitimate payments, "
                f"where {production.ref} {name}s {change.baseline.of_legitimate:.1%}",
                "set other cut-offs with `gpufraud models threshold`",
            )
