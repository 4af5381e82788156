"""One version's rules, compiled again whenever the log changes them."""

from dataclasses import replace

import numpy as np

from gpufraud.model.bundle import Bundle
from gpufraud.rules.rule_set import RuleSet
from gpufraud.serving.rules.stored import Documents, StoredRules, own_documents, rulebook
from gpufraud.serving.state.index.rows import NO_HASH, NO_NUMBER
from gpufraud.serving.state.stores import Store


class CompiledRules:
    """Safe to share between threads: at worst, two of them compile the same rules."""

    def __init__(self, bundle: Bundle, store: Store) -> None:
        self._bundle, self.stored = bundle, StoredRules(store)
        self._current: tuple[Documents, Documents, RuleSet] = {}, {}, RuleSet(bundle, [], {})

    def at(self, documents: Documents) -> RuleSet:
        """`documents` are the log's, at some position."""
        seen, own, rules = self._current
        if documents is not seen:
            if (new := own_documents(documents)) != own:
                rules = RuleSet(self._bundle, rulebook(new).rules, self.stored.lists(new))
            self._current = documents, new, rules
        return rules

    def latest(self) -> RuleSet:
        return self.at(self.stored.documents())


def tracked(rules: RuleSet) -> Bundle:
    """The version as its index sees it: with the rules' statistics among its history features.

    Training's rows lack the columns that only rules need, until an ingest completes them.
    """
    bundle, featurizer = rules.bundle, rules.featurizer
    if featurizer.features == bundle.featurizer.features:
        return bundle
    (hashes, numbers), log = featurizer.logged, bundle.log
    no_hashes, no_numbers = (np.full(len(log), blank) for blank in (NO_HASH, NO_NUMBER))
    log = replace(
        log,
        hashes={name: log.hashes.get(name, no_hashes) for name in hashes},
        numbers={name: log.numbers.get(name, no_numbers) for name in numbers},
    )
    specs = {name: rules.vocabulary.spec(name) for name in featurizer.sources(hashes + numbers)}
    schema = replace(bundle.schema, columns=specs | {**bundle.schema.columns})
    return replace(bundle, schema=schema, featurizer=featurizer, log=log)
