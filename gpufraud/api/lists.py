"""The verbs on lists, which rules read with `listed(column, 'name')`."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gpufraud.data.hashing import Hasher
from gpufraud.durations import SECOND, parse_duration
from gpufraud.errors import InputError
from gpufraud.record import Record
from gpufraud.registry import Registry
from gpufraud.rules.lists import FOREVER, MOST_VALUES, REMOVED, ValueList, hashed, read_values
from gpufraud.rules.rule import check_name
from gpufraud.serving.rules.stored import StoredRules
from gpufraud.serving.state.stores import remember


class ChangedList(Record):
    name: str  # the model's
    list: str
    changed: int  # how many values were new to it, or were removed
    size: int


class ShownList(Record):
    size: int
    expiring: int


class Lists(Record):
    name: str
    lists: dict[str, ShownList]


def add_to_list(
    name: str,
    list_name: str,
    values: Iterable[Any] = (),
    *,
    file: str | Path | None = None,
    column: str | None = None,
    expires: str | None = None,
    reason: str = "",
    state: str | None = None,
) -> ChangedList:
    """Add values to a list, which its first use creates. Only their keyed hashes are stored.

    `file` has a value on each line, or is a table with this `column`. `expires` is a duration.

    >>> gpufraud.add_to_list("payments", "stolen", [3, "3", 17], expires="30d").size
    2
    """
    until = time.time() + parse_duration(expires) / SECOND if expires else FOREVER
    given, detail = _given(values, file, column), f" for {expires}" * bool(expires)
    return _change(name, list_name, given, until, reason, detail, state)


def remove_from_list(
    name: str,
    list_name: str,
    values: Iterable[Any] = (),
    *,
    file: str | Path | None = None,
    column: str | None = None,
    reason: str = "",
    state: str | None = None,
) -> ChangedList:
    """Take values off a list. The list itself stays, even if it is empty.

    >>> added = gpufraud.add_to_list("payments", "stolen", [3, 17])
    >>> gpufraud.remove_from_list("payments", "stolen", [17, 18]).changed
    1
    """
    return _change(name, list_name, _given(values, file, column), REMOVED, reason, "", state)


def show_lists(name: str, *, state: str | None = None) -> Lists:
    """The size of each of a model name's lists. The values themselves are not kept.

    >>> added = gpufraud.add_to_list("payments", "stolen", [3, 17])
    >>> gpufraud.show_lists("payments").lists["stolen"].size
    2
    """
    name, lists = Registry().standing_for(name).name, {}
    stored = StoredRules.existing(name, state)
    for list_name, values in stored.lists(stored.documents()).items() if stored else ():
        until = values.in_force(time.time()).until
        lists[list_name] = ShownList(size=len(until), expiring=int((until < FOREVER).sum()))
    return Lists(name=name, lists=lists)


def _given(values: Iterable[Any], file: str | Path | None, column: str | None) -> list[Any]:
    given = [values] if isinstance(values, str | int) else list(values)
    if not given and not file:
        raise InputError("give some values, or a file of them with --file")
    return given + (read_values(Path(file), column) if file else [])


def _change(
    name: str,
    list_name: str,
    values: list[Any],
    until: float,
    reason: str,
    detail: str,
    state: str | None,
) -> ChangedList:
    check_name(list_name, "list")
    registry, removes = Registry(), until == REMOVED
    version = registry.standing_for(name)
    hashes = hashed(values, Hasher(registry.hash_key(version.name)))
    stored = StoredRules.opened(version.name, state)
    with registry.recording(version, reason) as record:
        lists, now = stored.lists(stored.documents()), time.time()
        if removes and list_name not in lists:
            raise InputError(f"{version.name} has no list {list_name!r}; see `gpufraud lists show`")
        old = lists.get(list_name, ValueList.empty()).in_force(now)
        is_held = old.holds(hashes, now)
        changed = int((is_held == removes).sum())
        size = len(old.hashes) + (-changed if removes else changed)
        if size > MOST_VALUES:
            raise InputError(f"a list holds up to {MOST_VALUES:,} values, not {size:,}; split it")
        action = "remove from list" if removes else "add to list"
        record(action, f"{list_name}: {changed:,} values{detail}, making {size:,}")
        stored.change_list(list_name, ValueList(hashes, np.full(len(hashes), until)), now)
    remember(stored.store)
    return ChangedList(name=version.name, list=list_name, changed=changed, size=size)
