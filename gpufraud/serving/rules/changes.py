"""Checking a new rule, and making history ready for it, before any worker sees it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from gpufraud.data.infer.names import no_such_column
from gpufraud.data.io.raw import loose
from gpufraud.errors import InputError
from gpufraud.registry.usage import SentFields
from gpufraud.rules.rule import Rule
from gpufraud.rules.rule_set import RuleSet
from gpufraud.serving.rules.compiled import tracked
from gpufraud.serving.rules.recent import recent_share, unkept
from gpufraud.serving.rules.stored import StoredRules, rulebook
from gpufraud.serving.state.follower import folder_of
from gpufraud.serving.state.live_log import StoredHistory
from gpufraud.serving.state.logged_columns import LoggedColumns, own_columns
from gpufraud.serving.state.records import encode
from gpufraud.serving.state.stores import Cursor
from gpufraud.serving.versions import Served


@dataclass(frozen=True)
class Prepared:
    rule: Rule  # with the definitions that it needs
    recent_share: float | None  # only of a rule that declines
    unkept: list[str]  # the columns of its statistics that earlier rows lack
    counts_from: str | None  # the time of the last such row


def compiled_alone(served: Served, stored: StoredRules | None, rule: Rule) -> RuleSet:
    """Refuses a bad rule, with the cause."""
    rules = RuleSet(served.bundle, [rule], stored.lists(stored.documents()) if stored else {})
    if rules.problems:
        raise InputError(rules.problems[rule.name])
    return rules


def check_fields(served: Served, alone: RuleSet, declared: Collection[str]) -> None:
    """A misspelt field would be missing in every payment, and the rule would never fire."""
    sent = SentFields.load(served.name)
    known = [*alone.vocabulary.known_fields(), *declared, *(sorted(sent.ever) if sent else ())]
    for name in alone.fields:
        if loose(name) not in set(map(loose, known)):
            error = no_such_column(name, [*known, *alone.vocabulary.derived], "the rule")
            raise InputError(f"{error} For a field that is new to the model, add --field {name}")


def prepare(served: Served, stored: StoredRules, alone: RuleSet) -> Prepared:
    """Indexes the rule's statistics, so that this host's workers only have to open them."""
    [(rule, condition)], vocabulary, store = alone.conditions, alone.vocabulary, stored.store
    entities = {name: vocabulary.entities[name] for name in condition.keys & {*vocabulary.entities}}
    rule = replace(rule, derived=vocabulary.definitions(condition.columns), entities=entities)
    others = [own for own in rulebook(stored.documents()).rules if own.name != rule.name]
    indexed = tracked(RuleSet(served.bundle, [*others, rule], alone.lists))
    if indexed is not served.bundle:
        folder_of(replace(served, bundle=indexed), store).update(here=True)
    history = StoredHistory(indexed, served.number, store)
    columns, last = unkept(condition, history)
    since = served.bundle.schema.clock.describe(last) if columns else None
    share = recent_share(served, alone, history) if rule.declines else None
    return Prepared(rule, share, columns, since)


def announce(served: Served, stored: StoredRules, alone: RuleSet) -> None:
    """Have every worker log the rule's columns from now on, even before it has their index."""
    columns = LoggedColumns(served.bundle)
    documents = stored.documents()
    columns.learn(stored.recipes, documents)
    if tables := columns.unannounced(own_columns(tracked(alone))):
        stored.store.append(Cursor(), encode(tables))
