"""Whether the name's rules would still apply with a new version."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpufraud.model.bundle import Bundle
from gpufraud.rules.lists import ValueList
from gpufraud.rules.rule import Rule
from gpufraud.rules.rule_set import RuleSet


class NamesRules(NamedTuple):
    """As the live state holds them."""

    rules: Sequence[Rule] = ()
    lists: Mapping[str, ValueList] = {}


def broken_rules(candidate: Bundle, production: Bundle, stored: NamesRules) -> dict[str, str]:
    """Why each rule in force that applies with production would not with the candidate."""
    rules = [rule for rule in stored.rules if rule.until > time.time()]
    new, old = (RuleSet(own, rules, stored.lists).problems for own in (candidate, production))
    return {name: why for name, why in new.items() if name not in old}
