"""Rules and lists as documents in a name's log, which every worker on every host follows.

A list's document holds its latest changes, and the positions of the blocks that hold the rest. So
adding one card to a million writes a few kilobytes.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gpufraud.errors import InputError
from gpufraud.rules.lists import FOREVER, ValueList
from gpufraud.rules.rule import Rulebook
from gpufraud.serving.state.index.folder import LAYOUT, IndexFolder
from gpufraud.serving.state.index.layout import Layout
from gpufraud.serving.state.index.segments import Summary
from gpufraud.serving.state.reading import block_at, calls_in, holds, pages
from gpufraud.serving.state.records import Records, blank, document, encode, heading
from gpufraud.serving.state.stores import (
    Cursor,
    Origin,
    Store,
    StoreError,
    existing_store,
    last_used,
    open_store,
)

Documents = Mapping[str, Any]
RULES, _LIST = "rules", "list:"
_MOST_CHANGES = 200  # in a list's document
_BLOCK_VALUES = 20_000


def own_documents(documents: Documents) -> dict[str, Any]:
    return {n: own for n, own in documents.items() if n == RULES or n.startswith(_LIST)}


def rulebook(documents: Documents) -> Rulebook:
    return Rulebook.parse(documents[RULES]) if RULES in documents else Rulebook()


def rule_name(documents: Documents, number: int) -> str | None:
    """Of the rule that an answer names."""
    return Rulebook(names=documents.get(RULES, {}).get("names", [])).name_of(number)


def lists_in_blocks_after(documents: Documents, position: int) -> dict[str, Any]:
    """The documents of the lists that have a block after this position."""
    lists = {name: own for name, own in documents.items() if name.startswith(_LIST)}
    return {n: own for n, own in lists.items() if max(own["blocks"], default=0) > position}


class StoredRules:
    """Reads only what is new each time that it is asked."""

    def __init__(self, store: Store) -> None:
        self.store, self._read = store, (Cursor(), Summary())
        self._blocks: dict[str, tuple[list[int], ValueList]] = {}  # by list

    @classmethod
    def existing(cls, name: str, state: str | None) -> "StoredRules | None":
        return cls(store) if (store := existing_store(name, state)) else None

    @classmethod
    def opened(cls, name: str, state: str | None) -> "StoredRules":
        """For a change, which creates the state if the name has none."""
        return cls.existing(name, state) or cls(open_store(name, state))

    @property
    def recipes(self) -> list[str]:
        """Those of the logged columns, when `documents` was last asked."""
        return self._read[1].recipes

    def documents(self) -> Documents:
        """At the log's end. This host's indexes say what it held up to theirs."""
        cursor, summary = self._read
        if not cursor.position and not self.store.exists():
            return {}
        if not cursor.position or not holds(self.store, cursor):
            summary = max(self._indexed(), key=lambda own: own.position, default=Summary())
            cursor = summary.cursor
        for blocks in pages(self.store, cursor, files=False):
            summary, cursor = summary.knowing(calls_in(blocks, cursor.position)), blocks[-1].cursor
        self._read = cursor, summary
        return summary.documents

    def lists(self, documents: Documents) -> dict[str, ValueList]:
        return {
            name.removeprefix(_LIST): self._in_blocks(name, own["blocks"]).updated(_changes(own))
            for name, own in documents.items()
            if name.startswith(_LIST)
        }

    def write_rules(self, book: Rulebook) -> None:
        self._write(RULES, book)

    def change_list(self, name: str, change: ValueList, now: float) -> None:
        """A value that has expired at `now` is removed."""
        name = _LIST + name
        old = self.documents().get(name, {"blocks": [], "hashes": [], "until": []})
        blocks, changes = old["blocks"], _changes(old).updated(change)
        if len(changes.hashes) > _MOST_CHANGES:
            whole = self._in_blocks(name, blocks).updated(changes).in_force(now)
            blocks, changes = self._write_blocks(whole), ValueList.empty()
        until = [None if own == FOREVER else own for own in changes.until.tolist()]
        self._write(name, {"blocks": blocks, "hashes": changes.hashes.tolist(), "until": until})

    def restore_list(self, name: str, lost: Documents) -> int:
        """Write a list's lost document again, and its blocks from memory. Returns how many writes
        that took: none, if the blocks were never read."""
        positions, values = self._blocks.get(name, ([], ValueList.empty()))
        if positions != lost["blocks"]:
            return 0
        self._write(name, {**lost, "blocks": self._write_blocks(values)})
        return len(positions) + 1

    def inherit(self, now: float) -> None:
        """Rules belong to the name, so a new state takes those of the one that it last used."""
        with suppress(InputError):  # that one may be gone, or need a password
            if (earlier := last_used(self.store)) and not own_documents(self.documents()):
                old = StoredRules(earlier)
                documents = old.documents()
                for name, values in old.lists(documents).items():
                    self.change_list(name, values, now)
                if RULES in documents:
                    self.write_rules(rulebook(documents))

    def _indexed(self) -> list[Summary]:
        summaries = []
        for file in self.store.index_folder.glob(f"*/{LAYOUT}"):
            with suppress(OSError, ValueError):  # it is being written, or deleted
                folder = IndexFolder(self.store, Layout.parse(file.read_bytes()), None, file.parent)
                summaries += [own.summary for own in folder.segments(mend=False)[-1:]]
        return summaries

    def _write(self, name: str, value: Any) -> None:
        self.store.append(Cursor(), encode(document(name, value)))
        self.store.check()

    def _write_blocks(self, values: ValueList) -> list[int]:
        records = blank(title := heading("listed"), len(values.hashes))
        records["hash"], records["until"] = values.hashes, values.until
        parts = np.split(records, range(_BLOCK_VALUES, len(records), _BLOCK_VALUES))
        blocks = (encode({title: part}, Origin.FILE) for part in parts if len(part))
        return [self.store.append(Cursor(), block)[0] for block in blocks]

    def _in_blocks(self, name: str, positions: list[int]) -> ValueList:
        if (known := self._blocks.get(name)) and known[0] == positions:
            return known[1]
        blocks = [block_at(self.store, position) for position in positions]
        if None in blocks:
            raise StoreError(f"{self.store} has lost a part of the {name.replace(':', ' ')}")
        records = Records.decode(filter(None, blocks)).of("listed")
        values = ValueList(records["hash"].copy(), records["until"].copy())
        self._blocks[name] = positions, values
        return values


def _changes(stored: Documents) -> ValueList:
    until = [FOREVER if own is None else own for own in stored["until"]]
    return ValueList(np.array(stored["hashes"], np.int64), np.array(until, np.float64))
