"""A rule, as it is stored and listed."""

import math
import re
from dataclasses import field
from datetime import UTC, datetime

from gpufraud.errors import InputError
from gpufraud.record import Record


class Rule(Record):
    name: str
    expression: str
    action: str  # approve, review or decline
    number: int = 0  # answers name a rule by it; each definition has its own, from 1
    shadow: bool = False  # its hits are recorded, and it decides nothing
    added: str = ""
    expires: str | None = None
    reason: str = ""
    # What its derived columns and entities meant when it was added, for versions without them.
    derived: dict[str, str] = field(default_factory=dict)
    entities: dict[str, list[str]] = field(default_factory=dict)

    @property
    def declines(self) -> bool:
        return self.action == "decline" and not self.shadow

    @property
    def until(self) -> float:
        """In seconds since 1970."""
        return datetime.fromisoformat(self.expires).timestamp() if self.expires else math.inf


class Rulebook(Record):
    """A model name's rules, oldest first."""

    rules: list[Rule] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of every rule that it has had, by number

    def name_of(self, number: int) -> str | None:
        return self.names[number - 1] if 0 < number <= len(self.names) else None


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def check_name(name: str, of: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise InputError(f"{name!r} cannot name a {of}; use up to 64 letters, digits and - _ .")
