"""The version that a service uses: a registry reference that it follows, or a Bento's own."""

from dataclasses import dataclass
from functools import cached_property

from gpufraud.model.bundle import Bundle
from gpufraud.model.reasons import Explainer
from gpufraud.registry import Registry, Version


@dataclass(frozen=True)
class Served:
    name: str
    number: int
    bundle: Bundle

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.number}"

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.bundle)


def resolve(ref: str, current: Served | None = None) -> Served:
    """`current` itself, as long as the reference points to it."""
    version = Registry().resolve(ref)
    return current if current and current.ref == version.ref else load(version)


def load(version: Version) -> Served:
    return Served(version.name, version.number, version.load())
