"""Each rule's hits and precision on live traffic, and whether it still earns its keep."""

import time
from collections.abc import Iterator
from datetime import datetime

import numpy as np

from gpufraud.durations import DAY, SECOND
from gpufraud.model.policy import APPROVE, DECISIONS
from gpufraud.record import Record
from gpufraud.rules.rule import Rule
from gpufraud.serving.rules.stored import Documents, rulebook
from gpufraud.serving.state.records import Records, transaction_keys

_QUIET_DAYS, JUDGED_DAYS = 14, 30
_FEWEST_HITS, _FEWEST_OUTCOMES = 20, 50
_LEAST_PRECISION, _MOST_APPROVED_FRAUD = 0.02, 0.1


class RuleHits(Record):
    name: str
    action: str
    shadow: bool
    hits: int
    decided: int  # answers that name it
    already_flagged: int  # hits that the model reviews or declines anyway
    frauds: int  # reported so far
    precision: float | None  # so far, of the hits that were not reported as declined
    stale: str | None  # why it no longer earns its keep

    def describe(self) -> str:
        precision = "unknown" if self.precision is None else f"{self.precision:.0%}"
        return (
            f"{self.name} ({self.action}{', in shadow' * self.shadow}): {self.hits:,} hits, "
            f"{self.frauds:,} frauds so far, precision {precision}"
            + (f". It no longer earns its keep: {self.stale}" if self.stale else "")
        )


def rule_hits(
    records: Records,
    documents: Documents,
    answers: np.ndarray,
    label: np.ndarray,
    mature_until: int,
    now: int,
) -> Iterator[RuleHits]:
    """Of the rules in force. `answers` are first answers of any version, and `label` is what is
    known of each so far: NaN if it was declined. The two times are on the transactions' clock."""
    hits = records.of("hits")
    # Only hits in a first answer's block count, since two workers may have answered.
    keys, wanted = (transaction_keys(own) + (own["position"] << 32) for own in (answers, hits))
    hits, order = hits[np.isin(wanted, keys)], np.argsort(keys)
    places = order[np.searchsorted(keys[order], wanted[np.isin(wanted, keys)])]
    for rule in rulebook(documents).rules:
        if rule.until <= time.time():
            continue
        is_own = hits["rule"] == rule.number
        own, by_model = places[is_own], hits["by_model"][is_own]
        added = datetime.fromisoformat(rule.added).timestamp() * SECOND
        first_seen = answers["time"][answers["answered_at"] >= added].min(initial=now)
        times, known = answers["time"][own], label[own][~np.isnan(label[own])]
        is_quiet = max(first_seen, times.max(initial=first_seen)) < now - _QUIET_DAYS * DAY
        yield RuleHits(
            name=rule.name,
            action=rule.action,
            shadow=rule.shadow,
            hits=len(own),
            decided=int((answers["rule"][own] == rule.number).sum()),
            already_flagged=int((by_model != APPROVE).sum()),
            frauds=int(known.sum()),
            precision=float(known.mean()) if len(known) else None,
            stale=f"it has not fired for {_QUIET_DAYS} days"
            if is_quiet
            else _why_stale(rule, times, by_model, label[own], mature_until),
        )


def _why_stale(
    rule: Rule, times: np.ndarray, by_model: np.ndarray, label: np.ndarray, mature_until: int
) -> str | None:
    """Going by the latest hits on which the rule changes the decision, since attacks end."""
    action, is_recent = DECISIONS.index(rule.action), times > mature_until - JUDGED_DAYS * DAY
    changes = is_recent & (by_model != APPROVE if action == APPROVE else by_model < action)
    if is_recent.sum() >= _FEWEST_HITS and not changes.any():
        return f"the model would {rule.action} all of its recent hits anyway"
    if action == APPROVE:
        frauds = int((label[changes] == 1).sum())
        is_costly = frauds >= max(3, _MOST_APPROVED_FRAUD * changes.sum())
        return f"it let through {frauds:,} frauds that the model flagged" if is_costly else None
    mature = label[changes & (times <= mature_until) & ~np.isnan(label)]
    # Young hits cannot count against a rule, but their early reports speak for it.
    frauds = int((label[changes] == 1).sum())
    if len(mature) >= _FEWEST_OUTCOMES and frauds < _LEAST_PRECISION * len(mature):
        return f"{frauds:,} frauds were reported, against {len(mature):,} mature hits of its own"
    return None
