"""The verbs on rules: test one on history, add it, list them and remove one."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpufraud.data.io.files import check_output, write_table
from gpufraud.data.io.frames import id_column
from gpufraud.data.table import TIME
from gpufraud.data.times import NO_TIME
from gpufraud.durations import SECOND, parse_duration
from gpufraud.engine import CPU
from gpufraud.errors import InputError
from gpufraud.evaluation.labels import labels_to_measure
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.evaluation.rule_figures import Fired, RuleTest, customer_key
from gpufraud.evaluation.segments import by_period
from gpufraud.model.batch import score_table
from gpufraud.model.money import amounts
from gpufraud.model.policy import DECISIONS
from gpufraud.record import Record
from gpufraud.registry import Registry
from gpufraud.rules.rule import Rule, Rulebook, check_name, moment
from gpufraud.rules.tables import load_with_rules
from gpufraud.serving.rules import changes
from gpufraud.serving.rules.files import FileRules
from gpufraud.serving.rules.stored import StoredRules, rulebook
from gpufraud.serving.state.scoring_history import ScoringHistory
from gpufraud.serving.state.stores import remember
from gpufraud.serving.versions import load, resolve

MOST_DECLINED = 0.01  # of recent traffic, without `force`


class AddedRule(Record):
    model: str  # the version that it was checked with
    rule: Rule
    replaced: bool  # an earlier rule of its name
    recent_share: float | None  # of the last week's payments that it declines, if history can tell
    unkept_columns: list[str]  # of its statistics, those that earlier rows lack
    counts_from: str | None  # the time of the last such row
    notes: list[str]


class Rules(Record):
    name: str
    rules: list[Rule]  # those in force, oldest first
    expired: list[Rule]


def try_rule(
    model: str,
    expression: str,
    transactions: Any,
    *side_files: Any,
    labels: Any = None,
    labels_as_of: str | None = None,
    out: str | Path | None = None,
    state: str | None = None,
) -> RuleTest:
    """What `gpufraud rules test` does: run a rule on history, as the service would have.

    `out` gets the ids of the hits. Nothing is stored.

    >>> result = gpufraud.try_rule("payments", "TX_AMOUNT > 150", later)
    >>> result.hits == len(later[later.TX_AMOUNT > 150])
    True
    """
    served, sources = resolve(model), [transactions, *side_files]
    if out:
        check_output(Path(out), [own for own in (*sources, labels) if isinstance(own, str | Path)])
    bundle, rule = served.bundle, Rule(name="test", expression=expression, action="review")
    rules = changes.compiled_alone(served, StoredRules.existing(served.name, state), rule)
    loaded = load_with_rules(sources, bundle.schema, CPU, rules, labels)
    table, [(_, condition)] = loaded.table, rules.conditions
    if loaded.absent:
        changes.check_fields(served, rules, ())
        raise InputError(f"the rule needs the column {loaded.absent[0]!r}, which the files lack")
    if not len(table):
        raise InputError("the transactions have no rows")
    log, notes = ScoringHistory(served.ref, bundle, state, live=True).of(table)
    scorer, flagged = replace(bundle, log=log), np.zeros(len(table), bool)
    scores = score_table(scorer, table) if condition.uses_score else None
    score = scores.score if scores else np.zeros(0)
    [(_, hit)] = FileRules(served.ref, bundle, state, live=True).hits(loaded, score)
    if scores:
        flagged = scores.decision > 0
    elif hit.any():  # only the hits need the model's decision
        flagged[hit] = score_table(scorer, table, np.flatnonzero(hit)).decision > 0

    mature, times = labels_to_measure(bundle, table, labels_as_of, NO_TIME), table.array(TIME)
    key, inputs = customer_key(bundle.card.entities), bundle.featurizer.inputs(table)
    keys = (
        {"": inputs.key(key)} if key and all(map(table.has, rules.vocabulary.fields(key))) else {}
    )
    outcomes = Outcomes(mature.label, times, amounts(table, bundle.featurizer), keys)
    fired, weeks = (
        Fired(outcomes, mature.so_far, hit, flagged),
        by_period("week", times, bundle.schema.clock),
    )
    if trained_on := int((hit & (times <= bundle.card.trained_until)).sum()):
        notes.append(f"{trained_on:,} hits are rows that the model learnt from, which flatters it.")
    for name in sorted(rules.fields.keys() & bundle.schema.left_out.keys()):
        notes.append(f"The model leaves {name!r} out: {bundle.schema.left_out[name]}.")
    if out:
        name, ids = id_column(table)
        write_table(pa.table([ids], names=[name]).filter(hit[table.row_of_input]), Path(out))
    return RuleTest(
        **fired.figures(),
        model=served.ref,
        expression=expression,
        currency=bundle.schema.currency,
        weeks={start: fired.take(rows).figures() for start, rows in weeks.items()},
        left_out=mature.left_out,
        notes=[*table.remarks, *notes, *mature.left_out.describe()],
    )


def add_rule(
    name: str,
    rule: str,
    expression: str,
    action: str,
    *,
    expires: str | None = None,
    shadow: bool = False,
    reason: str = "",
    force: bool = False,
    fields: Sequence[str] = (),
    state: str | None = None,
) -> AddedRule:
    """Give a model's name a rule, in place of any of the same name. Services follow at once.

    `action` is "approve", "review" or "decline". `expires` is a duration. A `shadow` rule only
    records its hits. Declining over 1% of recent traffic needs `force`. `fields` names those that
    neither training nor a request has shown yet.

    >>> added = gpufraud.add_rule("payments", "huge", "amount > 5000", "decline", expires="7d")
    >>> list(gpufraud.load("payments").score(later.assign(TX_AMOUNT=9000)).rule.unique())
    ['huge']
    """
    check_name(rule, "rule")
    if action not in DECISIONS:
        raise InputError(f"the action is approve, review or decline, not {action!r}")
    lasts = parse_duration(expires) / SECOND if expires else None
    version = Registry().standing_for(name)
    served, stored = load(version), StoredRules.opened(version.name, state)
    new = Rule(name=rule, expression=expression, action=action, shadow=shadow, reason=reason)
    alone = changes.compiled_alone(served, stored, new)
    changes.check_fields(served, alone, fields)
    stored.store.check()
    found = changes.prepare(served, stored, alone)
    share = found.recent_share
    is_broad = share is not None and share > MOST_DECLINED
    if is_broad and not force:
        raise InputError(
            f"this rule would have declined {share:.1%} of recent payments, which is over "
            f"{MOST_DECLINED:.0%}; see `gpufraud rules test`, try it with --shadow, or add --force"
        )
    with Registry().recording(version, reason) as record:
        changes.announce(served, stored, alone)
        book, now = rulebook(stored.documents()), time.time()
        ends = moment(now + lasts) if lasts else None
        new = replace(found.rule, number=len(book.names) + 1, added=moment(now), expires=ends)
        others = [own for own in book.rules if own.name != rule]
        terms = "".join([" in shadow" * shadow, f" for {expires}" * bool(expires)])
        record("add rule", f"{rule}: {action}{terms} if {expression}", is_broad)
        stored.write_rules(Rulebook(rules=[*others, new], names=[*book.names, rule]))
    remember(stored.store)
    notes = []
    if new.declines and share is None:
        notes.append("History cannot tell how much this declines; `gpufraud rules test` can.")
    if found.unkept:
        notes.append(
            f"History has not kept {', '.join(found.unkept)}, so the rule's statistics count from "
            f"the payments after {found.counts_from}. To fill the past, give those payments again: "
            f"`gpufraud ingest {version.name} FILE`."
        )
    return AddedRule(
        model=served.ref,
        rule=new,
        replaced=len(others) < len(book.rules),
        recent_share=share,
        unkept_columns=found.unkept,
        counts_from=found.counts_from,
        notes=notes,
    )


def list_rules(name: str, *, state: str | None = None) -> Rules:
    """A model name's rules.

    >>> added = gpufraud.add_rule("payments", "large", "amount > 200", "review")
    >>> [(rule.name, rule.action) for rule in gpufraud.list_rules("payments").rules]
    [('large', 'review')]
    """
    name, now = Registry().standing_for(name).name, time.time()
    stored = StoredRules.existing(name, state)
    rules = rulebook(stored.documents()).rules if stored else []
    expired = [rule for rule in rules if rule.until <= now]
    return Rules(name=name, rules=[rule for rule in rules if rule.until > now], expired=expired)


def remove_rule(name: str, rule: str, *, reason: str = "", state: str | None = None) -> Rule:
    """Take a rule away, and return it. Earlier answers still name it.

    >>> added = gpufraud.add_rule("payments", "large", "amount > 200", "review")
    >>> gpufraud.remove_rule("payments", "large", reason="too many reviews").expression
    'amount > 200'
    """
    version = Registry().standing_for(name)
    stored = StoredRules.opened(version.name, state)
    with Registry().recording(version, reason) as record:
        book = rulebook(stored.documents())
        rules = {own.name: own for own in book.rules}
        if not (removed := rules.pop(rule, None)):
            known = f"its rules are {', '.join(rules)}" if rules else "it has none"
            raise InputError(f"{version.name} has no rule {rule!r}; {known}")
        record("remove rule", f"{rule}: {removed.action} if {removed.expression}")
        stored.write_rules(replace(book, rules=list(rules.values())))
    return removed
