"""The version that a service uses: a registry reference that it follows, or a Bento's own."""

from dataclasses import dataclass, replace
from functools import cached_property

from gpufraud.model.bundle import Bundle
from gpufraud.model.reasons import Explainer
from gpufraud.registry import Registry, Version
from gpufraud.rules.rule_set import RuleSet
from gpufraud.serving.rules.compiled import CompiledRules, tracked
from gpufraud.serving.rules.stored import Documents
from gpufraud.serving.state.logged_columns import Column, own_columns
from gpufraud.serving.state.stores import Store


@dataclass(frozen=True)
class Served:
    name: str
    number: int
    bundle: Bundle
    rules: CompiledRules | None = None
    indexed_rules: RuleSet | None = None  # if they need statistics that the model does not

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.number}"

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.bundle)

    @cached_property
    def indexed(self) -> Bundle:
        """The bundle as its index sees it, with the rules' statistics."""
        return tracked(self.indexed_rules) if self.indexed_rules else self.bundle

    @cached_property
    def columns(self) -> list[Column]:
        """Those that it logs."""
        return own_columns(self.indexed)

    def with_rules(self, store: Store, documents: Documents | None = None) -> "Served":
        """Following the store's rules: itself, unless they need another index."""
        compiled = self.rules or CompiledRules(self.bundle, store)
        rules = compiled.latest() if documents is None else compiled.at(documents)
        features = rules.featurizer.features
        if compiled is self.rules and features == self.indexed.featurizer.features:
            return self
        needs_more = len(features) > len(self.bundle.featurizer.features)
        return replace(self, rules=compiled, indexed_rules=rules if needs_more else None)


def resolve(ref: str, current: Served | None = None) -> Served:
    """`current` itself, as long as the reference points to it."""
    version = Registry().resolve(ref)
    return current if current and current.ref == version.ref else load(version)


def load(version: Version) -> Served:
    return Served(version.name, version.number, version.load())
