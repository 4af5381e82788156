"""Versions, aliases and their history. Each change is one transaction of the ledger."""

import getpass
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from gpufraud.errors import InputError
from gpufraud.home import home
from gpufraud.registry.ledger import reading, writing
from gpufraud.registry.location import ledger_file
from gpufraud.registry.results import Event
from gpufraud.registry.store import ModelStore, Writer
from gpufraud.registry.usage import is_pinned
from gpufraud.registry.version import NAME, Version

if TYPE_CHECKING:
    from gpufraud.model.bundle import Bundle

PRODUCTION, CANDIDATE = "production", "candidate"
_REF = re.compile(rf"({NAME})(?::([0-9]{{1,9}})|@({NAME}))?")
_EVENT = ("number", "action", "alias", "time", "user", "reason", "detail", "forced")


class Registry:
    def __init__(self) -> None:
        self._file, self._store = ledger_file(), ModelStore(home())

    def names(self) -> list[str]:
        """The names that have a version."""
        return [name for (name,) in self._rows("SELECT DISTINCT name FROM versions ORDER BY name")]

    def versions(self, name: str) -> dict[Version, str]:
        """Oldest first, each with the time it was registered."""
        query = "SELECT number, folder, created FROM versions WHERE name = ? ORDER BY number"
        if not (rows := self._rows(query, name)):
            raise self._unknown(name)
        return {self._version(name, number, folder): created for number, folder, created in rows}

    def aliases(self, name: str) -> dict[str, int]:
        with reading(self._file) as ledger:
            return _aliases(ledger, name)

    def history(self, name: str) -> list[Event]:
        """Who did what, when and why; oldest first."""
        query = f"SELECT {', '.join(_EVENT)} FROM events WHERE name = ? ORDER BY rowid"
        if not (rows := self._rows(query, name)):
            raise self._unknown(name)
        return [Event.parse(dict(zip(_EVENT, row, strict=True))) for row in rows]

    def resolve(self, ref: str) -> Version:
        """`ref` is `NAME:3`, `NAME@alias`, or `NAME` for its production version."""
        with reading(self._file) as ledger:
            return self._resolve(ledger, ref)

    def holder(self, name: str, alias: str = PRODUCTION) -> Version | None:
        """The version that has the alias, if the name exists and one has it."""
        number = self.aliases(name).get(alias)
        return self.resolve(f"{name}:{number}") if number else None

    def standing_for(self, name: str) -> Version:
        """For what belongs to a name: its production version, or else its latest."""
        if not re.fullmatch(NAME, name):
            return self.resolve(name)
        return self.holder(name) or [*self.versions(name)][-1]

    def hash_key(self, name: str) -> str:
        """The secret that keys this name's hashes, so that history carries over its versions."""
        with writing(self._file) as ledger:
            return _claim(ledger, name, secrets.token_hex(16))[0]

    def register(
        self,
        name: str,
        bundle: "Bundle",
        *,
        write: Writer | None = None,
        number: int = 0,
        action: str = "register",
        reason: str = "",
        detail: str = "",
        key_apart: bool = False,
    ) -> tuple[Version, str]:
        """The new version and its alias: production for a name's first, else candidate.

        A version that is no better than chance is always a candidate, and the name's next better
        one becomes production.

        `write` fills the folder in place of `bundle.save`. `number` is kept if it is later than
        every number that the name has had. `key_apart` keeps the hash key out of the files, of
        this version and of the name's later ones.
        """
        key = bundle.featurizer.hash_key
        # Other thresholds do not make a version fit for production.
        deployable = action != "threshold" and bundle.card.beats_chance
        with self._changing_store() as ledger:
            known_key, last = _claim(ledger, name, key)
            if last and key != known_key:
                raise InputError(
                    f"the name {name!r} hashes cards with another secret key than this model, so "
                    "they cannot share history; give this model another name with --name"
                )
            is_first = deployable and PRODUCTION not in _aliases(ledger, name)
            number, alias = max(number, last + 1), PRODUCTION if is_first else CANDIDATE
            withheld = key if key_apart or self._keeps_key_apart(ledger, name) else None
            folder = self._store.add(
                name, number, write or (lambda to, _: bundle.save(to)), withheld
            )
            version = self._version(name, number, folder)
            ledger.execute("REPLACE INTO names VALUES (?, ?, ?)", (name, key, number))
            ledger.execute(
                "INSERT INTO versions VALUES (?, ?, ?, ?)", (name, number, folder, _now())
            )
            _point(ledger, version, alias)
            _record(ledger, version, action, alias, reason, detail)
        return version, alias

    def promote(
        self,
        version: Version,
        alias: str = PRODUCTION,
        *,
        replacing: Version | None = None,
        reason: str = "",
        detail: str = "",
        forced: bool = False,
    ) -> None:
        """Point an alias at a version, with no gate. `replacing` must still hold the alias."""
        _check_name(alias, "an alias")
        with writing(self._file) as ledger:
            self._resolve(ledger, version.ref)
            self._check_holder(ledger, replacing, alias)
            _point(ledger, version, alias)
            if alias == PRODUCTION:
                query = "DELETE FROM aliases WHERE name = ? AND alias = ? AND number = ?"
                ledger.execute(query, (version.name, CANDIDATE, version.number))
            _record(ledger, version, "promote", alias, reason, detail, forced)

    def earlier_production(self, name: str) -> Version:
        """Where a rollback goes: one promotion further back each time, past deleted versions."""
        trail: list[int] = []
        for event in self.history(name):
            if event.alias == PRODUCTION and event.action == "rollback":
                while trail and trail.pop() != event.number:
                    pass
            if event.alias == PRODUCTION:
                trail.append(event.number)
        kept = {version.number: version for version in self.versions(name)}
        for number in reversed(trail):
            if number != trail[-1] and number in kept:
                return kept[number]
        raise InputError(
            f"{name} has no earlier production version to go back to; see "
            f"`gpufraud models history {name}`"
        )

    def rollback(self, name: str, reason: str = "") -> Version:
        with writing(self._file) as ledger:
            current, earlier = self._resolve(ledger, name), self.earlier_production(name)
            earlier.verify()
            _point(ledger, earlier, PRODUCTION)
            _record(ledger, earlier, "rollback", PRODUCTION, reason, f"in place of {current.ref}")
        return earlier

    def unalias(self, name: str, alias: str, reason: str = "") -> Version:
        if alias == PRODUCTION:
            raise InputError("production cannot be removed; promote or roll back")
        with writing(self._file) as ledger:
            version = self._resolve(ledger, f"{name}@{alias}")
            ledger.execute("DELETE FROM aliases WHERE name = ? AND alias = ?", (name, alias))
            _record(ledger, version, "unalias", alias, reason)
        return version

    @contextmanager
    def recording(self, version: Version, reason: str) -> Iterator[Callable[..., None]]:
        """For a change that is stored elsewhere, such as a rule. It shuts out other changes, and
        gives the function that adds to the history: `record(action, detail, forced=False)`."""
        with writing(self._file) as ledger:
            yield lambda action, *more: _record(ledger, version, action, None, reason, *more)

    def delete(self, version: Version, reason: str = "") -> None:
        name, number = version.name, version.number
        with self._changing_store() as ledger:
            self._resolve(ledger, version.ref)
            held = [alias for alias, n in _aliases(ledger, name).items() if n == number]
            if PRODUCTION in held:
                raise InputError(f"{version.ref} is in production; promote or roll back first")
            if held:
                raise InputError(
                    f"{version.ref} has the alias {held[0]}; remove that first with "
                    f"`gpufraud models unalias {name}@{held[0]}`"
                )
            if is_pinned(version):
                raise InputError(f"a running service uses {version.ref}; stop that first")
            if bentos := self._store.bentos_with(version.tag):
                raise InputError(
                    f"a Bento needs {version.ref}; remove that first with "
                    f"`bentoml delete {' '.join(bentos)}`"
                )
            self._store.mark(name, version.path.name)
            ledger.execute("DELETE FROM versions WHERE name = ? AND number = ?", (name, number))
            _record(ledger, version, "delete", None, reason)

    @contextmanager
    def _changing_store(self) -> Iterator[Connection]:
        self._sweep()  # what a crash left may be what fills the disk
        try:
            with writing(self._file) as ledger:
                yield ledger
        finally:
            with suppress(InputError):  # the next change tries again
                self._sweep()

    def _sweep(self) -> None:
        with writing(self._file) as ledger:
            self._store.sweep(set(ledger.execute("SELECT name, folder FROM versions")))

    def _resolve(self, ledger: Connection, ref: str) -> Version:
        if not (parts := _REF.fullmatch(ref)):
            raise InputError(f"{ref!r} is not a model; write NAME, NAME:3 or NAME@alias")
        name, digits, alias = parts.groups()
        number = int(digits) if digits else _aliases(ledger, name).get(alias or PRODUCTION)
        query = "SELECT folder FROM versions WHERE name = ? AND number = ?"
        if number and (row := ledger.execute(query, (name, number)).fetchone()):
            return self._version(name, number, row[0])
        numbers = ", ".join(str(version.number) for version in self.versions(name))
        if not digits and alias in (None, PRODUCTION):
            raise InputError(
                f"{name} has no production version; name one of its versions ({numbers}), as in "
                f"{name}:{numbers.split()[-1]}, or choose one with `gpufraud models promote`"
            )
        aliases = ", ".join(_aliases(ledger, name))
        raise InputError(f"there is no {ref}; {name} has versions {numbers} and aliases {aliases}")

    def _keeps_key_apart(self, ledger: Connection, name: str) -> bool:
        for row in ledger.execute("SELECT number, folder FROM versions WHERE name = ?", [name]):
            with suppress(InputError):  # it is damaged
                if self._version(name, *row).key_fingerprint:
                    return True
        return False

    def _check_holder(self, ledger: Connection, expected: Version | None, alias: str) -> None:
        if expected and (holder := self._resolve(ledger, f"{expected.name}@{alias}")) != expected:
            raise InputError(f"{holder.ref} has just become {alias}; run the command again")

    def _version(self, name: str, number: int, folder: str) -> Version:
        return Version(name, number, self._store.path(name, folder))

    def _rows(self, query: str, *values: str) -> list[Any]:
        with reading(self._file) as ledger:
            return ledger.execute(query, values).fetchall()

    def _unknown(self, name: str) -> InputError:
        names = ", ".join(self.names())
        advice = f"the models are {names}" if names else "make one with `gpufraud tune`"
        return InputError(f"there is no model {name!r} in {self._file.parents[1]}; {advice}")


def _check_name(text: str, what: str) -> None:
    if not re.fullmatch(NAME, text):
        raise InputError(
            f"{text!r} cannot be {what}; use up to 50 lower-case letters and digits, with - _ . "
            "between them"
        )


def _claim(ledger: Connection, name: str, key: str) -> tuple[str, int]:
    """The name's key, which is `key` if the name is new, and its last version number."""
    _check_name(name, "a model's name")
    ledger.execute("INSERT OR IGNORE INTO names (name, hash_key) VALUES (?, ?)", (name, key))
    query = "SELECT hash_key, last_number FROM names WHERE name = ?"
    return ledger.execute(query, [name]).fetchone()


def _aliases(ledger: Connection, name: str) -> dict[str, int]:
    return dict(ledger.execute("SELECT alias, number FROM aliases WHERE name = ?", [name]))


def _point(ledger: Connection, version: Version, alias: str) -> None:
    ledger.execute("REPLACE INTO aliases VALUES (?, ?, ?)", (version.name, alias, version.number))


def _record(
    ledger: Connection,
    version: Version,
    action: str,
    alias: str | None,
    reason: str,
    detail: str = "",
    forced: bool = False,
) -> None:
    event = version.name, version.number, action, alias, _now(), _user(), reason, detail, forced
    ledger.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", event)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
