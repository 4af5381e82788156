"""`set_thresholds`: a new version with other cut-offs, without retraining."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from gpufraud.analysis.report.page import save_like
from gpufraud.config import Config, Decision
from gpufraud.errors import InputError
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.evaluation.thresholds import with_thresholds
from gpufraud.model.bundle import Bundle
from gpufraud.registry import Registry
from gpufraud.training.holdout import under_policy

_DECLINE = "decline_false_positive_rate"


def set_thresholds(model: str, *, reason: str = "", **rule: float) -> dict[str, Any]:
    """Register a candidate whose thresholds are read off the same holdout by another rule.

    `rule` holds `decision` settings: one of `false_positive_rate`, `reviews_per_day` and
    `review_cost`, or `decline_false_positive_rate` (0 for no declining), or one of each. The
    threshold that is not named keeps its rule.
    """
    if not rule:
        raise InputError(
            "give a rule: --false-positive-rate, --reviews-per-day, --review-cost or "
            "--decline-false-positive-rate"
        )
    registry = Registry()
    source = registry.resolve(model)
    bundle = source.load()
    earlier = bundle.card.config["decision"]
    kept = earlier if set(rule) == {_DECLINE} else {_DECLINE: earlier[_DECLINE]}
    settings = {**kept, **rule}
    settings[_DECLINE] = settings[_DECLINE] or None
    decision = Config().updated({"decision": settings}).decision
    if decision.review_cost and not bundle.schema.amount:
        raise InputError(f"--review-cost weighs reviews against amounts, and {source.ref} has none")
    changed = _with_rule(bundle, decision)
    words = ", ".join(f"{key} = {value:g}" for key, value in rule.items())
    version, alias = registry.register(
        source.name,
        changed,
        write=partial(save_like, changed, source.path),
        action="threshold",
        reason=reason,
        detail=f"{source.ref} with {words}",
    )
    return {
        "model": version.ref,
        "alias": alias,
        "from": source.ref,
        **{key: changed.card[key] for key in ("policy", "holdout")},
    }


def _with_rule(bundle: Bundle, rule: Decision) -> Bundle:
    row, label, score, amount = (bundle.holdout[k] for k in ("row", "label", "score", "amount"))
    plain = replace(bundle.policy, review_by_expected_loss=False)
    policy = with_thresholds(plain, rule, score, label, bundle.log.time[row[0] : row[-1] + 1])
    outcomes = Outcomes.of(bundle.log, row, label, amount)
    card = replace(
        bundle.card,
        policy=asdict(policy),
        holdout=under_policy(bundle.card.holdout, policy, outcomes, score),
        config={**bundle.card.config, "decision": rule.model_dump()},
    )
    return replace(bundle, policy=policy, card=card)
